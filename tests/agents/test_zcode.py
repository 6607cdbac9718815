import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rolloutd.agents.zcode.dialect import LANES
from rolloutd.agents.zcode.lean import REPEAT_BUDGET, ZCodeLean
from rolloutd.agents.zcode.parser import Parser
from tests.support.logs import compact_json, conversation, message, request, workload
from tests.support.spool import ListSpool
from tests.support.viewer import view


def lean(lines, budget=REPEAT_BUDGET, remember=True):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rolloutd.agents.zcode.lean.REPEAT_BUDGET", budget)
        if not remember:
            patch.setattr(Parser, "_longest_match", lambda *_: None)
        form = ZCodeLean(ListSpool())
        for line in lines:
            form.add(line)
        return list(io.BytesIO(b"".join(form.finish())))


def kinds(lines):
    return [json.loads(line)["request"]["messagesKind"] for line in lines]


def assert_suffixes(lean_lines, lines):
    for lane in LANES:
        shown, original = view(b"".join(lean_lines), lane), view(b"".join(lines), lane)
        assert shown.keys() == original.keys()
        for key, messages in shown.items():
            assert messages == original[key][len(original[key]) - len(messages) :]


@pytest.mark.parametrize("name", ["zcode", "zcode-messy"])
@pytest.mark.parametrize("rotate_every", [7, 100])
def test_the_viewer_gets_the_original_messages(name, rotate_every):
    lines, result = workload(name, 60), []
    for start in range(0, 60, rotate_every):
        result = lean([*result, *lines[start : start + rotate_every]])
    for lane in LANES:
        assert view(b"".join(result), lane) == view(b"".join(lines), lane)
    for before, after in zip(map(json.loads, lines), map(json.loads, result), strict=True):
        assert {k: v for k, v in after.items() if k not in ("request", "rolloutd")} == {
            k: v for k, v in before.items() if k != "request"
        }
        assert isinstance(after["request"]["messageOffset"], int)
    assert result[0].startswith(b'{"rolloutd":"lean",') and b'"rolloutd"' not in b"".join(result[1:])
    assert [b"sdkMessages" in line or b"ephemeral" in line for line in result] == [False] * 59 + [True]
    assert lean(result) == result


def test_the_last_line_keeps_everything_and_gains_its_description():
    lines = workload("zcode", 5)
    expected = json.loads(lines[-1])
    expected["request"] |= {"messageCount": 9, "messagesKind": "full", "messageOffset": 0}
    expected["request"] |= {"bodyMessageCount": 9, "bodyMessagesKind": "full", "bodyMessageOffset": 0}
    assert json.loads(lean(lines)[-1]) == expected


def test_a_sliding_window_becomes_deltas_that_end_in_the_same_messages():
    lines = workload("zcode-bounded", 50)
    result = lean(lines)
    assert kinds(result) == ["full", *["delta"] * 48, "tail"]
    shown = view(b"".join(result))
    assert all(shown[key][-len(messages) :] == messages for key, messages in view(b"".join(lines)).items())


def test_past_the_budget_older_lists_become_correct_suffixes():
    lines = workload("zcode-messy", 60)
    result = lean(lines, budget=200_000)
    assert_suffixes(result, lines)
    assert "tail" in kinds(result[:30]) and "tail" not in kinds(result[-3:])
    assert sum(map(len, result)) < sum(map(len, lean(lines)))
    highest = 0
    for each in (json.loads(line)["request"] for line in result):
        assert each["messageOffset"] <= highest
        highest = max(highest, each["messageCount"])


@pytest.mark.parametrize("rotated_between", [False, True])
def test_a_request_that_began_between_two_others_breaks_their_delta(rotated_between):
    talk = [message(n) for n in range(4)]
    early = [request(n, talk[: n + 1], started=10 * n) for n in range(4)]
    slow = request(9, [message(50)], started=15, source="subagent")
    result = lean([*(lean(early) if rotated_between else early), slow])
    assert kinds(result) == ["full", "delta", "full", "delta", "full"]
    assert view(b"".join(result)) == view(b"".join([*early, slow]))


def test_zcodes_own_deltas_stay():
    own = request(1, [message(1)], described={"messagesKind": "delta", "messageOffset": 1, "messageCount": 2})
    lines = [request(0, [message(0)]), own, request(2, [message(n) for n in range(3)])]
    assert view(b"".join(lean(lines))) == view(b"".join(lines))
    assert json.loads(lean(lines)[1])["request"]["messages"] == [message(1)]


def test_body_messages_are_mirrored_where_they_are_the_only_list():
    records = [json.loads(line) for line in conversation(4)]
    for record in records:
        del record["request"]["messages"], record["request"]["sdkMessages"]
    result = lean(compact_json(record) + b"\n" for record in records)
    assert view(b"".join(result)) == view(b"".join(conversation(4)))


def test_system_and_tools_stay_where_they_change_and_where_a_thread_turns():
    talk = [message(n) for n in range(9)]
    histories = [talk[:1], talk[:2], talk[:3], talk[:4], talk[:5], talk[5:6], talk[5:7], talk[5:8]]
    lines = [request(n, each, system="old" if n < 2 else "new") for n, each in enumerate(histories)]
    bodies = [json.loads(line)["request"]["body"] for line in lean(lines)]
    assert [n for n, body in enumerate(bodies) if "system" in body] == [0, 2, 4, 7]
    assert [n for n, body in enumerate(bodies) if "tools" in body] == [0, 4, 7]


def test_tool_arguments_are_the_users_own():
    arguments = {
        "messages": [message(0)],
        "cache_control": "mine",
        "sdkMessages": [1],
        "tools": [{"name": "Read"}],
    }
    call = {"role": "assistant", "content": [{"type": "tool_use", "input": arguments, "cache_control": {}}]}
    lines = [request(n, [message(0), call, *map(message, range(n))]) for n in range(3)]
    assert json.loads(lean(lines)[0])["request"]["messages"][1]["content"] == [
        {"type": "tool_use", "input": arguments}
    ]


scalars = st.sampled_from([None, True, 1, 12, 1.5, 1e21, -0.0, 10**30, "", "\ud83d", '"messages":[', "汉"])
keys = st.sampled_from(
    ["messages", "tools", "sdkMessages", "content", "cache_control", "request", "body", "a"]
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)


@st.composite
def odd_logs(draw):
    pool = [
        *draw(st.lists(values, min_size=1, max_size=4)),
        message(1),
        {"input": {"messages": [message(1)]}},
    ]
    talk, lines = [], []
    for number in range(draw(st.integers(1, 7))):
        talk = talk[: draw(st.integers(0, 9))] + draw(st.lists(st.sampled_from(pool), max_size=3))
        described = draw(
            st.dictionaries(
                st.sampled_from(["messagesKind", "messageOffset", "messageCount", "body"]),
                st.sampled_from(["delta", "tail", 0, 2, -1, None, []]),
                max_size=2,
            )
        )
        line = request(number, talk, started=draw(st.integers(0, 9)), described=described, extra=draw(values))
        at = draw(st.integers(0, len(line) - 1))
        damage = draw(st.sampled_from([None, None, None, b"", b" ", b"1", b'"', b"]", b"\xff"]))
        lines.append(line if damage is None else line[:at] + damage + line[min(at + 1, len(line) - 1) :])
    return lines


@pytest.mark.long
@settings(max_examples=300)
@given(odd_logs(), st.sampled_from([0, 1 << 20]))
def test_the_fast_parser_agrees_with_the_plain_one_on_anything(lines, budget):
    result = lean(lines, budget=budget)
    assert result == lean(lines, budget=budget, remember=False)
    assert len(result) == len(lines)
    assert all(
        after == before or isinstance(json.loads(after), dict)
        for before, after in zip(lines, result, strict=True)
    )


@pytest.mark.parametrize("name", ["zcode-messy", "zcode-bounded"])
def test_the_fast_parser_agrees_with_the_plain_one_on_workloads(name):
    assert lean(workload(name, 50)) == lean(workload(name, 50), remember=False)


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.integers(0, 9), st.integers(0, 3), st.booleans()),
        min_size=1,
        max_size=12,
    ),
    st.sampled_from([0, 700, 1 << 20]),
)
def test_whatever_the_threads_do_the_viewer_never_shows_a_wrong_message(steps, budget):
    threads, lines, result = [[], [], []], [], []
    for number, (thread, keep, delay, rotate) in enumerate(steps):
        threads[thread] = [*threads[thread][:keep], message(number), message(0)]
        lines.append(
            request(number, threads[thread], started=max(0, 2 * number - 3 * delay), source=str(thread))
        )
        result = lean([*result, lines[-1]], budget=budget) if rotate else [*result, lines[-1]]
    assert_suffixes(lean(result, budget=budget), lines)

import io
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from rolloutd.agents.magic_agent import MagicAgentLean
from tests.support import acts
from tests.support.acts import archive_of, cli, cli_json, history, json_lines
from tests.support.daemon import configure, daemon
from tests.support.logs import DAY, age, append, compact_json, workload, write_log
from tests.support.spool import ListSpool
from tests.support.waiting import eventually

EVENTS = workload("magic-agent", 3000)


def lean(lines):
    form = MagicAgentLean(ListSpool())
    for line in lines:
        form.add(line)
    return list(io.BytesIO(b"".join(form.finish())))


def expected_events(lines):
    events = [json.loads(line) for line in lines]
    last = {event.get("item_id"): event for event in events if "snapshot" in event}
    kept = [
        e if last.get(e.get("item_id")) is e else {k: v for k, v in e.items() if k != "snapshot"}
        for e in events
    ]
    return [{"rolloutd": "lean"} | kept[0], *kept[1:]]


def test_only_each_items_last_event_keeps_its_snapshot():
    assert [json.loads(line) for line in lean(EVENTS)] == expected_events(EVENTS)
    assert lean([*lean(EVENTS[:1234]), *EVENTS[1234:]]) == lean(EVENTS)


texts = st.text(alphabet='a"\\,:}<汉\n', max_size=6) | st.just('","snapshot":"')
extras = st.sampled_from([{}, {}, {"error": 'x"}'}, {"ask": {"a": 1, "snapshot": "inner"}}, {"n": 10**30}])


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 2), texts, extras, extras), min_size=1, max_size=12))
def test_any_field_order_and_interleaving_gives_the_same_events(steps):
    snapshots, lines = ["", "", ""], []
    for seq, (item, text, before, after) in enumerate(steps):
        snapshots[item] += text
        event = {"seq": seq, "text": text, "item_id": str(item), "item_revision": seq, **before}
        lines.append(compact_json(event | {"snapshot": snapshots[item], **after}) + b"\n")
    assert [json.loads(line) for line in lean(lines)] == expected_events(lines)


def test_an_id_used_again_by_a_later_turn_keeps_both_texts():
    turns = [
        {"item_id": "a", "item_revision": n + 1, "snapshot": word[: n + 1]}
        for word in ("abc", "xy")
        for n in range(len(word))
    ]
    result = lean(compact_json(each) + b"\n" for each in turns)
    assert [json.loads(line).get("snapshot") for line in result] == [None, None, "abc", None, "xy"]


def test_a_later_turn_appends_to_the_lean_file_and_is_compacted_in_its_turn(home):
    source = home / ".magic-agent/sessions/one.jsonl"
    write_log(source, EVENTS[:2000])
    source.chmod(0o600)
    cli("compact")
    append(source, b"".join(EVENTS[2000:]))
    assert cli_json("compact", source)["actions"] == []
    age(source, DAY)
    cli("compact")
    assert history(source) == b"".join(EVENTS)
    assert [json.loads(line) for line in source.read_bytes().splitlines()] == expected_events(EVENTS)


def test_files_without_snapshots_get_no_archive(home):
    source = home / ".magic-agent/sessions/new.jsonl"
    write_log(source, [line for line in EVENTS if b"snapshot" not in line])
    write_log(source.with_name("run-1.json"), EVENTS)
    assert cli_json("compact")["actions"] == []
    assert sorted(each.name for each in source.parent.iterdir()) == ["new.jsonl", "run-1.json"]


def test_show_joins_fragments_and_grep_reports_a_phrase_once(home):
    source = home / ".magic-agent/sessions/one.jsonl"
    write_log(source, EVENTS)
    cli("compact")
    finals = [each for each in expected_events(EVENTS) if "snapshot" in each]
    shown = [
        each["text"] or each["thinking"] for each in json_lines("show", "one") if each["role"] == "assistant"
    ]
    assert [text for text in shown if text] == [each["snapshot"] for each in finals]
    assert cli_json("ls")["sessions"][0]["title"].split()[:2] == json.loads(EVENTS[0])["text"].split()[:2]
    snapshot, lines = "", []
    for seq, text in enumerate(["so ", "the nee", "dle ", "is ", "here. ", "x" * 90, "end"], 1):
        snapshot += text
        lines.append(
            compact_json(
                {"seq": seq, "at": "", "kind": "text", "text": text, "item_id": "a", "snapshot": snapshot}
            )
            + b"\n"
        )
    write_log(source.with_name("two.jsonl"), lines)
    assert [hit["line"] for hit in json_lines("grep", "needle", "two")] == [3]


def test_an_archive_left_behind_is_pointed_out_and_pruned_only_on_request(home, folder):
    source, zcode = home / ".magic-agent/sessions/one.jsonl", folder / "model-io-a.jsonl"
    write_log(source, EVENTS)
    write_log(zcode, workload("zcode", 5))
    cli("compact")
    source.unlink()
    zcode.unlink()  # ZCode does this by itself, and its archive is then the only copy
    assert "prune --orphans" in cli("ls").stdout and "prune --orphans" in cli("doctor").stdout
    assert cli_json("prune", "--yes")["actions"] == []
    cli("prune", "--orphans", "--yes")
    assert not archive_of(source).exists() and archive_of(zcode).exists()


def test_a_writer_that_holds_renames_and_merges_loses_nothing(home):
    sessions = home / ".magic-agent/sessions"
    sessions.mkdir(parents=True)
    configure({"path": sessions, "profile": "magic-agent", "idle_after": "0.3s"})
    source, turns = sessions / "session.jsonl", [b"".join(EVENTS[:1500]), b"".join(EVENTS[1500:])]
    with daemon() as running:
        for number, turn in enumerate(turns):
            run = sessions / f"run{number}.jsonl"
            with run.open("ab", buffering=0) as file:
                for start in range(0, len(turn), 32 << 10):
                    file.write(turn[start : start + (32 << 10)])
                    if start == 64 << 10:
                        age(run, DAY)  # a long think: idle, but still open
                        eventually(lambda: running.folder()["lag_seconds"] > 1.5)
                        assert not archive_of(run).exists()
                if source.exists():
                    append(source, run.read_bytes())
                    run.unlink()
                else:
                    run.rename(source)
            eventually(
                lambda: (
                    (state := acts.state_of(source)).sealed
                    and state.source.lean_size == source.stat().st_size
                )
            )
    assert history(source) == b"".join(turns)
    assert sorted(each.name for each in sessions.iterdir()) == [
        acts.session_for(source).names.parity.name,
        ".rolloutd.lock",
        source.name,
        archive_of(source).name,
    ]

"""Finding a session, comparing its requests, adding up its tokens, and exporting it."""

import json

import pytest
from rich.cells import cell_len

from tests.support.acts import cli, cli_json, json_lines
from tests.support.agent_homes import claude_session, codex_line, codex_says, jsonl, rollout
from tests.support.logs import DAY, conversation, message, request, workload, write_log
from tests.support.terminal import at_a_terminal

TITLE = "修复登录页面在移动端无法提交表单的问题，并补充回归测试"  # noqa: RUF001


@pytest.fixture
def sessions(folder):
    write_log(folder / "model-io-sess_3f2a0000-0000-4000-8000-000000000001.jsonl", conversation(20), 9 * DAY)
    claude_session()
    usage = {"input_tokens": 1234567, "cached_input_tokens": 999000, "output_tokens": 123456}
    for number in (1, 2):
        path, _ = rollout(thread := f"019a0000-000{number}-7000-8000-00000000000{number}")
        meta = codex_line("session_meta", id=thread, cli_version="0.177.3")
        cost = codex_line("event_msg", type="token_count", info={"total_token_usage": usage})
        write_log(path, jsonl(meta, codex_says("user", f"{TITLE} {number}"), cost), 8 * DAY)


@pytest.mark.parametrize(
    "command", ["ls", "scan", "usage", "grep -c 登录", "rm 3f2a -n", "compact --method native -n"]
)
def test_tables_fit_80_columns(sessions, command):
    rows = at_a_terminal(*command.split())
    assert len(rows) > 2 and max(map(cell_len, rows)) <= 80, rows
    assert command.split()[0] not in ("ls", "usage", "grep") or any(TITLE[:8] in row for row in rows), rows


def test_the_ids_that_ls_prints_name_their_sessions(sessions):
    ids = [row.split()[0] for row in cli("ls", "--agent", "codex").stdout.splitlines()[1:-1]]
    assert sorted(json_lines("show", each)[0]["text"] for each in ids) == [f"{TITLE} 1", f"{TITLE} 2"]


def test_a_part_of_a_title_names_a_session_but_not_to_commands_with_rules(sessions):
    assert f"{TITLE} 2" in cli("show", "回归测试 2").stdout
    assert "2 sessions match" in cli("show", "登录", expect=2).stderr
    assert "no session's id contains" in cli("prune", "MESSAGE 0", "--before", "1s", expect=1).stderr
    assert cli("cat", "MESSAGE 0").stdout_bytes == b"".join(conversation(20))


def test_grep_lists_and_counts_sessions(sessions):
    assert [each["title"] for each in json_lines("grep", "-l", "测试 1")] == [f"{TITLE} 1"]
    assert [each["matches"] for each in json_lines("grep", "-c", "answer 1")] == [11]
    assert cli("grep", "-l", "nowhere", expect=1).stdout == ""


def test_usage_is_the_plain_sum_before_and_after_compaction(folder):
    lines = workload("zcode-messy", 40)
    write_log(folder / "model-io-a.jsonl", lines)
    usages = [each["response"]["usage"] for each in map(json.loads, lines) if "response" in each]
    given, cached, output = (
        sum(each[key] for each in usages) for key in ("inputTokens", "cacheReadTokens", "outputTokens")
    )
    expected = {
        "responses": len(usages),
        "input": given - cached,
        "output": output,
        "cache_read": cached,
        "cache_write": 0,
    }
    assert cli_json("usage", "--by", "model")["rows"] == [{"model": "glm-5", **expected}]
    cli("compact")
    assert all(cli_json("usage", "--by", by)["totals"] == expected for by in ("session", "day"))


def test_diff_gives_the_system_prompt_the_tools_and_the_messages(folder):
    old, new = [message(each) for each in (0, 1, 2)], [message(each) for each in (0, 2, 3)]
    old[-1]["cache_control"] = {"type": "ephemeral"}
    lines = [request(1, old, system="a\nb"), request(2, new, system="a\nc", tools=[{"name": "Grep"}])]
    write_log(folder / "model-io-a.jsonl", lines)
    found = cli_json("diff", "a", 1, 2)
    assert found["system"][-2:] == ["-b", "+c"]
    assert found["tools"] == {"added": ["Grep"], "removed": ["Read"], "changed": []}
    texts = [[each["text"] for each in found["messages"][how]] for how in ("removed", "added")]
    assert texts == [[message(1)["content"]], [message(3)["content"]]]
    assert "2 kept, 1 removed, 1 added" in cli("diff", "a", 1, 2).stdout
    assert "no line 3" in cli("diff", "a", 1, 3, expect=2).stderr


@pytest.mark.parametrize("kind", ["tail", "delta"])
def test_diff_sees_through_zcode_s_windows(folder, kind):
    def line(count):
        offset = max(0, count - (3 if kind == "tail" else 1))
        described = {"messagesKind": kind, "messageOffset": offset}
        return request(count, [message(each) for each in range(offset, count)], described=described)

    write_log(folder / "model-io-a.jsonl", map(line, range(1, 9)))
    found = cli_json("diff", "a", 6, 8)["messages"]
    assert ([each["text"][:9] for each in found["added"]], found["removed"], found["kept"]) == (
        ["message 6", "message 7"],
        [],
        6,
    )


def test_show_takes_lines_leaves_out_asides_and_exports(folder):
    aside = request(9, [{"role": "tool", "content": "``` aside"}], source="subagent")
    write_log(folder / "model-io-a.jsonl", [*conversation(3), aside])
    assert {each["line"] for each in json_lines("show", "a", "--lines", "3:4")} == {3, 4}
    main = cli("show", "a", "--main")
    assert "aside" not in main.stdout and "--main left out 2 messages" in main.stderr
    exported = cli("show", "a", "--markdown").stdout
    assert (
        exported.startswith("# message 0") and "## User" in exported and "````\n``` aside\n````" in exported
    )


def test_usage_is_the_same_after_the_log_was_edited(folder):
    data = write_log(path := folder / "model-io-a.jsonl", conversation(20))
    before = cli_json("usage")["totals"]
    cli("compact")
    write_log(path, path.read_bytes().replace(b"answer 1", b"XXXXXX 1"))
    cli("compact")
    assert len(cli("cat", "a").stdout_bytes) > len(data) and cli_json("usage")["totals"] == before


def test_agents_that_have_no_profile_are_read_too(home):
    said = {"role": "assistant", "content": "walrus", "usage": {"output": 5}}
    write_log(home / ".pi/agent/sessions/app/a.jsonl", jsonl({"type": "message", "message": said}))
    assert cli_json("usage")["totals"]["output"] == 5
    for folder in (home, home / ".pi", home / ".pi/agent/sessions"):
        assert len(json_lines("grep", "walrus", folder, "--recursive")) == 1

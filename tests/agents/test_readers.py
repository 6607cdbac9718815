"""Each agent's log, in the shapes that real ones have, gives the right title, messages and tokens."""

import json
import shutil
from pathlib import Path

import pytest

from rolloutd.log.reading import reader
from rolloutd.log.writing import seal
from tests.support.acts import cli, cli_json, json_lines, state_of
from tests.support.agent_homes import claude_says, codex_line, codex_says, jsonl, rollout
from tests.support.logs import conversation, noise, request, write_log


def read(*records, name="log.jsonl"):
    """Its title, each message's role with the tools that it calls, and the four counts of tokens."""
    write_log(
        path := Path.home() / "logs" / name, records[0] if isinstance(records[0], bytes) else jsonl(*records)
    )
    shown = [
        each["role"] + "".join(f":{call['name']}" for call in each["tool_calls"])
        for each in json_lines("show", path)
    ]
    totals = cli_json("usage", path)["totals"]
    counts = tuple(totals[each] for each in ("input", "output", "cache_read", "cache_write"))
    return cli_json("ls", path)["sessions"][0]["title"], shown, counts


def user(content):
    return {"role": "user", "content": content}


def claude_reply(uuid, block, output):
    usage = {
        "input_tokens": 3,
        "output_tokens": output,
        "cache_read_input_tokens": 50,
        "cache_creation_input_tokens": 7,
    }
    return claude_says("assistant", [block], uuid, id="msg_1", usage=usage)


def test_claude_code_spreads_a_response_over_lines_and_appends_lines_again():
    lines = [
        claude_says("user", "Warmup", "w") | {"isSidechain": True},
        claude_says(
            "user",
            [
                {"type": "text", "text": "<ide_opened_file>a</ide_opened_file>"},
                {"type": "text", "text": "go"},
            ],
            "u",
        ),
        claude_reply("a1", {"type": "tool_use", "name": "Read"}, 1),
        claude_says("user", [{"type": "tool_result", "content": "x"}], "r"),
        claude_reply("a2", {"type": "tool_use", "name": "Grep"}, 100),
        {"type": "api-request-blob", "message": user("not said again")},
    ]
    assert read(*lines, *lines) == ("go", ["user", "user", "assistant:Read:Grep", "tool"], (3, 100, 50, 7))
    filler = [claude_says("user", noise(n, 9000), f"f{n}") for n in range(50)]
    assert read(*lines, *filler, {"type": "ai-title", "aiTitle": "Named late"})[0] == "Named late"


def test_codex_has_items_and_a_running_total_that_repeats():
    def total(factor, **more):
        usage = {
            "input_tokens": 50 * factor,
            "cached_input_tokens": 30 * factor,
            "output_tokens": 20 * factor,
        }
        return codex_line("event_msg", type="token_count", info={"total_token_usage": usage, **more})

    lines = [
        codex_line("session_meta", id="t"),
        codex_says("user", "<environment_context>x</environment_context>"),
        codex_says("user", "# Context from my IDE setup:\n\n## My request for Codex:\nFix it"),
        codex_line("response_item", type="reasoning", summary=[{"type": "summary_text", "text": "plan"}]),
        codex_line("response_item", type="custom_tool_call", name="apply_patch", input="*** Begin"),
        codex_line("response_item", type="custom_tool_call_output", output="done"),
        total(1),
        total(1),
        codex_says("assistant", "Fixed."),
        total(3),
    ]
    assert read(*lines) == (
        "Fix it",
        ["user", "user", "assistant:apply_patch", "tool", "assistant"],
        (60, 60, 90, 0),
    )
    assert "plan" in cli("show", Path.home() / "logs/log.jsonl").stdout
    fork = [
        codex_line("session_meta", id="f"),
        total(4, last_token_usage={"input_tokens": 5, "output_tokens": 1}),
    ]
    assert read(*fork)[2] == (5, 1, 0, 0)


def test_a_name_that_the_user_gave_wins(home):
    rollout(thread := "019a0000-0000-7000-8000-000000000001")
    (home / ".codex/session_index.jsonl").write_bytes(jsonl({"id": thread, "thread_name": "Mine"}))
    assert cli_json("ls")["sessions"][0]["title"] == "Mine"


def test_pi():
    call = {
        "role": "assistant",
        "content": [{"type": "toolCall", "name": "read"}],
        "usage": {"input": 2, "output": 50, "cacheRead": 9},
    }
    said = (
        user("[Wed 2026-05-06 16:18 GMT+5:30] go"),
        call,
        {"role": "toolResult", "content": [{"type": "text", "text": "x"}]},
    )
    assert read(*({"type": "message", "message": each} for each in said)) == (
        "go",
        ["user", "assistant:read", "tool"],
        (2, 50, 9, 0),
    )


def test_pi_desktop():
    result = {"content": [{"type": "text", "text": "written"}]}
    call = {"type": "tool_call", "args": {"path": "a"}, "result": result, "text": json.dumps(result)}
    lines = [
        {"type": "session", "sessionId": "x"},
        {"type": "message", "role": "user", "blocks": [{"type": "text", "text": "go"}]},
        {"type": "message", "role": "tool", "toolName": "Write", "blocks": [call]},
        {
            "type": "message",
            "role": "assistant",
            "meta": {"usage": {"inputTokens": 20, "outputTokens": 9, "cacheReadTokens": 5}},
        },
    ]
    assert read(*lines) == ("go", ["user", "tool:Write", "assistant"], (20, 9, 5, 0))
    assert json_lines("show", Path.home() / "logs/log.jsonl")[1]["text"] == "written"


def test_copilot():
    events = {
        "user.message": {"content": "go"},
        "assistant.message": {"toolRequests": [{"name": "view"}], "outputTokens": 4},
        "tool.execution_complete": {"result": {"content": "x"}},
        "session.shutdown": {
            "modelMetrics": {"m": {"usage": {"inputTokens": 9, "outputTokens": 4, "cacheReadTokens": 2}}}
        },
    }
    found = read(*({"type": kind, "data": data} for kind, data in events.items()))
    assert found == ("go", ["user", "assistant:view", "tool", "usage"], (7, 4, 2, 0))


def streamed(*events):
    return {"body": None, "body_raw": "".join(f"event: e\ndata: {json.dumps(each)}\n\n" for each in events)}


ANTHROPIC = {"input_tokens": 6, "cache_read_input_tokens": 4, "output_tokens": 1}
OPENAI = {"prompt_tokens": 10, "prompt_tokens_details": {"cached_tokens": 4}, "completion_tokens": 1}
RESPONSES = {"input_tokens": 10, "input_tokens_details": {"cached_tokens": 4}, "output_tokens": 1}


@pytest.mark.parametrize(
    "response",
    [
        {"body": {"role": "assistant", "content": [{"type": "text", "text": "4"}], "usage": ANTHROPIC}},
        {"body": {"choices": [{"message": {"content": "4"}}], "usage": OPENAI}},
        streamed(
            {"message": {"usage": ANTHROPIC | {"output_tokens": 0}}},
            {"index": 0, "content_block": {"type": "text", "text": ""}},
            {"index": 0, "delta": {"text": "4"}},
            {"usage": {"output_tokens": 1}},
        ),
        streamed({"choices": [{"delta": {"content": "4"}}]}, {"usage": OPENAI}),
        streamed(
            {"type": "response.output_item.done", "item": {"type": "message", "content": [{"text": "4"}]}},
            {"type": "response.completed", "response": {"output": [], "usage": RESPONSES}},
        ),
    ],
)
def test_a_proxy_s_response_shows_once(response):
    said = [user("2+2?"), {"role": "assistant", "content": "4"}, user("Sure?")]
    lines = [{"request": {"body": {"messages": said[:count]}}, "response": response} for count in (1, 3)]
    assert read(*lines) == ("2+2?", ["user", "assistant"] * 2, (12, 2, 8, 0))


def test_zcode_s_input_includes_what_was_cached():
    line = json.loads(
        request(1, [user("<system-reminder>\nSkills\n</system-reminder>"), user("Fix the test")])
    )
    line["response"]["usage"] = {"inputTokens": 100, "outputTokens": 5, "cacheReadTokens": 60}
    assert read(line, name="model-io-a.jsonl") == (
        "Fix the test",
        ["user", "user", "assistant"],
        (40, 5, 60, 0),
    )


def test_a_title_that_an_earlier_release_stored_is_corrected(folder, monkeypatch):
    write_log(path := folder / "model-io-a.jsonl", conversation(20))
    with monkeypatch.context() as patch:
        patch.setattr(seal, "read_title", lambda _: "<system-reminder>")
        patch.setattr(seal, "RULES", 0)
        cli("compact")
    assert state_of(path).title == "<system-reminder>"
    assert cli_json("ls")["sessions"][0]["title"].startswith("message 0")


def test_show_says_what_it_leaves_out(home, monkeypatch):
    monkeypatch.setattr(reader, "LONGEST_PARSED_LINE", 1000)
    write_log(
        path := home / "a.jsonl",
        jsonl(user("hi"), user("x" * 5000), {"type": "ping"}, user("bye")) + b"{torn\n",
    )
    result = cli("show", path)
    assert "line 4" in result.stdout and "2 messages" in result.stdout
    assert all(each in result.stderr for each in ("line 2 is left out: it is too long", "line 5", "1 ping"))


def test_a_response_that_a_resumed_session_holds_again_counts_once(home):
    write_log(
        path := home / ".claude/projects/p/a.jsonl",
        jsonl(claude_reply("a", {"type": "text", "text": "ok"}, 10)),
    )
    shutil.copy(path, path.with_name("b.jsonl"))
    assert [(row["session"], row["output"]) for row in cli_json("usage")["rows"]] == [("a", 10)]

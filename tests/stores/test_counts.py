"""A compressed or freed session leaves its token counts, and nothing else, where other tools read them."""

import json
from pathlib import Path

import pytest

from rolloutd.jsonline import COUNTS
from tests.support.acts import cli, cli_json
from tests.support.agent_homes import claude_says, codex_line, jsonl, rollout
from tests.support.daemon import configure, daemon
from tests.support.logs import DAY, write_log
from tests.support.vault_agents import ANSWER, QUESTION, SESSIONS
from tests.support.waiting import eventually


def claude_session(name="c1"):
    usage = {"input_tokens": 3, "output_tokens": 1}
    replies = (
        claude_says(
            "assistant", ANSWER, f"a{n}", id=f"msg_{name}", model="m", usage=usage | {"output_tokens": n}
        )
        for n in (1, 5)
    )
    path = Path.home() / f".claude/projects/app/{name}.jsonl"
    write_log(path, jsonl(claude_says("user", QUESTION, "u"), *replies), 20 * DAY)
    return path


def codex_session():
    path, data = rollout()
    tokens = codex_line("event_msg", type="token_count", info={"total_token_usage": {"input_tokens": 3}})
    write_log(path, data + jsonl(tokens, tokens), 20 * DAY)


def counts():
    files = (path for path in Path.home().rglob("*.jsonl") if COUNTS in str(path))
    return {path: path.read_text() for path in files}


def records():
    lines = (line for text in counts().values() for line in text.splitlines())
    return [record for record in map(json.loads, lines) if "rolloutd" not in record]


def shrink(agent):
    cli("enable", agent, "--yes", *(() if agent == "codex" else ("--free-after", "0s")))
    cli("compact")


@pytest.mark.parametrize(
    ("agent", "write"), (SESSIONS | {"claude-code": claude_session, "codex": codex_session}).items()
)
def test_they_hold_no_conversation_are_no_session_and_go_with_a_restore(home, agent, write):
    write()
    cli("enable", agent, "--yes")
    usage = cli_json("usage")["totals"]
    shrink(agent)
    (text,) = counts().values()
    assert not any(each in text for each in (QUESTION, ANSWER, "question"))
    assert len(cli_json("ls")["sessions"]) == 1 and cli_json("usage")["totals"] == usage
    assert cli_json("compact")["actions"] == [] and not list(home.glob(f".local/**/*{COUNTS}*"))
    cli("restore", "--all")
    assert not list(home.rglob(f"*{COUNTS}*"))


def test_small_sessions_share_a_file_with_one_line_for_each_response():
    for name in ("c1", "c2", "c3"):
        claude_session(name)
    shrink("claude-code")
    assert len(counts()) == 1 and [each["message"]["usage"]["output_tokens"] for each in records()] == [5] * 3
    cli("rm", "c1", "--yes")
    cli("resume", "c2", "--print")
    assert [each["message"]["id"] for each in records()] == ["msg_c3"]


@pytest.mark.parametrize("by_the_service", [False, True])
def test_sessions_that_an_earlier_release_has_shrunk_get_theirs(by_the_service):
    claude_session()
    codex_session()
    configure(
        {"profile": "claude-code", "method": "vault", "free_after": "14d"},
        {"profile": "codex", "method": "native"},
    )
    cli("compact")
    before = counts()
    for path in before:
        path.unlink()
    if by_the_service:
        with daemon():
            eventually(lambda: counts() == before)
    else:
        cli("compact")
    assert counts() == before and len(before) == 2


def test_a_thread_that_codex_has_made_plain_again_is_not_counted_twice():
    codex_session()
    shrink("codex")
    (packed,) = Path.home().rglob("*.zst")
    write_log(packed.with_suffix(""), cli("cat", packed).stdout_bytes, idle_for=0)
    packed.unlink()
    cli("compact")
    assert counts() == {}

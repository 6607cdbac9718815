"""Short conversations with Claude Code and Codex, with all that a search or a filter goes by."""

import re
from pathlib import Path
from zlib import crc32

from tests.support.acts import cli
from tests.support.agent_homes import claude_says, codex_line, codex_says, jsonl
from tests.support.logs import DAY, write_log


def whole_id(number):
    return f"{number:08x}-1111-4222-8333-444455556666"


def project_folder(name):
    (folder := Path.home() / "code" / name).mkdir(parents=True, exist_ok=True)
    return folder


def claude_turn(text, day="2026-10-01"):
    """A question, and an answer that cost as many tokens as the question has characters."""
    usage = {"input_tokens": len(text), "output_tokens": 1}
    answer = claude_says(
        "assistant",
        "Noted.",
        f"a{crc32(text.encode())}",
        id=f"msg_{crc32(text.encode())}",
        model="sonnet",
        usage=usage,
    )
    return [
        each | {"timestamp": f"{day}T12:00:00Z"}
        for each in (claude_says("user", text, f"u{crc32(text.encode())}"), answer)
    ]


def claude_runs(command, output):
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": command}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": output}
    return [claude_says("assistant", [call], "c"), claude_says("user", [result], "r")]


def claude_chat(number, *turns, project="shop", days_ago=10):
    """A turn is what the user said, or some lines."""
    folder = str(project_folder(project))
    lines = [line for each in turns for line in (claude_turn(each) if isinstance(each, str) else each)]
    path = Path.home() / ".claude/projects" / re.sub(r"\W", "-", folder) / f"{whole_id(number)}.jsonl"
    write_log(path, jsonl(*({"cwd": folder} | each for each in lines)), days_ago * DAY)
    return path


def codex_chat(number, *said, project="shop", days_ago=10, folder="sessions/2026/10/01"):
    path = Path.home() / ".codex" / folder / f"rollout-2026-10-01T09-00-00-{whole_id(number)}.jsonl"
    start = codex_line(
        "session_meta", id=whole_id(number), cli_version="0.177.3", cwd=str(project_folder(project))
    )
    write_log(path, jsonl(start, *(codex_says("user", each) for each in said)), days_ago * DAY)
    return path


def numbers(*command):
    """Of the sessions that it lists, in its order."""
    return [int(line[-36:-28], 16) for line in cli(*command, "--ids", expect=None).stdout.splitlines()]


def keep_everything():
    for agent in ("claude-code", "codex"):
        cli("enable", agent, "--yes")
    cli("compact")

"""Small homes of Codex and Claude Code, in the shapes that the real programs write."""

import shutil
from pathlib import Path

from tests.support.logs import DAY, compact_json, noise, write_log


def jsonl(*records):
    return b"".join(compact_json(each) + b"\n" for each in records)


def codex_line(kind, **payload):
    return {"timestamp": "2026-10-01T09:00:00.000Z", "type": kind, "payload": payload}


def codex_says(role, text):
    return codex_line(
        "response_item", type="message", role=role, content=[{"type": "input_text", "text": text}]
    )


def rollout(thread="t1", version="0.177.3", folder="sessions/2026/10/01", idle_for=8 * DAY):
    """Returns its path and its bytes."""
    path = Path.home() / ".codex" / folder / f"rollout-2026-10-01T09-00-00-{thread}.jsonl"
    said = [codex_says("user", f"question {n} of {thread} {noise(1, 2000)}") for n in range(20)]
    return path, write_log(
        path, jsonl(codex_line("session_meta", id=thread, cli_version=version), *said), idle_for
    )


def packed(path):
    return path.with_name(path.name + ".zst")


def claude_says(role, content, uuid, **message):
    about = {"parentUuid": None, "type": role, "uuid": uuid, "timestamp": "2026-10-01T09:00:00.000Z"}
    return about | {"message": {"role": role, "content": content, **message}}


def clean_up(transcript):
    """As Claude Code does after 30 days."""
    transcript.unlink(missing_ok=True)
    shutil.rmtree(transcript.with_suffix(""), ignore_errors=True)


def claude_session(name="c1", idle_for=DAY):
    """Each of its files with its bytes, the transcript first."""
    project = Path.home() / ".claude/projects/-home-me-app"
    files = {
        f"{name}.jsonl": jsonl(*(claude_says("user", f"question {n} of {name}", f"u{n}") for n in range(20))),
        f"{name}/subagents/agent-a.jsonl": jsonl(claude_says("user", "look into it", "s1")),
        f"{name}/tool-results/b.txt": b"output with no newline",
        f"{name}/tool-results/empty.txt": b"",
    }
    return {project / each: write_log(project / each, data, idle_for) for each, data in files.items()}

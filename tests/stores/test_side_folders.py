"""Checkpoints and task lists lie outside an agent's projects, and belong to their sessions all the same."""

import os
import shutil
import stat
from pathlib import Path

import pytest

from tests.support.acts import cli, cli_json
from tests.support.agent_homes import claude_says, claude_session, jsonl
from tests.support.logs import DAY, append, write_log
from tests.support.vault_agents import ID, OTHER_ID, qwen_session

AGENTS = {
    "claude-code": (
        ".claude",
        claude_session,
        ["file-history/{}/0a1b@v1", "tasks/{}/1.json", "uploads/{}/a.jsonl"],
    ),
    "qwen": (".qwen", qwen_session, ["file-history/{}/0a1b@v1", "todos/{}.json", "plans/{}.md"]),
}
every_agent = pytest.mark.parametrize("agent", AGENTS)


def session_with_checkpoints(agent, session=ID):
    """Return the session's log, and its files outside the projects with their bytes."""
    home, write, names = AGENTS[agent]
    paths = [Path.home() / home / each.format(session) for each in names]
    outside = {each: write_log(each, f"before the edit of {session}".encode(), DAY) for each in paths}
    paths[0].chmod(0o755)
    return next(iter(write(session))), outside


def assert_are_back(files):
    assert {path: path.read_bytes() for path in files} == files
    assert stat.S_IMODE(next(iter(files)).stat().st_mode) == 0o755


@every_agent
def test_they_are_kept_restored_and_deleted_with_their_session_alone(home, agent):
    (log, outside), (_, others) = session_with_checkpoints(agent), session_with_checkpoints(agent, OTHER_ID)
    cli("enable", agent, "--yes")
    cli("compact")
    shutil.rmtree(home / AGENTS[agent][0])
    assert sorted(cli("ls", "--ids").stdout.split()) == sorted([ID, OTHER_ID])
    cli("restore", ID)
    assert_are_back(outside)
    assert not any(map(os.path.exists, others))
    cli("rm", log, "--yes")
    assert not any(map(os.path.exists, outside))
    cli("grep", f"edit of {ID}", expect=1)
    cli("restore", "--all")
    assert_are_back(others)


@every_agent
def test_freeing_leaves_them_to_the_agent_even_if_a_fork_shares_them(agent):
    log, outside = session_with_checkpoints(agent)
    os.link(next(iter(outside)), Path.home() / "shared")
    cli("enable", agent, "--yes", "--free-after", "1h")
    cli("compact")
    assert not log.exists() and all(map(os.path.exists, outside))


@every_agent
@pytest.mark.parametrize("taken_from", ["home", "vault"])
def test_an_import_brings_them_along(home, tmp_path, monkeypatch, agent, taken_from):
    monkeypatch.setenv("HOME", str(there := tmp_path / "there"))
    _, theirs = session_with_checkpoints(agent)
    cli("enable", agent, "--yes")
    cli("compact")
    monkeypatch.setenv("HOME", str(home))
    data_folder = next(there.rglob("vault/home*")).parent
    report = cli_json("import", there / AGENTS[agent][0] if taken_from == "home" else data_folder)
    assert report["totals"]["added"] == 1 and len({each["session"] for each in report["files"]}) == 1
    cli("restore", ID)
    assert {path: (home / path.relative_to(there)).read_bytes() for path in theirs} == theirs


def test_the_other_side_of_a_diverged_session_gets_its_own_checkpoints(home, tmp_path, monkeypatch):
    for each, last in ((there := tmp_path / "there", "theirs"), (home, "ours")):
        monkeypatch.setenv("HOME", str(each))
        log, outside = session_with_checkpoints("claude-code")
        append(log, jsonl(claude_says("user", last, last)))
        append(checkpoint := next(iter(outside)), b"" if each == home else b", and more")
    cli("enable", "claude-code", "--yes")
    cli("import", there / ".claude")
    cli("restore", "--all")
    found = {each.parent.name == ID: each.read_bytes() for each in home.glob(".claude/file-history/*/*")}
    assert found == {True: outside[checkpoint], False: outside[checkpoint] + b", and more"}


def test_qwens_checkpoints_stay_in_its_home_when_its_sessions_move(home):
    _, outside = session_with_checkpoints("qwen")
    (home / "out").mkdir()
    (home / ".qwen/projects").rename(home / "out/projects")
    (home / ".qwen/settings.json").write_text('{"advanced": {"runtimeOutputDir": "~/out"}}')
    cli("enable", "qwen", "--yes")
    cli("compact")
    for each in ("out", ".qwen/file-history"):
        shutil.rmtree(home / each)
    cli("restore", ID)
    assert_are_back(outside)

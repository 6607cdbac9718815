"""What rolloutd leaves alone under its defaults, because an agent or another tool relies on it."""

import json
import time

import pytest

from rolloutd.stores.offloaded.read import ATTACHMENTS
from tests.support.acts import cli, cli_json, history
from tests.support.agent_homes import claude_says, claude_session, clean_up, jsonl, packed, rollout
from tests.support.daemon import configure
from tests.support.logs import DAY, conversation, message, noise, request, workload, write_log
from tests.support.secrets import SECRET, redact
from tests.support.transcripts import TRANSCRIPT
from tests.support.vault_agents import SESSIONS


@pytest.mark.parametrize("write", [*SESSIONS.values(), claude_session, lambda: dict([rollout()])])
def test_a_transcript_is_not_shrunk_as_a_generic_log_wherever_it_lies(home, write):
    data = write_log(copy := home / "elsewhere/a.jsonl", next(iter(write().values())))
    assert "needs this file" in cli("compact", copy, "--profile", "generic", expect=1).stderr
    assert copy.read_bytes() == data


def test_a_zcode_log_that_quotes_a_transcript_is_shrunk_all_the_same(folder):
    quoting = request(0, [message(0) | {"input": {"parentUuid": None}}])
    data = write_log(log := folder / "model-io-a.jsonl", [quoting, *conversation(20, 1)])
    cli("compact")
    assert log.stat().st_size < len(data) / 2


def test_scan_does_not_advise_shrinking_an_unknown_agent_s_turns(home):
    write_log(home / "turns/a.jsonl", jsonl(*(message(n, 20_000) for n in range(200))))
    write_log(home / "requests/a.jsonl", conversation(150))
    advice = {name: cli("scan", home / name).stdout for name in ("turns", "requests")}
    assert "rolloutd compact" in advice["requests"] and "rolloutd compact" not in advice["turns"]


@pytest.mark.parametrize("because", ["it is named", "a quota needs the space"])
def test_a_log_that_zcode_bounds_is_only_archived_until(folder, because):
    data = write_log(log := folder / "model-io-a.jsonl", workload("zcode-bounded", 60))
    cli("compact")
    assert log.read_bytes() == data and cli_json("ls")["sessions"][0]["state"] == "archived"
    configure({"profile": "zcode", "max_dir_size": "2GiB" if because == "it is named" else "4MiB"})
    cli("compact", *([log] if because == "it is named" else []))
    assert log.stat().st_size < len(data) and history(log) == data


@pytest.mark.parametrize(("days_ago", "is_compressed"), [(9, False), (40, True)])
def test_nothing_is_compressed_while_an_older_codex_has_written_lately(days_ago, is_compressed):
    def begun(days, version):
        day = time.strftime("%Y-%m-%d", time.localtime(time.time() - days * DAY))
        path, _ = rollout(f"t{days}", version, "sessions/" + day.replace("-", "/"))
        return path.rename(path.with_name(path.name.replace("2026-10-01", day)))

    begun(days_ago, "0.140.0")
    newest = begun(8, "0.177.3")
    configure({"profile": "codex", "method": "native"})
    cli("compact", expect=None)
    assert packed(newest).exists() == is_compressed


def test_restoring_all_leaves_the_latest_session_the_newest_file():
    logs = [next(iter(claude_session(f"c{days}", days * DAY))) for days in (90, 40, 20, 2)]
    cli("enable", "claude-code", "--free-after", "14d", "--yes")
    cli("compact")
    cli("restore", "--all")
    assert sorted(logs, key=lambda each: each.stat().st_mtime) == logs
    assert logs[0].stat().st_mtime > time.time() - 8 * DAY  # Or the next cleanup would take it.


@pytest.fixture
def forked():
    """An old session's transcript and tool result, and a recent fork that points to that result."""
    parent, _, result, _ = claude_session("parent", 20 * DAY)
    fork = parent.with_name("fork.jsonl")
    write_log(fork, jsonl(claude_says("user", f"Full output saved to: {result}\n", "f")), DAY)
    cli("enable", "claude-code", "--free-after", "14d", "--yes")
    cli("compact")
    return parent, result


def test_a_session_is_not_freed_while_a_fork_points_to_its_tool_result(forked):
    parent, result = forked
    assert result.exists()
    cli("rm", "fork", "--yes")
    cli("compact")
    assert not result.exists() and not parent.exists()


def test_resuming_a_fork_brings_back_the_tool_result_that_it_points_to(forked):
    parent, result = forked
    clean_up(parent)
    cli("resume", "fork", "--print")
    assert result.exists() and not parent.exists()


def test_resume_leaves_out_a_file_that_was_deleted_from_a_living_session():
    _, _, result, _ = claude_session()
    cli("enable", "claude-code", "--yes")
    cli("compact")
    result.unlink()
    assert "stayed out" in cli("resume", "c1", "--print").stderr and not result.exists()
    cli("restore", "c1")
    assert result.exists()


def test_offloaded_images_go_once_no_transcript_refers_to_them(home):
    folder = home / ".pi-desktop/sessions"
    for name in ("a", "b"):
        write_log(folder / f"{name}.jsonl", TRANSCRIPT)
    cli("offload", folder, "--yes")
    images = sorted((folder / ATTACHMENTS).glob("*.png"))
    (folder / "a.jsonl").unlink()
    assert images and cli_json("prune", "--orphans", "--yes")["images"] == []
    (folder / "b.jsonl").unlink()
    assert "prune --orphans" in cli("doctor", expect=None).stdout
    assert cli_json("prune", "--orphans", "--yes")["images"] == list(map(str, images))
    assert not any(each.exists() for each in images)


def test_redact_overwrites_histories_and_temporary_files_and_only_names_settings(home, monkeypatch, tmp_path):
    claude_session()
    monkeypatch.setenv("CLAUDE_CODE_TMPDIR", str(tmp_path))
    task = tmp_path / f"claude-{home.stat().st_uid}/app/tasks/b1.output"
    copies = [
        task,
        *(home / ".claude" / each for each in ("history.jsonl", "debug/a.txt", "paste-cache/1.txt")),
    ]
    settings = [home / ".claude.json", home / ".claude/settings.json"]
    for each in (*copies, *settings):
        data = write_log(each, jsonl({"text": f"{noise(0, 20)} {SECRET}"}))
    report = json.loads(redact(SECRET, "--json", expect=3).stdout)
    assert {each["path"] for each in report["other_files"]} == set(map(str, copies))
    assert {each["path"] for each in report["left"]} == set(map(str, settings))
    assert {each.read_bytes() for each in settings} == {data}
    assert {each.read_bytes() for each in copies} == {
        data.replace(SECRET.encode(), b"REDACTED".ljust(24, b"*"))
    }

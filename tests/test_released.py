"""What the manual has shown to users, and what they have stored with each release."""

import hashlib
import inspect
import io
import json
import re
import shutil
from pathlib import Path

import pytest

import rolloutd
from rolloutd.agents import AGENTS
from rolloutd.agents.agent import Limits
from rolloutd.config import load_config
from tests.support.acts import cli, cli_json, history
from tests.support.agent_homes import claude_session
from tests.support.daemon import configure
from tests.support.logs import DAY, age, append, conversation, snapshot, temporaries, write_log
from tests.support.machines import turns
from tests.support.secrets import SECRET, files_that_hold
from tests.support.surface import surface

ROOT = Path(__file__).parents[1]
RELEASE = ROOT / "tests/fixtures/release-0.1.0"
TRANSCRIPT_SUM = "6fcb147175617eebfa415ba3e014fd8908cccf617dbcc694f87175cb56250a01"


def test_no_command_flag_exit_code_field_or_socket_reply_has_gone(home, monkeypatch):
    monkeypatch.setenv("ROLLOUTD_CONFIG", "")  # so that the survey's own value is undone
    assert set((RELEASE / "surface.txt").read_text().splitlines()) - set(surface(home)) == set()


def test_every_configuration_key_keeps_its_meaning(tmp_path):
    keys = {"path": tmp_path, "profile": "generic", "mode": "archive", "pattern": "*.log", "recursive": True}
    keys |= {"keep_lines": 7, "warn_at": ["1KiB"], "max_file_size": "2KiB", "idle_after": "3s"}
    keys |= {"max_dir_size": "4KiB", "max_age": "5s", "keep_last": 6}
    (watch,) = load_config(configure(keys)).watches
    assert (watch.path, watch.profile.name, watch.mode) == (tmp_path, "generic", "archive")
    assert (watch.pattern, watch.recursive, watch.keep_lines, watch.warn_at) == ("*.log", True, 7, (1024,))
    assert watch.limits == Limits(2048, 3, 4096, 5, 6)
    for mode in ("observe", "archive", "manage"):
        assert load_config(configure(keys | {"mode": mode})).watches[0].mode == mode


def test_the_python_functions(tmp_path):
    path = tmp_path / "a.jsonl"
    write_log(path, b"one\ntwo\n")
    with rolloutd.open(path=path, mode="rb") as log:
        assert isinstance(log, io.BufferedReader) and log.read() == b"one\ntwo\n"
    assert rolloutd.line(path=path, number=-1) == b"two\n"
    assert inspect.signature(rolloutd.open).parameters["mode"].default == "rb"


def test_the_errors_that_the_manual_names(tmp_path):
    assert issubclass(rolloutd.errors.DamagedError, Exception)
    assert issubclass(rolloutd.errors.HealedWarning, Warning)
    with pytest.raises(FileNotFoundError):
        rolloutd.open(tmp_path / "missing.jsonl")


def test_the_manual_s_example_of_an_agent_is_listed_and_left_alone(home, monkeypatch):
    manual = (ROOT / "docs/design.md").read_text().partition("## Adding an agent")[2]
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], module := {})
    monkeypatch.setitem(AGENTS, "acme", module["AGENT"])
    monkeypatch.setenv("ACME_HOME", str(home / "acme"))
    write_log(home / "acme/logs/a.jsonl", conversation(20))
    before = snapshot(home)
    assert [each["id"] for each in cli_json("ls")["sessions"]] == ["a"]
    cli("compact")
    cli("compact", home / "acme/logs", "--profile", "generic", expect=1)
    assert snapshot(home) == before


@pytest.mark.parametrize("name", ["offloaded", "interrupted"])
def test_an_offloaded_transcript_is_put_back(tmp_path, name):
    folder = shutil.copytree(RELEASE / name, tmp_path / "sessions")
    age(folder / "s.jsonl", DAY)
    cli("offload", folder / "s.jsonl", "--undo")
    assert hashlib.sha256((folder / "s.jsonl").read_bytes()).hexdigest() == TRANSCRIPT_SUM
    assert temporaries(folder) == []


def test_a_pin_still_binds_and_the_record_of_deletions_goes_on(tmp_path, fast_clock):
    folder = shutil.copytree(RELEASE / "pruned", tmp_path / "logs")
    fast_clock.skipped += 100 * 365 * DAY
    write_log(folder / "model-io-later.jsonl", conversation(1), idle_for=-50 * 365 * DAY)
    cli("prune", folder, "--older-than", "1d", "--keep-last", 0, "--yes")
    assert history(folder / "model-io-pinned.jsonl") == b"".join(conversation(6))
    record = cli_json("ls", folder, "--deleted")["deleted"]
    assert [(each["session"], each["rule"]) for each in record] == [
        ("model-io-newest.jsonl", "max_age"),
        ("model-io-deleted.jsonl", "max_age"),
    ]


def test_a_vault_and_compressed_rollouts_open_whole_and_continue(home):
    stored = ROOT / "tests/fixtures/stores-b1630af"
    for name, place in {
        "claude": ".claude",
        "codex": ".codex",
        "vault": ".local/share/rolloutd/vault",
    }.items():
        shutil.copytree(stored / name, home / place)
    sums = json.loads((stored / "files.json").read_text())
    configure(
        {"profile": "codex", "method": "native", "idle_after": "0s"},
        {"profile": "claude-code", "method": "vault"},
    )
    cli("verify")
    rows = {each["id"].rpartition("-")[2]: each for each in cli_json("ls")["sessions"]}
    assert (rows["kept"]["pinned"], rows["restored"]["state"]) == (True, "restored")
    assert "was deleted" in cli("rm", "removed", "--yes", expect=1).stderr
    append(live := Path(rows["live"]["path"]), b"{}\n")
    cli("compact")
    live.unlink()
    cli("restore", "--all")
    assert live.read_bytes().endswith(b"{}\n")
    live.write_bytes(live.read_bytes()[:-3])
    assert {name: hashlib.sha256((home / name).read_bytes()).hexdigest() for name in sums} == sums


def test_freed_edited_redacted_imported_renamed_and_repaired_sessions_open_whole_and_continue(home):
    stored = ROOT / "tests/fixtures/stores-5cf417b"
    places = {"claude": ".claude", "logs": "logs", "vault": ".local/share/rolloutd/vault"}
    for name, place in (places | {"config": ".config/rolloutd", "state": ".local/state/rolloutd"}).items():
        shutil.copytree(stored / name, home / place)
    for _ in range(2):
        rows = cli_json("ls")["sessions"]
        found = {
            each["id"]: {key: each[key] for key in ("state", "pinned", "older_version")}
            | {"sha256": hashlib.sha256(cli("cat", each["path"]).stdout_bytes).hexdigest()}
            for each in rows
        }
        assert found == json.loads((stored / "sessions.json").read_text())
        cli("verify")
        cli("compact")
    cli("restore", "freed", "imported", "edited", "renamed")
    assert (home / ".claude/projects/-home-me-app/freed/tool-results/a.txt").read_bytes() == b"output"
    assert (home / "logs/renamed.jsonl").read_bytes() == b"".join(conversation(6))
    cli("rm", "damaged", "--yes")
    assert not list(home.glob("logs/damaged*"))


@pytest.mark.parametrize("origin", ["vault", "shared"])
def test_packs_a_record_and_a_sync_folder_open_whole(home, tmp_path, origin):
    stored = ROOT / "tests/fixtures/stores-0.3.0"
    if origin == "vault":
        shutil.copytree(stored / "vault", home / ".local/share/rolloutd/vault")
    else:
        cli("sync", shutil.copytree(stored / "shared", tmp_path / "shared"), "--yes")
    configure({"profile": "claude-code", "method": "vault"})
    claude_session("removed")
    project = home / ".claude/projects/-home-me-app"
    write_log(project / "redacted.jsonl", turns(1, f"the key is {SECRET}", 2))
    backup = shutil.move(home / ".claude", tmp_path / ".claude")
    cli("verify")
    cli("restore", "--all")
    sums = json.loads((stored / "files.json").read_text())
    assert {name: hashlib.sha256((home / name).read_bytes()).hexdigest() for name in sums} == sums
    totals = cli_json("import", backup)["totals"]
    assert (totals["removed"], totals["extended"]) == (1, 1) and files_that_hold() == []

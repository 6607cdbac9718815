import json
import os
import subprocess

import pytest

from rolloutd.config import load_config
from tests.support.acts import cli, cli_json
from tests.support.daemon import configure
from tests.support.logs import conversation, write_log
from tests.support.vault_agents import SESSIONS


def zcode_folders(home):
    watches = load_config(None).watches
    return [str(each.path.relative_to(home)) for each in watches if each.profile.name == "zcode"]


@pytest.mark.parametrize(
    ("variable", "setting", "expected"),
    [
        (" ~/big ", None, "big/cli/rollout"),
        ("~/big/cli/", None, "big/cli/rollout"),
        ("~/big", "~/other", "big/cli/rollout"),
        ("", "~/other", "other/cli/rollout"),
        ("", 5, ".zcode/cli/rollout"),
    ],
)
def test_zcode_is_found_where_it_really_writes(home, monkeypatch, variable, setting, expected):
    monkeypatch.setenv("ZCODE_STORAGE_DIR", variable)
    write_log(home / ".zcode/cli/config.json", json.dumps({"storage": {"dir": setting}}).encode())
    assert zcode_folders(home) == [expected]
    assert ("ZCODE_STORAGE_DIR" in cli("service", "install", "-n").stdout) == bool(variable)


def test_zcode_home_hides_nothing_and_is_still_watched(home, folder, monkeypatch):
    monkeypatch.setenv("ZCODE_HOME", str(home / "tools"))
    for tables in ([], [{"profile": "zcode"}]):
        configure(*tables)
        assert zcode_folders(home) == [".zcode/cli/rollout", "tools/cli/rollout"]
    configure({"profile": "zcode"}, {"path": folder, "mode": "archive"})
    assert [each.mode for each in load_config(None).listed] == ["manage", "archive"]


def test_scan_looks_in_the_betas_folder(home):
    write_log(home / ".zcode-beta/cli/rollout/model-io-a.jsonl", conversation(60))
    assert cli_json("scan")["folders"][0]["next"] == ["rolloutd compact ~/.zcode-beta/cli/rollout"]
    assert cli_json("compact", home / ".zcode-beta/cli/rollout")["results"][0]["rotated"]


def test_an_agents_folder_is_guarded_under_any_other_name(home, tmp_path):
    """A bind mount stands in for another case or Unicode form, which no path can be resolved back from."""
    data = write_log(home / ".codex/sessions/rollout-a.jsonl", conversation(20))
    alias = home / ".CODEX"
    if not alias.exists():
        alias.mkdir()
        if subprocess.run(["mount", "--bind", home / ".codex", alias], capture_output=True).returncode:
            pytest.skip("needs the right to mount")
    try:
        assert "only observes" in cli("compact", alias / "sessions", "--profile", "generic", expect=1).stderr
    finally:
        if os.uname().sysname == "Linux":
            subprocess.run(["umount", alias], check=True)
    assert (home / ".codex/sessions/rollout-a.jsonl").read_bytes() == data


@pytest.mark.parametrize("saved", ["{}", "\ufeff{}", "// mine\r\n{} /* all */"])
@pytest.mark.parametrize(
    ("agent", "usual", "moved", "settings"),
    [
        ("pi", ".pi/agent/sessions", "out", {"sessionDir": "~/out"}),
        ("qwen", ".qwen/projects", "out/projects", {"advanced": {"runtimeOutputDir": "$HOME//out"}}),
        ("gemini", ".gemini/tmp", ".cache/.gemini/tmp", {}),
    ],
)
def test_an_agent_is_followed_to_where_its_settings_or_sandbox_send_it(
    home, agent, usual, moved, settings, saved
):
    log, data = next(iter(SESSIONS[agent]().items()))
    os.renames(home / usual, home / moved)
    write_log((home / usual).with_name("settings.json"), saved.format(json.dumps(settings)).encode())
    cli("enable", agent, "--yes")
    cli("compact")
    (log := home / moved / log.relative_to(home / usual)).unlink()
    (home / "app").mkdir()
    command = cli("resume", "walruses", "--print").stdout
    assert log.read_bytes() == data and "=" not in command


def test_scan_sees_zcodes_database_and_the_one_that_opencode_db_names(home, monkeypatch):
    databases = [home / ".zcode/cli/db/db.sqlite", home / "data/[work].db", home / "data/[work].db-wal"]
    for each in (*databases, home / "data/other.db"):
        write_log(each, bytes(5000))
    monkeypatch.setenv("OPENCODE_DB", str(databases[1]))
    found = [each["path"] for folder in cli_json("scan")["folders"] for each in folder["largest"]]
    assert sorted(found) == sorted(map(str, databases))

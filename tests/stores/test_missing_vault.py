"""A vault that has been in use and is not there is an error, and nothing takes its place."""

import pytest

from rolloutd.platform.folders import state_folder
from tests.support.acts import cli, cli_json
from tests.support.agent_homes import claude_session
from tests.support.daemon import daemon, is_archived
from tests.support.logs import DAY, append, conversation, snapshot, write_log
from tests.support.waiting import eventually


class Disk:
    """A folder that stands for a disk. Unplugging it leaves an empty mount point, or a link to nothing."""

    def __init__(self, point, leaves_folder):
        self.point, self._away, self._leaves_folder = point, point.with_name("away"), leaves_folder
        point.mkdir(parents=True)

    def unplug(self):
        self.point.rename(self._away)
        if self._leaves_folder:
            self.point.mkdir()

    def plug_in(self):
        if self._leaves_folder:
            self.point.rmdir()  # This fails if anything was written to the mount point.
        self._away.rename(self.point)


@pytest.fixture(params=["variable", "link", "mount point"])
def disk(request, home, tmp_path, monkeypatch):
    if request.param == "variable":
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "disk"))
        return Disk(tmp_path / "disk", leaves_folder=True)
    (home / ".local/share").mkdir(parents=True)
    monkeypatch.setenv("XDG_DATA_HOME", str(home / ".local/share"))
    if request.param == "link":
        (home / ".local/share/rolloutd").symlink_to(tmp_path / "disk")
        return Disk(tmp_path / "disk", leaves_folder=False)
    return Disk(home / ".local/share/rolloutd/vault", leaves_folder=True)


def test_no_command_succeeds_or_frees_without_it(home, tmp_path, disk):
    first = claude_session("c1", idle_for=20 * DAY)
    cli("enable", "claude-code", "--yes", "--free-after", "7d")
    cli("compact")
    disk.unplug()
    log, *_ = claude_session("c2", idle_for=20 * DAY)
    (tmp_path / "key").write_text("question 7 of c1")
    before = snapshot(home / ".claude")
    commands = [["redact", "--secrets-from", tmp_path / "key", "--yes"], ["restore", "--all"], ["cat", log]]
    commands += [["rm", "c2", "--yes"], ["import", tmp_path], ["search", "question"], ["grep", "question"]]
    for command in (*commands, ["compact"], ["verify"], ["ls"], ["usage"], ["scan"], ["doctor"]):
        result = cli(*command, expect=None)
        assert result.exit_code and "Mount its disk" in result.output, command
    assert snapshot(home / ".claude") == before
    disk.plug_in()
    cli("restore", "--all")
    assert {path: path.read_bytes() for path in first} == first


def test_a_vault_that_was_deleted_on_purpose_can_be_begun_again(home, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "disk"))
    disk = Disk(tmp_path / "disk", leaves_folder=True)
    claude_session()
    cli("enable", "claude-code", "--yes")
    cli("compact")
    disk.unplug()
    assert str(state_folder() / "vault") in cli("compact", expect=1).stderr
    (state_folder() / "vault").unlink()
    cli("compact")
    assert cli_json("ls")["sessions"][0]["state"] == "archived"


def test_the_daemon_waits_for_it_and_goes_on_with_other_agents(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "disk"))
    disk = Disk(tmp_path / "disk", leaves_folder=True)
    files = claude_session(idle_for=0)
    log = next(iter(files))
    cli("enable", "claude-code", "--yes")
    with daemon():
        eventually(lambda: cli_json("status")["protected"] and "catching up" not in cli("status").stdout)
        disk.unplug()
        append(log, more := b'{"type":"user","uuid":"later"}\n')
        data = write_log(folder / "model-io-a.jsonl", conversation(3), idle_for=0)
        eventually(lambda: is_archived(folder / "model-io-a.jsonl", data))
        eventually(lambda: not cli_json("status")["protected"])
        assert "Mount its disk" in cli("status").stdout
        disk.plug_in()
        eventually(lambda: is_archived(log, files[log] + more) and cli_json("status")["protected"])

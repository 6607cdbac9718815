"""What differs on macOS, played out here."""

import os
import resource
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from rolloutd.platform import macos, syscalls
from rolloutd.platform.syscalls import c_library
from tests.support.acts import cli, cli_json, history, process
from tests.support.daemon import configure
from tests.support.logs import DAY, append, conversation, noise, write_log
from tests.support.vault_agents import copilot_session
from tests.support.worker import run_for, working


@pytest.fixture
def on_macos(monkeypatch):
    monkeypatch.setattr(macos, "IS_MACOS", True)
    if sys.platform == "linux":  # Its functions are like those of macOS, less the last arguments.
        linux = c_library()
        as_on_macos = SimpleNamespace(
            syscall=linux.syscall,
            flistxattr=lambda fd, names, size, options: linux.flistxattr(fd, names, size),
            fgetxattr=lambda fd, name, value, size, position, options: linux.fgetxattr(fd, name, value, size),
            fsetxattr=lambda fd, name, value, size, position, options: linux.fsetxattr(
                fd, name, value, size, 0
            ),
        )
        monkeypatch.setattr(syscalls, "c_library", lambda: as_on_macos)
        for name in ("listxattr", "getxattr", "setxattr"):
            monkeypatch.delattr(os, name)


def test_a_lean_file_gets_its_tag_and_keeps_the_logs_attributes(on_macos, tmp_path):
    log = tmp_path / "logs/a.jsonl"
    data = write_log(log, [b'{"text":"%b"}\n' % noise(n, 100).encode() for n in range(300)])
    with log.open() as file:
        syscalls.set_attribute(file.fileno(), "user.colour", b"red")
    configure({"path": log.parent, "profile": "generic"})
    cli("compact")
    append(log := log.rename(log.with_name("b.jsonl")), b"{}\n")
    assert history(log) == data + b"{}\n"
    with log.open() as file:
        assert syscalls.get_attribute(file.fileno(), "user.colour") == b"red"


@pytest.mark.parametrize("command", ["compact", "rm"])
def test_a_session_with_more_folders_than_open_files_can_be_freed_and_removed(command):
    log, _ = copilot_session()
    for number in range(80):
        write_log(log.with_name(f"made-{number}") / "index.js", b"x\n", DAY)
    log.with_name(".DS_Store").touch()
    cli("enable", "copilot", "--yes", "--free-after", "1h")
    arguments = ["rm", log, "--yes"] if command == "rm" else [command]
    done = process(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (60, 60)))
    assert done.returncode == 0 and not list(log.parent.rglob("*.js*")), done.stderr
    assert command == "rm" or not log.parent.exists()


def test_scan_looks_into_a_guarded_folder_only_if_it_is_named(on_macos, home, monkeypatch):
    monkeypatch.chdir(home)
    for project in ("Documents/app", "code/app"):
        write_log(home / project / ".claude-trace/log.jsonl", conversation(3))
    (home / "docs").symlink_to("Documents")
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(str(path)) or scandir(path))

    def found(*paths):
        return [Path(each["path"]).parts[-3] for each in cli_json("scan", *paths)["folders"]]

    assert found() == ["code"] and not any("/Documents" in each or "/docs" in each for each in listed)
    assert found(home / "Documents") == ["Documents"]


def test_task_output_is_looked_for_in_tmp_whatever_tmpdir_says(on_macos):
    assert macos.temporary_folders() == [Path(os.environ["TMPDIR"]), Path("/tmp")]


def test_search_does_not_rely_on_file_events(folder, fast_clock, monkeypatch):
    write_log(log := folder / "model-io-a.jsonl", conversation(3))
    with working(log) as (worker, watched):
        run_for(worker, fast_clock, 1)
        assert watched.is_fully_seen == (sys.platform == "linux")
        monkeypatch.setattr(macos, "IS_MACOS", True)
        assert not watched.is_fully_seen

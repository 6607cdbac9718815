"""What every store promises for every agent: keep, read, damage, kill, restore and delete."""

from itertools import count

import pytest

from rolloutd.agents import AGENTS
from rolloutd.platform.scratch import Scratch
from rolloutd.stores.methods import METHODS
from tests.support.acts import cli, cli_json
from tests.support.cases import CASES
from tests.support.daemon import configure
from tests.support.damage import flip, parity_files, without_parity
from tests.support.faults import Crash, Point, intercepted, killed_at
from tests.support.logs import RECORDS, agents_files, append, snapshot

ROT = b"<rot>"
APPLE_DOUBLE = b"\0\5\x16\7\0\2\0\0Mac OS X".ljust(24) + bytes(4072)
BOOKKEEPING = {"config.toml", ".rolloutd.lock", *RECORDS}


def for_each(cases):
    return pytest.mark.parametrize("case", cases, ids=[f"{each.agent}-{each.method}" for each in cases])


every_case, deletable = for_each(CASES), for_each([each for each in CASES if each.may_delete])


def holders(home):
    """The files that may hold a session's text."""
    return {path for path in agents_files(home) if path.name not in BOOKKEEPING and path.suffix != ".lock"}


def assert_comes_back(log, files):
    cli("restore", log)
    assert {path: path.read_bytes() for path in files} == files


def rotting(index):
    """The nth scratch file to be synced is not what was written."""
    seen, rotted = [], []

    def before(name, arguments):
        file = arguments[0]
        if name == "sync" and isinstance(file, Scratch) and file.length > 100 and file not in seen:
            seen.append(file)
            if len(seen) == index + 1:
                file.write(file.length // 2, ROT)
                rotted.append(file.path)

    return intercepted(before), rotted


def test_every_agent_and_method_has_a_case():
    assert {each.agent for each in CASES} == set(AGENTS)
    assert {each.method for each in CASES} == set(METHODS)


@every_case
def test_a_kept_session_is_listed_searched_and_restored(home, tmp_path, case):
    log, files = case.kept()
    assert not log.exists() or log.read_bytes() != files[log]
    listed = cli_json("ls")
    assert [each["path"] for each in listed["sessions"]] == [str(log)]
    assert listed["totals"]["disk_size"] == sum(path.stat().st_blocks * 512 for path in holders(home))
    name = listed["sessions"][0]["id"]
    assert case.phrase in cli("grep", "-F", case.phrase, name).stdout
    cli("show", name)
    cli("verify")
    cli("restore", name, "-o", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == files[log]
    before = set(log.parent.iterdir())
    cli("restore", "--all")
    assert {path: path.read_bytes() for path in files} == files
    assert set(log.parent.iterdir()) - before <= {each for path in files for each in (path, *path.parents)}
    assert "Nothing to restore" in cli("restore", "--all").stdout


@every_case
def test_damage_is_reported_and_never_restored(home, tmp_path, case):
    log, files = case.kept()
    without_parity(home)
    stored = max(holders(home) - set(files), key=lambda path: path.stat().st_size)
    data = bytearray(stored.read_bytes())
    data[len(data) // 2] ^= 4
    stored.write_bytes(data)
    before = log.exists() and log.read_bytes()
    assert stored.name in cli("restore", log, "-o", tmp_path / "copy", expect=1).stderr
    cli("restore", log, expect=1)
    assert not (tmp_path / "copy").exists() and (log.exists() and log.read_bytes()) == before
    assert stored.read_bytes() == data


@every_case
def test_every_archive_gets_parity_that_heals_it_and_no_other_file_does(home, tmp_path, case):
    log, files = case.kept()
    archives = {path: path.read_bytes() for kind in ("delta", "tar") for path in home.rglob(f"*.{kind}.zst")}
    assert len(parity_files(home)) == len(archives) and not parity_files(home / ".codex")
    for path in archives:
        flip(path, path.stat().st_size // 2)
    if archives:
        assert "healed in memory" in cli("restore", log, "-o", tmp_path / "copy").stderr
        cli("repair", log)
    assert {path: path.read_bytes() for path in archives} == archives
    cli("restore", log)
    assert {path: path.read_bytes() for path in files} == files


@pytest.mark.sweep
@every_case
@pytest.mark.parametrize("undoing", [False, True])
def test_a_scratch_file_that_rots_never_takes_the_place_of_a_good_one(home, case, undoing):
    for index in count():
        log, files = case.kept() if undoing else case.start()
        faults, rotted = rotting(index)
        with faults:
            result = cli("restore", log, expect=None) if undoing else case.keep(log, expect=None)
        if not rotted:
            break
        assert result.exit_code and not any(ROT in path.read_bytes() for path in holders(home)), rotted
        assert_comes_back(log, files)
    assert index > 0


@pytest.mark.sweep
@every_case
@pytest.mark.parametrize("undoing", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_kill_at_any_change_loses_nothing(case, undoing):
    for index in case.steps():
        log, files = case.kept() if undoing else case.start()
        try:
            with killed_at(index):
                cli("restore", log) if undoing else case.keep(log)
            break
        except Crash:
            if not undoing:
                case.keep(log)
                case.afterwards(log)
            assert_comes_back(log, files)
    assert index > 4


@every_case
def test_rm_takes_every_file_or_refuses(home, case):
    log, _ = case.kept()
    before = snapshot(home)
    cli("rm", log, "--yes", expect=0 if case.may_delete else 1)
    assert holders(home) == set() if case.may_delete else snapshot(home) == before


@pytest.mark.sweep
@deletable
def test_a_write_to_any_file_calls_off_all_of_an_rm(home, case):
    outcomes = set()
    for index in case.steps():
        log, files = case.start()
        case.keep(log)
        written, last = [], list(files)[-1]

        def write(written=written, last=last):
            if not (home / "begun").exists() or last.exists():
                append(last, b'{"late":1}\n')
                written.append(last)

        def before(name, arguments, point=Point(index, write)):  # noqa: B008
            if name == "unlink":  # from here on, a new file is a new session
                (home / "begun").mkdir(exist_ok=True)
            point(name, arguments)

        with intercepted(before):
            result = cli("rm", log, "--yes", expect=None)
        outcomes.add(result.exit_code)
        if not written:
            assert holders(home) == set()
            break
        assert result.exit_code == 1
        assert_comes_back(log, files | {last: files[last] + b'{"late":1}\n'})
    assert outcomes == {0, 1}


@pytest.mark.sweep
@deletable
def test_a_killed_rm_leaves_all_of_it_or_can_be_repeated(home, case):
    for index in case.steps():
        log, files = case.start()
        case.keep(log)
        try:
            with killed_at(index):
                cli("rm", log, "--yes")
            break
        except Crash:
            if not cli_json("ls", "--deleted")["deleted"]:
                assert_comes_back(log, files)
            if holders(home):
                cli("rm", log, "--yes")
            assert holders(home) == set()
    assert index > 4


in_subfolders = for_each([each for each in CASES if AGENTS[each.agent].recursive])


@in_subfolders
@pytest.mark.parametrize("depth", [1, -1])
def test_a_folder_that_is_a_link_to_another_disk_is_followed(home, tmp_path, case, depth):
    log, files = case.start()
    root = AGENTS[case.agent].default_folder()
    link = root.joinpath(*log.relative_to(root).parts[:depth])
    link.symlink_to(link.rename(tmp_path / "disk"))
    (tmp_path / "disk/loop").symlink_to(tmp_path)
    case.keep(log, expect=None)
    assert [each["path"] for each in cli_json("ls")["sessions"]] == [str(log)]
    assert cli_json("ls")["sessions"][0]["state"] in ("archived", "compressed")
    (tmp_path / "key").write_text(secret := "sk-live-9f8e7d6c5b4a39281706")
    (tmp_path / "disk/loop").unlink()
    cli("restore", log)
    append(log, b'{"text":"%b"}\n' % secret.encode())
    cli("redact", "--secrets-from", tmp_path / "key", "--yes")
    assert log.read_bytes().startswith(files[log]) and secret.encode() not in log.read_bytes()


@every_case
def test_finders_files_are_neither_sessions_nor_archives(home, tmp_path, monkeypatch, case):
    _, files = case.kept()
    for each in list(home.rglob("*")):
        each.with_name(f"._{each.name}").write_bytes(APPLE_DOUBLE)
        each.with_name(".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    (listed,) = cli_json("ls")["sessions"]
    assert len(listed["other_files"]) == len(files) - 1
    cli("show", listed["id"])
    assert "._" not in cli("verify").stdout + cli("doctor").stdout + cli("compact").stdout
    if case.method != "offload":
        monkeypatch.setenv("HOME", str(tmp_path / "new"))
        configure({"profile": "codex", "method": "native"})
        report = cli_json("import", home)
        assert "/._" not in str(report) and report["totals"]["added"] == 1

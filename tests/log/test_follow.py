"""What is kept beside a log's archive goes with it when the log is renamed."""

import json
import shutil

import pytest

from rolloutd.archive.names import names_beside
from rolloutd.errors import NotFoundError
from rolloutd.zstd import zstd
from tests.support.acts import archive_of, cli, cli_json, history
from tests.support.agent_homes import jsonl
from tests.support.daemon import configure
from tests.support.damage import overwrite
from tests.support.faults import Crash, each_time_afresh, killed_at
from tests.support.logs import DAY, LOCK_AND_RECORD, append, chained_lines, noise, write_log
from tests.support.secrets import SECRET, files_that_hold, redact

LINES = chained_lines()
CONFLICT = ".delta.sync-conflict-20261001-090000-ABCDEFG.zst"


@pytest.fixture
def old(home):
    """A repaired log, with a damaged copy, that copy's parts, and a sync tool's copies."""
    configure({"path": home / "logs", "profile": "generic", "max_archive_size": "200KiB"})
    log = home / "logs/old.jsonl"
    write_log(log, LINES, DAY)
    cli("compact", log)
    cli("prune", "--yes")
    names_beside(log).parity.unlink()
    overwrite(archive_of(log), 20, bytes(200))
    cli("repair", log, expect=None)
    part = min(log.parent.glob("*.part-*"))
    for each in (archive_of(log), part):
        shutil.copy(each, each.with_name(each.name.replace(".delta.zst", CONFLICT)))
    assert len(kept_beside(log)) > 3
    return log


def kept_beside(log):
    """By the rest of their names."""
    paths = (each for each in log.parent.iterdir() if each.name.startswith(f"{log.name}."))
    return {each.name.removeprefix(log.name): each.read_bytes() for each in paths if each != archive_of(log)}


def test_a_kill_at_any_change_loses_none_and_leaves_none_behind(old):
    kept, lines = kept_beside(old), history(old)
    new = old.rename(old.with_name("new.jsonl"))
    for index in each_time_afresh(old.parent):
        try:
            with killed_at(index):
                cli("compact", new)
        except Crash:
            cli("compact", new)
        else:
            break
        finally:
            assert (kept_beside(new), kept_beside(old), history(new)) == (kept, {}, lines)
            assert names_beside(new).parity.exists()
    assert index > len(kept)


def test_rm_of_the_new_name_takes_them(old):
    cli("rm", old.rename(old.with_name("new.jsonl")), "--yes")
    assert {each.name for each in old.parent.iterdir()} <= LOCK_AND_RECORD


def test_redact_of_the_new_name_reaches_them(old):
    new, secret = old.rename(old.with_name("new.jsonl")), noise(0, 34_000)[100:140]
    for each in old.parent.glob("*conflict*"):
        each.unlink()
    assert any(".part-" in each.name for each in files_that_hold(secret.encode()))
    cli("redact", new, "--secrets-from", "-", "--yes", input=secret)
    assert files_that_hold(secret.encode()) == []


def test_rm_of_the_next_log_under_the_old_name_spares_them(old):
    kept = kept_beside(old)
    new = old.rename(old.with_name("old.1.jsonl"))
    write_log(old, [b'{"next":1}\n'], DAY)
    cli("compact", old)
    cli("rm", old, "--yes")
    assert kept_beside(new) == kept


def test_none_replaces_a_file_under_the_new_name(old):
    kept, new = kept_beside(old), old.rename(old.with_name("new.jsonl"))
    for ending in (".delta.zst.damaged-1", CONFLICT):
        new.with_name(new.name + ending).write_text(ending)
    cli("compact", new)
    now = kept_beside(new)
    assert (now[".delta.zst.damaged-1"], now[CONFLICT]) == (b".delta.zst.damaged-1", CONFLICT.encode())
    assert now[".delta.zst.damaged-2"] == kept[".delta.zst.damaged-1"]
    assert now[".delta_conflict-1.zst"] == kept[CONFLICT] and kept_beside(old) == {}


def test_one_whose_name_would_be_too_long_gets_another(old):
    kept, lines = kept_beside(old), history(old)
    new = old.rename(old.with_name("n" * 230 + ".jsonl"))
    cli("compact", new)
    assert history(new) == lines and archive_of(new).exists()
    assert kept_beside(old) == {}
    assert set(kept.values()) <= {each.read_bytes() for each in old.parent.iterdir()}
    cli("rm", new, "--yes")
    assert {each.name for each in old.parent.iterdir()} <= LOCK_AND_RECORD


def test_rm_shows_each_copy_that_it_takes(old):
    said = cli("rm", old, "--dry-run").stdout
    assert all(
        f"With its copy ~/logs/old.jsonl{each}." in said for each in (CONFLICT, ".delta.zst.damaged-1")
    )


def test_doctor_names_the_copies_whose_log_is_gone(old):
    """As an earlier release left them after a rename, and as a quota does."""

    def named():
        checks = cli_json("doctor", expect=None)["checks"]
        return {each["subject"] for each in checks if "whose log is gone" in each["finding"]}

    assert named() == set()
    archive_of(old).unlink()  # as for a Codex rollout, which has none beside it
    assert named() == set()
    old.unlink()
    assert named() == set(map(str, [*old.parent.glob("*conflict*"), *old.parent.glob("*.damaged-1")]))


def only_in_the_damaged_copy(old):
    """A secret that the repair could not salvage."""
    for each in old.parent.glob("*conflict*"):
        each.unlink()
    copy = old.with_name(f"{old.name}.delta.zst.damaged-1")
    append(copy, zstd.compress(SECRET.encode()))
    return copy


@pytest.mark.parametrize("has_next_log", [False, True])
@pytest.mark.parametrize("is_named", [False, True])
def test_redact_finds_what_only_a_copy_under_the_old_name_holds(old, has_next_log, is_named):
    only_in_the_damaged_copy(old)
    lines, new = history(old), old.rename(old.with_name("renamed.jsonl"))
    if has_next_log:
        write_log(old, [b'{"next":1}\n'], DAY)
    report = json.loads(redact(SECRET, "--json", *([new] if is_named else [])).stdout)
    assert [(each["path"], each["redacted"]) for each in report["sessions"]] == [(str(new), True)]
    assert files_that_hold(SECRET.encode()) == [] and history(new) == lines


def test_redact_changes_a_renamed_log_once(home):
    configure({"path": home / "logs", "profile": "generic"})
    write_log(old := home / "logs/old.jsonl", [*LINES, b'{"key":"%b"}\n' % SECRET.encode()], DAY)
    cli("compact", old)
    size, new = len(history(old)), old.rename(old.with_name("renamed.jsonl"))
    report = json.loads(redact(SECRET, "--json").stdout)
    assert [each["path"] for each in report["sessions"]] == [str(new)]
    assert files_that_hold(SECRET.encode()) == [] and len(history(new)) == size


def files_for_rm(log):
    (session,) = cli_json("rm", log, "--dry-run")["sessions"]
    return set(session["files"]), session["disk_size"]


@pytest.mark.parametrize("has_next_log", [False, True])
def test_rm_and_ls_count_them_for_the_new_name_before_they_have_moved(old, has_next_log):
    new = old.rename(old.with_name("renamed.jsonl"))
    files = [each for each in old.parent.iterdir() if each.name not in LOCK_AND_RECORD]
    sizes = {str(new): sum(each.stat().st_blocks * 512 for each in files)}
    if has_next_log:
        write_log(old, [b'{"next":1}\n'], DAY)
        sizes[str(old)] = old.stat().st_blocks * 512
        assert files_for_rm(old) == ({str(old)}, sizes[str(old)])
    assert files_for_rm(new) == (set(map(str, files)), sizes[str(new)])
    assert {each["path"]: each["disk_size"] for each in cli_json("ls")["sessions"]} == sizes


@pytest.fixture
def renamed(home):
    """A transcript whose archive still has its old name, beside a session whose name starts with that."""
    configure({"path": home / "logs", "profile": "generic"})
    reply = {"id": "m", "role": "assistant", "content": "zebra " * 300, "usage": {"output_tokens": 7}}
    write_log(old := home / "logs/job.jsonl", [jsonl({"type": "assistant", "message": reply}), *LINES], DAY)
    write_log(home / "logs/job-2.jsonl", [b'{"other":1}\n'], DAY)
    cli("compact")
    return old.rename(old.with_name("done.jsonl"))


@pytest.mark.sweep
@pytest.mark.parametrize("by_glob", [False, True])
@pytest.mark.parametrize("command", [["usage"], ["grep", "zebra"], ["ls"], ["restore", "--all", "-n"]])
def test_it_counts_once_before_its_archive_has_followed(renamed, command, by_glob):
    def said():
        return cli(*command, *(renamed.parent.glob("*") if by_glob else ()), "--json").stdout

    assert str(renamed) in said() and "job.jsonl" not in said()


def test_search_finds_it_once(renamed):
    assert [each["path"] for each in cli_json("search", "zebra")["sessions"]] == [str(renamed)]


def test_its_old_name_does_not_fall_to_another_session(renamed):
    assert "renamed to done.jsonl" in cli("rm", "job", "--yes", expect=NotFoundError.exit_code).stderr
    assert history(renamed.with_name("job-2.jsonl")) == b'{"other":1}\n'


def test_ls_counts_it_once_even_with_a_second_link(home, renamed):
    (home / "backup").hardlink_to(renamed)
    assert {each["id"] for each in cli_json("ls")["sessions"]} == {"done", "job-2"}


def test_an_archive_that_the_new_name_s_store_does_not_read_stays_a_session(home):
    folder = home / ".pi/agent/sessions/--app--"
    write_log(old := home / "logs/job.jsonl", [b'{"key":"%b"}\n' % SECRET.encode(), *LINES], DAY)
    cli("compact", old, "--profile", "generic")
    old.rename(old.with_name("done.jsonl"))
    shutil.move(old.parent, folder)
    cli("enable", "pi", "--yes")
    for command in (["ls"], ["grep", SECRET], ["restore", "--all", "-n"], ["verify"]):
        assert str(folder / old.name) in cli(*command, "--json").stdout


def test_redact_names_a_log_that_has_taken_its_archive_out_of_the_watch(home, old):
    only_in_the_damaged_copy(old)
    configure({"path": old.parent, "profile": "generic", "pattern": "old*.jsonl"})
    new = old.rename(old.with_name("renamed.jsonl"))
    write_log(old, [b'{"next":1}\n'], DAY)
    assert f"Left in {new}: it was renamed from old.jsonl" in redact(SECRET, expect=3).stderr
    redact(SECRET, new)
    assert files_that_hold(SECRET.encode()) == []

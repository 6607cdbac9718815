"""`max_archive_size`: the oldest lines go, in whole parts, and each loss is recorded."""

import errno
import re
import shutil
from dataclasses import replace

import pytest

import rolloutd
from rolloutd.actions.executor import advance
from rolloutd.policy.actions import Action, Rule, Step
from tests.support import acts
from tests.support.acts import archive_of, cli, cli_json, deletions_in, facts_for, history, json_lines
from tests.support.daemon import configure
from tests.support.damage import parity_files, without_parity
from tests.support.faults import intercepted
from tests.support.logs import (
    LOCK_AND_RECORD,
    append,
    chained_lines,
    conversation,
    entries,
    message,
    noise,
    request,
    snapshot,
    temporaries,
    write_log,
)
from tests.support.scenarios import NAME, at_every_point, crash_outcomes
from tests.support.worker import noticed, run_for, working

LIMIT = 200 << 10
LINES = chained_lines()


def parts_of(source):
    return entries(source.parent, f"{source.name}.part-*")


def archive_bytes(source):
    files = (archive_of(source), *parts_of(source), *parity_files(source.parent))
    return sum(each.stat().st_blocks * 512 for each in files)


def assert_exact_and_recorded(source, lines):
    """Returns how many lines have gone."""
    gone = acts.state_of(source).first.lines
    assert history(source) == b"".join(lines[gone:])
    spans = (re.search(r"lines (\d+) to (\d+)", each.reason) for each in deletions_in(source.parent))
    recorded = {number for span in spans for number in range(int(span[1]), int(span[2]) + 1)}
    assert recorded >= set(range(1, gone + 1))
    return gone


@pytest.fixture
def source(tmp_path):
    source = tmp_path / "logs/a.jsonl"
    configure({"path": source.parent, "profile": "generic", "max_archive_size": f"{LIMIT}B"})
    write_log(source, LINES)
    cli("compact")
    return source


@pytest.fixture
def gone(source):
    assert history(source) == b"".join(LINES) and archive_bytes(source) > 2 * LIMIT  # `compact` never deletes
    before = archive_bytes(source)
    assert cli_json("prune", "--yes")["freed"] == before - archive_bytes(source)
    assert LIMIT / 2 < archive_bytes(source) <= LIMIT
    return assert_exact_and_recorded(source, LINES)


def test_line_numbers_stay_and_every_reader_says_where_it_starts(source, gone):
    kept = b"".join(LINES[gone:])
    assert gone > 50 and f"starts at line {gone + 1}" in cli("cat", source).stderr
    assert cli("cat", source, "--lines", f"2:{gone + 2}").stdout_bytes == b"".join(LINES[gone : gone + 2])
    assert cli("cat", source, "--lines", gone).stdout_bytes == b""
    assert cli("tail", source, "-n", 999).stdout_bytes == kept and rolloutd.line(source, 119) == LINES[118]
    assert [each["line"] for each in json_lines("grep", "message 119 ")] == [119]
    assert json_lines("show", source)[0]["line"] == gone + 1
    (row,) = cli_json("ls")["sessions"]
    assert (row["first_line"], row["lines"], row["history_size"]) == (gone + 1, 120 - gone, len(kept))
    assert row["archive_size"] == archive_bytes(source)
    with rolloutd.open(source) as log:
        assert log.read() == kept and log.seek(0, 2) == len(kept)
    with pytest.raises(IndexError):
        rolloutd.line(source, gone)
    cli("verify")
    assert all(each["level"] == "ok" for each in cli_json("doctor")["checks"] if "part" in each["subject"])
    assert "took the lines" in cli("restore", source).stderr and source.read_bytes() == kept


def test_later_trims_rewrite_no_part_and_disturb_no_reader(source, gone):
    before, more = snapshot(source.parent), [noise(n, 20_000).encode() + b"\n" for n in range(200, 206)]
    with rolloutd.open(source) as log:
        append(source, b"".join(more))
        cli("compact", source)
        cli("prune", "--yes")
        assert log.read() == b"".join(LINES[gone:])
    assert assert_exact_and_recorded(source, LINES + more) > gone
    survivors = set(parts_of(source)) & set(before)
    assert survivors and all(snapshot(source.parent)[path] == before[path] for path in survivors)


def test_the_parts_follow_a_rename_and_go_with_their_session(source, gone):
    renamed = source.rename(source.with_name("b.jsonl"))
    assert history(renamed) == b"".join(LINES[gone:])
    cli("compact")
    assert history(renamed) == b"".join(LINES[gone:]) and not parts_of(source)
    cli("prune", "--max-size", "1B", "--keep-last", 0, "--yes")
    assert sorted(each.name for each in entries(source.parent)) == [".rolloutd.deleted", ".rolloutd.lock"]


def test_a_missing_part_is_damage_and_a_repair_keeps_the_others(source, gone):
    lost = acts.state_of(source).parts[1]
    parts_of(source)[1].unlink()
    lean = source.read_bytes()
    assert cli_json("verify", expect=1)["sessions"][0]["first_bad_line"] == lost.start.lines + 1
    cli("repair", source)
    assert history(source) == b"".join([*LINES[gone : lost.start.lines], *LINES[lost.end.lines :], lean])


def test_large_frames_move_as_they_are_unless_they_copy_from_an_earlier_part(tmp_path, monkeypatch):
    monkeypatch.setattr("rolloutd.log.writing.trim._WORTH_KEEPING", 1000)
    source = tmp_path / "logs/a.jsonl"
    configure({"path": source.parent, "profile": "generic", "max_archive_size": "400KiB"})
    source.parent.mkdir()
    for first in range(0, len(LINES), 2):
        append(source, b"".join(LINES[first : first + 2]))
        acts.tail(acts.session_for(source))
    acts.rotate_fully(acts.session_for(source))
    before = archive_of(source).read_bytes()
    cli("prune", "--yes")
    newest = parts_of(source)[-1].read_bytes()
    assert (
        assert_exact_and_recorded(source, LINES)
        and newest[-3000:-1000] in before
        and newest[100:999] not in before
    )


def test_a_part_ends_at_the_next_line_end_where_frames_fill_up_in_mid_line(tmp_path, monkeypatch):
    monkeypatch.setattr("rolloutd.log.writing.ingest.MAX_SIZE", 40_000)
    source, lines = tmp_path / "logs/a.jsonl", [noise(n, 40_010).encode() + b"\n" for n in range(12)]
    configure({"path": source.parent, "profile": "generic", "max_archive_size": "150KiB"})
    write_log(source, lines)
    cli("compact")
    cli("prune", "--yes")
    assert assert_exact_and_recorded(source, lines)


def test_a_pin_binds_it(source):
    cli("pin", source)
    assert "pinned" in cli("prune", "--yes", expect=3).stderr and history(source) == b"".join(LINES)


def test_lines_that_the_log_still_holds_stay_until_it_is_rotated(folder, fast_clock):
    source = folder / "a.jsonl"
    watch = {"pattern": "*.jsonl"}
    with working(source, watch=watch, max_archive_size=LIMIT) as (worker, watched):
        with source.open("ab", buffering=0) as held:
            held.write(b"".join(LINES))
            noticed(watched, source)
            run_for(worker, fast_clock, 30)
            assert history(source) == b"".join(LINES) and "max_archive_size" in watched.warnings[0]
        run_for(worker, fast_clock, 30)
    assert archive_bytes(source) <= LIMIT and assert_exact_and_recorded(source, LINES)


def test_a_folder_quota_that_cannot_be_met_names_the_key(folder):
    write_log(folder / NAME, conversation(20))
    cli("compact")
    assert "max_archive_size" in cli("prune", "--max-size", "1B", "--yes", expect=3).stderr


SMALL = [noise(n, 9000).encode() + b"\n" for n in range(9)]


@pytest.fixture
def trimmed_once_and_grown(tmp_path):
    """A way to lay out a session whose next trim deletes a part and makes another."""
    model = acts.session_for(tmp_path / "model" / NAME, "generic")
    model.names.folder.mkdir()
    for number, line in enumerate(SMALL[:8]):
        append(model.names.source, line)
        acts.tail(model)
        if number == 5:
            acts.rotate_fully(model)
            trim(model)
    acts.rotate_fully(model)
    return lambda session: shutil.copytree(model.names.folder, session.names.folder, dirs_exist_ok=True)


def trim(session):
    session = acts.session_for(session.names.source, "generic")
    session.watch = replace(session.watch, limits=replace(session.watch.limits, max_archive_size=30_000))
    advance(
        session, Action(Step.TRIM, facts_for(session.names.source), Rule.MAX_ARCHIVE_SIZE, "", idle=False)
    )


def assert_recovers(source, lines):
    assert_exact_and_recorded(source, lines)
    trim(acts.session_for(source))
    assert assert_exact_and_recorded(source, lines) >= 4
    named = {acts.session_for(source).names.part(part) for part in acts.state_of(source).parts}
    assert set(parts_of(source)) == named
    cli("compact", source, "--profile", "generic")
    assert temporaries(source.parent) == []


@pytest.mark.long
def test_a_crash_at_any_point_loses_only_what_was_recorded(tmp_path, trimmed_once_and_grown):
    for source, agent_writes in crash_outcomes(tmp_path, trimmed_once_and_grown, trim):
        if not agent_writes:
            assert_recovers(source, SMALL[:8])


@pytest.mark.long
def test_an_append_at_any_point_is_kept(tmp_path, trimmed_once_and_grown):
    for source in at_every_point(
        tmp_path, trimmed_once_and_grown, trim, lambda path: lambda: append(path, SMALL[8])
    ):
        assert_recovers(source, SMALL)


def test_a_part_whose_state_is_damaged_keeps_its_place_in_the_history(source, gone):
    without_parity(source.parent)
    part, lean = parts_of(source)[1], source.read_bytes()
    part.write_bytes(part.read_bytes()[:-3] + b"rot")
    cli("repair", source)
    assert history(source) in (b"".join(LINES[gone:]), b"".join([*LINES[gone:], lean]))


def test_restore_spares_a_lean_file_that_has_outlasted_the_trimmed_lines(folder):
    source = folder / NAME
    configure({"path": folder, "max_archive_size": "100KiB"})
    write_log(source, [request(n, [message(0), message(n, 40_000)]) for n in range(1, 30)])
    cli("compact")
    cli("prune", "--yes")
    lean = source.read_bytes()
    assert "-o FILE" in cli("restore", source, expect=1).stderr and source.read_bytes() == lean


def test_an_archive_far_over_its_limit_is_cut_into_few_parts(source):
    made = []
    with intercepted(lambda name, arguments: name == "rename" and made.append(arguments[1].name)):
        trim(acts.session_for(source))
    assert assert_exact_and_recorded(source, LINES) > 100 and len(made) < 25


def test_a_cut_that_fails_leaves_no_part_behind(source):
    def fill_the_disk(name, arguments):
        if name == "write" and len(parts_of(source)) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    before = snapshot(source.parent)
    with intercepted(fill_the_disk), pytest.raises(OSError, match="No space"):
        trim(acts.session_for(source))
    assert snapshot(source.parent) == before


def test_a_trim_leaves_a_sync_tool_s_copy_of_a_part(source, gone):
    part = parts_of(source)[-1]
    copy = shutil.copy(part, part.with_name(f"{part.stem}.sync-conflict-20261001-090000-ABCDEFG.zst"))
    append(source, b"".join(noise(n, 20_000).encode() + b"\n" for n in range(200, 206)))
    cli("compact", source)
    assert cli_json("prune", "--yes")["freed"] and copy.exists()


def test_rm_leaves_the_parts_of_a_log_whose_name_starts_like_a_part(source, gone):
    write_log(other := source.with_name(f"{source.name}.part-2.jsonl"), LINES)
    cli("compact", other)
    cli("prune", "--yes")
    kept, rows = history(other), cli_json("ls")["sessions"]
    on_disk = (
        each.stat().st_blocks * 512 for each in entries(source.parent) if each.name not in LOCK_AND_RECORD
    )
    assert parts_of(other) and sum(each["disk_size"] for each in rows) == sum(on_disk)
    cli("rm", source, "--yes")
    assert history(other) == kept and not archive_of(source).exists()


def test_rm_takes_a_sync_tool_s_copy_of_a_part_but_not_of_a_log_that_starts_like_one(source, gone):
    part, mark = parts_of(source)[-1], ".sync-conflict-20261001-090000-ABCDEFG"
    copy = shutil.copy(part, part.with_name(f"{part.stem}{mark}.zst"))
    stranger = shutil.copy(part, part.with_name(f"{source.name}.part-two.jsonl.delta{mark}.zst"))
    assert copy.name in cli("rm", source, "--yes").stdout
    assert parts_of(source) == [stranger]

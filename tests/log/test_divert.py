"""`held_open = "divert"`: the writer stays in the displaced file, whose verified blocks are punched out."""

import errno
import os

import pytest

from rolloutd.catalog.paths import log_at
from rolloutd.daemon.service import folder_status
from rolloutd.errors import DamagedError, RefusedError
from rolloutd.log.reading.access import follow
from rolloutd.platform import disk
from rolloutd.watch import HeldOpen
from tests.support import acts
from tests.support.acts import cli, cli_json, history
from tests.support.logs import append, entries, noise, temporaries, write_log
from tests.support.scenarios import assert_recovers_to, at_every_point, crash_outcomes
from tests.support.worker import noticed, run_for, working

LINES = [b'{"n":%d,"text":"%b"}\n' % (n, noise(n, 5000).encode()) for n in range(200)]
FIRST, SECOND, NEXT = b"".join(LINES[:8]), b"".join(LINES[8:16]), LINES[16]


def displaced(folder):
    (path,) = entries(folder, "*.swap")
    return path


@pytest.mark.sweep
@pytest.mark.parametrize("leases", [True, False])
@pytest.mark.parametrize("mode", ["ab", "wb"])
def test_a_writer_that_never_closes_takes_little_disk_and_loses_nothing(
    tmp_path, fast_clock, request, mode, leases
):
    if not leases:
        request.getfixturevalue("no_leases")
    source, data = tmp_path / "a.jsonl", b"".join(LINES)
    with working(source, watch={"held_open": HeldOpen.DIVERT}, max_file_size=50_000) as (worker, watched):
        with source.open(mode, buffering=0) as writer:
            for at in range(0, len(data), 77_777):
                writer.write(data[at : at + 77_777])
                noticed(watched, source)
                run_for(worker, fast_clock, 12)
                assert history(source) == data[: at + 77_777] and source.stat().st_size < 6000
                assert displaced(tmp_path).stat().st_blocks * 512 < 60_000
            status = folder_status(watched)
            assert not (status["failing"] or status["skipped"] or status["warnings"] or status["queued"])
            assert ",diverted" in cli("ls", source).stdout and cli_json("compact", source)["errors"] == []
            assert "still writes" in cli("restore", source, expect=1).stderr
        run_for(worker, fast_clock, 150)
    assert source.read_bytes() == LINES[-1] and history(source) == data and temporaries(tmp_path) == []
    assert acts.state_of(source).generation == 1


def test_without_the_key_the_warning_names_it(tmp_path, fast_clock):
    source = tmp_path / "a.jsonl"
    write_log(source, LINES)
    with source.open("ab"), working(source, max_file_size=50_000) as (worker, watched):
        run_for(worker, fast_clock, 5)
        assert 'held_open = "divert"' in watched.warnings[0] and source.read_bytes() == b"".join(LINES)


@pytest.fixture
def diverted(tmp_path):
    session = acts.diverting(tmp_path / "a.jsonl")
    with session.names.source.open("ab", buffering=0) as writer:
        writer.write(FIRST)
        acts.divert(session)
        writer.write(SECOND)
        yield session, writer


def test_a_reader_that_is_overtaken_by_a_punch_gets_no_zeros(diverted):
    session, writer = diverted
    with log_at(session.names.source).history() as early:
        writer.write(NEXT)
        acts.divert(session)
        assert bytes(4096) in displaced(session.names.folder).read_bytes()[len(FIRST) :]
        assert b"".join(early.chunks()) == FIRST + SECOND


def test_the_writers_own_zeros_are_read_as_they_are(diverted):
    session, writer = diverted
    writer.write(bytes(9000))
    assert history(session.names.source) == FIRST + SECOND + bytes(9000)


def test_nothing_is_punched_that_the_disk_does_not_give_back(diverted, monkeypatch):
    session, _ = diverted
    monkeypatch.setattr(disk.File, "forget", lambda file: file.write(file.size() - 2000, b"rot"))
    with pytest.raises(DamagedError):
        acts.divert(session)
    assert displaced(session.names.folder).read_bytes().endswith(SECOND)


def test_a_filesystem_without_holes_is_refused_before_anything_moves(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EOPNOTSUPP, os.strerror(errno.EOPNOTSUPP))

    monkeypatch.setattr(disk, "punch_hole", refuse)
    session = acts.diverting(tmp_path / "a.jsonl")
    write_log(session.names.source, FIRST)
    with session.names.source.open("ab"), pytest.raises(RefusedError, match="punch"):
        acts.divert(session)
    assert session.names.source.read_bytes() == FIRST


@pytest.mark.long
def test_a_crash_at_any_point_loses_nothing(tmp_path):
    def prepare(session):
        write_log(session.names.source, FIRST + SECOND)

    def operation(session):
        with session.names.source.open("ab"):
            acts.divert(acts.diverting(session.names.source))
        assert bytes(4096) in displaced(session.names.folder).read_bytes()

    for source, agent_writes in crash_outcomes(tmp_path, prepare, operation):
        if agent_writes:
            append(source, NEXT)
        assert_recovers_to(source, FIRST + SECOND + NEXT * agent_writes)


def test_a_write_at_any_point_is_kept(tmp_path):
    writers = {}

    def prepare(session):
        writers[session.names.source] = session.names.source.open("wb", buffering=0)
        writers[session.names.source].write(FIRST)

    def operation(session):
        acts.divert(acts.diverting(session.names.source))

    for source in at_every_point(
        tmp_path, prepare, operation, lambda path: lambda: writers[path].write(SECOND)
    ):
        operation(acts.session_for(source))
        with writers.pop(source) as writer:
            writer.write(NEXT)
        assert_recovers_to(source, FIRST + SECOND + NEXT)
    writers.popitem()[1].close()


def test_a_power_cut_that_takes_the_end_of_a_punched_file_adds_no_zeros(diverted):
    session, writer = diverted
    acts.divert(session)
    writer.close()
    os.truncate(displaced(session.names.folder), len(FIRST) + 100)
    assert_recovers_to(session.names.source, FIRST + SECOND)


def test_a_repair_leaves_the_writer_diverted_and_archives_no_hole(diverted):
    session, writer = diverted
    acts.divert(session)
    with session.names.archive.open("r+b") as archive:
        archive.seek(300)
        archive.write(b"rot")
    cli("repair", session.names.source)
    writer.write(NEXT)
    acts.divert(session)
    assert acts.state_of(session.names.source).swap.diverted
    assert NEXT in history(session.names.source) and 0 not in history(session.names.source)


def test_following_shows_each_line_once_when_a_second_writer_uses_the_visible_file(diverted, monkeypatch):
    session, writer = diverted
    append(session.names.source, LINES[50])
    steps = [lambda: writer.write(NEXT), lambda: acts.tail(session)]
    monkeypatch.setattr("rolloutd.clock.sleep", lambda _: steps.pop(0)())
    shown, resets = b"", []
    for chunk in follow(session.log, 99, lambda: resets.append(1)):
        if (shown := shown + chunk).endswith(NEXT + LINES[50]):
            break
    assert shown == FIRST + SECOND + NEXT + LINES[50] and not resets


def test_a_second_writer_that_outgrows_the_limit_is_reported(tmp_path, fast_clock):
    source = tmp_path / "a.jsonl"
    write_log(source, LINES[:20], idle_for=0)
    watch = {"held_open": HeldOpen.DIVERT}
    with source.open("ab"), working(source, watch=watch, max_file_size=50_000) as (worker, watched):
        run_for(worker, fast_clock, 5)
        append(source, b"".join(LINES[20:40]))
        noticed(watched, source)
        run_for(worker, fast_clock, 30)
        assert "a diverted writer must close" in watched.warnings[0]


def test_an_old_copy_of_the_archive_turns_no_hole_into_lines(diverted):
    session, writer = diverted
    acts.divert(session)
    old = session.names.archive.read_bytes()
    writer.write(b"".join(LINES))
    acts.divert(session)
    session.names.archive.write_bytes(old)
    writer.write(NEXT)
    writer.close()
    cli("compact", session.names.source, expect=None)
    assert 0 not in history(session.names.source) and history(session.names.source).endswith(NEXT)
    assert "may lack lines" in cli("verify", session.names.source).stdout

"""The agent acts at every change of every operation, and at the moments that each protocol rule guards."""

import os
from contextlib import suppress
from itertools import count

import pytest

from rolloutd.archive import record
from rolloutd.catalog.paths import log_at
from rolloutd.errors import BusyError, DamagedError
from rolloutd.log.writing.exchange import settle
from rolloutd.platform import disk, writers
from rolloutd.platform.syscalls import Flag
from rolloutd.policy.actions import Pace, Step
from tests.support import acts
from tests.support.acts import cli, history, session_for
from tests.support.faults import Crash, LateWriter, Point, intercepted
from tests.support.logs import age, append, conversation, message, request, temporaries, write_log
from tests.support.scenarios import (
    FIRST,
    LINES,
    NAME,
    NEXT,
    SCENARIOS,
    SECOND,
    assert_recovers_to,
    at_every_point,
    raw,
    rotated,
    rotated_and_grown,
    tailed,
)

OTHER = b"".join(request(100 + number, [message(100 + number, 4000)]) for number in range(12))


@pytest.mark.sweep
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_an_append(tmp_path, scenario):
    for source in at_every_point(tmp_path, *SCENARIOS[scenario], lambda source: lambda: append(source, NEXT)):
        assert_recovers_to(source, FIRST + SECOND + NEXT)
        assert b"request-000015" in source.read_bytes().splitlines()[-1]


@pytest.mark.sweep
@pytest.mark.parametrize("scenario", ["first rotation", "later rotation", "restore"])
def test_a_writer_that_opens_now_and_writes_much_later(tmp_path, scenario):
    held = []
    for source in at_every_point(
        tmp_path, *SCENARIOS[scenario], lambda source: lambda: held.append(source.open("ab", buffering=0))
    ):
        with held.pop() as file:
            file.write(NEXT)
        assert_recovers_to(source, FIRST + SECOND + NEXT)


@pytest.mark.sweep
@pytest.mark.parametrize("how", ["in place", "by rename"])
def test_an_overwrite(tmp_path, how):
    def prepare(session):
        raw(session)
        acts.tail(session)

    def overwrite(source):
        if how == "by rename":
            source.with_name("new").write_bytes(OTHER)
            source.with_name("new").rename(source)
        else:
            source.write_bytes(OTHER)

    for source in at_every_point(
        tmp_path, prepare, acts.rotate_fully, lambda source: lambda: overwrite(source)
    ):
        assert_recovers_to(source, FIRST + SECOND + OTHER)
        assert b"request-000001" not in source.read_bytes() and len(source.read_bytes().splitlines()) == 12


def test_an_overwrite_while_the_source_is_being_read(tmp_path):
    big = b"".join(conversation(40))
    other = big.replace(b"message", b"MESSAGE")
    for source in at_every_point(
        tmp_path,
        lambda session: write_log(session.names.source, big),
        acts.tail,
        lambda source: lambda: source.write_bytes(other),
        also=["read"],
    ):
        acts.tail(session_for(source))
        assert history(source) in (other, big + other)


def test_a_deletion_by_the_agent(tmp_path):
    def prepare(session):
        raw(session)
        acts.tail(session)

    for source in at_every_point(tmp_path, prepare, acts.rotate_fully, lambda source: source.unlink):
        assert_recovers_to(source, FIRST + SECOND)
        assert not source.exists()


@pytest.mark.parametrize("prepare", [raw, rotated])
def test_a_session_that_resumes_while_being_deleted(tmp_path, prepare):
    kept = 0
    for source in at_every_point(
        tmp_path,
        prepare,
        lambda session: acts.removal(session)(),
        lambda source: lambda: append(source, NEXT),
    ):
        assert history(source).endswith(NEXT)
        if history(source) != NEXT:
            kept += 1
            assert_recovers_to(source, FIRST + SECOND + NEXT)
    assert kept >= 3


@pytest.fixture
def session(folder):
    session = session_for(folder / NAME)
    write_log(session.names.source, FIRST)
    return session


@pytest.mark.long
def test_late_writes_come_before_what_the_source_gains(tmp_path):
    """Whenever one write lands in the displaced file and the next in the source, during any read."""
    late = {}

    def prepare(session):
        write_log(session.names.source, FIRST)
        late[session.names.source] = LateWriter(session.names.source)
        acts.exchange(session)

    def two_writes(source):
        return lambda: (late[source].write(LINES[10][:50]), append(source, LINES[10][50:] + LINES[11]))

    def read(session):
        assert b"".join(LINES[:12]).startswith(history(session.names.source))
        acts.tail(session)

    for source in at_every_point(tmp_path, prepare, read, two_writes, also=["read", "stat"]):
        assert_recovers_to(source, b"".join(LINES[:12]))
        assert len(source.read_bytes().splitlines()) == 12


def test_a_write_within_the_grace_period_is_kept(session, fast_clock):
    writer = LateWriter(session.names.source)
    acts.exchange(session)
    began = fast_clock.skipped

    def write_once(_):
        if fast_clock.skipped - began > 1:
            fast_clock.on_sleep = lambda _: None
            writer.write(SECOND)

    fast_clock.on_sleep = write_once
    acts.settle(session)
    assert history(session.names.source) == FIRST + SECOND


def test_a_displaced_file_that_is_held_open_is_never_unlinked(session):
    writer = LateWriter(session.names.source)
    acts.exchange(session)
    with writer.open() as file:
        with pytest.raises(BusyError):
            acts.settle(session)
        file.write(SECOND)
    assert_recovers_to(session.names.source, FIRST + SECOND)


def test_a_write_just_before_the_last_probe_is_kept(session, monkeypatch):
    writer, probe, pending = LateWriter(session.names.source), writers.is_open, [SECOND]
    acts.exchange(session)

    def write_then_probe(file):
        if pending:
            writer.write(pending.pop())
        return probe(file)

    monkeypatch.setattr(writers, "is_open", write_then_probe)
    acts.settle(session)
    assert history(session.names.source) == FIRST + SECOND


def edit_the_middle(data):
    middle = data.index(b"message", len(data) // 2)
    return data[:middle] + b"MESSAGE" + data[middle + 7 :]


def test_an_edit_that_keeps_size_edges_and_mtime_is_archived_before_rotation(session):
    source, edited = session.names.source, edit_the_middle(FIRST)
    acts.tail(session)
    before = source.stat().st_mtime_ns
    source.write_bytes(edited)
    os.utime(source, ns=(before, before))
    assert acts.rotate_fully(session)
    assert history(source) == FIRST + edited


def test_an_edit_of_the_displaced_file_is_archived(session):
    writer = LateWriter(session.names.source)
    acts.exchange(session)
    writer.write(edit_the_middle(FIRST), "r+b")
    acts.settle(session)
    assert history(session.names.source) == FIRST + edit_the_middle(FIRST)


def test_an_edit_of_the_lean_part_is_archived(session):
    source = session.names.source
    acts.rotate_fully(session)
    source.write_bytes(edited := edit_the_middle(source.read_bytes()) + SECOND)
    acts.rotate_fully(session)
    # The edges still matched, so the new lines were tailed before the full comparison found the edit.
    assert history(source) == FIRST + SECOND + edited


def test_readers_never_see_the_source_without_its_last_line(tmp_path):
    """A write that comes before the exchange is carried over, not left behind for a later rotation."""
    for index in count():
        source = tmp_path / str(index) / NAME
        write_log(source, FIRST)
        point = Point(index, lambda source=source: append(source, SECOND))
        with intercepted(point):
            assert acts.exchange(session_for(source))
        if point.reached == "exchange":
            return
        assert source.read_bytes().endswith(LINES[14]) or b"request-000014" in source.read_bytes()


def test_a_source_that_is_opened_at_the_last_moment_is_not_exchanged(session):
    held = []

    def open_late(name, arguments):
        if name == "rename_new" and arguments[1].suffix == ".swap" and not held:
            held.append(session.names.source.open("ab"))

    with intercepted(open_late), pytest.raises(BusyError):
        acts.exchange(session)
    held[0].close()
    assert session.names.source.read_bytes() == FIRST and temporaries(session.names.folder) == []


def test_a_faulty_encoder_costs_nothing(session, monkeypatch):
    spell = record._encode_text
    monkeypatch.setattr(record, "_encode_text", lambda text: spell(text.replace(b"answer", b"ANSWER")))
    with pytest.raises(DamagedError):
        acts.rotate_fully(session)
    assert session.names.source.read_bytes() == FIRST


def test_an_archive_that_rots_during_the_grace_period_keeps_the_displaced_file(session):
    acts.exchange(session)
    data = bytearray(session.names.archive.read_bytes())
    data[300] ^= 1
    session.names.archive.write_bytes(data)
    with pytest.raises(DamagedError):
        acts.settle(session)
    assert FIRST in [path.read_bytes() for path in session.names.folder.iterdir()]


def test_a_lean_file_equal_to_its_source_is_not_exchanged(folder):
    session = session_for(folder / "same.jsonl")
    write_log(session.names.source, b"{}\n" * 10)
    writer = LateWriter(session.names.source)
    acts.exchange(session)
    writer.write(b"{}\n")
    acts.settle(session)
    inode = session.names.source.stat().st_ino
    acts.rotate_fully(session)
    assert history(session.names.source) == b"{}\n" * 11 and session.names.source.stat().st_ino == inode


@pytest.mark.parametrize("prepare", [tailed, rotated_and_grown])
def test_a_reader_that_is_overtaken_retries(tmp_path, prepare):
    def overtake(source):
        return lambda: (append(source, NEXT), acts.rotate_fully(session_for(source)))

    def read(session):
        assert history(session.names.source) in (FIRST + SECOND, FIRST + SECOND + NEXT)

    assert len(list(at_every_point(tmp_path, prepare, read, overtake, also=["read", "stat"]))) > 10


def test_a_reader_notices_an_overwrite_in_what_is_not_archived(session):
    with log_at(session.names.source).history() as opened:
        session.names.source.write_bytes(OTHER)
        with pytest.raises(BusyError):
            list(opened.chunks())


def test_without_leases_a_file_must_be_quiet_and_closed(session, no_leases, fast_clock):
    source = session.names.source
    age(source, 30)
    with pytest.raises(BusyError, match="a minute"):
        acts.exchange(session)
    age(source, 90)
    with source.open("ab"), pytest.raises(BusyError, match="open for writing"):
        acts.exchange(session)
    began = fast_clock.skipped
    assert acts.rotate_fully(session)
    assert fast_clock.skipped - began > 9 and history(source) == FIRST


def test_without_exchange_the_source_is_only_archived(session, monkeypatch):
    rename_with = disk.rename_with
    monkeypatch.setattr(
        disk, "rename_with", lambda old, new, flag: flag != Flag.EXCHANGE and rename_with(old, new, flag)
    )
    assert "cannot exchange" in cli("compact", session.names.source, expect=1).stderr
    assert session.names.source.read_bytes() == FIRST and temporaries(session.names.folder) == []
    assert acts.state_of(session.names.source).end.size == len(FIRST)


def test_a_lean_file_is_dropped_only_if_the_archive_reproduces_it(session):
    source = session.names.source
    acts.rotate_fully(session)
    before = source.stat().st_mtime_ns
    source.write_bytes(edited := edit_the_middle(source.read_bytes()))
    os.utime(source, ns=(before, before))
    assert isinstance(acts.removal(session, Step.DROP)(), BusyError)
    assert source.read_bytes() == edited


def test_an_archive_that_is_removed_during_the_last_step_keeps_the_displaced_file(session, fast_clock):
    acts.exchange(session)
    with session.edit() as edit:
        fast_clock.skipped += settle(edit)
        session.names.archive.unlink()
        with pytest.raises(BusyError):
            settle(edit)
    assert FIRST in [path.read_bytes() for path in session.names.folder.iterdir()]


def test_after_a_crash_a_displaced_file_of_the_lean_files_size_is_told_from_it(session):
    source, written = session.names.source, []

    def replace_then_crash(name, arguments):
        if written:
            raise Crash
        if name == "exchange":
            written.append(OTHER[: arguments[0].stat().st_size - 1] + b"\n")
            source.write_bytes(written[0])

    with intercepted(replace_then_crash), pytest.raises(Crash):
        acts.exchange(session)
    assert_recovers_to(source, FIRST + written[0])


@pytest.mark.parametrize("crash_at", [-1, *range(0, 40, 3)])
def test_an_agent_that_never_pauses_is_rotated_only_if_the_daemon_insists(session, crash_at):
    source, written = session.names.source, [FIRST]
    point = Point(-1, lambda: None)

    def write_always(name, arguments):
        point(name, arguments)
        if point.reached:
            raise Crash
        written.append(request(len(written) + 100, [message(1)]))
        append(source, written[-1])

    if crash_at < 0:
        with intercepted(write_always), pytest.raises(BusyError):
            acts.exchange(session)
    point = Point(crash_at, lambda: None)
    with intercepted(write_always), suppress(Crash):
        assert acts.exchange(session, Pace.INSIST)
    assert crash_at >= 0 or source.read_bytes().startswith(b'{"rolloutd":"lean"')
    assert_recovers_to(source, b"".join(written))
    assert len(source.read_bytes().splitlines()) == 9 + len(written)


def test_what_is_compared_comes_from_the_disk_and_not_from_the_cache(session, monkeypatch):
    """The disk took a write wrongly, and only a read that gets past the cache can tell."""
    forget, archive = disk.File.forget, session.names.archive

    def reveal_the_disk(file, *arguments):
        forget(file, *arguments)
        if file.path == archive:
            file.write(300, b"rot")

    monkeypatch.setattr(disk.File, "forget", reveal_the_disk)
    with pytest.raises(DamagedError):
        acts.exchange(session)
    assert session.names.source.read_bytes() == FIRST and temporaries(session.names.folder) == []


def test_the_last_check_reads_from_the_disk_too(session, monkeypatch):
    acts.exchange(session)
    monkeypatch.setattr(disk.File, "forget", lambda file, *_: file.write(300, b"rot"))
    with pytest.raises(DamagedError):
        acts.settle(session)
    assert FIRST in [path.read_bytes() for path in session.names.folder.iterdir()]

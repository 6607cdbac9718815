"""Parity heals what it can, and never does harm."""

import base64
import errno
import os
import random
import shutil
import struct
import zlib
from pathlib import Path

import pytest

import rolloutd
from rolloutd.archive import frames, reed_solomon
from rolloutd.archive.names import names_beside
from rolloutd.archive.parity import encode_parity, parity_size
from rolloutd.catalog.paths import log_at
from rolloutd.errors import DamagedError, HealableError, HealedWarning
from rolloutd.log.reading.listing import read_listing
from rolloutd.platform import disk
from rolloutd.policy.actions import Step
from tests.support import acts
from tests.support.acts import archive_of, cli, cli_json, history
from tests.support.daemon import configure
from tests.support.damage import (
    HARMS,
    RELEASED_PARITY,
    flip,
    only_copy,
    overwrite,
    parity_files,
    run_trials,
    with_released_parity,
    without_parity,
)
from tests.support.faults import Crash, killed_at
from tests.support.logs import append, compact_json, entries, message, noise, snapshot, write_log

pytestmark = pytest.mark.filterwarnings("ignore::rolloutd.errors.HealedWarning")
MORE = b'{"text":"one more line"}\n'


@pytest.fixture
def source(tmp_path):
    configure({"path": tmp_path / "logs", "profile": "generic"})
    return tmp_path / "logs/a.jsonl"


def parity_of(source):
    return names_beside(source).parity


def all_that_is_given(source):
    chunks = []
    with pytest.raises(DamagedError), log_at(source).history() as opened:
        chunks.extend(opened.chunks())
    return b"".join(chunks)


def resumed(source):
    append(source, MORE)
    acts.tail(acts.session_for(source))


@pytest.mark.parametrize(("size", "trials"), [(2_000, 3), (20_000, 3), (1_050_000, 1)])
def test_a_flip_a_zeroed_block_or_a_cut_tail_loses_nothing(source, size, trials):
    data = only_copy(source, size)
    for harm in HARMS:
        run_trials(source, data, harm, range(size, size + trials))


@pytest.mark.parametrize("name", RELEASED_PARITY)
def test_parity_from_every_python_heals_on_this_one(tmp_path, name):
    source, data = with_released_parity(tmp_path / "logs", name)
    for harm in HARMS:
        run_trials(source, data, harm, range(4))


def test_it_writes_the_very_parity_that_the_leopard_codec_did(tmp_path):
    source, _ = with_released_parity(tmp_path / "logs", "reed-solomon.jsonl")
    with disk.open_file(archive_of(source)) as archive:
        assert b"".join(encode_parity(archive, archive.size())) == parity_of(source).read_bytes()


@pytest.mark.parametrize("total", [7, 8, 9, 255, 600, 1024])
def test_any_shards_are_rebuilt_from_as_many_recovery_shards(total):
    rng, count = random.Random(total), max(6, total // 64)
    shards = [rng.randbytes(1024) for _ in range(total)]
    recovery = list(enumerate(reed_solomon.encode(shards, count)))
    for losses in (1, count // 2, count):
        lost = rng.sample(range(total), losses)
        good = {index: each for index, each in enumerate(shards) if index not in lost}
        left = rng.sample(recovery, losses)
        assert reed_solomon.decode(total, count, good, dict(left)) == {index: shards[index] for index in lost}
        assert reed_solomon.decode(total, count, good, dict(left[1:])) == {}


def test_parity_that_cannot_be_read_outlives_an_append_and_a_repair(source):
    write_log(source, [compact_json(message(n, 3000)) + b"\n" for n in range(9)])
    cli("compact")
    fields = struct.pack("<16sBQ", b"rolloutd parity\n", 99, archive_of(source).stat().st_size)
    overwrite(parity_of(source), 0, fields + struct.pack("<I", zlib.crc32(fields)))
    shards = parity_of(source).read_bytes()[200:]
    overwrite(archive_of(source), 300, bytes(100))
    append(source, MORE)
    cli("compact", expect=None)
    assert parity_of(source).read_bytes()[200:] == shards
    cli("repair", source)
    assert Path(f"{archive_of(source)}.damaged-1.parity").read_bytes()[200:] == shards
    cli("rm", source, "--yes")
    assert not entries(source.parent, "*.parity")


def test_it_takes_at_most_a_twentieth_or_8_kib_even_in_whole_blocks():
    for length in (*range(100, 3 << 20, 1021), 50_000_000):
        assert -(-parity_size(length) // 4096) * 4096 <= max(8192, length // 20)


def test_every_reader_heals_and_warns_and_nothing_but_repair_writes(source):
    data = write_log(source, [compact_json(message(n, 3000)) + b"\n" for n in range(9)])
    cli("compact")
    sound = archive_of(source).read_bytes()
    overwrite(archive_of(source), 300, bytes(4096))
    before = snapshot(source.parent)
    for command in (["cat", source], ["tail", source], ["show", source], ["grep", "message 3"]):
        assert cli(*command).stderr.count("healed in memory") == 1
    with pytest.warns(HealedWarning), rolloutd.open(source) as log:
        assert log.read() == data
    (verdict,) = cli_json("verify", expect=1)["sessions"]
    assert (verdict["healable"], verdict["lines"], verdict["first_bad_line"]) == (True, 9, None)
    assert "Would heal" in cli("repair", source, "--dry-run").stdout and snapshot(source.parent) == before
    cli("repair", source)
    assert archive_of(source).read_bytes() == sound and snapshot(source.parent).keys() == before.keys()
    assert cli_json("verify")["ok"]


@pytest.mark.parametrize("at", [60, 5000])
def test_nothing_is_freed_on_the_word_of_parity_but_rm_takes_it_all(source, at):
    write_log(source, [noise(n, 4000).encode() + b"\n" for n in range(9)])
    cli("compact")
    append(source, MORE * 999)
    flip(archive_of(source), at)
    held = source.read_bytes()
    assert "damaged" in cli("compact", source, expect=1).stderr
    for step in (Step.DROP, Step.DELETE):
        assert isinstance(acts.removal(acts.session_for(source), step)(), HealableError)
    with log_at(source).history() as opened, pytest.raises(HealableError):
        opened.view.archive.reread()
    assert source.read_bytes() == held and parity_of(source).exists()
    assert str(parity_of(source)) in cli_json("rm", source, "--yes")["sessions"][0]["files"]
    assert sorted(os.listdir(source.parent)) == [".rolloutd.deleted", ".rolloutd.lock"]


def test_a_sector_that_the_disk_cannot_read_is_healed(source, monkeypatch):
    data = only_copy(source, 20_000)
    sound, inode, pread = archive_of(source).read_bytes(), archive_of(source).stat().st_ino, os.pread

    def failing(fd, size, offset):
        if os.fstat(fd).st_ino == inode and offset < 4096:
            raise OSError(errno.EIO, "Input/output error")
        return pread(fd, size, offset)

    with archive_of(source).open():  # so that the inode is not used again
        monkeypatch.setattr(os, "pread", failing)
        assert history(source) == data and cli_json("verify", expect=1)["sessions"][0]["healable"]
        cli("repair", source)
        assert archive_of(source).read_bytes() == sound and cli_json("verify")["ok"]


@pytest.mark.parametrize(
    ("size", "at", "zeros"), [(20_000, 0, 4096), (20_000, 9000, 4096), (2_000, 50, 1900)]
)
def test_appending_leaves_it_good_for_what_it_covered(source, size, at, zeros):
    data = only_copy(source, size)
    resumed(source)
    sound = archive_of(source).read_bytes()
    overwrite(archive_of(source), at, bytes(zeros))
    assert history(source) == data + MORE
    cli("repair", source)
    assert archive_of(source).read_bytes() == sound


def test_a_trimmed_archive_is_covered_with_its_parts_also_after_a_rename(source):
    configure({"path": source.parent, "profile": "generic", "max_archive_size": "100KiB"})
    write_log(source, [noise(n, 34_000).encode() + b"\n" for n in range(7)])
    cli("compact")
    cli("prune", "--yes")
    for at, bit in [*((each, each % 8) for each in range(0, frames.FIRST_LABEL, 5)), (4, 2)]:
        flip(archive_of(source), at, bit)
        with log_at(source).history() as opened:
            assert not opened.view.damage and opened.view.archive.version == 2
        flip(archive_of(source), at, bit)
    parts, kept = entries(source.parent, "*.part-*"), history(source)
    sound = {path: path.read_bytes() for path in parts}
    assert parts and len(parity_files(source.parent)) == len(parts) + 1
    for path, harm in zip(parts, HARMS * 9, strict=False):
        harm(path, random.Random(1))
    assert history(source) == kept
    cli("repair", source)
    assert {path: path.read_bytes() for path in parts} == sound
    source.rename(renamed := source.with_name("b.jsonl"))
    cli("compact")
    assert len(parity_files(source.parent)) == len(parts) + 1 and cli_json("compact")["actions"] == []
    files = (each for each in entries(source.parent) if not each.name.startswith(".rolloutd."))
    assert cli_json("ls", renamed)["totals"]["disk_size"] == sum(
        each.stat().st_blocks * 512 for each in files
    )


@pytest.mark.parametrize("left", ["nothing", "zeros", "what it covered, without a header"])
def test_it_never_passes_off_the_state_before_an_append_as_the_whole(source, left):
    only_copy(source, 2_000)
    covered = archive_of(source).read_bytes()
    resumed(source)
    source.unlink()
    remains = {"nothing": b"", "zeros": bytes(archive_of(source).stat().st_size)}
    archive_of(source).write_bytes(remains.get(left, bytes(92) + covered[92:]))
    all_that_is_given(source)
    assert not cli_json("verify", expect=1)["sessions"][0]["healable"]


def test_no_kill_leaves_the_parity_of_an_earlier_archive(source, tmp_path):
    only_copy(source, 2_000)
    resumed(source)
    shutil.copytree(source.parent, tmp_path / "start")
    stale, old = parity_of(source).read_bytes(), archive_of(source).read_bytes()
    for index in range(99):
        shutil.rmtree(source.parent)
        shutil.copytree(tmp_path / "start", source.parent)
        try:
            with killed_at(index):
                acts.seal_archive(acts.session_for(source))
            break
        except Crash:
            is_stale = parity_of(source).exists() and parity_of(source).read_bytes() == stale
            assert not is_stale or archive_of(source).read_bytes() == old
    assert 5 < index < 98


@pytest.mark.parametrize(("size", "was_resumed"), [(2_600, False), (1_400, False), (2_600, True)])
def test_another_archives_parity_is_never_used(source, tmp_path, size, was_resumed):
    """As after an older release has rewritten the archive, or a sync tool has brought back old parity."""
    only_copy(other := tmp_path / "other/a.jsonl", 2_000, seed=1)
    if was_resumed:
        resumed(other)
    data = only_copy(source, size)
    shutil.copy(parity_of(other), parity_of(source))
    assert history(source) == data
    sound = archive_of(source).read_bytes()
    harmed = [sound[:at] + b"rot" + sound[at + 3 :] for at in (5, 60, 100, 300, len(sound) - 9)]
    wiped = [sound[:100], bytes(len(sound)), sound[:92] + bytes(len(sound) - 92)]
    for damaged in harmed if was_resumed else harmed + wiped:
        archive_of(source).write_bytes(damaged)
        assert data.startswith(all_that_is_given(source))


def test_the_parity_of_a_longer_version_does_not_bring_back_its_end(source):
    """Its first frames are the same, as when a backup is put back and then loses its state."""
    only_copy(source, 5_000)
    sound = archive_of(source).read_bytes()
    head = frames.parse_head(sound[frames.PREAMBLE_SIZE : frames.FIRST_LABEL])
    earlier = frames.encode_head(head._replace(length=head.length - 1))
    archive_of(source).write_bytes(sound[: frames.PREAMBLE_SIZE] + earlier + sound[frames.FIRST_LABEL : 3000])
    assert all_that_is_given(source) == b""


def test_damaged_parity_gives_no_wrong_byte_and_is_written_anew(source):
    data = only_copy(source, 20_000)
    sound, parity = archive_of(source).read_bytes(), parity_of(source).read_bytes()
    flip(archive_of(source), 3000)
    for at in (129, *range(0, 240, 7), *range(240, len(parity), 999)):
        parity_of(source).write_bytes(parity[:at] + b"rot" + parity[at + 3 :])
        is_needed = at < 29 or 126 < at < 133  # its own header, and the checksum of the damaged shard
        assert data.startswith(all_that_is_given(source)) if is_needed else history(source) == data
    archive_of(source).write_bytes(sound)
    os.utime(parity_of(source), ns=(0, archive_of(source).stat().st_mtime_ns))
    assert "parity is damaged" in cli("verify").stdout and "written anew" in cli("repair", source).stdout
    assert (archive_of(source).read_bytes(), parity_of(source).read_bytes()) == (sound, parity)


def test_compact_adds_it_to_old_archives_and_takes_it_away_if_it_is_off(source):
    only_copy(source, 20_000)
    sound, size = archive_of(source).read_bytes(), cli_json("ls")["totals"]["disk_size"]
    configure({"path": source.parent, "profile": "generic", "parity": False})
    flip(archive_of(source), 3000)
    assert cli("compact", expect=1) and parity_of(source).exists()  # it is all that can heal the archive
    cli("repair", source)
    cli("compact")
    assert not parity_files(source.parent) and cli_json("ls")["totals"]["disk_size"] == size - 8192
    configure({"path": source.parent, "profile": "generic"})
    assert cli_json("compact", "--dry-run")["size_after"] == cli_json("compact")["size_after"] == size
    assert cli_json("ls")["totals"]["disk_size"] == size and archive_of(source).read_bytes() == sound
    assert cli_json("compact")["actions"] == [] and read_listing(source.parent).logs == {source.name}
    archive_of(source).unlink()
    cli("compact")
    assert not parity_files(source.parent)


def test_a_new_archive_does_not_inherit_parity(source):
    only_copy(source, 2_000)
    archive_of(source).unlink()
    resumed(source)
    assert not parity_files(source.parent)


def test_a_full_disk_leaves_no_half_of_it(source, monkeypatch):
    only_copy(source, 2_000)
    without_parity(source.parent)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(disk.File, "write", full)
    assert "No space" in cli("compact", expect=1).stderr and not parity_files(source.parent)


def test_beyond_it_readers_name_the_missing_lines_and_repair_keeps_the_rest(source):
    lines = [compact_json(message(n, 40_000)) + b"\n" for n in range(6)]
    source.parent.mkdir()
    for line in lines:
        append(source, line)
        acts.tail(acts.session_for(source))
    source.unlink()
    with log_at(source).view() as view:
        blocks = view.archive.blocks()
    for block in (blocks[1], blocks[3], blocks[4]):
        overwrite(archive_of(source), block.at + 60, bytes(9000))
    for command in (["cat", source], ["tail", source], ["show", source], ["grep", "message 5"], ["verify"]):
        assert "missing from it: 2, 4 to 5." in cli(*command, expect=None).stderr
    with pytest.raises(DamagedError, match="2, 4 to 5"), rolloutd.open(source) as log:
        log.read()
    assert cli_json("verify", expect=1)["sessions"][0]["missing_lines"] == [[2, 2], [4, 5]]
    cli("repair", source)
    result = cli("cat", source)
    assert result.stdout_bytes == lines[0] + lines[2] + lines[5] and "before line 2, 3" in result.stderr


def test_a_record_behind_a_bad_byte_of_the_same_frame_is_kept(source):
    lines = [b"%d %b\n" % (n, base64.b64encode(random.Random(n).randbytes(100_000))) for n in range(5)]
    write_log(source, lines)
    cli("compact")
    source.unlink()
    without_parity(source.parent)
    flip(archive_of(source), archive_of(source).stat().st_size * 3 // 10)
    cli("repair", source)
    assert [each[:1] for each in history(source).splitlines()] == [b"0", b"2", b"3", b"4"]

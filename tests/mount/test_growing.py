"""What the mount shows, without FUSE."""

import pytest

from rolloutd.config import known_watches
from rolloutd.errors import DamagedError, RefusedError
from rolloutd.mount import growing
from rolloutd.mount.growing import Allowance, GrowingFile, Readers
from rolloutd.mount.serve import tree_for
from tests.support import acts
from tests.support.acts import cli
from tests.support.agent_homes import rollout
from tests.support.daemon import configure
from tests.support.logs import append, conversation, entries, noise, reset_as_zcode, write_log

LINES = conversation(12)


def followed(source, allowance=None):
    file = GrowingFile(source, allowance or Allowance())
    file.follow()
    file.refresh()
    return file


def whole(file, serving=None):
    return (serving or Readers()).read(1, file, 0, 1 << 30)


@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize("then", ["reset", "delete"])
def test_lines_that_were_shown_and_then_lost_keep_their_room(folder, has_room, then):
    source, serving = folder / "model-io-a.jsonl", Readers()
    write_log(source, LINES[:5])
    acts.tail(acts.session_for(source))
    append(source, b"".join(LINES[5:8]))
    file = followed(source, Allowance() if has_room else Allowance(0))
    before = whole(file, serving)
    later = reset_as_zcode(source, LINES[8]) if then == "reset" else source.unlink() or b""
    for _ in range(2):
        shown = whole(file, serving)
        lost = shown[len(b"".join(LINES[:5])) : len(before)]
        assert shown == b"".join([*LINES[:5], lost, later]) and file.size == len(shown)
        assert lost == b"".join(LINES[5:8]) if has_room else lost.isspace() and lost.endswith(b"\n")
        acts.tail(acts.session_for(source))


def test_a_trim_moves_no_offset(tmp_path):
    source, lines = tmp_path / "logs/a.jsonl", [noise(n, 40_000).encode() + b"\n" for n in range(30)]
    configure({"path": source.parent, "profile": "generic", "max_archive_size": "100KiB"})
    data = write_log(source, lines)
    cli("compact")
    file = followed(source)
    cli("prune", "--yes")
    shown, kept = whole(file), acts.history(source)
    assert len(shown) == len(data) > len(kept) and shown.lstrip() == kept == whole(followed(source))


def test_readers_give_up_their_memory_and_still_read_right(folder, monkeypatch):
    monkeypatch.setattr(growing, "_MEMORY", 1_000_000)
    source, serving = folder / "model-io-a.jsonl", Readers()
    data = write_log(source, LINES)
    cli("compact")
    file = followed(source)
    for offset in range(0, len(data), 30_000):
        assert all(
            serving.read(handle, file, offset, 30_000) == data[offset : offset + 30_000]
            for handle in range(20)
        )
        assert sum(each.access.memory for each in serving._at_hand.values()) <= 1_000_000
    assert len(serving._at_hand) < 20


def test_a_file_that_was_shown_before_its_first_archive_keeps_its_start(tmp_path):
    source, lines = tmp_path / "logs/a.jsonl", [noise(n, 40_000).encode() + b"\n" for n in range(30)]
    configure({"path": source.parent, "profile": "generic", "max_archive_size": "100KiB"})
    data = write_log(source, lines)
    file = followed(source)
    cli("compact")
    cli("prune", "--yes")
    assert len(whole(file)) == len(data)


def test_two_losses_in_a_row_move_nothing_that_was_shown(folder):
    source = folder / "model-io-a.jsonl"
    write_log(source, LINES[:3])
    acts.tail(acts.session_for(source))
    append(source, b"".join(LINES[3:6]))
    file = followed(source)
    for kept in (5, 3):
        before = whole(file)
        source.write_bytes(b"".join([*LINES[:kept], LINES[kept + 6]]))
        assert whole(file) == before + LINES[kept + 6]


def test_a_missing_part_is_an_error_until_it_is_put_back(tmp_path):
    source, lines = tmp_path / "logs/a.jsonl", [noise(n, 40_000).encode() + b"\n" for n in range(30)]
    configure({"path": source.parent, "profile": "generic", "max_archive_size": "200KiB"})
    write_log(source, lines)
    cli("compact")
    cli("prune", "--yes")
    kept, part = acts.history(source), min(entries(source.parent, "*.part-*"))
    part.rename(tmp_path / "away")
    file = followed(source)
    with pytest.raises(DamagedError):
        whole(file)
    assert (file.size, file.mtime_ns) == (len(kept), source.stat().st_mtime_ns)
    (tmp_path / "away").rename(part)
    assert whole(file) == kept


def test_a_mount_may_not_cover_a_watched_folder(home):
    with pytest.raises(RefusedError, match="would cover"):
        tree_for(home / ".codex", known_watches())


def test_a_path_inside_the_mount_is_called_that(tmp_path, folder):
    (tmp_path / "point/zcode").mkdir(parents=True)
    (tmp_path / "point/.rolloutd-mount").touch()
    write_log(folder / "model-io-a.jsonl", LINES)
    assert "own mount" in cli("ls", tmp_path / "point/zcode", expect=2).stderr
    assert "own mount" in cli("restore", "a.jsonl", "-o", tmp_path / "point/x", expect=1).stderr


def test_a_compressed_rollout_gives_its_memory_back_when_it_is_closed():
    path, data = rollout()
    cli("compact", "--method", "native")
    serving = Readers()
    assert whole(followed(path), serving) == data
    history = serving._at_hand[1].access.history
    held = history.memory
    serving.close(1)
    assert history.memory == 0 < held

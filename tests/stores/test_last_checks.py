"""Each test fails if one check that comes before a deletion is taken out."""

import os
from functools import partial
from traceback import walk_stack

import pytest

from rolloutd.config import load_config
from rolloutd.daemon.folder import editor_at
from rolloutd.errors import BusyError
from rolloutd.log.writing import remove
from rolloutd.log.writing.edit import Edit
from rolloutd.platform import disk
from rolloutd.policy.actions import Step
from rolloutd.stores.offloaded import images
from tests.support import acts
from tests.support.acts import cli, history
from tests.support.agent_homes import codex_says, jsonl, packed, rollout
from tests.support.cases import CASES
from tests.support.daemon import configure
from tests.support.faults import Crash, LateWriter, intercepted
from tests.support.logs import agents_files, append, conversation, entries, noise, snapshot, write_log

TURN = jsonl(codex_says("user", "one more turn"))
NATIVE, OFFLOAD = (next(each for each in CASES if each.method == name) for name in ("native", "offload"))


def once(change, ending, act, *, after=False):
    """Acts at the first such change whose last argument names a file with that ending."""
    pending = [act]

    def hook(name, arguments, *_):
        if name == change and pending and str(getattr(arguments[-1], "path", arguments[-1])).endswith(ending):
            pending.pop()()

    return intercepted(lambda *_: None, hook) if after else intercepted(hook)


def rot(path, at=None):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2 if at is None else at)
        file.write(b"<rot>")


def chained(numbers):
    """Each line copies from the one before, so each is a record of its own."""
    return [jsonl({"shared": noise(0, 60_000), "own": noise(n + 1, 20_000)}) for n in numbers]


def crash():
    raise Crash


@pytest.mark.parametrize("moment", ["before it is published", "while it is published", "once it is aside"])
def test_a_codex_that_takes_no_lock_loses_no_turn(moment):
    path, files = NATIVE.start()
    writer = LateWriter(path)
    change, ending, after = {
        "before it is published": ("sync", ".new", True),
        "while it is published": ("rename_new", ".zst", True),
        "once it is aside": ("rename_new", ".deleting", True),
    }[moment]
    with once(change, ending, lambda: writer.write(TURN), after=after):
        cli("compact", expect=None)
    assert os.listdir(path.parent) == [path.name] and path.read_bytes() == files[path] + TURN


def test_a_rollout_that_is_still_open_comes_back_from_aside():
    path, files = NATIVE.start()
    writer, held = LateWriter(path), []
    with once("rename_new", ".deleting", lambda: held.append(writer.open()), after=True):
        cli("compact", expect=None)
    with held[0]:
        held[0].write(TURN)
    assert history(path) == files[path] + TURN


def test_after_a_crash_a_rollout_that_was_set_aside_is_compared_again():
    path, files = NATIVE.start()
    writer = LateWriter(path)
    with once("rename_new", ".deleting", crash, after=True), pytest.raises(Crash):
        cli("compact")
    writer.write(TURN)
    cli("compact")
    assert history(path) == files[path] + TURN


def test_a_compressed_rollout_that_is_replaced_meanwhile_is_not_unlinked():
    path, _ = NATIVE.kept()
    with once("sync", ".new", lambda: os.utime(packed(path)), after=True):
        cli("restore", path, expect=1)
    assert list(agents_files(path.parent)) == [packed(path)]


def test_a_compressed_twin_stays_if_the_plain_file_goes_meanwhile():
    path, files = NATIVE.kept()
    rollout(idle_for=0)
    with once("sync", ".jsonl", path.unlink):
        cli("compact", expect=1)
    assert history(path) == files[path]


def test_images_that_would_not_come_back_are_not_taken_out(monkeypatch):
    path, files = OFFLOAD.start()
    take_out = images.take_out
    monkeypatch.setattr(
        images, "take_out", lambda line, store: take_out(line, store).replace(b"pending", b"x")
    )
    assert "put back exactly" in OFFLOAD.keep(path, expect=1).stderr and path.read_bytes() == files[path]


@pytest.fixture
def overgrown(tmp_path):
    """Its archive has parts, and is over its limit again."""
    source = tmp_path / "logs/a.jsonl"
    lines = chained(range(30))
    watch = {"path": source.parent, "profile": "generic", "keep_last": 0}
    configure(watch | {"max_archive_size": "250KiB"})
    write_log(source, lines)
    cli("compact")
    cli("prune", "--yes")
    configure(watch | {"max_archive_size": "150KiB"})
    return source


def parts_of(source):
    return entries(source.parent, "*.part-*")


@pytest.mark.parametrize("where", ["the oldest part", "its own file"])
def test_a_damaged_archive_is_not_trimmed(overgrown, where):
    if where == "its own file":
        append(overgrown, b'{"n":"%b"}\n' % noise(99, 4000).encode())
        acts.tail(acts.session_for(overgrown))
    parts, archive = parts_of(overgrown), acts.archive_of(overgrown)
    rot(parts[0]) if where == "the oldest part" else rot(archive, archive.stat().st_size - 1500)
    cli("prune", "--yes", expect=None)
    assert parts_of(overgrown) == parts


def test_a_pin_that_comes_during_a_trim_stops_it(overgrown, monkeypatch):
    parts, allocated = parts_of(overgrown), disk.allocated

    def pin_once_the_parts_are_chosen(status):
        if status and status.st_ino == parts[0].stat().st_ino and "_drop_oldest" in callers():
            overgrown.with_name("a.jsonl.pin").touch()
        return allocated(status)

    monkeypatch.setattr(disk, "allocated", pin_once_the_parts_are_chosen)
    cli("prune", "--yes", expect=None)
    assert set(parts) <= set(parts_of(overgrown))


def callers():
    return [frame.f_code.co_name for frame, _ in walk_stack(None)]


@pytest.mark.parametrize("index", [0, 1])
def test_a_part_that_rots_as_it_is_written_is_not_used(tmp_path, index):
    source = tmp_path / "logs/a.jsonl"
    configure({"path": source.parent, "profile": "generic", "max_archive_size": "250KiB"})
    data = write_log(source, chained(range(30)))
    cli("compact")
    synced = []

    def before(name, arguments):
        if name == "sync" and arguments[0].path.suffix == ".new" and arguments[0] not in synced:
            synced.append(arguments[0])
            if len(synced) == index + 1:
                rot(arguments[0].path)

    with intercepted(before):
        cli("prune", "--yes", expect=1)
    assert history(source) == data and parts_of(source) == []


def test_a_stray_part_goes_only_if_the_archive_has_its_lines(overgrown, tmp_path):
    other = tmp_path / "other/a.jsonl"
    write_log(other, chained(range(50, 80)))
    configure({"path": other.parent, "profile": "generic", "max_archive_size": "250KiB"})
    cli("compact")
    cli("prune", "--yes")
    stranger = parts_of(other)[-1].rename(overgrown.with_name(parts_of(other)[-1].name))
    twin = overgrown.with_name(f"a.jsonl.part-{1:012}-{0:016x}.delta.zst")
    twin.write_bytes(next(each for each in parts_of(overgrown) if each != stranger).read_bytes())
    configure({"path": overgrown.parent, "profile": "generic", "max_archive_size": "150KiB"})
    cli("prune", "--yes")
    assert stranger.exists() and not twin.exists()


@pytest.fixture
def rotated(folder):
    write_log(source := folder / "model-io-a.jsonl", conversation(12))
    cli("compact")
    return acts.session_for(source)


def test_a_lean_file_is_not_dropped_unless_its_archive_accounts_for_it(rotated):
    source = rotated.names.source
    status = source.stat()
    rot(source)
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert isinstance(acts.removal(rotated, Step.DROP)(), BusyError) and b"<rot>" in source.read_bytes()


def test_no_quota_deletes_a_session_that_rots_after_the_plan(rotated):
    remove = acts.removal(rotated)
    rot(rotated.names.archive)
    before = snapshot(rotated.names.folder)
    assert remove() and snapshot(rotated.names.folder) == before


def is_refused_before_anything_moves(removal):
    with once("rename_new", ".deleting", crash):
        return isinstance(removal(), BusyError)


@pytest.mark.parametrize("fact", ["history_size", "mtime", "stamp"])
def test_a_removal_is_refused_if_any_one_fact_has_changed_since_the_plan(rotated, fact):
    now = acts.facts_for(rotated.names.source)
    then = {"history_size": now.history_size - 1, "mtime": now.mtime + 1, "stamp": now.stamp._replace(size=1)}
    assert is_refused_before_anything_moves(acts.removal(rotated, **{fact: then[fact]}))


def test_no_quota_takes_a_session_that_was_restored(rotated):
    cli("restore", rotated.names.source)
    assert is_refused_before_anything_moves(acts.removal(rotated))


def test_a_session_that_is_pinned_or_opened_after_the_plan_is_not_even_set_aside(rotated):
    removal = acts.removal(rotated)
    with rotated.names.source.open("ab"):
        assert is_refused_before_anything_moves(removal)
    removal = acts.removal(rotated)
    rotated.names.pin.touch()
    assert is_refused_before_anything_moves(removal)


def test_a_session_that_turns_live_after_the_plan_is_not_even_set_aside(home):
    log, _ = next(each for each in CASES if each.method == "vault").start()
    cli("compact")
    removal = acts.removal(
        editor_at(log, next(each for each in load_config(None).watches if each.method == "vault"))
    )
    write_log(home / f".claude/sessions/{os.getpid()}.json", jsonl({"sessionId": log.stem}))
    assert is_refused_before_anything_moves(removal)


def test_a_lean_file_that_grows_once_it_has_been_compared_is_not_even_set_aside(rotated, monkeypatch):
    reproduces = remove.reproduces

    def compare_and_then_grow(*arguments):
        outcome = reproduces(*arguments)
        append(rotated.names.source, b"{}\n")
        return outcome

    monkeypatch.setattr(remove, "reproduces", compare_and_then_grow)
    assert is_refused_before_anything_moves(acts.removal(rotated, Step.DROP))


@pytest.mark.parametrize("what", ["a pin", "a new file under its name"])
def test_a_removal_that_is_called_off_while_it_waits_records_no_deletion(rotated, what):
    act = rotated.names.pin.touch if what == "a pin" else partial(write_log, rotated.names.source, b"{}\n")
    with once("rename_new", ".deleting", act, after=True):
        assert isinstance(acts.removal(rotated)(), BusyError)
    assert history(rotated.names.source).startswith(b"".join(conversation(12)))
    assert not entries(rotated.names.folder, "*.deleted")


@pytest.mark.parametrize("what", ["a pin", "a late write", "another archive"])
def test_a_removal_looks_again_after_writing_its_record(rotated, what):
    names, writer = rotated.names, LateWriter(rotated.names.source)
    act = {
        "a pin": names.pin.touch,
        "a late write": lambda: writer.write(b"{}\n"),
        "another archive": lambda: os.utime(names.archive, (1, 1)),
    }[what]
    with once("sync", ".deleted", act):
        assert isinstance(acts.removal(rotated)(), BusyError)
    assert names.source.exists() and history(names.source).startswith(b"".join(conversation(12)))


def test_emptying_spares_lines_that_only_the_lean_file_has(tmp_path):
    source = tmp_path / "logs/a.jsonl"
    watch = {"path": source.parent, "profile": "generic", "keep_lines": 20, "max_archive_size": "100KiB"}
    configure(watch)
    write_log(source, chained(range(40)))
    cli("compact")
    cli("prune", "--yes")
    lean = source.read_bytes()
    configure(watch | {"method": "empty"})
    assert "max_archive_size" in cli("compact", expect=1).stderr and source.read_bytes() == lean


def test_a_removal_is_called_off_by_a_writer_that_has_only_opened_the_file(rotated):
    writer, held = LateWriter(rotated.names.source), []
    with once("rename_new", ".deleting", lambda: held.append(writer.open()), after=True):
        assert isinstance(acts.removal(rotated)(), BusyError)
    with held[0]:
        held[0].write(b"{}\n")
    assert history(rotated.names.source).endswith(b"{}\n")


def test_rm_is_called_off_by_an_agent_that_opens_the_session_meanwhile(home):
    log, files = next(each for each in CASES if each.method == "vault").start()
    listed_as_live = partial(
        write_log, home / f".claude/sessions/{os.getpid()}.json", jsonl({"sessionId": log.stem})
    )
    with once("rename_new", ".deleting", listed_as_live):
        cli("rm", log, "--yes", expect=1)
    assert {path: path.read_bytes() for path in files} == files


def test_a_transcript_that_is_written_to_is_not_even_exchanged():
    path, files = OFFLOAD.start()
    inode = path.stat().st_ino
    with once("rename_new", ".offload", lambda: append(path, b"{}\n")), once("exchange", "", crash):
        OFFLOAD.keep(path, expect=1)
    assert (path.stat().st_ino, path.read_bytes()) == (inode, files[path] + b"{}\n")


def test_no_hole_is_punched_once_the_archive_has_been_moved_away(tmp_path, monkeypatch):
    session, data = acts.diverting(tmp_path / "a.jsonl"), b"".join(conversation(30))
    commit = Edit.commit

    def commit_then_lose_the_archive(edit, state, *block):
        commit(edit, state, *block)
        if state.swap and state.swap.cursor.punched:
            edit.names.archive.unlink()

    monkeypatch.setattr(Edit, "commit", commit_then_lose_the_archive)
    with session.names.source.open("ab", buffering=0) as writer, pytest.raises(BusyError):
        writer.write(data)
        for _ in range(3):
            acts.divert(session)
    assert next(tmp_path.glob("*.swap")).read_bytes() == data

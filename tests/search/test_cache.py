"""The index changes no answer, and keeps no text that has been deleted."""

import os
import shutil
import sqlite3
import stat
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rolloutd.platform.folders import index_file
from rolloutd.platform.lock import exclusive
from rolloutd.platform.sockets import ask
from rolloutd.search import content, tables
from rolloutd.zstd import zstd
from tests.support.acts import cli, cli_json
from tests.support.agent_homes import clean_up, jsonl
from tests.support.chats import claude_chat, claude_turn, codex_chat, keep_everything, numbers, whole_id
from tests.support.daemon import daemon, patched
from tests.support.logs import append
from tests.support.waiting import eventually

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def answers():
    commands = (["search", "apple"], ["search", "pear", "plum"], ["ls"], ["usage"], ["usage", "--by", "day"])
    return [cli_json(*each, expect=None) for each in commands]


def answers_from_scratch(monkeypatch, tmp_path):
    shutil.rmtree(tmp_path / "other", ignore_errors=True)
    with monkeypatch.context() as changed:
        changed.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
        return answers()


@pytest.fixture
def chats():
    return [claude_chat(1, "apple pear", "plum"), claude_chat(2, "apple"), codex_chat(3, "pear plum apple")]


@pytest.mark.parametrize("examples", [4, pytest.param(20, marks=pytest.mark.long)])
def test_a_warm_a_stale_and_no_index_give_the_same_answers(examples, home, monkeypatch, tmp_path):
    def overwrite(path, word):
        """With the size and the time that it had."""
        was = path.stat()
        path.write_bytes(path.read_bytes().replace(b"pear", word[:4].encode()))
        os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))

    def move(path, _):
        (home / ".claude/projects/-moved").mkdir(exist_ok=True)
        path.rename(home / ".claude/projects/-moved" / path.name)

    def name_thread(_, word):
        (home / ".codex/session_index.jsonl").write_bytes(jsonl({"id": whole_id(3), "thread_name": word}))

    steps = {
        "append": lambda path, word: append(path, jsonl(*claude_turn(word))),
        "half a line": lambda path, _: append(path, b'{"type":'),
        "overwrite": overwrite,
        "move": move,
        "name": name_thread,
        "clean up": lambda path, _: clean_up(path),
        "compact": lambda *_: cli("compact", expect=None),
        "restore": lambda *_: cli("restore", "--all", expect=None),
        "pin": lambda path, _: cli("pin", path, expect=None),
        "rm": lambda path, _: cli("rm", path, "--yes", expect=None),
        "ls": lambda *_: cli("ls"),
        "index": lambda *_: cli("index"),
    }
    step = st.tuples(
        st.sampled_from(list(steps)), st.integers(0, 1), st.sampled_from(["apple", "pear", "plum"])
    )

    @settings(max_examples=examples)
    @given(st.lists(step, min_size=3, max_size=8))
    def check(chosen):
        for each in home.iterdir():
            shutil.rmtree(each)
        paths = [claude_chat(1, "apple pear", "plum"), claude_chat(2, "pear"), codex_chat(3, "pear plum")]
        keep_everything()
        cli("index")
        for name, which, word in chosen:
            with suppress(FileNotFoundError):
                steps[name](paths[which], word)
        assert answers() == answers() == answers_from_scratch(monkeypatch, tmp_path)

    check()


@contextmanager
def flipped(file, _):
    file.write_bytes(file.read_bytes().replace(b'"apple pear"', b'"apply pear"'))
    yield


@contextmanager
def cut_short_after_a_kill(file, _):
    file.write_bytes(file.read_bytes()[:9000])
    file.with_suffix(".sum").write_text("")
    yield


@contextmanager
def of_another_version(_, monkeypatch):
    monkeypatch.setattr(tables, "VERSION", "another")
    yield


@contextmanager
def locked_by_rolloutd(file, _):
    with exclusive(file.with_suffix(".lock"), wait=False):
        yield


@contextmanager
def locked_by_another_program(file, _):
    with closing(sqlite3.connect(file)) as database:
        database.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def not_a_folder(file, _):
    shutil.rmtree(file.parent)
    file.parent.touch()
    yield


def limited(pragma):
    """Root may write anywhere, so SQLite itself is made to refuse."""

    @contextmanager
    def fault(_, monkeypatch):
        def connect(file, real=sqlite3.connect, **options):
            database = real(file, **options)
            if file != ":memory:":
                database.execute(f"PRAGMA {pragma}")
            return database

        monkeypatch.setattr(sqlite3, "connect", connect)
        yield

    return fault


@pytest.mark.sweep
@pytest.mark.parametrize(
    "fault",
    [
        flipped,
        cut_short_after_a_kill,
        of_another_version,
        locked_by_rolloutd,
        locked_by_another_program,
        not_a_folder,
        pytest.param(limited("query_only = 1"), id="read-only"),
        pytest.param(limited("max_page_count = 1"), id="full"),
    ],
)
def test_a_cache_in_trouble_gives_the_same_answers(chats, fault, monkeypatch, tmp_path):
    answers()
    claude_chat(4, "apple " + " ".join(f"word{n * 7919}" for n in range(9000)))
    expected = answers_from_scratch(monkeypatch, tmp_path)
    with fault(index_file(), monkeypatch):
        assert answers() == expected and len(expected[0]["sessions"]) == 4


def cached_bytes():
    raw = index_file().read_bytes()
    return raw + b"".join(
        zstd.ZstdDecompressor().decompress(ZSTD_MAGIC + each) for each in raw.split(ZSTD_MAGIC)[1:]
    )


@pytest.mark.parametrize("how", ["rm", "rm after a move", "by the agent", "edit"])
def test_deleted_text_leaves_the_cache(chats, how):
    path = claude_chat(5, "xylophone", "the qzsecret")
    cli("index")
    append(path, jsonl(*claude_turn("more qzsecret")))
    cli("index")
    assert b"qzsecret" in cached_bytes() and b"xylophone" in cached_bytes()
    if how == "rm":
        keep_everything()
        clean_up(path)
        cli("rm", whole_id(5), "--yes")
    elif how == "rm after a move":
        os.renames(path, path.parent.with_name("-moved") / path.name)
        cli("enable", "claude-code", "--yes")
        cli("rm", whole_id(5), "--yes")
    else:
        path.unlink() if how == "by the agent" else claude_chat(5, "nothing")
        cli("index")
    assert b"zsecret" not in cached_bytes() and b"ylophon" not in cached_bytes()
    assert sorted(each.suffix for each in index_file().parent.iterdir()) == [".lock", ".sqlite", ".sum"]
    assert sorted(numbers("search", "apple")) == [1, 2, 3]


def test_only_its_owner_can_read_it(chats):
    cli("index")
    assert [stat.S_IMODE(each.stat().st_mode) for each in (index_file().parent, index_file())] == [
        0o700,
        0o600,
    ]


def test_an_interrupted_build_carries_on(chats, monkeypatch):
    read, real = [], content.Content

    def read_content(history, session):
        read.append(history.view.names.source)
        if len(read) == 3:
            raise KeyboardInterrupt
        return real(history, session)

    monkeypatch.setattr(tables, "_COMMIT_EVERY", -1)
    monkeypatch.setattr(content, "Content", read_content)
    cli("search", "apple", expect=130)
    assert sorted(numbers("search", "apple")) == [1, 2, 3]
    assert read[3:] == [read[2]]


def test_the_daemon_keeps_it_current_and_a_search_sees_what_it_has_not_reached(chats):
    def is_current():
        reply = ask(Path(os.environ["ROLLOUTD_SOCKET"]), "changes")
        return reply["build"] and str(chats[2]) not in reply["paths"] and b"qzfirst" in cached_bytes()

    keep_everything()
    cli("index")
    with daemon(patched("from rolloutd.daemon import indexing; indexing._EVERY = 0.5")):
        append(chats[0], jsonl(*claude_turn("qzfirst")))
        eventually(is_current)
        append(chats[1], jsonl(*claude_turn("second")))
        assert numbers("search", "second") == [2]
        claude_chat(6, "third", project="new")
        assert numbers("search", "third") == [6]


def test_a_packed_sessions_size_follows_when_another_leaves_the_pack(chats, monkeypatch, tmp_path):
    keep_everything()
    cli("ls")
    cli("rm", chats[0], "--yes")
    assert answers() == answers_from_scratch(monkeypatch, tmp_path)

"""The index's tables, and how they are brought up to date."""

import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from math import inf
from pathlib import Path
from typing import Any

import xxhash

from rolloutd import __version__, clock
from rolloutd.catalog.paths import log_at
from rolloutd.errors import RolloutdError, about, explain
from rolloutd.heartbeat import Progress
from rolloutd.log.reading.glance import TITLE_WIDTH, prompts_in, seconds_of
from rolloutd.search.entries import Entry, Summary, summarise
from rolloutd.search.query import count_words, normalised
from rolloutd.search.templates import FEWEST, SHARED_START, own_words
from rolloutd.text import printable, shorten
from rolloutd.zstd import zstd

VERSION = f"4 {__version__}"  # the number rises with any change to the tables, or to how a log is read
ROWS_PER_LOG = 8
_LEVEL = 6  # of zstd. Higher ones gain about 1% each, for twice the time.
_TEMPLATES_COMPARED = 20  # A new session is compared with so many earlier ones that start alike.
_COMMIT_EVERY = 1.0  # seconds, which is all that an interrupted build loses
_SCHEMA = """
CREATE TABLE settings(name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE logs(
    number INTEGER PRIMARY KEY, path BLOB UNIQUE, watch BLOB,
    key TEXT,                    -- of the entry that `summary` was made from; NULL if it may not be cached
    content_key TEXT,            -- the same, for `notes` and its rows in the other tables
    session BLOB, id BLOB,       -- logs with the same `session` make one, which has that id
    standing INTEGER,            -- the highest, and then the latest, stands for its session
    length INTEGER,              -- of its text
    began INTEGER,               -- when it wrote its first line that is no copy of another session's
    template TEXT,               -- its title, if that was cut short and others may start the same way
    is_told_apart INTEGER,       -- whether the title in `summary` has been compared with those others
    summary TEXT, notes TEXT
);
CREATE INDEX logs_by_session ON logs(session);
CREATE INDEX logs_by_id ON logs(id);
-- See `_word_rows`. It has no order of words, so phrases and snippets come from `texts`.
CREATE VIRTUAL TABLE words USING fts5(
    text, content='', detail=none, columnsize=0,
    tokenize="porter unicode61 remove_diacritics 2 categories 'L* N* M* P* S* C*'"
);
CREATE TABLE texts(log INTEGER PRIMARY KEY, searches TEXT, compressed BLOB);
CREATE TABLE responses(
    id INTEGER, log INTEGER, time INTEGER, model INTEGER, input, output, cache_read, cache_write,
    original INTEGER,            -- the response that this one replays, if any log has it
    PRIMARY KEY(id, log)
) WITHOUT ROWID;
CREATE TABLE models(number INTEGER PRIMARY KEY, name TEXT UNIQUE);
"""


class Index:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database, self.errors = database, dict[str, str]()  # by the path of a log that cannot be read
        self._committed_at = clock.monotonic()
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            database.executescript(f"BEGIN; {_SCHEMA}")
            self.note("version", VERSION)
            self.note("build", os.urandom(8).hex())
        elif self.setting("version") != VERSION:
            raise sqlite3.DatabaseError("another release made it")

    def rows(self, query: str, *values: object) -> list[Any]:
        return self.database.execute(query, values).fetchall()

    @property
    def is_on_disk(self) -> bool:
        return bool(self.rows("PRAGMA database_list")[0][2])

    def setting(self, name: str) -> str:
        return next((value for (value,) in self.rows("SELECT value FROM settings WHERE name = ?", name)), "")

    def note(self, name: str, value: str) -> None:
        if self.setting(name) != value:
            self.rows("REPLACE INTO settings VALUES (?, ?)", name, value)

    def summary(self, entry: Entry, count_up_to: float = 0) -> Summary | None:
        """What `summarise` gives, from the cache where that is current."""
        path = os.fsencode(entry.path)
        for (cached,) in self.rows("SELECT summary FROM logs WHERE path = ? AND key = ?", path, entry.key):
            known = Summary(*json.loads(cached))
            if known.lines is not None or known.unarchived > count_up_to or not entry.is_conversation:
                return known
        summary = summarise(entry, count_up_to)
        if summary is None:
            self.forget([entry.path])
            return None
        source, agent = Path(entry.path), entry.watch.profile
        session, owner, _ = entry.belonging()
        standing = int(source.parent == owner.parent)
        if source == owner:
            standing = 2 + summary.is_in_place + 2 * summary.has_messages
        self.rows(
            "INSERT INTO logs(path, watch, key, session, id, standing, summary, template) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?) "
            "ON CONFLICT(path) DO UPDATE "
            "SET watch = ?2, key = ?3, session = ?4, id = ?5, standing = ?6, summary = ?7, template = ?8, "
            "is_told_apart = NULL",
            path,
            os.fsencode(entry.watch.path),
            entry.key if summary.may_be_cached else None,
            os.fsencode(session),
            os.fsencode(agent.id_at(owner)),
            standing,
            json.dumps(summary),
            summary.title if source == owner and summary.title.endswith("…") else None,
        )
        self._commit_now_and_then()
        return summary

    def tell_titles_apart(self) -> dict[str, str]:
        """Retitle sessions that open with one template by what the user added.

        Return the new titles by path.
        """
        start, titles = f"substr(template, 1, {SHARED_START})", {}
        groups = f"SELECT {start} FROM logs WHERE template IS NOT NULL GROUP BY 1"
        for (shared,) in self.rows(
            f"{groups} HAVING count(*) >= {FEWEST} AND count(*) > count(is_told_apart)"
        ):
            query = f"SELECT path, template, summary, is_told_apart FROM logs WHERE {start} = ? ORDER BY 4"
            rows = self.rows(query, shared)
            rows = rows[: sum(row[3] is None for row in rows) + _TEMPLATES_COMPARED]
            prompts = [_prompts_behind(template, Path(os.fsdecode(path))) for path, template, _, _ in rows]
            for (path, template, cached, _), added in zip(rows, own_words(prompts), strict=True):
                title = titles[os.fsdecode(path)] = printable(shorten(added, TITLE_WIDTH)) or template
                summary = json.dumps(Summary(*json.loads(cached))._replace(title=title))
                self.rows("UPDATE logs SET summary = ?, is_told_apart = 1 WHERE path = ?", summary, path)
        return titles

    def refresh(self, entries: Sequence[Entry], progress: Progress, *, with_words: bool = True) -> None:
        """Reads each log that is not cached as it stands."""
        keys = self._content_keys(entries)
        stale = [
            each for each in entries if each.is_conversation and keys.get(os.fsencode(each.path)) != each.key
        ]
        if not stale:
            return
        outdated = {os.fsencode(each.path) for each in stale} & keys.keys()
        self._unread(
            number
            for path in outdated
            for (number,) in self.rows("SELECT number FROM logs WHERE path = ?", path)
        )
        with progress("Indexing", len(stale)) as heartbeat:
            for entry in sorted(stale, key=lambda each: each.log().reading_order()):
                if summary := self.summary(entry, count_up_to=inf):
                    self._read(entry, summary, with_words)
                self._commit_now_and_then()
                heartbeat(1)
        self.tell_titles_apart()

    def _content_keys(self, entries: Sequence[Entry]) -> dict[bytes, str | None]:
        query = "SELECT path, content_key FROM logs WHERE notes IS NOT NULL"
        if len(entries) > 100:
            return dict(self.rows(query))
        return dict(
            row for each in entries for row in self.rows(f"{query} AND path = ?", os.fsencode(each.path))
        )

    def _unread(self, logs: Iterable[int]) -> None:
        """All at once, since it takes a pass over every response."""
        if numbers := ",".join(map(str, logs)):
            self.rows(f"DELETE FROM responses WHERE log IN ({numbers})")
            self.rows(f"UPDATE logs SET content_key = NULL, notes = NULL WHERE number IN ({numbers})")

    def _read(self, entry: Entry, summary: Summary, with_words: bool) -> None:
        from rolloutd.search.content import read_content  # a warm index needs none of that

        ((number,),) = self.rows("SELECT number FROM logs WHERE path = ?", os.fsencode(entry.path))
        try:
            with about(Path(entry.path)), entry.log().history() as history:
                content = read_content(
                    history, entry.watch.profile.resume_id(entry.belonging().owner), with_prose=with_words
                )
        except (OSError, RolloutdError) as error:
            self.errors[entry.path] = explain(error)
            self._replace_text(number, "", [])
            return
        self._replace_text(
            number, f"{normalised(summary.title)}\n{content.prose}" if with_words else "", content.searches
        )
        models = {
            name: self._number_of_model(name)
            for name in {each.model for each in content.responses.each.values()}
        }
        self.database.executemany(
            "REPLACE INTO responses VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (
                    _hash(key if isinstance(key, str) else f"{entry.path} {key}"),
                    number,
                    seconds_of(each.time),
                    models[each.model],
                    *each.tokens,
                    _hash(each.original) if each.original else None,
                )
                for key, each in content.responses.each.items()
            ),
        )
        key = entry.key if summary.may_be_cached else None
        self.rows(
            "UPDATE logs SET content_key = ?, began = ?, notes = ? WHERE number = ?",
            key,
            seconds_of(content.began),
            json.dumps(content.warnings),
            number,
        )

    def _number_of_model(self, name: str) -> int:
        self.rows("INSERT OR IGNORE INTO models(name) VALUES (?)", normalised(name))
        return int(self.rows("SELECT number FROM models WHERE name = ?", normalised(name))[0][0])

    def text_of(self, log: int) -> str:
        """Its title, and then a line for each thing that was said."""
        return "".join(
            zstd.decompress(data).decode()
            for (data,) in self.rows("SELECT compressed FROM texts WHERE log = ?", log)
        )

    def logs_with(self, is_wanted: Callable[[str], bool]) -> list[bytes]:
        """By their paths: those of which something is cached that is wanted."""
        rows = self.rows("SELECT number, path, summary, searches FROM logs LEFT JOIN texts ON log = number")
        return [
            path
            for number, path, summary, searches in rows
            if is_wanted("\n".join([*map(str, json.loads(summary)), searches or "", self.text_of(number)]))
        ]

    def _replace_text(self, log: int, text: str, searches: list[str]) -> None:
        if (old := self.text_of(log)) == text:
            return
        if old:
            deletion = "INSERT INTO words(words, rowid, text) VALUES ('delete', ?, ?)"
            self.database.executemany(deletion, _word_rows(log, old))
            self.rows("DELETE FROM texts WHERE log = ?", log)
            if not all(line in text for line in set(old.split("\n")) - set(text.split("\n"))):
                self.note("holds_deleted_text", "yes")
        self.rows("UPDATE logs SET length = ? WHERE number = ?", len(text) or None, log)
        if text:
            self.database.executemany("INSERT INTO words(rowid, text) VALUES (?, ?)", _word_rows(log, text))
            self.rows(
                "INSERT INTO texts VALUES (?, ?, ?)",
                log,
                json.dumps(searches),
                zstd.compress(text.encode(), _LEVEL),
            )

    def forget(self, paths: Iterable[str | bytes]) -> None:
        rows = (self.rows("SELECT number FROM logs WHERE path = ?", os.fsencode(each)) for each in paths)
        self._unread(numbers := [number for found in rows for (number,) in found])
        for number in numbers:
            self._replace_text(number, "", [])
            self.rows("DELETE FROM logs WHERE number = ?", number)
            self.note("holds_deleted_text", "yes")

    def forget_all_but(self, entries: Iterable[Entry], sparing: Iterable[Path] = ()) -> None:
        """And but for the logs of the watches of those folders, which were not looked at."""
        present, spared = {os.fsencode(each.path) for each in entries}, list(map(os.fsencode, sparing))
        known = self.rows(
            f"SELECT path FROM logs WHERE watch NOT IN ({','.join('?' * len(spared))})", *spared
        )
        self.forget(path for (path,) in known if path not in present)

    def paths(self) -> list[str]:
        return [os.fsdecode(each) for (each,) in self.rows("SELECT path FROM logs")]

    def watched_folders(self) -> set[Path]:
        return {Path(os.fsdecode(each)) for (each,) in self.rows("SELECT DISTINCT watch FROM logs")}

    def _commit_now_and_then(self) -> None:
        if clock.monotonic() - self._committed_at > _COMMIT_EVERY:
            self.database.commit()
            self._committed_at = clock.monotonic()

    def finish(self) -> None:
        """Deleting a row only marks its words as gone. A merge drops them, and VACUUM their pages."""
        if self.setting("holds_deleted_text"):
            self.rows("INSERT INTO words(words) VALUES ('optimize')")
            self.rows("DELETE FROM models WHERE number NOT IN (SELECT model FROM responses)")
            self.database.commit()
            self.rows("VACUUM")
            self.note("holds_deleted_text", "")
        self.database.commit()


def _word_rows(log: int, text: str) -> list[tuple[int, str]]:
    """A row for its title, one for the words that it has once, one for two or three times, and so on.

    So a row's number says all that ranking needs, in a third of the room that positions would take.
    """
    title, _, body = text.partition("\n")
    rows: list[list[str]] = [list(count_words(title)), *([] for _ in range(ROWS_PER_LOG - 1))]
    for word, count in count_words(body).items():
        rows[count.bit_length() if count < 1 << ROWS_PER_LOG - 1 else -1].append(word)
    return [(log * ROWS_PER_LOG + at, " ".join(words)) for at, words in enumerate(rows) if words]


def _hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="replace")) >> 1


def _prompts_behind(title: str, source: Path) -> list[str]:
    """Return a log's first few prompts, if its title was cut from the first."""
    with suppress(OSError, RolloutdError), log_at(source).history() as history:
        prompts = list(islice(prompts_in(history), 4))
        return prompts if prompts and printable(shorten(prompts[0], TITLE_WIDTH)) == title else []
    return []

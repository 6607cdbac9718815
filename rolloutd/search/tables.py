"""Defines the index's tables, and brings them up to date with the logs."""

import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from itertools import chain, islice
from math import inf
from pathlib import Path
from typing import Any

from rolloutd import __version__, clock
from rolloutd.catalog.paths import log_at
from rolloutd.errors import RolloutdError, about, explain
from rolloutd.heartbeat import Progress
from rolloutd.log.reading.glance import TITLE_WIDTH, prompts_in, seconds_of
from rolloutd.log.reading.log import Log
from rolloutd.search.entries import Entry, Summary, hash_of, summarise
from rolloutd.search.passages import Kind, Part, Passage, parts_of
from rolloutd.search.query import count_words, normalised
from rolloutd.search.templates import FEWEST, SHARED_START, own_words
from rolloutd.text import printable, shorten
from rolloutd.zstd import zstd

VERSION = f"5 {__version__}"  # the number rises with any change to the tables, or to how a log is read
ROWS_PER_PART = 8
# Higher levels gain about 1% each, for twice the time.
_COMPRESSION: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 6,
    zstd.CompressionParameter.checksum_flag: 1,
}
_TEMPLATES_COMPARED = 20  # A new session is compared with so many earlier ones that start alike.
_COMMIT_EVERY = 1.0  # An interrupted build loses only so many seconds of work.
_SCHEMA = """
CREATE TABLE settings(name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE logs(
    number INTEGER PRIMARY KEY, path BLOB,
    place INTEGER UNIQUE,        -- a hash of `path`. `watch`, `session` and the keys are hashes too.
    watch INTEGER,
    key INTEGER,                 -- of the entry that `summary` was made from; NULL if it may not be cached
    content_key INTEGER,         -- the same, for `notes` and its rows in the other tables
    session INTEGER,             -- logs with the same `session` make one
    id BLOB,                     -- its session's, unless it is a side file whose summary has only its facts
    standing INTEGER,            -- the highest, and then the latest, stands for its session
    began INTEGER,               -- when it wrote its first line that is no copy of another session's
    template TEXT,               -- its title, if that was cut short and others may start the same way
    is_told_apart INTEGER,       -- whether the title in `summary` has been compared with those others
    summary TEXT, notes TEXT, searches TEXT
);
CREATE INDEX logs_by_session ON logs(session);
CREATE INDEX logs_by_id ON logs(id) WHERE standing > 1;
CREATE TABLE parts(number INTEGER PRIMARY KEY, log INTEGER, length INTEGER);
CREATE INDEX parts_by_log ON parts(log);
CREATE TABLE texts(part INTEGER PRIMARY KEY, compressed BLOB);
-- See `_word_rows`. It has no order of words, so phrases and snippets come from `texts`.
CREATE VIRTUAL TABLE words USING fts5(
    text, content='', detail=none, columnsize=0,
    tokenize="porter unicode61 remove_diacritics 2 categories 'L* N* M* P* S* C*'"
);
CREATE TABLE responses(
    id INTEGER, log INTEGER, time INTEGER, model INTEGER, input, output, cache_read, cache_write,
    original INTEGER,            -- the response that this one replays, if any log has it
    PRIMARY KEY(id, log)
) WITHOUT ROWID;
CREATE TABLE models(number INTEGER PRIMARY KEY, name TEXT UNIQUE);
"""


class Index:
    def __init__(self, database: sqlite3.Connection) -> None:
        # `errors` has a message for each log that cannot be read, by its path.
        self.database, self.errors = database, dict[str, str]()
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

    def summary(self, entry: Entry, count_up_to: float = 0, *, only_facts: bool = False) -> Summary | None:
        """Return a log's summary from the index if that is current, and otherwise make and store a new one.

        The arguments and the result are those of `summarise`.
        """
        query = "SELECT summary, id FROM logs WHERE place = ? AND key = ?"
        for cached, name in self.rows(query, hash_of(entry.path), entry.key):
            known = Summary.decode(cached)
            is_counted = (
                known.lines is not None or known.unarchived > count_up_to or not entry.is_conversation
            )
            if only_facts or (name is not None and is_counted):
                # A log's part of a pack changes with the other logs in it, and so is never cached.
                space = entry.log.space_in_pack()
                return known if space is None else known._replace(archive_size=space)
        summary = summarise(entry, count_up_to, only_facts=only_facts)
        if summary is None:
            self.forget([entry.path])
            return None
        source, (session, owner, _) = entry.log.source, entry.belonging
        standing = int(source.parent == owner.parent)
        if source == owner:
            standing = 2 + summary.is_in_place + 2 * summary.has_messages
        self.rows(
            "INSERT INTO logs(path, place, watch, key, session, id, standing, summary, template) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT(place) DO UPDATE SET watch = ?3, key = ?4, "
            "session = ?5, id = ?6, standing = ?7, summary = ?8, template = ?9, is_told_apart = NULL",
            os.fsencode(entry.path),
            hash_of(entry.path),
            hash_of(str(entry.watch.path)),
            entry.key if summary.may_be_cached else None,
            hash_of(session),
            None if only_facts else os.fsencode(entry.watch.profile.id_at(owner)),
            standing,
            summary.encode(),
            summary.title if source == owner and summary.title.endswith("…") else None,
        )
        self._commit_now_and_then()
        return summary

    def tell_titles_apart(self) -> dict[str, str]:
        """Retitle the sessions whose first prompts share a template, and return the new titles by path.

        Each new title is what the user added to the template.
        """
        start, titles = f"substr(template, 1, {SHARED_START})", {}
        groups = f"SELECT {start} FROM logs WHERE template IS NOT NULL GROUP BY 1"
        for (shared,) in self.rows(
            f"{groups} HAVING count(*) >= {FEWEST} AND count(*) > count(is_told_apart)"
        ):
            query = f"SELECT path, template, summary, is_told_apart FROM logs WHERE {start} = ? ORDER BY 4"
            rows = self.rows(query, shared)
            rows = rows[: sum(row[3] is None for row in rows) + _TEMPLATES_COMPARED]
            logs = {path: log_at(Path(os.fsdecode(path))) for path, *_ in rows}
            rows.sort(key=lambda row: logs[row[0]].reading_order())
            prompts = [_prompts_behind(template, logs[path]) for path, template, _, _ in rows]
            for (path, template, cached, _), added in zip(rows, own_words(prompts), strict=True):
                title = titles[os.fsdecode(path)] = printable(shorten(added, TITLE_WIDTH)) or template
                summary = Summary.decode(cached)._replace(title=title).encode()
                self.rows(
                    "UPDATE logs SET summary = ?, is_told_apart = 1 WHERE place = ?", summary, hash_of(path)
                )
        return titles

    def refresh(self, entries: Sequence[Entry], progress: Progress, *, with_words: bool = True) -> None:
        """Read into the index each of these logs that is new to it or has changed."""
        query = "SELECT place, content_key, number FROM logs WHERE notes IS NOT NULL"
        few = ",".join(str(hash_of(each.path)) for each in entries[:100])
        known = {
            row[0]: row[1:] for row in self.rows(query if entries[100:] else f"{query} AND place IN ({few})")
        }
        stale = [
            each
            for each in entries
            if each.is_conversation and known.get(hash_of(each.path), (0,))[0] != each.key
        ]
        if not stale:
            return
        self._unread(found[1] for each in stale if (found := known.get(hash_of(each.path))))
        side_files: dict[int, Entry] = {}
        with progress("Indexing", len(stale)) as heartbeat:
            for entry in sorted(stale, key=lambda each: each.log.reading_order()):
                is_side_file = entry.belonging.is_side_file
                side_files |= {hash_of(entry.path): entry} if is_side_file else {}
                with closing(entry):
                    if summary := self.summary(entry, inf, only_facts=is_side_file):
                        self._read(entry, summary, with_words)
                self._commit_now_and_then()
                heartbeat(1)
        # Where a session's own log is missing, a subagent's has to give it a title.
        ownerless = "SELECT session FROM logs GROUP BY 1 HAVING max(standing) < 2"
        alone = f"SELECT place FROM logs WHERE session IN ({ownerless})"
        for (place,) in self.rows(alone) if side_files else ():
            if place in side_files:
                with closing(side_files[place]) as entry:
                    self.summary(entry)
        self.tell_titles_apart()

    def _unread(self, logs: Iterable[int]) -> None:
        """Mark the logs with these numbers as not indexed, and delete their responses' token counts.

        They are handled all at once, since the deletion takes a pass over every response.
        """
        if numbers := ",".join(map(str, logs)):
            self.rows(f"DELETE FROM responses WHERE log IN ({numbers})")
            self.rows(f"UPDATE logs SET content_key = NULL, notes = NULL WHERE number IN ({numbers})")

    def _read(self, entry: Entry, summary: Summary, with_words: bool) -> None:
        from rolloutd.search.content import Content  # An index that is up to date never needs this import.

        ((number,),) = self.rows("SELECT number FROM logs WHERE place = ?", hash_of(entry.path))
        title = [Passage(0, Kind.TITLE, normalised(summary.title))] if summary.title else []
        try:
            with about(entry.log.source), entry.history() as history:
                content = Content(history, entry.watch.profile.resume_id(entry.belonging.owner))
                self._replace_parts(
                    number, parts_of(each for each in chain(title, content.passages()) if with_words)
                )
                warnings = content.warnings()
        except (OSError, RolloutdError) as error:
            self.errors[entry.path] = explain(error)
            self._replace_parts(number, ())
            return
        responses = content.responses.each
        models = {name: self._number_of_model(name) for name in {each.model for each in responses.values()}}
        self.database.executemany(
            "REPLACE INTO responses VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (
                    hash_of(key if isinstance(key, str) else f"{entry.path} {key}"),
                    number,
                    seconds_of(each.time),
                    models[each.model],
                    *each.tokens,
                    hash_of(each.original) if each.original else None,
                )
                for key, each in responses.items()
            ),
        )
        self.rows(
            "UPDATE logs SET content_key = ?, began = ?, notes = ?, searches = ? WHERE number = ?",
            entry.key if summary.may_be_cached else None,
            seconds_of(content.began),
            json.dumps(warnings),
            json.dumps(content.searches) if content.searches else None,
            number,
        )

    def _number_of_model(self, name: str) -> int:
        self.rows("INSERT OR IGNORE INTO models(name) VALUES (?)", normalised(name))
        return int(self.rows("SELECT number FROM models WHERE name = ?", normalised(name))[0][0])

    def parts_of(self, log: int) -> list[int]:
        return [number for (number,) in self.rows("SELECT number FROM parts WHERE log = ? ORDER BY 1", log)]

    def part(self, number: int) -> Part:
        """Return the block of indexed text with this number, or an empty one if it has been removed.

        Another process may have done that meanwhile.
        """
        found = self.rows("SELECT compressed FROM texts WHERE part = ?", number)
        return Part.decode(zstd.decompress(found[0][0])) if found else Part.of([Passage(0, Kind.REPLY, "")])

    def logs_with(self, is_wanted: Callable[[str], bool]) -> list[bytes]:
        """Return the paths of the logs for which the index holds any text that `is_wanted` accepts."""
        return [
            path
            for number, path, summary, *others in self.rows(
                "SELECT number, path, summary, template, searches FROM logs"
            )
            if is_wanted("\n".join(map(str, [*json.loads(summary), *others])))
            or any(is_wanted(self.part(each).text) for each in self.parts_of(number))
        ]

    def _replace_parts(self, log: int, parts: Iterable[Part]) -> None:
        """Replace a log's blocks of text in the index by these.

        Parts at the start that have not changed, as when the log has only grown, stay as they are.
        """
        old = self.parts_of(log)[::-1]
        for part in parts:
            if old and (before := self.part(old[-1]).encode()) == part.encode():
                old.pop()
                continue
            if old:
                has_only_grown = not old[1:] and part.text.startswith(Part.decode(before).text)
                self._delete_parts(old, are_gone=not has_only_grown)
                old = []
            number = (
                self.database.execute(
                    "INSERT INTO parts VALUES (NULL, ?, ?)", (log, len(part.text))
                ).lastrowid
                or 0
            )
            self.database.executemany(
                "INSERT INTO words(rowid, text) VALUES (?, ?)", _word_rows(number, part)
            )
            self.rows(
                "INSERT INTO texts VALUES (?, ?)", number, zstd.compress(part.encode(), options=_COMPRESSION)
            )
        self._delete_parts(old, are_gone=True)

    def _delete_parts(self, numbers: list[int], *, are_gone: bool) -> None:
        for number in numbers:
            deletion = "INSERT INTO words(words, rowid, text) VALUES ('delete', ?, ?)"
            self.database.executemany(deletion, _word_rows(number, self.part(number)))
            self.rows("DELETE FROM texts WHERE part = ?", number)
            self.rows("DELETE FROM parts WHERE number = ?", number)
        if numbers and are_gone:
            self.note("holds_deleted_text", "yes")

    def forget(self, paths: Iterable[str | bytes]) -> None:
        rows = (self.rows("SELECT number FROM logs WHERE place = ?", hash_of(each)) for each in paths)
        self._unread(numbers := [number for found in rows for (number,) in found])
        for number in numbers:
            self._replace_parts(number, ())
            self.rows("DELETE FROM logs WHERE number = ?", number)
            self.note("holds_deleted_text", "yes")

    def forget_all_but(self, entries: Iterable[Entry], *, only_in: Iterable[Path] | None = None) -> None:
        """Remove from the index every log that is not among the entries.

        With `only_in`, only logs that belong to the watches of those folders are removed.
        """
        present = {hash_of(each.path) for each in entries}
        watches = None if only_in is None else {hash_of(str(each)) for each in only_in}
        known = self.rows("SELECT place, watch FROM logs")
        gone = [
            place for place, watch in known if place not in present and (watches is None or watch in watches)
        ]
        self.forget([self.rows("SELECT path FROM logs WHERE place = ?", each)[0][0] for each in gone])

    def paths(self) -> list[str]:
        return [os.fsdecode(each) for (each,) in self.rows("SELECT path FROM logs")]

    def _commit_now_and_then(self) -> None:
        if clock.monotonic() - self._committed_at > _COMMIT_EVERY:
            self.database.commit()
            self._committed_at = clock.monotonic()

    def finish(self) -> None:
        """Commit, and purge any deleted text from the index's file.

        The purge is needed because deleting a row only marks its words as gone.
        """
        if self.setting("holds_deleted_text"):
            self.rows("INSERT INTO words(words) VALUES ('optimize')")
            self.rows("DELETE FROM models WHERE number NOT IN (SELECT model FROM responses)")
            self.database.commit()
            self.rows("VACUUM")
            self.note("holds_deleted_text", "")
        self.database.commit()


def _word_rows(number: int, part: Part) -> list[tuple[int, str]]:
    """Return the `words` table's rows for a block of text, grouping its words by how often they occur.

    One row has the title's words, one those that occur once, one those that occur two or three times, and so
    on. So a row's number says all that ranking needs, in a third of the room that positions would take.
    """
    title, _, body = part.text.partition("\n") if part.has_title else ("", "", part.text)
    rows: list[list[str]] = [list(count_words(title)), *([] for _ in range(ROWS_PER_PART - 1))]
    for word, count in count_words(body).items():
        rows[count.bit_length() if count < 1 << ROWS_PER_PART - 1 else -1].append(word)
    return [(number * ROWS_PER_PART + at, " ".join(words)) for at, words in enumerate(rows) if words]


def _prompts_behind(title: str, log: Log) -> list[str]:
    """Return a log's first few prompts if `title` was cut from the first, and otherwise an empty list."""
    with suppress(OSError, RolloutdError), log.history() as history:
        prompts = list(islice(prompts_in(history), 4))
        return prompts if prompts and printable(shorten(prompts[0], TITLE_WIDTH)) == title else []
    return []

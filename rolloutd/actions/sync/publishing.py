"""Backs up this machine's sessions to its *share*, the subfolder that it writes in the sync folder."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64

from rolloutd import clock, stores
from rolloutd.agents.agent import Agent
from rolloutd.archive.pack import FRAME_SIZE, InPack, Member
from rolloutd.catalog.foreign import RECORD_IN_SHARE, name_in_share
from rolloutd.catalog.keys import Key, agent_of, key_of
from rolloutd.catalog.sessions import Session
from rolloutd.errors import RolloutdError, about, explain
from rolloutd.heartbeat import Heartbeat
from rolloutd.log.reading.comparison import BEING_WRITTEN, Text, compare
from rolloutd.log.reading.log import Log
from rolloutd.log.redactor import Redactor, masking
from rolloutd.log.spots import marks_of
from rolloutd.platform import disk
from rolloutd.search.entries import hash_of
from rolloutd.stores.record import Record, Revision
from rolloutd.stores.shared.read import Share, SharedLog
from rolloutd.stores.shared.write import Piece, pieces_of

_ROUNDING_NS = 10**6


class LocalFile(NamedTuple):
    """A file of this machine that belongs in its subfolder of the sync folder."""

    name: str  # This is its name in the share.
    log: Log
    agent: Agent
    owner: Path | None  # This is None for a list of titles, which is no session's.
    stamp: int  # This changes whenever the file does.

    @property
    def key(self) -> Key:
        return key_of(self.agent, self.log.source, self.owner or self.log.source)


def files_of(sessions: Iterable[Session], title_lists: dict[Path, Agent]) -> dict[str, LocalFile]:
    """Return these sessions' files, and these lists of titles, by the names they have in the sync folder."""
    files, folder_in_share = {}, cache(name_in_share)
    for member in (each for session in sessions for each in session.members):
        source, agent, listing = member.log.source, agent_of(member), member.log.listing
        if not (listing and source.name in listing.links):
            name = f"{folder_in_share(agent, member.watch.path, member.log.names.folder)}/{source.name}"
            stamp = hash_of(repr((name, stores.change_key(str(source), member.watch, listing))))
            files[name] = LocalFile(name, member.log, agent, member.owner, stamp)
    for path, agent in title_lists.items():
        if found := disk.stamp(path):
            root = folder_in_share(agent, path.with_name(agent.folder), path.with_name(agent.folder))
            name = f"{os.path.dirname(root)}/{path.name}"
            files[name] = LocalFile(
                name, stores.foreign_log(path, None), agent, None, hash_of(repr((name, found)))
            )
    return files


class Publisher:
    """Works out what to add to this machine's subfolder of the sync folder, and which files there must go."""

    def __init__(self, share: Share, record: Record, redactor: Redactor | None) -> None:
        self._share, self._record, self._redactor = share, record, redactor
        self._now_ns = round(clock.now() * 1e9)
        self.dropped = set[str]()
        self.written = list[Member]()  # These describe the files that have gained pieces, with their sizes.
        self.unfinished = set[str]()  # These files are to be looked at again.
        self.errors = list[str]()

    def pieces_passed_on(self, share: Share, logs: Collection[SharedLog]) -> Iterator[Piece]:
        """Yield new imports as another machine's sync subfolder has them, which saves compressing them."""
        wanted = {piece for each in logs for piece in each.pieces}
        self.written += (each.latest._replace(name=each.name, size=each.size) for each in logs)
        for pack in share.packs:
            yield from ((each, piece) for each in pack.members if (piece := InPack(pack, each)) in wanted)

    def pieces_for(self, files: Sequence[LocalFile], heartbeat: Heartbeat) -> Iterator[Piece]:
        """Yield the parts of these files that this machine's subfolder of the sync folder lacks.

        A file that cannot be read stays there as it was.
        """
        for file in sorted(files, key=lambda each: (each.log.reading_order(), each.name)):
            has_begun = False
            try:
                with about(file.log.source):
                    for piece in self._pieces_of_file(file):
                        has_begun = True
                        yield piece
            except (OSError, RolloutdError) as error:
                if has_begun:
                    raise
                self.dropped.discard(file.name)
                self.unfinished.add(file.name)
                self.errors.append(f"Not backed up: {explain(error)}")
            heartbeat(1)

    def _pieces_of_file(self, file: LocalFile) -> Iterator[Piece]:
        if not (facts := file.log.listed_facts()):
            return
        session = file.agent.resume_id(file.owner) if file.owner else ""
        member = Member(file.name, session, file.agent.name, round(facts.last_written * 1e9), self._now_ns)
        packed = file.log.whole_in_pack()
        if packed and not self._redactor and file.name not in self._share.files:
            self.written.append(member._replace(size=packed.member.size))
            yield member._replace(mode=packed.member.mode), packed
            return
        with file.log.history() as history:
            source = history.view.source
            mode = source.stat().st_mode & 0o777 if source else history.state.mode or 0o600
            text, size = _checked(masking(self._redactor, history.lines_to_merge), history.size)
            if (
                history.is_transcript
                and history.ends_mid_line()
                and abs(clock.now() - facts.mtime) < BEING_WRITTEN
            ):
                self.unfinished.add(file.name)
                size = _size_of_whole_lines(text())
            old = self._share.files.get(file.name)
            is_accident = history.is_transcript and not history.has_older_version
            if (
                old
                and is_accident
                and size < old.size
                and _is_cut_short(text, masking(self._redactor, old.chunks))
            ):
                yield from self._pieces_masked(old)
                return
            if (
                old
                and file.agent.uses_vault
                and not ((history.is_transcript or size == old.size) and _continues(text(), old))
            ):
                self._note_revision(file.key, old, marks_of(text()) if history.is_transcript else "")
            yield from self._pieces_of_text(member._replace(mode=mode, size=size), text)

    def _note_revision(self, key: Key, old: SharedLog, marks_now: str) -> None:
        """Record that a file's copy in the sync folder is outdated, unless a transcript was only redacted."""
        with suppress(OSError, RolloutdError):
            if not (marks_now and marks_now.startswith(marks_of(old.chunks()))):
                published = max(old.latest.mtime_ns + _ROUNDING_NS, old.latest.newest_ns) / 1e9
                self._record.add([Revision(*key, marks_of(old.chunks()), published)])

    def _pieces_masked(self, log: SharedLog) -> Iterator[Piece]:
        """Yield a file of this machine's sync subfolder anew and masked, if it holds a redacted secret."""
        if self._redactor:
            member = log.latest._replace(name=log.name, size=log.size)
            yield from self._pieces_of_text(member, masking(self._redactor, log.chunks))

    def _pieces_of_text(self, member: Member, text: Text) -> Iterator[Piece]:
        """Yield the pieces of a file that this machine has not yet put in the sync folder.

        `text` streams the file, of which the first `member.size` bytes count. If those do not start with the
        copy in the folder, they are all yielded and that copy is dropped.
        """
        old = self._share.files.get(member.name)
        start = old.size if old and old.size <= member.size and _continues(text(), old) else 0
        if old and old.size == start == member.size:
            return
        self.dropped.update([member.name] if old and not start else [])
        self.written.append(member)
        yield from pieces_of(member, _between(text(), start, member.size), start)

    def pieces_for_orphans(self, names: Collection[str]) -> Iterator[Piece]:
        """Yield anew, with redacted secrets masked, the files left only in this machine's sync subfolder.

        A file that holds no such secret is skipped.
        """
        orphans = (self._share.files[each] for each in names if each not in self.dropped and self._redactor)
        for log in sorted(orphans, key=SharedLog.reading_order):
            yield from self._pieces_masked(log)

    def pieces_for_record(self) -> Iterator[Piece]:
        """Yield what this machine's sync subfolder lacks of the record of deletions and redactions.

        This comes last, so it explains every masked secret in the files.
        """
        self._record.save()
        text = b"".join(Record().lines)
        yield from self._pieces_of_text(Member(RECORD_IN_SHARE, size=len(text)), lambda: iter([text]))


def _checked(text: Text, size: int) -> tuple[Text, int]:
    """Read a text once, so that any damage shows now, and return a way to read it again with its size."""
    if size > FRAME_SIZE:
        return text, sum(map(len, text()))
    chunks = list(text())
    return partial(iter, chunks), sum(map(len, chunks))


def _size_of_whole_lines(text: Iterable[bytes]) -> int:
    size = at = 0
    for chunk in text:
        size = at + end if (end := chunk.rfind(b"\n") + 1) else size
        at += len(chunk)
    return size


def _between(text: Iterable[bytes], start: int, stop: int) -> Iterator[bytes]:
    at = 0
    for chunk in text:
        yield chunk[max(0, start - at) : max(0, stop - at)]
        at += len(chunk)


def _continues(text: Iterator[bytes], old: SharedLog) -> bool:
    """Return whether a text starts with the content of a file in the sync folder, by checksums alone."""
    rest = memoryview(b"")
    for _, member in old.pieces:
        checksum, left = xxh3_64(), member.size
        while left:
            if not (rest := rest or memoryview(next(filter(None, text), b""))):
                return False
            checksum.update(part := rest[:left])
            rest, left = rest[len(part) :], left - len(part)
        if checksum.intdigest() != member.sum:
            return False
    return True


def _is_cut_short(text: Text, old: Text) -> bool:
    """Return whether a transcript is only the start of its copy in the sync folder, which must then stay."""
    with suppress(OSError, RolloutdError):
        return compare(text, old).has_all_of_ours
    return False

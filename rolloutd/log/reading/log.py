"""Defines `Log`, the interface for reading a log. Each way of storing logs has a subclass of it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from copy import copy
from pathlib import Path
from typing import Protocol, Self

from rolloutd.archive.names import OWN_PREFIX, Names
from rolloutd.archive.pack import InPack
from rolloutd.errors import DamagedError, RolloutdError, UnknownVersionError, explain
from rolloutd.log.reading.full_file import FullFile, full_file
from rolloutd.log.reading.listing import Listing, read_listing
from rolloutd.log.reading.reader import History
from rolloutd.log.reading.view import View, damage_report, facts_of
from rolloutd.platform import disk
from rolloutd.platform.disk import Stamp
from rolloutd.policy.facts import ArchiveFacts, Condition, Facts, Problem

HEAD = 8192


class Finder(Protocol):
    """Works out which archive in a folder belongs to which log, given that logs may have been renamed.

    The catalog provides the implementation.
    """

    def names_for(self, view: View) -> Names:
        """Return the names of a log's stored files, given a view of the files under the log's own name."""

    def heirs_of(self, names: Names) -> list[Path]:
        """Return the files that may be this log renamed: they continue its archive, and have none yet."""

    def afresh(self, suspect: str) -> "Finder":
        """Return a new matcher of archives to logs, which lists the folder again.

        It examines the archive of the log named `suspect`, whatever that archive's date.
        """


class Log:
    """One of an agent's files, with whatever is kept of it. Creating a `Log` opens no file."""

    store = "beside"
    # This tells the user why a method of another store must leave the log alone.
    refusal = "it has an archive beside it. Restore it, then move that away."

    def __init__(self, names: Names, method: str | None = None) -> None:
        """Describe the log with these names.

        `method` is the way of storing that is configured for the log's folder, which decides what counts as
        work to be done.
        """
        self.names, self.source, self.method = names, names.source, method
        self.listing: Listing | None = None  # Without one, its folder is listed whenever that is needed.
        self.finder: Finder | None = None

    def main_files(self) -> tuple[Path, ...]:
        """Return the paths of the log's files that have a fixed name, whether or not they exist."""
        return self.source, self.names.archive, self.names.aside, self.names.parity

    def exists(self) -> bool:
        others = (each for each in self.main_files()[1:] if each != self.names.parity)
        return self.names.has_source() or any(map(os.path.lexists, others))

    def has_archive(self) -> bool:
        """Return whether an archive or a pack holds the log."""
        return os.path.lexists(self.names.archive)

    def recorded_session(self) -> str:
        """Return the id of the log's session if it is stored with the log, and otherwise an empty string."""
        return ""

    def reading_order(self) -> tuple[str, int, int]:
        """Return a key by which to sort logs, so that reading them all decompresses nothing twice."""
        return "", 0, 0

    def texts_in_packs(self) -> Iterator[tuple[Path, bytes]]:
        """Yield the path of each pack that has a copy of the log, even an outdated one, with its bytes."""
        yield from ()

    def whole_in_pack(self) -> InPack | None:
        """Return the log's entry in an undamaged pack, if one entry holds the log as it stands."""
        return None

    def space_in_pack(self) -> int | None:
        """Return the part of a pack's disk space that counts as this log's, or None if no pack holds it."""
        return None

    def other_files(self) -> list[Path]:
        """Return the log's files that have no fixed name, and that only a listing of its folder shows."""
        listing = self._listed()
        return [*self._leftovers_in(listing), *self._conflict_copies_in(listing)]

    def leftovers(self) -> list[Path]:
        """Return the archive's files of older records with their parity, and what a repair or crash left."""
        return self._leftovers_in(self._listed())

    def conflict_copies(self) -> list[Path]:
        """Return a sync tool's copies of the log's archive or its parts. They may have lines of their own."""
        return self._conflict_copies_in(self._listed())

    def damaged_copies(self) -> list[Path]:
        """Return the copies of the log's archive that `repair` has kept."""
        return [each for each in self.leftovers() if each.name.startswith(self.names.damaged_prefix)]

    def copies_of_archive(self) -> list[Path]:
        return [*self.damaged_copies(), *self.conflict_copies()]

    def _leftovers_in(self, listing: Listing) -> list[Path]:
        names = self.names
        if len(listing.own) < 3 and all(each.name.startswith(f"{OWN_PREFIX}.") for each in listing.own):
            return []  # There is only a lock and a record, which is the usual case.
        parts = filter(names.is_part, listing.own_starting_with(names.part_prefix))
        starts = (names.damaged_prefix, f"{names.scratch.stem}.", names.partial.name)
        return [*parts, *(each for start in starts for each in listing.own_starting_with(start))]

    def _conflict_copies_in(self, listing: Listing) -> list[Path]:
        copies = listing.conflict_copies
        return sorted(path for stem in self.names.stems for path in copies.get(stem, ())) if copies else []

    def _listed(self) -> Listing:
        names = self.names
        return self.listing or read_listing(names.folder, names.archive_folder, names.other_folders)

    def method_in_use(self) -> str | None:
        """Return the name of the storage method used on this log, if only that method can restore it."""
        return None

    def where_it_belongs(self) -> "Log":
        """Return this log with its stored files' paths in the folder where its archive ought to be.

        The files may lie elsewhere for now, until the next change to the log moves them.
        """
        return self

    def under(self, names: Names) -> Self:
        """Return a copy of this `Log`, of the same kind and folder, whose files have the given paths."""
        other = copy(self)
        other.names, other.source = names, names.source
        return other

    def view(self, *, write: bool = False, as_named: bool = False) -> View:
        """Open the log's files. With `as_named`, an archive is looked for only under the log's own name."""
        view = self._open(self.names, write)
        if as_named or self.finder is None:
            return view
        with ExitStack() as unless_it_is_right:
            unless_it_is_right.enter_context(view)
            if (names := self.finder.names_for(view)) == self.names:
                unless_it_is_right.pop_all()
                return view
        return self._open(names, write)

    def _open(self, names: Names, write: bool) -> View:
        return View(names, write=write)

    def history(self) -> History:
        return History(self.names, self.view)

    def head(self) -> bytes:
        """Return the log's first bytes, or empty bytes if they cannot be read.

        They come straight from the agent's file if that has any, and otherwise from the stored copy.
        """
        with suppress(OSError, RolloutdError):
            if file := disk.open_file(self.source):
                with file:
                    if head := file.read(0, HEAD):
                        return head
        with suppress(OSError, RolloutdError):
            return self._stored_head()
        return b""

    def _stored_head(self) -> bytes:
        with self.history() as history:
            return next(history.glimpse(), b"")[:HEAD]

    def full_file(self, history: History) -> FullFile:
        return full_file(history)

    def is_shrunk(self, history: History) -> bool:
        """Return whether `restore --all` has anything to do for this log."""
        return history.is_stored and not self.full_file(history).is_in_place

    def facts_of(self, view: View) -> Facts:
        return facts_of(view)

    def facts(self) -> Facts | None:
        """Return the facts about the log, or None if it does not exist.

        An error in reading it is not raised, but becomes the `problem` of those facts.
        """
        try:
            with self.view() as view:
                return self.facts_of(view) if view.exists else None
        except (OSError, RolloutdError) as error:
            unreadable = isinstance(error, OSError | UnknownVersionError)
            problem = Problem(explain(error), isinstance(error, DamagedError), unreadable)
            return self.outline()._replace(problem=problem)

    def listed_facts(self) -> Facts | None:
        """Return the facts about the log for a plan, or None if it does not exist.

        Unlike `facts`, this may go by what was there when the log's folder was listed.
        """
        return self.facts()

    def outline(self) -> Facts:
        """Return rough facts about the log from its files' sizes and times, without opening any of them."""
        try:
            source, archive = self._source_status(), disk.lstat(self.names.archive)
            parity = archive and disk.lstat(self.names.parity)
        except OSError:
            source = archive = parity = None
        newest = source or archive
        return Facts(
            self.source,
            mtime=newest.st_mtime if newest else 0,
            stamp=source and Stamp.of(source),
            form=Condition.ORPHAN if not source else Condition.ARCHIVED if archive else Condition.RAW,
            source_bytes=disk.allocated(source),
            archive=ArchiveFacts(disk.allocated(archive) + disk.allocated(parity)),
            history_size=source.st_size if source else 0,
        )

    def _source_status(self) -> os.stat_result | None:
        return disk.lstat(self.source)

    def with_checksums_checked(self, facts: Facts) -> Facts:
        """Check the whole archive's checksums, and return the facts with any problem that this finds.

        Damage in the middle of an archive shows only when all of it is read.
        """
        names = facts.archive.names or self.names
        try:
            with View(names) as view:
                if view.archive:
                    view.archive.check_frames()
                    view.archive.require_unhealed()
        except DamagedError as error:
            return facts._replace(problem=damage_report(names, error.cause))
        except (OSError, RolloutdError) as error:
            return facts._replace(problem=Problem(explain(error), unreadable=True))
        return facts


def list_again(logs: Iterable[Log]) -> None:
    """Update these logs' listings with the copies and leftovers that have appeared in their folders since."""
    for listing in {id(each.listing): each.listing for each in logs if each.listing}.values():
        listing.read_own_files_again()


def facts_about(logs: Iterable[Log]) -> list[Facts]:
    """Return the facts about those of the logs that exist."""
    return [facts for log in logs if (facts := log.listed_facts())]

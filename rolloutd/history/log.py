"""One of an agent's files, with whatever is kept of it. Each store's reading half is a subclass."""

import os
from contextlib import suppress
from pathlib import Path

from rolloutd.errors import DamagedError, RolloutdError, UnknownVersionError, explain
from rolloutd.fs import disk
from rolloutd.fs.disk import Stamp
from rolloutd.history.facts import ArchiveFacts, Condition, Facts, Problem
from rolloutd.history.full_file import FullFile, full_file
from rolloutd.history.inspection import damage_report, facts_of
from rolloutd.history.listing import Listing, read_listing
from rolloutd.history.names import OWN_PREFIX, Names
from rolloutd.history.reader import History
from rolloutd.history.view import View


class Log:
    store = "beside"
    # Why a method of another store must leave it alone.
    refusal = "it has an archive beside it. Restore it, then move that away."

    def __init__(self, names: Names, method: str | None = None) -> None:
        """`method` is its watch's, which decides what counts as work to be done."""
        self.names, self.source, self.method = names, names.source, method

    def main_files(self) -> tuple[Path, ...]:
        """Those that it may have under a fixed name."""
        return self.source, self.names.archive, self.names.aside, self.names.parity

    def exists(self) -> bool:
        return any(os.path.lexists(each) for each in self.main_files() if each is not self.names.parity)

    def files(self, listing: Listing | None = None) -> list[Path]:
        """All that hold any of its text."""
        stored = self.stored_as()
        main = (path for log in stored for path in log.main_files() if path != log.source)
        others = (path for log in stored for path in log.other_files(listing))
        return [*filter(os.path.lexists, (self.source, *main)), *others]

    def stored_as(self, view: View | None = None) -> list["Log"]:
        """The logs whose names its stored files have.

        Until a change has followed a rename, they have its old name. Those with its name may be another's.
        """
        if view is None:
            with suppress(OSError, RolloutdError), self.view() as opened:
                return self.stored_as(opened)
            return [self]
        if view.successor:
            return []
        return [self, self.under(view.predecessor)] if view.predecessor else [self]

    def other_files(self, listing: Listing | None = None) -> list[Path]:
        """Those that only a listing of its folder shows."""
        listing = listing or self._listing()
        return [*self.leftovers(listing), *self.conflict_copies(listing)]

    def leftovers(self, listing: Listing | None = None) -> list[Path]:
        """Those that rolloutd wrote: parts with their parity, and what a repair or a crash has left."""
        names, listing = self.names, listing or self._listing()
        if len(listing.own) < 3 and all(each.name.startswith(f"{OWN_PREFIX}.") for each in listing.own):
            return []  # a lock and a record, which is the usual case
        parts = filter(names.is_part, listing.own_starting_with(names.part_prefix))
        starts = (names.damaged_prefix, f"{names.scratch.stem}.", names.partial.name)
        return [*parts, *(each for start in starts for each in listing.own_starting_with(start))]

    def conflict_copies(self, listing: Listing | None = None) -> list[Path]:
        """A sync tool's copies of its archive or a part. They may have lines of their own."""
        if not (copies := (listing or self._listing()).conflict_copies):
            return []
        return sorted(path for stem in self.names.stems for path in copies.get(stem, ()))

    def damaged_copies(self, listing: Listing | None = None) -> list[Path]:
        """Those of its archive that `repair` has kept."""
        return [each for each in self.leftovers(listing) if each.name.startswith(self.names.damaged_prefix)]

    def copies_of_archive(self, listing: Listing | None = None) -> list[Path]:
        listing = listing or self._listing()
        return [*self.damaged_copies(listing), *self.conflict_copies(listing)]

    def _listing(self) -> Listing:
        return read_listing(self.names.folder, self.names.archive_folder, self.names.other_folders)

    def method_in_use(self) -> str | None:
        """The method that has stored it, where only that one can bring it back."""
        return None

    def renamed_to(self) -> Path | None:
        """Where its source has gone, if the archive is yet to follow."""
        return None

    def renamed_from(self) -> Path | None:
        """The source whose name its archive still has."""
        return None

    def where_it_belongs(self) -> "Log":
        """Return the same log with the names that its files have once a change has moved them."""
        return self

    def under(self, names: Names) -> "Log":
        """The same log, once renamed."""
        return Log(names, self.method)

    def view(self, *, write: bool = False, follow_renames: bool = True) -> View:
        return View(self.names, write=write)

    def history(self) -> History:
        return History(self.names, self.view)

    def full_file(self, history: History) -> FullFile:
        return full_file(history)

    def is_shrunk(self, history: History) -> bool:
        """Whether `restore --all` has anything to do for it."""
        return history.is_stored and not self.full_file(history).is_in_place

    def facts_of(self, view: View) -> Facts:
        return facts_of(view)

    def facts(self) -> Facts | None:
        """None where it does not exist."""
        try:
            with self.view() as view:
                return self.facts_of(view) if view.exists else None
        except (OSError, RolloutdError) as error:
            unreadable = isinstance(error, OSError | UnknownVersionError)
            problem = Problem(explain(error), isinstance(error, DamagedError), unreadable)
            return self.outline()._replace(problem=problem)

    def outline(self) -> Facts:
        """What can be said without opening anything."""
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
        """Damage in the middle of an archive shows only when all of it is read."""
        names = self.names.of(facts.archive.renamed_from or self.source)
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

"""Reads a log whose archive lies beside it, also where the log has been renamed since."""

import os
from pathlib import Path

from rolloutd.fs.disk import File
from rolloutd.history.facts import Facts, Problem
from rolloutd.history.log import Log
from rolloutd.history.names import Names
from rolloutd.history.view import View
from rolloutd.jsonline import BOM
from rolloutd.stores.beside.folders import ArchiveFolders
from rolloutd.stores.beside.renames import Siblings, siblings_of

_CONTROLS = bytes([*range(7), *range(14, 27), *range(28, 32)])  # all but white space, bell and escape


def _is_text(file: File) -> bool:
    """Going by its start, which a power cut may have left as zeros."""
    head = file.read(0, 4096).lstrip(b"\0").removeprefix(BOM)
    if head.lstrip().startswith((b'{"', b"{}", b"[")) and b"\0" not in head[:8]:
        return True
    return b"\0" not in head and 50 * (len(head) - len(head.translate(None, _CONTROLS))) <= len(head)


class BesideLog(Log):
    def __init__(
        self, names: Names, folders: ArchiveFolders, method: str | None, siblings: Siblings | None
    ) -> None:
        super().__init__(names, method)
        self._folders, self._siblings = folders, siblings

    def where_it_belongs(self) -> Log:
        if self.names.archive_folder == self._folders.wanted:
            return self
        return BesideLog(Names(self.source, *self._folders), self._folders, self.method, self._siblings)

    def view(self, *, write: bool = False, follow_renames: bool = True) -> View:
        if not follow_renames:
            return View(self.names, write=write)
        siblings = self._siblings or (Siblings(self.names.folder) if write else siblings_of(self.names))
        return View(self.names, siblings, write=write)

    def under(self, names: Names) -> Log:
        return BesideLog(names, self._folders, self.method, None)

    def renamed_to(self) -> Path | None:
        successor = (
            None if os.path.lexists(self.source) else Siblings(self.names.folder).successor_of(self.names)
        )
        return successor.source if successor else None

    def renamed_from(self) -> Path | None:
        facts = None if os.path.lexists(self.names.archive) else self.facts()
        return facts.archive.renamed_from if facts else None

    def facts_of(self, view: View) -> Facts:
        facts = super().facts_of(view)
        if (
            self.method
            and facts.unexamined
            and not facts.lean_size
            and view.source
            and not _is_text(view.source)
        ):
            message = f"{self.source}: it is not lines of text, so shrinking would ruin it. It is left alone."
            return facts._replace(
                unexamined=0, problem=facts.problem or (None if view.archive else Problem(message))
            )
        # What another method left is still to be emptied. An unfinished line stays under any method.
        if self.method == "empty" and facts.lean_size and not view.state.mid_line:
            return facts._replace(unexamined=facts.size)
        return facts

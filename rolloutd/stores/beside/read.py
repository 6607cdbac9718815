"""Reads a log whose archive lies beside it, also where the log has been renamed since."""

import os
from pathlib import Path

from rolloutd.history.facts import Facts
from rolloutd.history.log import Log
from rolloutd.history.names import Names, names_beside
from rolloutd.history.view import View
from rolloutd.stores.beside.renames import Siblings, siblings_of


class BesideLog(Log):
    def __init__(self, source: Path, method: str | None, siblings: Siblings | None) -> None:
        super().__init__(names_beside(source), method)
        self._siblings = siblings

    def view(self, *, write: bool = False, follow_renames: bool = True) -> View:
        if not follow_renames:
            return View(self.names, write=write)
        siblings = self._siblings or (Siblings(self.names.folder) if write else siblings_of(self.names))
        return View(self.names, siblings, write=write)

    def under(self, names: Names) -> Log:
        return BesideLog(names.source, self.method, None)

    def renamed_to(self) -> Path | None:
        successor = (
            None if os.path.lexists(self.source) else Siblings(self.names.folder).successor_of(self.names)
        )
        return successor.source if successor else None

    def facts_of(self, view: View) -> Facts:
        facts = super().facts_of(view)
        # What another method left is still to be emptied. An unfinished line stays under any method.
        if self.method == "empty" and facts.lean_size and not view.state.mid_line:
            return facts._replace(unexamined=facts.size)
        return facts

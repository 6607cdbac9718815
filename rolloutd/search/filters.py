"""Defines the filter by agent, project and time that `ls`, `search`, `grep` and `usage` share."""

import os
from typing import NamedTuple

from rolloutd.catalog.projects import where_it_is_now
from rolloutd.search.entries import Summary


class Filter(NamedTuple):
    agent: str | None = None
    project: str | None = None  # a folder, or a part of one's name
    since: float | None = None
    until: float | None = None

    def takes(self, summary: Summary) -> bool:
        """Return whether a log passes the filter. The limits on time apply to its last activity."""
        is_in_time = (self.since is None or summary.mtime >= self.since) and (
            self.until is None or summary.mtime < self.until
        )
        return is_in_time and self.agent in (None, summary.profile) and self._takes_project(summary.project)

    def _takes_project(self, project: str) -> bool:
        if self.project is None:
            return True
        if os.path.isabs(self.project):
            folders = {self.project, os.path.realpath(self.project)}
            starts = tuple(f"{each.rstrip('/')}/" for each in folders)
            return bool(project) and any(
                f"{each}/".startswith(starts) for each in (project, where_it_is_now(project))
            )
        return self.project.casefold() in os.path.basename(project).casefold()

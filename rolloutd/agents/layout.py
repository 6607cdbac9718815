"""Says which of an agent's files make one session, what that is called, and how the agent resumes it."""

import os
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from rolloutd.agents.places import Places, Use

# What Syncthing, ownCloud, Dropbox and Nextcloud put before the extension of the copy that lost a conflict.
_CONFLICT = r"\.sync-conflict-\d{8}-\d{6}(-\w+)?|_conflict-\d{8}-\d{6}| \([^()]*conflicted copy[^()]*\)"
IMPORT_CONFLICT = ".import-conflict-"  # and twelve digits, for the side that `import` has brought
UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
NO_PROJECT = "(no project)"
_BRANCH = rf"\{IMPORT_CONFLICT}\w{{12}}"


@dataclass(frozen=True, eq=False)
class Layout(Places):
    """The part of an agent that the catalog uses. The defaults suit one that has one log for each session."""

    _: KW_ONLY
    child_pattern: str = ""  # A log with such a name may be a subagent's, which only `parent_of` can tell.

    def follows_link(self, link: Path) -> bool:
        """Return whether the agent writes its sessions through this link to a folder, so a watch must follow.

        People move a project's folder to another disk, and leave a link. But a link among a session's own
        files is one that the model has made, and may lead anywhere.
        """
        in_session = self.log_owning(link.parent, os.path.lexists) or self.log_owning_file(
            link.parent, link.name
        )
        return bool(self.home) and self.recursive and not in_session

    def keeps(self, folder: Path, name: str) -> bool:
        """False for a file that is part of no session whatever its name, such as a database or a lock."""
        return True

    def appends_to(self, file: Path) -> bool:
        """Whether it writes this file line by line. It rewrites any other whole."""
        return file.suffix == ".jsonl"

    def original_name(self, name: str) -> str:
        """The name of the log that this file is a copy of. Any other file's own."""
        if "conflict" not in name:
            return name
        # An agent that resumes must not meet two logs with one id. For any other, a branch is a session.
        return re.sub(f"{_CONFLICT}|{_BRANCH}" if self.use == Use.RESUMED else _CONFLICT, "", name)

    def id_of(self, name: str) -> str:
        """Of the session whose log has this name."""
        return name.removesuffix(".jsonl").removeprefix("model-io-") or name

    def id_at(self, log: Path) -> str:
        """The same, for an agent whose logs' names do not tell."""
        return self.id_of(log.name)

    def answers_to(self, log: Path, name: str) -> bool:
        """Whether that is a whole name of this log."""
        return name in (log.name, log.stem, self.id_at(log), self.resume_id(log))

    def disowns(self, name: str, read_head: Callable[[], bytes]) -> bool:
        """Whether a log's first bytes show that a name which it answers to is another session's."""
        return False

    def resume_id(self, log: Path) -> str:
        """The id that the agent itself knows the session by, in any folder. Empty if it has none."""
        return ""

    def session_key(self, log: Path) -> str:
        """Logs in one home that have the same are one session. Empty for a log that stands alone."""
        return self.resume_id(log)

    def standing_for(self, log: Path) -> Path:
        """The one path for all the logs of its session in its project. No file need have it."""
        return log

    def branch_of(self, log: Path, digest: str) -> Path:
        """Where to keep the other side of a log that has diverged. `digest` is twelve hexadecimal digits."""
        trunk = self.trunk_of(log)
        return trunk.with_stem(f"{trunk.stem}{IMPORT_CONFLICT}{digest}")

    def trunk_of(self, log: Path) -> Path:
        """The one path for all the sides of a log. No file need have it."""
        return log.with_name(re.sub(_BRANCH, "", log.name))

    def is_branch(self, log: Path) -> bool:
        """Return whether this is a path that `branch_of` has given."""
        return IMPORT_CONFLICT in log.name

    def resume_command(self, session: str) -> list[str]:
        """Given its `resume_id`. Empty for an agent that has none."""
        return []

    def command_for(self, log: Path, session: str, head: bytes, folder: str) -> list[str]:
        """The same, for a log that starts with these bytes and is to be resumed in that folder."""
        return self.resume_command(session)

    def before_resuming(self, log: Path, session: str) -> list[str]:
        """A command that must run first, if any."""
        return []

    def log_owning(self, folder: Path, exists: Callable[[Path], bool]) -> Path | None:
        """The log whose side files, such as those of its subagents and tools, lie in this folder."""
        side = self.side_folder_around(folder)
        return self._log_named_by(side, folder.parts[len(side.parts)]) if side and side != folder else None

    def log_owning_file(self, folder: Path, name: str) -> Path | None:
        """The same for one side file, in a folder that holds other files too."""
        is_side_folder = folder.name in self.side_folders and self.side_folder_around(folder) == folder
        return self._log_named_by(folder, name) if is_side_folder else None

    def parent_of(self, log: Path, head: bytes) -> Path | None:
        """Return the log of the session that started this one as a subagent, given this one's first bytes.

        Where those do not say which folder that log is in, it is a stand-in under NO_PROJECT.
        """
        return None

    def _log_named_by(self, side_folder: Path, entry: str) -> Path | None:
        """Return a stand-in for the log that an entry of a side folder is named after.

        The name does not say which project the session is in, so the stand-in lies in one called NO_PROJECT.
        """
        found = re.match(rf"({UUID})(\.|$)", entry)
        return found and self.log_in(side_folder.with_name(self.folder) / NO_PROJECT, found[1])

    def log_in(self, project: Path, session: str) -> Path:
        """Return where a session's log lies in a project's folder, for an agent with side folders."""
        return project / f"{session}.jsonl"

    def folder_for(self, name: str) -> Path:
        """Return where in its folder it would put a log of this name, if the name says."""
        return Path()

    def is_running(self, log: Path) -> bool:
        """For an agent that lists its live sessions, since it holds no file open between two lines."""
        return False

"""Says which of an agent's files make one session, what that is called, and how the agent resumes it."""

import os
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from rolloutd.agents.places import Places, Use

# Syncthing, ownCloud, Dropbox and Nextcloud put this before the extension of the copy that lost a conflict.
_CONFLICT = r"\.sync-conflict-\d{8}-\d{6}(-\w+)?|_conflict-\d{8}-\d{6}| \([^()]*conflicted copy[^()]*\)"
IMPORT_CONFLICT = ".import-conflict-"  # This and twelve digits mark the side that `import` has brought.
UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
NO_PROJECT = "(no project)"
_BRANCH = rf"\{IMPORT_CONFLICT}\w{{12}}"


@dataclass(frozen=True, eq=False)
class Layout(Places):
    """Says which of an agent's files make a session. The defaults suit an agent with one log per session.

    This is the part of an agent that the catalog uses.
    """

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
        """Return whether the file with this name in this folder can be part of a session.

        Some files, such as databases and locks, are part of none even if they fit the watch's pattern.
        """
        return True

    def appends_to(self, file: Path) -> bool:
        """Return whether the agent writes this file line by line, rather than rewriting it whole."""
        return file.suffix == ".jsonl"

    def original_name(self, name: str) -> str:
        """Return the name of the log that the named file is a copy of, or `name` itself if it is no copy."""
        if "conflict" not in name:
            return name
        # An agent that resumes must not meet two logs with one id. For any other, a branch is a session.
        return re.sub(f"{_CONFLICT}|{_BRANCH}" if self.use == Use.RESUMED else _CONFLICT, "", name)

    def id_of(self, name: str) -> str:
        """Return the id of the session whose log has this file name."""
        return name.removesuffix(".jsonl").removeprefix("model-io-") or name

    def id_at(self, log: Path) -> str:
        """Return the id of the session whose log has this path.

        An agent overrides this if the file name alone does not tell the id.
        """
        return self.id_of(log.name)

    def answers_to(self, log: Path, name: str) -> bool:
        """Return whether `name` is a whole name of this log: its file name, its stem or one of its ids."""
        return name in (log.name, log.stem, self.id_at(log), self.resume_id(log))

    def disowns(self, name: str, read_head: Callable[[], bytes]) -> bool:
        """Return whether a log's first bytes show that `name` means another session.

        This is asked only of a name that `answers_to` has accepted for the log. `read_head` returns those
        bytes.
        """
        return False

    def resume_id(self, log: Path) -> str:
        """Return the id by which the agent knows this log's session in any folder, or "" if there is none."""
        return ""

    def session_key(self, log: Path) -> str:
        """Return the key that this session's logs share within one home, or "" if the log stands alone."""
        return self.resume_id(log)

    def standing_for(self, log: Path) -> Path:
        """Return the one path that stands for all logs of this log's session in its project.

        No file need have that path.
        """
        return log

    def branch_of(self, log: Path, digest: str) -> Path:
        """Return the path at which to keep another machine's conflicting version of a log.

        `digest` is twelve hexadecimal digits, which tell that version from any others.
        """
        trunk = self.trunk_of(log)
        return trunk.with_stem(f"{trunk.stem}{IMPORT_CONFLICT}{digest}")

    def trunk_of(self, log: Path) -> Path:
        """Return the one path that stands for a log and its conflicting versions. No file need have it."""
        return log.with_name(re.sub(_BRANCH, "", log.name))

    def is_branch(self, log: Path) -> bool:
        """Return whether this is the path of a log's conflicting version, as `branch_of` gives it."""
        return IMPORT_CONFLICT in log.name

    def resume_command(self, session: str) -> list[str]:
        """Return the command that resumes the session with this `resume_id`, or [] if the agent has none."""
        return []

    def command_for(self, log: Path, session: str, head: bytes, folder: str) -> list[str]:
        """Return the command that resumes this log in `folder`, or [] if the agent has none.

        `session` is the log's `resume_id`, and `head` is its first bytes.
        """
        return self.resume_command(session)

    def before_resuming(self, log: Path, session: str) -> list[str]:
        """Return a command that must run before this session can be resumed, or [] if none is needed."""
        return []

    def log_owning(self, folder: Path, exists: Callable[[Path], bool]) -> Path | None:
        """Return the session log whose side files, such as subagent logs, lie in this folder, or None.

        Side files are a session's further files, such as those of its subagents and tools. `exists` says
        whether there is a log with a given path.
        """
        side = self.side_folder_around(folder)
        return self._log_named_by(side, folder.parts[len(side.parts)]) if side and side != folder else None

    def log_owning_file(self, folder: Path, name: str) -> Path | None:
        """Return the session log that owns the named subagent log, tool result or such, or else None.

        Unlike `log_owning`, this is for a folder that holds other files too.
        """
        is_side_folder = folder.name in self.side_folders and self.side_folder_around(folder) == folder
        return self._log_named_by(folder, name) if is_side_folder else None

    def parent_of(self, log: Path, head: bytes) -> Path | None:
        """Return the log of the session that started this one as a subagent, given this one's first bytes.

        Where those do not say which folder that log is in, it is a stand-in under NO_PROJECT.
        """
        return None

    def _log_named_by(self, side_folder: Path, entry: str) -> Path | None:
        """Return a stand-in path for the session log that a file or folder in `side_folder` is named after.

        The name does not say which project the session is in, so the stand-in lies in one called NO_PROJECT.
        """
        found = re.match(rf"({UUID})(\.|$)", entry)
        return found and self.log_in(side_folder.with_name(self.folder) / NO_PROJECT, found[1])

    def log_in(self, project: Path, session: str) -> Path:
        """Return where a session's log lies in a project's folder.

        This is for an agent with `side_folders`, which hold further files of its sessions.
        """
        return project / f"{session}.jsonl"

    def folder_for(self, name: str) -> Path:
        """Return the subfolder in which the agent would put a log of this name.

        The path is relative to the agent's log folder, and is "." if the name does not say.
        """
        return Path()

    def is_running(self, log: Path) -> bool:
        """Return whether the agent says that this log's session is running now.

        Some agents hold no file open between two lines, so only their own list of live sessions can tell.
        """
        return False

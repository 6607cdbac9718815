"""What rolloutd knows about an agent. The fields hold the facts; a subclass overrides the methods."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rolloutd.agents.counts import Record
from rolloutd.agents.lean_form import LeanForm, Spool
from rolloutd.fs.place import Place
from rolloutd.jsonline import as_dict, as_text, glance
from rolloutd.units import HOUR

if TYPE_CHECKING:
    from rolloutd.conversation.messages import Message

# What Syncthing, ownCloud, Dropbox and Nextcloud put before the extension of the copy that lost a conflict.
_CONFLICT = r"\.sync-conflict-\d{8}-\d{6}(-\w+)?|_conflict-\d{8}-\d{6}| \([^()]*conflicted copy[^()]*\)"
IMPORT_CONFLICT = ".import-conflict-"  # and twelve digits, for the side that `import` has brought
UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
NO_PROJECT = "(no project)"
_BRANCH = rf"\{IMPORT_CONFLICT}\w{{12}}"
_path = lru_cache(64)(Path)  # every change to a log asks for each agent's home


@dataclass(frozen=True)
class Limits:
    """None is `off`."""

    max_file_size: int | None = None
    idle_after: float | None = HOUR
    max_dir_size: int | None = None
    max_age: float | None = None
    keep_last: int = 3
    max_archive_size: int | None = None


class Use(Enum):
    """What the agent needs its files for, which decides what rolloutd may do to them."""

    DIAGNOSTIC = auto()  # nothing reads them back
    SHOWN = auto()  # the app shows them, so they must stay, and a missing one was deleted there
    RESUMED = auto()  # it resumes from them, so they stay as they are unless the user opts in
    NOT_A_SESSION = auto()  # they only take space


class Writing(NamedTuple):
    """How the agent changes a log, and what a smaller one must look like."""

    lean: Callable[[Spool], LeanForm] | None = None  # None keeps the last `keep_lines` lines
    idle_only: bool = False  # it may rename or merge a file until that is idle and closed
    only_with: bytes = b""  # a file without these bytes has nothing to gain
    has_growing_text: bool = False  # each streamed event repeats its item's text so far
    is_titled_late: bool = False  # so `title_of` is given the log's last lines too
    names_its_project: bool = True  # otherwise no line is read in search of one
    reset_size: int | None = None  # it overwrites a log with the first line after it has reached this size
    is_bounded: Callable[[bytes], bool] | None = None  # whether it does so to a log with this last line
    size_before_reset: Callable[[bytes], int | None] | None = None  # from the end of a file's first line


@dataclass(frozen=True, eq=False)
class Agent:
    name: str  # of its profile, in the configuration
    label: str = ""

    # Where its files are: `$home_variable` or `~/home`, then `folder`, then `pattern`.
    home: str = ""
    home_variable: str = ""
    folder: str = ""
    pattern: str = "*.jsonl"
    ignore: str = ""
    recursive: bool = False
    named_uniquely: bool = False  # a name that fits `pattern` can only be this agent's
    landmark: str = ""  # a file that gives its home away, wherever that is
    signature: tuple[bytes, ...] = ()  # all of these stand in one line near the start of its logs

    # What may be done to them.
    limits: Limits = field(default_factory=Limits)
    warn_at: tuple[int, ...] = ()
    remedy: str = ""  # for files that rolloutd will not shrink by itself
    _: KW_ONLY
    use: Use = Use.DIAGNOSTIC
    writing: Writing = field(default_factory=Writing)
    # Folders beside `folder`, whose entries are named after the sessions that they belong to.
    side_folders: tuple[str, ...] = ()
    turn_id: bytes = rb'"uuid": ?"([^"]+)"'  # finds in a line the id that an edit leaves as it is
    rewinds_by_cutting: bool = False  # so a log that is shorter than it was is no accident
    offered_method: str = ""  # the one that `enable` chooses
    cleanup: str = ""  # what it deletes by default, in words that follow "it"
    may_be_freed: bool = False  # the real program has resumed a session that was freed and restored
    # Patterns for histories, caches and logs in its home that `redact` may overwrite. * crosses folders.
    quoted_in: tuple[str, ...] = ()
    temporary_files: tuple[str, ...] = ()  # the same, as globs for its entries in a temporary folder
    temporary_variable: str = ""  # names another temporary folder than the system's
    settings_outside: tuple[str, ...] = ()  # files beside its home that `redact` searches, and never changes
    how_to_delete: str = "Delete it in the app."  # a session that rolloutd will not delete
    title_file: str = ""  # a side file beside the log, which alone has the session's title
    left_by_rm: str = ""  # where a session's text stays, out of rolloutd's reach
    # Before it had a profile, its logs were read with no watch, and could get archives beside them.
    was_generic: bool = False
    shares_counts: bool = False  # ccusage counts the same if several logs' counts stand in one file
    shares_format: bool = False  # so the signature alone does not say whose a log is

    @property
    def default_method(self) -> str | None:
        return "lean" if self.use in (Use.DIAGNOSTIC, Use.SHOWN) else None

    @property
    def uses_vault(self) -> bool:
        """Whether its sessions are kept by copying them to the vault, once that is turned on."""
        return self.offered_method == "vault"

    @property
    def can_be_kept(self) -> bool:
        """Whether rolloutd can hold a copy of its sessions, in the vault or in archives beside them."""
        return self.uses_vault or self.default_method is not None

    # Where its files are.

    def homes(self) -> list[Path]:
        """The one that its variable names, if any, and the usual one."""
        chosen, usual = os.environ.get(self.home_variable), _path(os.path.expanduser("~"), self.home)
        return [Path(chosen).expanduser().absolute(), usual] if chosen else [usual]

    def folder_names(self) -> tuple[str, ...]:
        return (self.folder,)

    def variables(self) -> tuple[str, ...]:
        """All that move its files."""
        return (self.home_variable,)

    def variables_for(self, home: Path) -> dict[str, str]:
        """Those that lead it to this home."""
        return {self.home_variable: str(home)}

    def configured_folders(self) -> list[Path]:
        """For an agent whose own settings say where it writes."""
        return []

    def chosen_files(self) -> list[Path]:
        """Return single files that its variables name, outside its folders. Only `scan` looks at these."""
        return []

    def folders_of_other_builds(self) -> list[Path]:
        """Only `scan` looks in these."""
        return []

    def default_folder(self) -> Path | None:
        return next(iter(self.default_folders()), None)

    def default_folders(self) -> list[Path]:
        if not self.home:
            return []
        configured = self.configured_folders()
        homes = self.homes()[:-1] if configured else self.homes()[:1]
        distinct: dict[str, Path] = {}
        for each in (*configured, *(home / name for home in homes for name in self.folder_names())):
            distinct.setdefault(os.path.realpath(each), each)
        return list(distinct.values())

    def known_folders(self) -> list[Path]:
        """Return its default folders, and those of its usual home too if a variable has chosen another."""
        usual = (self.homes()[-1] / name for name in self.folder_names() if self.home)
        return list(dict.fromkeys([*self.default_folders(), *filter(os.path.isdir, usual)]))

    def why_not_followed(self) -> str:
        """Name any setting of its own that sends its sessions where rolloutd cannot find them."""
        return ""

    def root_of(self, folder: Path) -> Path | None:
        """The usual folder that this one is or lies in, as a path in the agent's home."""
        names, text = self.folder_names(), f"{folder}/"
        usual = [home / name for home in self.homes() for name in names]
        if usual and text.startswith(f"{usual[0]}/"):  # nearly always, and it takes no look at the disk
            return usual[0]
        copied = (
            each for each in (folder, *folder.parents) if each.name in names and each.parent.name == self.home
        )
        return next(filter(Place(folder).lies_in, usual), None) or next(copied, None)

    def nearest_root(self, folder: Path) -> Path | None:
        """Also in a home that only the configuration names."""
        named_alike = (each for each in (folder, *folder.parents) if each.name in self.folder_names())
        root = self.root_of(folder) or next(named_alike, None)
        return root or ((side := self.side_folder_around(folder)) and side.with_name(self.folder))

    def roots_with(self, root: Path) -> list[Path]:
        """Return the folders among which the logs of one session may lie, given one of them."""
        return [root]

    def side_folders_of(self, root: Path) -> list[Path]:
        return [root.with_name(name) for name in self.side_folders]

    def side_folder_around(self, folder: Path) -> Path | None:
        """Return the side folder that this one is or lies in."""
        text = f"{folder}/"
        for name in self.side_folders:
            if (at := text.rfind(f"/{name}/")) > text.rfind(f"/{self.folder}/"):
                home = Path(text[:at])
                if home.name == self.home or home in self.homes() or os.path.isdir(home / self.folder):
                    return home / name
        return None

    def owns(self, place: Place) -> bool:
        if not self.home:
            return False
        for folder in map(Path, place.paths):
            if f"/{self.home}/{self.folder}/" in f"{folder}/":
                return True
            if (
                self.landmark
                and folder.name == self.folder
                and os.path.lexists(folder.parent / self.landmark)
            ):
                return True
        homes = self.homes()
        roots = [*(home / self.folder for home in homes), *self.configured_folders()]
        # Nothing in the home of an agent that resumes from its files is ours to alter.
        return any(map(place.lies_in, [*roots, *homes] if self.use == Use.RESUMED else roots))

    def follows_link(self, link: Path) -> bool:
        """Return whether the agent writes its sessions through this link to a folder, so a watch must follow.

        People move a project's folder to another disk, and leave a link. But a link among a session's own
        files is one that the model has made, and may lead anywhere.
        """
        in_session = self.log_owning(link.parent, os.path.lexists) or self.log_owning_file(
            link.parent, link.name
        )
        return bool(self.home) and self.recursive and not in_session

    # Which files make a session.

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

    def _log_named_by(self, side_folder: Path, entry: str) -> Path | None:
        """Return a stand-in for the log that an entry of a side folder is named after.

        The name does not say which project the session is in, so the stand-in lies in one called NO_PROJECT.
        """
        found = re.match(rf"({UUID})(\.|$)", entry)
        return found and self.log_in(side_folder.with_name(self.folder) / NO_PROJECT, found[1])

    def log_in(self, project: Path, session: str) -> Path:
        """Return where a session's log lies in a project's folder, for an agent with side folders."""
        return project / f"{session}.jsonl"

    def is_running(self, log: Path) -> bool:
        """For an agent that lists its live sessions, since it holds no file open between two lines."""
        return False

    # What other tools count, once a log is compressed or freed.

    def counts_file(self, log: Path) -> Path | None:
        """Return a file for this log's token counts, which ccusage reads and the agent does not.

        None means that ccusage does not read this log either.
        """
        return None

    def counts_in(self, lines: Iterable[bytes]) -> Iterable[Record]:
        """Return the log's records with only what ccusage needs to count their tokens."""
        return ()

    # How to read them.

    def looks_like(self, head: bytes) -> bool:
        lines = head.splitlines() if self.signature and self.signature[0] in head else ()
        return any(all(part in line for part in self.signature) for line in lines)

    def read_messages(self, lines: Iterable[bytes]) -> Iterator["Message"]:
        from rolloutd.conversation.any_log import read_messages  # most commands read no conversation

        return read_messages(lines)

    def title_of(self, lines: list[bytes]) -> str:
        from rolloutd.conversation.prompts import first_prompt, given_name

        return given_name(lines) or first_prompt(self.read_messages(lines))

    def project_in(self, line: bytes) -> str:
        """The folder that it was started in, if this line says."""
        data = glance(line) if b'"cwd"' in line else {}
        holders = (data, as_dict(data.get("payload")), as_dict(data.get("data")))
        return next(filter(None, (as_text(each.get("cwd")) for each in holders)), "")

    def project_outside(self, log: Path) -> str:
        """The same, where another file says."""
        return ""

    def title_outside(self, log: str) -> str:
        """One that the agent keeps in another file. Every query asks this, so it must be quick."""
        return ""

    def title_in_file(self, data: bytes) -> str:
        """From the bytes of its `title_file`."""
        return ""

    def title_lists(self, root: Path) -> list[Path]:
        """Those of such files that lie outside this watched folder."""
        return []

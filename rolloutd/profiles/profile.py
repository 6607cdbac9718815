"""The shape of a profile. Only `name` is required."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from rolloutd.fs.place import Place
from rolloutd.profiles.later import later
from rolloutd.units import HOUR

if TYPE_CHECKING:
    from rolloutd.profiles.messages import Message

_read_messages, _first_prompt = later("any_log", "read_messages"), later("prompts", "first_prompt")

MARK_KEY, MARK_VALUE = "rolloutd", "lean"
MARK = b'{"rolloutd":"lean"'
LONGEST_PARSED_LINE = 32 << 20
TOO_LONG_LINE = b"\0too long\n"  # what a reader is given in place of a longer one


@dataclass(frozen=True)
class Limits:
    """None is `off`."""

    max_file_size: int | None = None
    idle_after: float | None = HOUR
    max_dir_size: int | None = None
    max_age: float | None = None
    keep_last: int = 3
    max_archive_size: int | None = None


class Spool(Protocol):
    """Holds a lean form's bytes, so that memory does not grow with them."""

    def put(self, data: bytes) -> int:
        """Returns the key to get them by."""

    def get(self, key: int) -> bytes: ...

    def size(self, key: int) -> int: ...


class LeanForm(Protocol):
    """Makes a lean file from an earlier lean file's lines followed by new ones. It opens no files."""

    def add(self, line: bytes) -> None:
        """Take a whole line."""

    def keep(self, piece: bytes) -> None:
        """Take bytes that must stay as they are: an unfinished line, or part of an over-long one."""

    def finish(self) -> Iterator[bytes]: ...


@dataclass(frozen=True)
class Profile:
    name: str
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
    signature: tuple[bytes, ...] = ()  # all of these stand near the start of its logs

    # What may be done to them. The default method makes its terms from the last three.
    limits: Limits = field(default_factory=Limits)
    warn_at: tuple[int, ...] = ()
    remedy: str = ""  # for a file that is too large and that rolloutd will not shrink by itself
    observe_only: bool = False  # it has no default method, so nothing changes unless the user picks one
    idle_only: bool = False  # the agent may rename or merge a file until it is idle and closed
    only_with: bytes = b""  # a file without these bytes has nothing to gain
    shown_to_user: bool = False  # the app shows the file: it must stay, and its absence means "deleted"
    lean: Callable[[Spool], LeanForm] | None = None  # None keeps the last `keep_lines` lines

    # How to read them.
    messages: Callable[[Iterable[bytes]], Iterator["Message"]] = _read_messages
    title: Callable[[list[bytes]], str] | None = None  # None takes the first user message
    has_growing_text: bool = False  # each streamed event repeats its item's text so far

    # For an agent that overwrites its own logs.
    reset_size: int | None = None  # it does so with the first line after a file has reached this size
    size_before_reset: Callable[[bytes], int | None] | None = None  # from the end of a file's first line

    # More about where its files are.
    locate: Callable[[], list[Path]] | None = None  # its folders, where `home_variable` does not move them
    other_variables: tuple[str, ...] = ()  # those that `locate` reads
    other_homes: tuple[str, ...] = ()  # of other builds, which only `scan` looks in
    other_folders: tuple[str, ...] = ()  # in its home, beside `folder`
    has_companions: bool = False  # the files in the folder `<id>/` go with `<id>.jsonl`

    opt_in: str = ""  # the method that `enable` chooses
    to_delete: str = "Delete it in the app."  # for a session that rolloutd will not delete

    # More about reading.
    has_header: bool = False  # its `signature` stands in line 1
    is_titled_late: bool = False  # so `title` is given the log's last lines too
    title_beside: Callable[[Path], str] | None = None  # one that the agent keeps outside the log

    @property
    def default_method(self) -> str | None:
        return None if self.observe_only else "lean"

    def default_folder(self) -> Path | None:
        return next(iter(self.default_folders()), None)

    def default_folders(self) -> list[Path]:
        if not self.home:
            return []
        chosen, usual = self._homes()[:-1], self._homes()[-1:]
        located = self.locate() if self.locate else []
        homes = chosen if located else chosen or usual
        folders = [*located, *(home / each for home in homes for each in (self.folder, *self.other_folders))]
        distinct: dict[str, Path] = {}
        for each in folders:
            distinct.setdefault(os.path.realpath(each), each)
        return list(distinct.values())

    def _homes(self) -> list[Path]:
        chosen = os.environ.get(self.home_variable)
        homes = [Path(chosen).expanduser().absolute()] if chosen else []
        return [*homes, Path.home() / self.home]

    def root_of(self, folder: Path) -> Path | None:
        """The usual folder that this one is or lies in, encoded from the agent's home."""
        place, names = Place(folder), (self.folder, *self.other_folders)
        usual = (home / name for home in self._homes() for name in names)
        copied = (
            each for each in (folder, *folder.parents) if each.name in names and each.parent.name == self.home
        )
        return next(filter(place.lies_in, usual), None) or next(copied, None)

    def owns(self, place: Place) -> bool:
        if not self.home:
            return False
        for folder in place.paths:
            if f"/{self.home}/{self.folder}/" in f"{folder}/":
                return True
            if (
                self.landmark
                and os.path.basename(folder) == self.folder
                and os.path.lexists(Path(folder).parent / self.landmark)
            ):
                return True
        homes = self._homes()
        roots: list[str | Path] = [
            *(f"{home}/{self.folder}" for home in homes),
            *(self.locate() if self.locate else ()),
        ]
        # Nothing in the home of an agent that is only observed is ours to alter.
        return any(map(place.lies_in, [*roots, *homes] if self.observe_only else roots))

    def looks_like(self, head: bytes) -> bool:
        head = head.partition(b"\n")[0] if self.has_header else head
        return bool(self.signature) and all(part in head for part in self.signature)

    def title_of(self, lines: list[bytes]) -> str:
        if self.title:
            return self.title(lines)
        return str(_first_prompt(self.messages(lines)))

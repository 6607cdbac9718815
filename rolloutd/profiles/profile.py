"""The released way to describe an agent, with fields alone. `agents/agent.py` explains what each becomes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rolloutd.agents.agent import Agent, Limits, Use, Writing
from rolloutd.agents.claude_code import transcript_owning
from rolloutd.agents.lean_form import LeanForm, Spool
from rolloutd.conversation.any_log import read_messages
from rolloutd.conversation.messages import Message
from rolloutd.jsonline import LEAN_MARK as MARK

__all__ = ["MARK", "LeanForm", "Limits", "Profile", "Spool"]


@dataclass(frozen=True)
class Profile(Agent):
    observe_only: bool = False
    idle_only: bool = False
    only_with: bytes = b""
    shown_to_user: bool = False
    lean: Callable[[Spool], LeanForm] | None = None
    messages: Callable[[Iterable[bytes]], Iterator[Message]] = read_messages
    title: Callable[[list[bytes]], str] | None = None
    has_growing_text: bool = False
    reset_size: int | None = None
    size_before_reset: Callable[[bytes], int | None] | None = None
    locate: Callable[[], list[Path]] | None = None
    other_variables: tuple[str, ...] = ()
    other_homes: tuple[str, ...] = ()
    other_folders: tuple[str, ...] = ()
    has_companions: bool = False
    opt_in: str = ""
    to_delete: str = "Delete it in the app."
    has_header: bool = False
    is_titled_late: bool = False
    title_beside: Callable[[Path], str] | None = None

    def __post_init__(self) -> None:
        # What `Writing` has gained since this class was released keeps its default.
        writing = {name: value for name, value in vars(self).items() if name in Writing._fields}
        vars(self).update(
            use=Use.RESUMED if self.observe_only else Use.SHOWN if self.shown_to_user else Use.DIAGNOSTIC,
            writing=Writing(**writing),
            offered_method=self.opt_in,
            how_to_delete=self.to_delete,
        )

    def folder_names(self) -> tuple[str, ...]:
        return (self.folder, *self.other_folders)

    def variables(self) -> tuple[str, ...]:
        return (self.home_variable, *self.other_variables)

    def configured_folders(self) -> list[Path]:
        return self.locate() if self.locate else []

    def folders_of_other_builds(self) -> list[Path]:
        return [Path.home() / home / self.folder for home in self.other_homes]

    def log_owning(self, folder: Path, exists: Callable[[Path], bool]) -> Path | None:
        return transcript_owning(folder, exists) if self.has_companions else None

    def looks_like(self, head: bytes) -> bool:
        return super().looks_like(head.partition(b"\n")[0] if self.has_header else head)

    def read_messages(self, lines: Iterable[bytes]) -> Iterator[Message]:
        return self.messages(lines)

    def title_of(self, lines: list[bytes]) -> str:
        return self.title(lines) if self.title else super().title_of(lines)

    def title_outside(self, log: str) -> str:
        return self.title_beside(Path(log)) if self.title_beside else ""

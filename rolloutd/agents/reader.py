"""Says how to read an agent's logs: their messages, titles, projects and token counts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rolloutd.agents.counts import Record
from rolloutd.jsonline import as_dict, as_text, glance

if TYPE_CHECKING:
    from rolloutd.agents.conversation.messages import Message


@dataclass(frozen=True, eq=False, kw_only=True)
class Reader:
    """The part of an agent that `show`, `search` and `usage` use. The defaults read the common formats."""

    signature: tuple[bytes, ...] = ()  # All of these stand in one line near the start of its logs.
    shares_format: bool = False  # Another agent writes the same lines, so the signature does not settle it.
    turn_id: bytes = rb'"uuid": ?"([^"]+)"'  # This finds the id in a line that an edit leaves as it is.
    title_file: str = ""  # This side file beside the log is the only place that has the session's title.
    shares_counts: bool = False  # ccusage counts the same if several logs' counts stand in one file.

    def counts_file(self, log: Path) -> Path | None:
        """Return a file for this log's token counts, which ccusage reads and the agent does not.

        None means that ccusage does not read this log either.
        """
        return None

    def counts_in(self, lines: Iterable[bytes]) -> Iterable[Record]:
        """Return the log's records with only what ccusage needs to count their tokens."""
        return ()

    def looks_like(self, head: bytes) -> bool:
        lines = head.splitlines() if self.signature and self.signature[0] in head else ()
        return any(all(part in line for part in self.signature) for line in lines)

    def read_messages(self, lines: Iterable[bytes]) -> Iterator["Message"]:
        from rolloutd.agents.conversation.any_log import read_messages  # most commands read no conversation

        return read_messages(lines)

    def title_of(self, lines: list[bytes]) -> str:
        from rolloutd.agents.conversation.prompts import first_prompt, given_name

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

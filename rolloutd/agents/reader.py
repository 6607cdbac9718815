"""Says how to read an agent's logs: their messages, titles, projects and token counts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rolloutd.agents.counts import Record
from rolloutd.jsonline import as_dict, as_text, dump, glance

if TYPE_CHECKING:
    from rolloutd.agents.conversation.messages import Message


@dataclass(frozen=True, eq=False, kw_only=True)
class Reader:
    """The part of an agent that `show`, `search` and `usage` use. The defaults read the common formats."""

    signature: tuple[bytes, ...] = ()  # All of these stand in one line near the start of its logs.
    shares_format: bool = False  # Another agent writes the same lines, so the signature does not settle it.
    # A line with one of these may give the session a title, wherever in the log it stands.
    title_marks: tuple[bytes, ...] = ()
    # If turns can branch, these are the keys that hold a record's id and its parent's id.
    tree_keys: tuple[str, str] | None = None
    # These kinds of line are known to hold nothing that was said. `doctor` counts the lines of any other
    # kind that are not shown.
    silent_kinds: frozenset[str] | None = None
    # This pattern finds a turn's id in its line. An edit of the line leaves that id as it is.
    turn_id: bytes = rb'"uuid": ?"([^"]+)"'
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
        """Return whether a log that starts with these bytes looks like one of this agent's."""
        lines = head.splitlines() if self.signature and self.signature[0] in head else ()
        return any(all(part in line for part in self.signature) for line in lines)

    def read_messages(self, lines: Iterable[bytes]) -> Iterator["Message"]:
        """Yield the messages in a log's lines.

        A line with nothing to show is accounted for by a message with the role LEFT_OUT.
        """
        from rolloutd.agents.conversation.any_log import read_messages  # Most commands read no conversation.

        return read_messages(lines)

    def given_title(self, lines: list[bytes]) -> str:
        """Return the title that the user or the agent has given the session, from its `title_lines`."""
        names = (each for each in map(glance, reversed(lines)) if each.get("type") == "session_info")
        return next(filter(None, (as_text(each.get("name")).strip() for each in names)), "")

    def opening_of(self, lines: list[bytes]) -> str:
        """Return the user's first real words, given the log's first lines."""
        from rolloutd.agents.conversation.prompts import first_prompt

        return first_prompt(self.read_messages(lines))

    def title_lines(self, lines_with: Callable[[Sequence[bytes]], Iterator[bytes]]) -> list[bytes]:
        """Return the lines that may give the log a title.

        `lines_with` searches the whole log, and yields the lines that hold any of the marks it is given.
        """
        return [line for line in lines_with(self.title_marks) if len(line) < 4096]

    def abandoned_lines(self, lines: Iterable[bytes]) -> set[int]:
        """Return the numbers of the lines on branches that the agent has left, as after a rewind."""
        from rolloutd.agents.conversation.branches import lines_left_in_tree

        def is_prompt(record: Record) -> bool:
            is_users = "user" in (record.get("type"), as_dict(record.get("message")).get("role"))
            said = self.read_messages([dump(record)]) if is_users else ()
            return any(each.role == "user" for each in said)

        return lines_left_in_tree(lines, *self.tree_keys, is_prompt) if self.tree_keys else set()

    def project_in(self, line: bytes) -> str:
        """Return the folder that the session was started in, or "" if this line does not say."""
        data = glance(line) if b'"cwd"' in line else {}
        holders = (data, as_dict(data.get("payload")), as_dict(data.get("data")))
        return next(filter(None, (as_text(each.get("cwd")) for each in holders)), "")

    def project_outside(self, log: Path) -> str:
        """Return the folder that the session was started in, or "" if no file other than its log says."""
        return ""

    def title_outside(self, log: str) -> str:
        """Return the title that the agent keeps for this log in another file, or "" if there is none.

        `log` is the log's path. Every query calls this, so it must be quick.
        """
        return ""

    def title_in_file(self, data: bytes) -> str:
        """Return the session's title, given the bytes of its `title_file`, or "" if they hold none."""
        return ""

    def title_lists(self, root: Path) -> list[Path]:
        """Return the files outside the watched folder `root` in which the agent lists session titles."""
        return []

    def titles_to_add(self, ours: bytes, theirs: bytes) -> list[bytes]:
        """Return the lines of another machine's list of titles that are news to the list here."""
        return []


def kinds(names: str) -> frozenset[str]:
    """Return a value for `silent_kinds`, the kinds of log line that have nothing to show.

    The name `a` also covers kinds such as `a.b`.
    """
    return frozenset(names.split())

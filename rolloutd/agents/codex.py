"""Describes Codex, which resumes from its logs ("rollouts"), and whose forks point into them by offset."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from rolloutd.agents.agent import Agent, Limits
from rolloutd.agents.conversation.messages import Message
from rolloutd.agents.counts import Record, cut_to, records_with, shape
from rolloutd.agents.layout import NO_PROJECT
from rolloutd.agents.places import Use
from rolloutd.agents.reader import kinds
from rolloutd.jsonline import COUNTS, as_dict, as_text, dump, glance
from rolloutd.units import DAY

# A thread that was reverted goes on in a new file, whose name has that file's own id after the thread's.
_NAME = r"(rollout-[\dT-]{19}-([^_]+))(?:_.+)?\.jsonl"
OLDEST = "0.152.1"  # This is the first version in which all works with compressed rollouts.
_ARCHIVED, _THREAD_NAMES = "archived_sessions", "session_index.jsonl"
_SPAWNED_BY = shape("", subagent=shape("", thread_spawn=shape("parent_thread_id")))
_COUNTED = {
    "session_meta": shape("id timestamp forked_from_id history_base", source=_SPAWNED_BY),
    "turn_context": shape("model"),
    "thread_settings_applied": shape("type thread_id", thread_settings=shape("service_tier")),
    "token_count": shape("type", info=shape("total_token_usage last_token_usage model")),
    "token_usage_record": shape("thread_id response_id model service_tier usage thread_token_usage"),
    "compacted": shape("compaction_response_id"),
}


class Codex(Agent):
    def folder_names(self) -> tuple[str, ...]:
        return (self.folder, _ARCHIVED)

    def roots_with(self, root: Path) -> list[Path]:
        return [root.with_name(name) for name in self.folder_names()]

    def id_of(self, name: str) -> str:
        return match[1] if (match := re.fullmatch(_NAME, name)) else super().id_of(name)

    def resume_id(self, log: Path) -> str:
        return match[2] if (match := re.fullmatch(_NAME, log.name)) else ""

    def folder_for(self, name: str) -> Path:
        return Path(*name.removeprefix("rollout-")[:10].split("-")) if re.fullmatch(_NAME, name) else Path()

    def parent_of(self, log: Path, head: bytes) -> Path | None:
        """Return a stand-in path for the log of the thread that started this subagent or review, or None.

        The header of a subagent's or review's log names the thread that started it. Newer headers also name
        the first thread of the whole family, and that one is preferred.
        """
        header = head.partition(b"\n")[0]
        if not re.search(rb'"(source": ?\{"subagent"|thread_source": ?"(subagent|guardian))', header):
            return None
        named = (
            re.search(rb'"%b": ?"([\w-]+)"' % key, header) for key in (b"session_id", b"parent_thread_id")
        )
        parents = (each[1].decode() for each in named if each and each[1].decode() != self.resume_id(log))
        root, parent = self.nearest_root(log.parent) or log.parent, next(parents, None)
        return (
            root / NO_PROJECT / f"{log.name[:28]}{parent}.jsonl" if parent and self.resume_id(log) else None
        )

    def resume_command(self, session: str) -> list[str]:
        return ["codex", "resume", session]

    def before_resuming(self, log: Path, session: str) -> list[str]:
        return ["codex", "unarchive", session] if _ARCHIVED in log.parts else []

    def counts_file(self, log: Path) -> Path | None:
        """Return the path of a file for this log's token counts, which the usage reporter ccusage reads.

        Each log gets a file of its own, because ccusage recognises a fork by the file's first line.
        """
        return log.with_name(f"{COUNTS}-{xxh3_64_hexdigest(os.fsencode(log.name))}.jsonl")

    def counts_in(self, lines: Iterable[bytes]) -> Iterator[Record]:
        """Yield the lines that ccusage reads, except those that only repeat the last of their kind."""
        latest: dict[str, object] = {}
        for line in records_with(_without_bulk(lines), *(b'"%b"' % each.encode() for each in _COUNTED)):
            payload = as_dict(line.get("payload"))
            kind = as_text((payload if line.get("type") == "event_msg" else line).get("type"))
            if kind in _COUNTED and (kind != "token_count" or payload.get("info")):
                counted = cut_to(line, shape("timestamp ordinal type", payload=_COUNTED[kind]))
                if latest.get(kind) != counted.get("payload"):
                    latest[kind] = counted.get("payload")
                    yield counted

    def looks_like(self, head: bytes) -> bool:
        return super().looks_like(head.partition(b"\n")[0])

    def read_messages(self, lines: Iterable[bytes]) -> Iterator[Message]:
        from rolloutd.agents.conversation.codex import read_messages  # Most commands read no conversation.

        return read_messages(lines)

    def abandoned_lines(self, lines: Iterable[bytes]) -> set[int]:
        from rolloutd.agents.conversation.codex import lines_rolled_back

        return lines_rolled_back(lines)

    def given_title(self, lines: list[bytes]) -> str:
        events = (glance(line) for line in reversed(lines) if b'"thread_name_updated"' in line[:200])
        names = (as_text(as_dict(each.get("payload")).get("thread_name")) for each in events)
        return next(filter(None, names), "")

    def title_outside(self, log: str) -> str:
        """Return the name that the user has given this log's thread, or "" if there is none.

        Codex keeps those names in an index of their own, `session_index.jsonl`.
        """
        if match := re.fullmatch(rf"(.*)/(?:sessions|{_ARCHIVED})/(?:\d+/)*{_NAME}", log):
            with suppress(OSError):
                index = f"{match[1]}/{_THREAD_NAMES}"
                return _thread_names(index, os.stat(index).st_mtime_ns).get(match[3], "")
        return ""

    def title_lists(self, root: Path) -> list[Path]:
        return [root.with_name(_THREAD_NAMES)]

    def titles_to_add(self, ours: bytes, theirs: bytes) -> list[bytes]:
        """Return the lines to add to the index `ours`, for the thread names that are new in `theirs`.

        Each line has the last name of a thread that has no name here, or an older one.
        """
        here, there = (
            {
                as_text(each.get("id")): each
                for each in map(glance, text.splitlines())
                if each.get("thread_name")
            }
            for text in (ours, theirs)
        )
        return [
            dump(cut_to(entry, shape("id thread_name updated_at"))) + b"\n"
            for thread, entry in there.items()
            if thread not in here
            or as_text(entry.get("updated_at")) > as_text(here[thread].get("updated_at"))
        ]


def _without_bulk(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the lines less the messages and the copies of the history, which are large and hold no counts."""
    for line in lines:
        start = line[:200].partition(b'"payload":')[0]
        if b'"type":"compacted"' in start and b'"compaction_response_id"' not in line:
            yield start + b'"payload":{}}'
        elif b'"type":"response_item"' not in start:
            yield line


@lru_cache(2)
def _thread_names(index: str, _mtime_ns: int) -> dict[str, str]:
    """Return the last name of each thread in the index, by its id. `_mtime_ns` only keeps the cache fresh."""
    entries = map(glance, Path(index).read_bytes().splitlines())
    return {as_text(each.get("id")): as_text(each.get("thread_name")) for each in entries}


AGENT = Codex(
    "codex",
    "Codex",
    home=".codex",
    home_variable="CODEX_HOME",
    folder="sessions",
    pattern="rollout-*.jsonl",
    recursive=True,
    signature=(b'"type":"session_meta"',),
    limits=Limits(idle_after=7 * DAY),
    remedy="Codex needs this file to resume; start a new session to stop it growing.",
    use=Use.RESUMED,
    child_pattern="rollout-*.jsonl",
    title_marks=(b'"thread_name_updated"',),
    silent_kinds=kinds(
        "session_meta turn_context event_msg compacted token_usage_record world_state message reasoning "
        "compaction ghost_snapshot"
    ),
    offered_method="native",
    quoted_in=("history.jsonl", _THREAD_NAMES, "log/*", "shell_snapshots/*", "memories/*.md", "*sessions/*"),
    how_to_delete="Its forks point into them, so let Codex do it: `codex delete ID`.",
)

"""Describes magic-agent, whose event log is the history that its UI shows, and makes a smaller "lean" log.

The app holds one descriptor for a whole turn, and may rename or merge the file meanwhile.

The lean file has every event, in order, with `snapshot` left only on each item's last event. A snapshot goes
only when a later event of its item has a higher revision or a snapshot that continues it, so an id that a
later turn uses again does not cost the earlier item its text.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from rolloutd.agents.agent import Agent, Writing
from rolloutd.agents.conversation.messages import Message, left_out, unreadable
from rolloutd.agents.lean_form import MARK_KEY, Spool
from rolloutd.agents.places import Use
from rolloutd.jsonline import LEAN_MARK, as_text, dump, load_object, trim

_KEY = b',"snapshot":"'
_ENDING = b'"}\n'
_BATCH = 1 << 20
_OPEN_ITEMS = 64
_ROLES = {
    "user": "user",
    "text": "assistant",
    "thinking": "assistant",
    "tool_use": "assistant",
    "tool_result": "tool",
    "error": "error",
}


@dataclass(slots=True)
class Event:
    """An event that had a snapshot, which is the text of its item so far, with that snapshot taken out."""

    fields: dict[str, Any]  # These are all of its fields but the snapshot.
    without: bytes  # This is its line without the snapshot.
    continues: bool  # Its snapshot starts with that of the event read before it.


class EventReader:
    """Reads an event with a snapshot, parsing only what the snapshot before it did not already hold."""

    def __init__(self) -> None:
        self._snapshot = memoryview(b"")

    def read(self, line: bytes) -> Event | None:
        """Return the event on this line, or None if the line is not an event with a snapshot."""
        at = line.find(_KEY)
        if at > 0 and line.endswith(_ENDING):
            start = at + len(_KEY)
            continues = line.startswith(self._snapshot, start)
            without = line[:at] + b"}\n"
            try:
                fields = orjson.loads(without)
                # If the rest is a single string, then the snapshot is the line's last field.
                orjson.loads(b'"' + line[start + (len(self._snapshot) if continues else 0) : -2])
            except ValueError:
                pass
            else:
                self._snapshot = memoryview(line)[start : -len(_ENDING)]
                return Event(fields, without, continues)
        return self._read_plainly(line) if b'"snapshot"' in line else None

    def _read_plainly(self, line: bytes) -> Event | None:
        """Return what `read` does, but by parsing the whole line."""
        before, text, after = trim(line)
        fields = load_object(text)
        if fields is None or not isinstance(snapshot := fields.pop("snapshot", None), str):
            return None
        without = before + dump(fields) + after
        encoded = dump(snapshot)[1:-1]
        continues = encoded.startswith(self._snapshot)
        self._snapshot = memoryview(encoded)
        return Event(fields, without, continues)


@dataclass(slots=True)
class _Latest:
    """An item's latest event, which gets its snapshot back unless another follows."""

    batch: int
    offset: int
    length: int
    line: bytes | int  # This is the whole line, or its key in the spool.
    revision: object


class MagicAgentLean:
    """Shrinks magic-agent's logs, keeping every event but only each item's last snapshot of its text."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._reader = EventReader()
        self._batches: list[int] = []
        self._batch = bytearray()
        self._open: dict[str, _Latest] = {}
        self._spooled: dict[str, _Latest] = {}
        self._final: list[_Latest] = []
        self._previous_item: object = None
        self._has_mark = False

    def add(self, line: bytes) -> None:
        if not self._has_mark:
            line = self._mark(line)
        event = self._reader.read(line)
        if event is None:
            self.keep(line)
            return
        item, revision = event.fields.get("item_id"), event.fields.get("item_revision")
        continues = event.continues and item == self._previous_item
        self._previous_item = item
        if not isinstance(item, str):
            self.keep(line)
            return
        earlier = self._open.pop(item, None) or self._spooled.pop(item, None)
        if earlier and not continues and not _is_higher(revision, earlier.revision):
            self._final.append(self._to_spool(earlier))
        self._open[item] = _Latest(len(self._batches), len(self._batch), len(event.without), line, revision)
        self.keep(event.without)
        if len(self._open) > _OPEN_ITEMS:
            oldest = next(iter(self._open))
            self._spooled[oldest] = self._to_spool(self._open.pop(oldest))

    def _mark(self, line: bytes) -> bytes:
        """Add a first key that marks the line as shrunk by rolloutd, if it is an object that lacks one."""
        before, text, after = trim(line)
        fields = load_object(text, exact=False)
        if not fields:
            return line
        self._has_mark = True
        return line if MARK_KEY in fields else before + LEAN_MARK + b"," + text.lstrip()[1:] + after

    def _to_spool(self, latest: _Latest) -> _Latest:
        if isinstance(latest.line, bytes):
            latest.line = self._spool.put(latest.line)
        return latest

    def keep(self, piece: bytes) -> None:
        self._batch += piece
        if len(self._batch) >= _BATCH:
            self._end_batch()

    def _end_batch(self) -> None:
        self._batches.append(self._spool.put(bytes(self._batch)))
        self._batch.clear()

    def finish(self) -> Iterator[bytes]:
        self._end_batch()
        whole = defaultdict(list)
        for latest in (*self._final, *self._spooled.values(), *self._open.values()):
            whole[latest.batch].append(latest)
        for index, key in enumerate(self._batches):
            batch, done = self._spool.get(key), 0
            for latest in sorted(whole[index], key=lambda each: each.offset):
                yield batch[done : latest.offset]
                yield latest.line if isinstance(latest.line, bytes) else self._spool.get(latest.line)
                done = latest.offset + latest.length
            yield batch[done:]


def _is_higher(revision: object, earlier: object) -> bool:
    return isinstance(revision, int) and isinstance(earlier, int) and revision > earlier


class MagicAgent(Agent):
    def read_messages(self, lines: Iterable[bytes]) -> Iterator[Message]:
        """Yield the log's messages, joining each item's streamed fragments as the app's replay does."""
        reader = EventReader()
        message, current = None, None
        for number, line in enumerate(lines, 1):
            parsed = reader.read(line)
            event = parsed.fields if parsed else load_object(line, exact=False)
            if event is None:
                yield from unreadable(number, line)
                continue
            kind, text = as_text(event.get("kind")), as_text(event.get("text"))
            item = (kind, event.get("item_id")) if kind in ("text", "thinking") else None
            if kind not in _ROLES and kind != "turn_end":
                yield left_out(number, kind)
                continue
            if message and (item is None or item != current):
                yield message
                message = None
            current = item
            if kind not in _ROLES:
                continue
            message = message or Message(number, _ROLES[kind], time=as_text(event.get("at")))
            if kind == "thinking":
                message.thinking += text
            elif kind == "tool_use":
                message.tool_calls.append({"name": as_text(event.get("name")), "input": text})
            else:
                message.text += text or as_text(event.get("error"))
        if message:
            yield message


AGENT = MagicAgent(
    "magic-agent",
    "magic-agent",
    home=".magic-agent",
    folder="sessions",
    signature=(b'"seq":', b'"at":', b'"kind":'),
    quoted_in=("sessions/*", "logs/*"),
    use=Use.SHOWN,
    writing=Writing(MagicAgentLean, idle_only=True, only_with=b'"snapshot":', has_growing_text=True),
)

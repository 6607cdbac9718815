"""Makes a smaller ("lean") version of a ZCode log, in ZCode's own format.

It opens no files. docs/readers.md gives the reasons.

- Every line stays, in order, with all its small fields. `sdkMessages` and cache markers go.
- A list that only appends to the previous line's becomes a `delta` at that line's count, provided that
  ZCode's viewer, which sorts by start time, also puts that line directly before it.
- Other lists stay as they stand, newest first, within a budget for repeated messages. The rest become
  a `tail` of the messages not seen before.
- `system` and `tools` stay where they change, and where a thread is about to be rewritten or ends.
- The last line keeps everything.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from rolloutd.agents.lean_form import MARK_KEY, MARK_VALUE, Spool
from rolloutd.agents.zcode.dialect import (
    DELTA,
    FULL,
    LANES,
    TAIL,
    Lane,
    Listing,
    Window,
    listing_of,
    thread_of,
)
from rolloutd.agents.zcode.parser import (
    BODY_MESSAGES,
    SDK_MESSAGES,
    SYSTEM,
    TOOLS,
    Parser,
    Place,
    Request,
    holder,
)
from rolloutd.jsonline import BOM, as_text, dump, load_object

REPEAT_BUDGET = 8 << 20


@dataclass(slots=True)
class _Line:
    skeleton: int  # This is the key in the spool of the line's small fields.
    before: bytes
    after: bytes
    order: tuple[str, str, str]  # ZCode's viewer sorts the lines by this.
    listings: list[Listing | None] = field(default_factory=list)
    # These are the offsets that its lists had before they were made deltas here.
    offsets: list[int | None] = field(default_factory=list)
    # These are the keys of its `system` and `tools`.
    setup: dict[Place, tuple[int, ...]] = field(default_factory=dict)
    kept: set[Place] = field(default_factory=set)


@dataclass(slots=True)
class _Thread:
    line: _Line
    window: Window | None
    setup: dict[Place, tuple[int, ...]]


class ZCodeLean:
    """Shrinks ZCode's logs, keeping every line but dropping most of what the lines repeat."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._parser = Parser(spool.put)
        self._entries: list[_Line | int] = []  # An int is the spool key of bytes that stay as they are.
        self._windows: list[Window | None] = [None] * len(LANES)
        self._threads: dict[tuple[str, str], _Thread] = {}
        self._last: tuple[_Line, Request] | None = None
        self._was_lean = False
        self._token = os.urandom(12).hex()

    def keep(self, piece: bytes) -> None:
        self._entries.append(self._spool.put(piece))
        if piece.strip():  # A reader may well understand what we could not, so no delta may skip it.
            self._windows = [None] * len(LANES)

    def add(self, line: bytes) -> None:
        request = self._parser.parse(line)
        if request is None:
            self.keep(line)
            return
        entry = self._entry_for(line, request)
        self._was_lean |= MARK_KEY in request.fields
        for index, lane in enumerate(LANES):
            self._add_listing(entry, index, listing_of(request, lane))
        self._follow_thread(entry, thread_of(request))
        self._entries.append(entry)
        self._last = entry, request

    def _entry_for(self, line: bytes, request: Request) -> _Line:
        fields, body = request.fields, holder(request.fields, SYSTEM)
        setup = {TOOLS: request.lists[TOOLS].keys} if TOOLS in request.lists else {}
        if "system" in body:
            blocks = request.lists.get(SYSTEM)
            setup[SYSTEM] = (
                self._parser.key_of(b"[%b]" % bytes(blocks.encoded) if blocks else dump(body["system"])),
            )
            body["system"] = None
        session, started, request_id = (
            as_text(fields.get(key)) for key in ("sessionId", "startedAt", "requestId")
        )
        before = BOM if line.startswith(BOM) else b""
        after = b"\r\n" if line.endswith(b"\r\n") else b"\n"
        return _Line(
            self._spool.put(dump(fields)), before, after, (session, started, request_id), setup=setup
        )

    def _add_listing(self, entry: _Line, index: int, listing: Listing | None) -> None:
        previous, offset = self._windows[index], None
        if listing and previous:
            window = Window(listing.offset, listing.keys)
            if listing.kind == DELTA:
                offset = previous.start if self._was_lean and listing.offset == previous.stop else None
            elif previous.start <= window.start < previous.stop and window.follows(previous):
                offset, listing = window.start, Listing(DELTA, previous.stop, window.since(previous.stop))
        entry.listings.append(listing)
        entry.offsets.append(offset)
        self._windows[index] = listing.after(previous) if listing else None

    def _follow_thread(self, entry: _Line, name: tuple[str, str]) -> None:
        window = self._windows[0]
        thread = self._threads.setdefault(name, _Thread(entry, None, {}))
        if thread.line is not entry and not (window and thread.window and window.follows(thread.window)):
            thread.line.kept |= thread.line.setup.keys()
        for place, keys in entry.setup.items():
            if thread.setup.get(place) != keys:
                thread.setup[place] = keys
                entry.kept.add(place)
            entry.setup[place] = thread.setup[place]  # All the lines that have these keys share one tuple.
        thread.line, thread.window = entry, window

    def finish(self) -> Iterator[bytes]:
        lines = [entry for entry in self._entries if isinstance(entry, _Line)]
        for thread in self._threads.values():
            thread.line.kept |= thread.line.setup.keys()
        self._undo_misplaced_deltas(lines)
        self._spend_budget(lines)
        for entry in self._entries:
            if isinstance(entry, int):
                yield self._spool.get(entry)
            else:
                yield from self._encode(entry, first=entry is lines[0])

    def _undo_misplaced_deltas(self, lines: list[_Line]) -> None:
        """Give a line its whole list of messages back if ZCode's viewer would show another line before it.

        A `delta` list needs the line that it continues directly before it. The viewer sorts by start time, so
        a request that began between two others would come between them.
        """
        ranked = sorted(range(len(lines)), key=lambda index: lines[index].order)
        rank = {index: place for place, index in enumerate(ranked)}
        for lane in range(len(LANES)):
            window = None
            for index, line in enumerate(lines):
                listing, offset = line.listings[lane], line.offsets[lane]
                window = listing.after(window) if listing else None
                if offset is None or window is None:
                    continue
                if rank[index - 1] + 1 != rank[index] or lines[index - 1].order[0] != line.order[0]:
                    line.listings[lane] = Listing(TAIL if offset else FULL, offset, window.since(offset))

    def _spend_budget(self, lines: list[_Line]) -> None:
        """Drop repeated messages from older requests, once newer ones repeat `REPEAT_BUDGET` bytes.

        Lists that are stored as deltas, those whose start the next delta needs, and the last line stay as
        they are.
        """
        candidates = []
        seen: list[set[int]] = [set() for _ in LANES]
        highest = [0] * len(LANES)
        for index, line in enumerate(lines[:-1]):
            for lane, listing in enumerate(line.listings):
                if listing is None:
                    continue
                stop = listing.offset + len(listing.keys)
                following = lines[index + 1].listings[lane]
                # A delta that steps back counts from the start of this list, which must then stay put.
                needed = following is not None and following.kind == DELTA and following.offset < stop
                if listing.kind != DELTA and not needed:
                    repeated = [at for at, key in enumerate(listing.keys) if key in seen[lane]]
                    unseen_from = listing.offset + (repeated[-1] + 1 if repeated else 0)
                    cost = sum(self._spool.size(listing.keys[at]) for at in repeated)
                    candidates.append((line, lane, listing, min(unseen_from, highest[lane]), cost))
                seen[lane].update(listing.keys)
                highest[lane] = max(highest[lane], stop)
        spent = 0
        for line, lane, listing, start, cost in reversed(candidates):
            spent += cost
            if spent >= REPEAT_BUDGET and start > listing.offset:
                line.listings[lane] = Listing(TAIL, start, listing.keys[start - listing.offset :])

    def _encode(self, line: _Line, first: bool) -> Iterator[bytes]:
        fields = load_object(self._spool.get(line.skeleton)) or {}
        fillings: list[Iterable[bytes]] = []

        def fill(place: Place, pieces: Iterable[bytes]) -> None:
            holder(fields, place)[place[1]] = f"{self._token}{len(fillings)}"
            fillings.append(pieces)

        whole = self._last[1] if self._last and self._last[0] is line else None
        for place, keys in line.setup.items():
            if place in line.kept:
                fill(place, self._list(keys) if place == TOOLS else [self._spool.get(keys[0])])
            else:
                del holder(fields, place)[place[1]]
        if whole and SDK_MESSAGES in whole.lists:
            fill(SDK_MESSAGES, [b"[", bytes(whole.lists[SDK_MESSAGES].encoded), b"]"])
        elif not whole:
            fields["request"].pop("sdkMessages", None)
        for lane, listing in zip(LANES, line.listings, strict=True):
            if listing and whole:
                items = whole.lists.get(lane.place) or whole.lists[BODY_MESSAGES]
                fill(lane.place, [b"[", bytes(items.encoded), b"]"])
                _describe(fields["request"], lane, listing_of(whole, lane) or listing)
            elif listing:
                fill(lane.place, self._list(listing.keys))
                _describe(fields["request"], lane, listing)
        if first:
            fields = {MARK_KEY: MARK_VALUE} | fields
        parts = re.split(rb'"%b(\d+)"' % self._token.encode(), line.before + dump(fields) + line.after)
        for index, part in enumerate(parts):
            yield from fillings[int(part)] if index % 2 else [part]

    def _list(self, keys: tuple[int, ...]) -> Iterator[bytes]:
        yield b"["
        for index, key in enumerate(keys):
            yield (b"," if index else b"") + self._spool.get(key)
        yield b"]"


def _describe(request: dict[str, Any], lane: Lane, listing: Listing) -> None:
    """Set the keys in `request` that give the kind and offset of a message list, and any missing count."""
    request.setdefault(lane.count_key, listing.offset + len(listing.keys))
    request[lane.kind_key], request[lane.offset_key] = listing.kind, listing.offset

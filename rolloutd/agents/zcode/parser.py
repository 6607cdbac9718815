"""Parses a ZCode line without parsing the conversation in it again. It does no I/O.

The lists of recent lines are remembered as encoded. Where a line's list starts with the same bytes, a
short stand-in takes their place, and only the rest is parsed. The result counts only if each stand-in
comes out as the first item of a list of its kind; otherwise the line is parsed whole. A stand-in is one
JSON value where several stood, so both ways give the same answer.
"""

import os
from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple

import xxhash

from rolloutd.jsonline import BOM, as_dict, as_list, dump, load_object, trim

_CACHE_MARKERS = ("cache_control", "cacheControl")
_REMEMBERED_LISTS = 12
_PROBE, _LONGEST_SLIDE = 256, 256 << 10
_REMEMBERED_BYTES = 8 << 20  # The two newest lists do not count towards this.

Place = tuple[str, str]  # This names the object that holds a list ("request" or "body"), and the key.
MESSAGES, BODY_MESSAGES = ("request", "messages"), ("body", "messages")
SDK_MESSAGES, TOOLS, SYSTEM = ("request", "sdkMessages"), ("body", "tools"), ("body", "system")


class Items(NamedTuple):
    """A JSON list: its items as encoded, where each ends, and the key that each is stored under."""

    encoded: bytearray  # This is valid only until the next line is parsed, whose list may take it over.
    ends: tuple[int, ...] = ()
    keys: tuple[int, ...] = ()


class Request(NamedTuple):
    """A parsed line of a ZCode log, with its long lists taken out of its other fields."""

    fields: dict[str, Any]  # These have None where each list stood.
    lists: dict[Place, Items]


class _Match(NamedTuple):
    name: str
    known: Items
    shared: int
    slid_from: Items | None = None  # This is the list that `known` is the end of.


def holder(fields: dict[str, Any], place: Place) -> dict[str, Any]:
    """Return the object in a line's fields that holds the list at this place: the request or its body."""
    request = as_dict(fields.get("request"))
    return request if place[0] == "request" else as_dict(request.get("body"))


def strip_cache_markers(message: object) -> None:
    """Remove the cache markers from a message and its blocks, in place.

    Tool arguments are left alone, since they are the user's own data.
    """
    for part in (as_dict(message), *map(as_dict, as_list(as_dict(message).get("content")))):
        for each in (part, *map(as_dict, as_dict(part.get("providerOptions")).values())):
            for marker in _CACHE_MARKERS:
                each.pop(marker, None)
        options = part.get("providerOptions")
        if isinstance(options, dict) and not any(options.values()):
            del part["providerOptions"]


class Parser:
    """Parses the lines of one ZCode log in order, and remembers their lists so as not to parse them again."""

    def __init__(self, store: Callable[[bytes], int]) -> None:
        """Make a parser that calls `store` once with each distinct item. `store` returns the item's key."""
        self._store = store
        self._keys: dict[bytes, int] = {}
        self._known: dict[str, list[Items]] = {"messages": [], "sdkMessages": [], "tools": [], "system": []}
        self._token = os.urandom(12).hex()

    def key_of(self, encoded: bytes) -> int:
        """Return the key of this encoded item, and store the item first if it is new."""
        digest = xxhash.xxh3_128_digest(encoded)
        if digest not in self._keys:
            self._keys[digest] = self._store(encoded)
        return self._keys[digest]

    def parse(self, line: bytes) -> Request | None:
        """Return the request on this line, or None if the line is not a readable request."""
        if not line.startswith((b"{", b" ", b"\t", BOM)):
            return None
        matches: dict[str, _Match] = {}
        short = line
        for opening in (b'essages":[', b'"tools":[', b'"system":['):
            short = self._shorten(short, opening, matches)
        request = self._read(short, matches)
        return self._read(line, {}) if request is None and matches else request

    def _shorten(self, text: bytes, opening: bytes, matches: dict[str, _Match]) -> bytes:
        """Replace the already parsed start of each JSON list by a placeholder, and return the text.

        Each replacement is added to `matches`.
        """
        pieces: list[bytes] = []
        done = at = 0
        while (found := text.find(opening, at)) >= 0:
            at = found + len(opening)
            name = next(
                (name for name in self._known if text.endswith(b'"%b":[' % name.encode(), 0, at)), None
            )
            if name and (match := self._longest_match(name, text, at)):
                token = f"{self._token}{len(matches)}"
                matches[token] = match
                pieces += (text[done:at], dump(token))
                done = at = at + match.known.ends[match.shared - 1]
        return b"".join([*pieces, text[done:]]) if pieces else text

    def _longest_match(self, name: str, text: bytes, at: int) -> _Match | None:
        best = None
        for known in reversed(self._known[name]):
            shared = _shared_items(known, text, at)
            if shared > (best.shared if best else 0):
                best = _Match(name, known, shared)
                if shared >= max(4, len(known.ends) - 2):
                    break
        return best or self._slid_match(name, text, at)

    def _slid_match(self, name: str, text: bytes, at: int) -> _Match | None:
        """Return a match for the list at `at` if it starts partway through a recent list, or else None.

        That happens when a window on the conversation has lost its first messages since the line before.
        """
        for whole in reversed(self._known[name][-2:]):
            start = whole.encoded.find(text[at : at + _PROBE], 0, _LONGEST_SLIDE)
            gone = bisect_left(whole.ends, start)
            if start > 0 and gone and whole.ends[gone - 1] == start - 1:
                rest = Items(
                    whole.encoded[start:],
                    tuple([end - start for end in whole.ends[gone:]]),
                    whole.keys[gone:],
                )
                if shared := _shared_items(rest, text, at):
                    return _Match(name, rest, shared, whole)
        return None

    def _read(self, line: bytes, matches: dict[str, _Match]) -> Request | None:
        fields = load_object(trim(line).text)
        if fields is None or not isinstance(fields.get("request"), dict):
            return None
        found: dict[Place, tuple[list[Any], _Match | None]] = {}
        for place in (MESSAGES, BODY_MESSAGES, SDK_MESSAGES, TOOLS, SYSTEM):
            values = holder(fields, place).get(place[1])
            if isinstance(values, list):
                match = matches.get(values[0]) if values and isinstance(values[0], str) else None
                found[place] = (values[1:], match) if match and match.name == place[1] else (values, None)
                holder(fields, place)[place[1]] = None
        if sum(match is not None for _, match in found.values()) != len(matches):
            return None
        uses = [id(match.known) for match in matches.values()]
        lists = {
            place: self._items(place[1], values, match, bool(match and uses.count(id(match.known)) == 1))
            for place, (values, match) in found.items()
        }
        return Request(fields, lists)

    def _items(self, name: str, values: list[Any], match: _Match | None, is_only_user: bool) -> Items:
        known, shared = (match.known, match.shared) if match else (Items(bytearray()), 0)
        end = known.ends[shared - 1] if shared else -1
        is_outgrown = 2 * shared >= len(known.ends)
        # Taking the bytes over spares copying the whole conversation for every line.
        text = known.encoded if is_outgrown and is_only_user else known.encoded[: max(0, end)]
        del text[max(0, end) :]
        ends, keys = [], []
        for value in values:
            encoded = dump(value)
            text += b"," + encoded if text else encoded
            ends.append(len(text))
            if name == "messages" and (b"cache" in encoded or b"providerOptions" in encoded):
                strip_cache_markers(value)
                encoded = dump(value)
            keys.append(-1 if name in ("sdkMessages", "system") else self.key_of(encoded))
        items = Items(text, known.ends[:shared] + tuple(ends), known.keys[:shared] + tuple(keys))
        if items.ends:
            outgrown = (match.slid_from or known) if match and is_outgrown else None
            recent = self._known[name] = [each for each in self._known[name] if each is not outgrown]
            recent.append(items)
            while (
                len(recent) > _REMEMBERED_LISTS
                or sum(len(each.encoded) for each in recent[:-2]) > _REMEMBERED_BYTES
            ):
                del recent[0]
        return items


def _shared_items(known: Items, text: bytes, at: int) -> int:
    """Return how many of the known items stand in the text, in order, from offset `at` on."""
    encoded, ends = memoryview(known.encoded), known.ends
    low, high = 0, len(ends)
    guesses = iter((1, high - 1))  # Most often nothing matches, or all but the last item does.
    while low < high:
        guess = min(max(next(guesses, (low + high + 1) // 2), low + 1), high)
        start = ends[low - 1] if low else 0
        if text.startswith(encoded[start : ends[guess - 1]], at + start):
            low = guess
        else:
            high = guess - 1
    return low

"""Takes every copy of a tool's images out of a transcript's line, and puts them back. No I/O.

The app stores a result twice: as `result`, and encoded as JSON in the block's `text`. Both change alike.

- An image block in `result.content` goes to the model, so it becomes a text block. That carries the
  block's exact encoding around the base64, so putting it back does not depend on the rest of the line.
- In any other copy, only the base64 gives way, to a marker that needs no escaping at any depth. The marker
  names its call, so that one which a later tool merely quotes is left alone.
"""

import binascii
import json
import os
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import xxhash

from rolloutd.jsonline import as_dict, as_list, as_text, dump, load_object

SMALLEST_IMAGE = 16 << 10  # of base64

_BASE64 = re.compile(rb'[",]([A-Za-z0-9+/]{%d,}+={0,2})' % SMALLEST_IMAGE)
_REFERENCE_KEY = "rolloutdImage"
_REFERENCE = re.compile(rb'"%b"\s*:' % _REFERENCE_KEY.encode())
_MARKER = re.compile(rb"\[rolloutd-attachments/([\w.]+) of ([0-9a-f]{8})\]")
_EXTENSIONS = {"image/png": "png", "image/jpeg": "jpg", "image/gif": "gif", "image/webp": "webp"}
_SIGNATURES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpg", b"GIF8": "gif", b"RIFF": "webp"}
_OWN_TABLE = b'"binaryStorage"'  # a version that keeps each image once, there, rejects anything but base64

Store = Callable[[bytes, str], tuple[str, str]]  # (image, extension) to (file name, path to show)
Fetch = Callable[[str], bytes]
Block = dict[str, Any]


def base64_in(line: bytes) -> int:
    """Return the number of bytes in the line's runs of base64 that are long enough to move to files."""
    return sum(match.end(1) - match.start(1) for match in _BASE64.finditer(line))


def has_references(line: bytes) -> bool:
    """Return whether the line may contain a reference to an image that was moved out to a file."""
    return _REFERENCE_KEY.encode() in line or b"[rolloutd-attachments/" in line


def _calls(line: bytes) -> list[Block]:
    blocks = map(as_dict, as_list((load_object(line, exact=False) or {}).get("blocks")))
    return [block for block in blocks if block.get("type") == "tool_call"]


def _content(result: object) -> list[Block]:
    return [as_dict(each) for each in as_list(as_dict(result).get("content"))]


def _encoded_result(call: Block) -> bytes:
    return as_text(call.get("text")).encode(errors="surrogatepass")


def _escaped(text: bytes, *, to_ascii: bool = False) -> bytes:
    return json.dumps(text.decode(), ensure_ascii=to_ascii).encode()[1:-1]


def _tag(call: Block) -> bytes:
    return xxhash.xxh32_hexdigest(dump(call.get("callId"))).encode()


def _enclosing_object(line: bytes, at: int, key: str) -> tuple[int, int] | None:
    """Return the start and end of the innermost JSON object around offset `at` that has this key, if any."""
    text = line.decode("latin-1")  # keeps offsets in bytes
    start = at
    for _ in range(1000):
        start = text.rfind("{", 0, start)
        if start < 0:
            break
        try:
            value, stop = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        if stop > at and key in value:
            return start, stop
    return None


class _Lightener:
    """Takes the images out of one line.

    While it works, a short token stands in for each run of base64, which leaves a line that is cheap to
    parse.
    """

    def __init__(self, line: bytes, store: Store) -> None:
        self._store = store
        self._hidden: dict[bytes, bytes] = {}
        self._stored: dict[bytes, tuple[str, str] | None] = {}
        self._line = _BASE64.sub(self._hide, line)

    def _hide(self, match: re.Match[bytes]) -> bytes:
        token, data = os.urandom(16).hex().encode(), match[1]
        self._hidden[token] = next((each for each in self._hidden.values() if each == data), data)
        return match.string[match.start() : match.start(1)] + token

    def lightened(self) -> bytes:
        for call in _calls(self._line) if self._hidden else ():
            twins = _content(load_object(_encoded_result(call), exact=False))
            for index, block in enumerate(_content(call.get("result"))):
                self._replace_block(call, block, twins[index] if index < len(twins) else {})
            self._mark_copies(call)
        for token, data in self._hidden.items():
            self._line = self._line.replace(token, data)
        return self._line

    def _file(self, data: bytes, mime_type: str | None = None) -> tuple[str, str] | None:
        """Store the image that this base64 encodes, and return its file name and path.

        Return None if it is not stored. Without a MIME type, it is stored only if it starts as a picture
        does.
        """
        if not self._stored.get(data) and (image := _decode(data)):
            known = next((each for start, each in _SIGNATURES.items() if image.startswith(start)), None)
            extension = known if mime_type is None else _EXTENSIONS.get(mime_type, "bin")
            self._stored[data] = self._store(image, extension) if extension else None
        return self._stored.get(data)

    def _encoding(self, text: bytes, block: Block) -> tuple[bytes, bytes, bytes] | None:
        """Split an image block's JSON in `text` into three: before, at and after its base64's placeholder.

        Return None if the block is no image, or cannot be replaced on its own.
        """
        token = as_text(block.get("data")).encode(errors="replace")
        if block.get("type") != "image" or token not in self._hidden:
            return None
        span = _enclosing_object(text, text.index(token), "data")
        before, _, after = text[span[0] : span[1]].partition(token) if span else (b"", b"", b"")
        return (
            (before, token, after)
            if before and not any(each in before + after for each in self._hidden)
            else None
        )

    def _replace_block(self, call: Block, block: Block, twin: Block) -> None:
        if not (own := self._encoding(self._line, block)):
            return
        if not (stored := self._file(data := self._hidden[own[1]], as_text(block.get("mimeType")))):
            return
        reference = {"after": own[2].decode(), "before": own[0].decode(), "file": stored[0]}
        places = [b"".join(own)]
        other = self._encoding(_encoded_result(call), twin)
        if other and self._hidden[other[1]] is data and _escaped(b"".join(other)) in self._line:
            reference |= {"textAfter": other[2].decode(), "textBefore": other[0].decode()}
            places.append(_escaped(b"".join(other)))
        text = dump({_REFERENCE_KEY: reference, "text": f"[Image stored at {stored[1]}]", "type": "text"})
        for old, new in zip(places, (text, _escaped(text)), strict=False):
            self._line = self._line.replace(old, new)

    def _mark_copies(self, call: Block) -> None:
        encoded = dump([call.get("result"), call.get("text")])
        # An image block that could not be replaced must keep its data, or the model is sent a marker.
        shown = {as_text(each.get("data")) for each in _content(call.get("result"))}
        stuck = [
            data for token, data in self._hidden.items() if token.decode() in shown and token in self._line
        ]
        for token, data in self._hidden.items():
            if token not in encoded or token not in self._line or data in stuck:
                continue
            if stored := self._file(data, _type_beside(encoded, token)):
                marker = b"[rolloutd-attachments/%b of %b]" % (stored[0].encode(), _tag(call))
                self._line = self._line.replace(token, marker)


def _type_beside(text: bytes, token: bytes) -> str | None:
    at = text.index(token)
    match = re.search(rb"image/\w+", text[max(0, at - 100) : at + 100])
    return match[0].decode() if match else None


def take_out(line: bytes, store: Store) -> bytes:
    """Return the line with its tools' large images replaced by references.

    Each image is passed to `store`.
    """
    return line if len(line) < SMALLEST_IMAGE or _OWN_TABLE in line else _Lightener(line, store).lightened()


def _decode(data: bytes) -> bytes | None:
    """Decode base64, or return None unless encoding the result gives these very bytes again."""
    try:
        image = binascii.a2b_base64(data, strict_mode=True)
    except binascii.Error:
        return None
    return image if binascii.b2a_base64(image, newline=False) == data else None


def put_back(line: bytes, fetch: Fetch) -> bytes:
    """Return the line with its references replaced by the images that `fetch` gives.

    Raise ValueError for a reference that has been mangled.
    """
    if not has_references(line):
        return line
    base64_of = cache(lambda name: binascii.b2a_base64(fetch(name), newline=False))
    calls = _calls(line)
    ours = [block for call in calls for block in _content(call.get("result")) if _REFERENCE_KEY in block]
    for encoded, reference in list(_references(line, ours)):
        before, after = _around(reference, "before", "after")
        line = line.replace(encoded, before + base64_of(as_text(reference.get("file"))) + after, 1)
    for call in calls:
        for encoded, reference in _references(_encoded_result(call), ours):
            keys = ("textBefore", "textAfter") if "textBefore" in reference else ("before", "after")
            before, after = map(_escaped, _around(reference, *keys))
            old = _escaped(encoded, to_ascii=_escaped(encoded) not in line)
            line = line.replace(old, before + base64_of(as_text(reference.get("file"))) + after, 1)
    tags = set(map(_tag, calls))
    return _MARKER.sub(lambda match: base64_of(match[1].decode()) if match[2] in tags else match[0], line)


def _references(text: bytes, ours: list[Block]) -> Iterator[tuple[bytes, Block]]:
    """Yield each image placeholder block of `ours` in this JSON, as encoded there, with its reference."""
    for match in _REFERENCE.finditer(text):
        if span := _enclosing_object(text, match.start(), _REFERENCE_KEY):
            block = load_object(encoded := text[span[0] : span[1]], exact=False)
            if block is not None and block in ours:
                yield encoded, as_dict(block[_REFERENCE_KEY])


def _around(reference: Block, *keys: str) -> tuple[bytes, bytes]:
    before, after = (as_text(reference.get(key)).encode() for key in keys)
    if (load_object(before + after) or {}).get("data") != "" or (
        keys[0] == "before" and b"\n" in before + after
    ):
        raise ValueError("an image reference has been altered")
    return before, after

"""Takes inline images out of a transcript's line, and puts them back. No I/O.

Only the image block's own bytes are replaced. The text block that takes its place carries the block's
exact spelling around the base64, so putting it back does not depend on the rest of the line.
"""

import binascii
import json
import re
import secrets
from collections.abc import Callable, Iterator
from typing import Any

from rolloutd.profiles.jsonline import as_dict, as_list, as_text, dump, load_object

SMALLEST_IMAGE = 16 << 10  # of base64

_DATA = re.compile(rb'"data"\s*:\s*"([A-Za-z0-9+/]{%d,}+={0,2})"' % SMALLEST_IMAGE)
_REFERENCE_KEY = "rolloutdImage"
_REFERENCE = re.compile(rb'"%b"\s*:' % _REFERENCE_KEY.encode())
_EXTENSIONS = {"image/png": "png", "image/jpeg": "jpg", "image/gif": "gif", "image/webp": "webp"}

Store = Callable[[bytes, str], tuple[str, str]]  # (image, extension) to (file name, path to show)
Fetch = Callable[[str], bytes]


def _result_blocks(line: bytes) -> Iterator[dict[str, Any]]:
    """The blocks of tool results: the one place where the app accepts text in place of an image."""
    for block in map(as_dict, as_list((load_object(line, exact=False) or {}).get("blocks"))):
        if block.get("type") == "tool_call":
            yield from map(as_dict, as_list(as_dict(block.get("result")).get("content")))


def _enclosing_object(line: bytes, at: int, key: str) -> tuple[int, int] | None:
    """The span of the innermost object around offset `at` that has this key."""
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


def take_out(line: bytes, store: Store) -> bytes:
    # Stand-ins for the base64 leave a line that is cheap to parse.
    hidden: dict[bytes, bytes] = {}

    def hide(match: re.Match[bytes]) -> bytes:
        token = secrets.token_hex(16).encode()
        hidden[token] = match[1]
        return line[match.start() : match.start(1)] + token + b'"'

    small = _DATA.sub(hide, line)
    if not hidden:
        return line
    for block in _result_blocks(small):
        token = as_text(block.get("data")).encode(errors="replace")
        if block.get("type") != "image" or token not in hidden:
            continue
        image = _decode(hidden[token])
        span = _enclosing_object(small, small.index(token), "data")
        if image is None or span is None:
            continue
        before, after = small[span[0] : span[1]].split(token)
        if any(other in before + after for other in hidden):
            continue
        name, path = store(image, _EXTENSIONS.get(as_text(block.get("mimeType")), "bin"))
        reference = {"after": after.decode(), "before": before.decode(), "file": name}
        text = dump({_REFERENCE_KEY: reference, "text": f"[Image stored at {path}]", "type": "text"})
        small = small[: span[0]] + text + small[span[1] :]
        del hidden[token]
    for token, data in hidden.items():
        small = small.replace(token, data)
    return small


def _decode(data: bytes) -> bytes | None:
    """The image, provided that encoding it gives these very bytes again."""
    try:
        image = binascii.a2b_base64(data, strict_mode=True)
    except binascii.Error:
        return None
    return image if binascii.b2a_base64(image, newline=False) == data else None


def put_back(line: bytes, fetch: Fetch) -> bytes:
    """Raises ValueError for a reference that has been mangled."""
    if _REFERENCE_KEY.encode() not in line:
        return line
    ours = [block for block in _result_blocks(line) if _REFERENCE_KEY in block]
    pieces: list[bytes] = []
    done = 0
    for match in _REFERENCE.finditer(line):
        span = _enclosing_object(line, match.start(), _REFERENCE_KEY)
        block = load_object(line[span[0] : span[1]], exact=False) if span else None
        if span is None or block is None or block not in ours or span[0] < done:
            continue
        reference = as_dict(block[_REFERENCE_KEY])
        before, after = (as_text(reference.get(key)).encode() for key in ("before", "after"))
        if (load_object(before + after) or {}).get("data") != "" or b"\n" in before + after:
            raise ValueError("an image reference has been altered")
        data = binascii.b2a_base64(fetch(as_text(reference.get("file"))), newline=False)
        pieces += (line[done : span[0]], before, data, after)
        done = span[1]
    return b"".join([*pieces, line[done:]])

"""Reads and writes the JSON on a log's line without changing any value. This module does no I/O.

orjson does the work where it can. It refuses lone surrogates and rounds huge integers, so `json` takes over
there. If neither can read a line, the caller must keep it as it is.
"""

import json
import math
from typing import Any, NamedTuple

import orjson

BOM = b"\xef\xbb\xbf"
LEAN_MARK = b'{"rolloutd":"lean"'  # A line that rolloutd has made smaller starts with this.
COUNTS = "rolloutd-usage"  # A file or folder whose name starts with this holds only token counts.
MAX_DEPTH = 300
_MOST_FALSE_STARTS = 50  # Each may cost a pass over the whole line.
LONGEST_PARSED_LINE = 32 << 20
TOO_LONG_LINE = b"\0too long\n"  # A reader gets this in place of a line over LONGEST_PARSED_LINE.


class Line(NamedTuple):
    """A line split into its byte-order mark (`before`), its JSON (`text`) and its line ending (`after`)."""

    before: bytes
    text: bytes
    after: bytes


def trim(line: bytes) -> Line:
    """Split a line into its byte-order mark, its JSON and its line ending."""
    before = BOM if line.startswith(BOM) else b""
    after = b"\r\n" if line.endswith(b"\r\n") else b"\n" if line.endswith(b"\n") else b""
    return Line(before, line[len(before) : len(line) - len(after)], after)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        children = (each.values() if isinstance(each, dict) else as_list(each) for each in level)
        level = [child for family in children for child in family if isinstance(child, dict | list)]
        if not level:
            return False
    return True


def load_object(text: bytes, *, exact: bool = True) -> dict[str, Any] | None:
    """Return the JSON object that the text encodes, or None if it encodes none or nests too deeply.

    With `exact=False`, huge integers may be rounded.
    """
    try:
        value = orjson.loads(text)
        # Writing it again also refuses deep nesting, which `json` could not write.
        trusted = orjson.dumps(value) == text or not exact
    except (ValueError, TypeError):
        trusted = False
    if not trusted:
        try:
            value = json.loads(text.decode("utf-8-sig"), parse_float=_finite, parse_constant=_finite)
        except (ValueError, RecursionError):
            return None
        if _is_too_deep(value):
            return None
    return value if isinstance(value, dict) else None


def glance(text: bytes) -> dict[str, Any]:
    """Parse a JSON object as quickly as possible, to pick a few strings out of it.

    Return an empty dict if the text is not an object. The result may nest too deeply to be written again.
    """
    try:
        return as_dict(orjson.loads(text))
    except ValueError:
        return load_object(text) or {}


def dump(value: object) -> bytes:
    """Encode a value as compact JSON, as JavaScript would write it."""
    try:
        return orjson.dumps(value)
    except TypeError:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def spliced_records(line: bytes) -> tuple[list[dict[str, Any]], bool]:
    """Return the whole JSON records on a garbled line, and whether anything else stands on it.

    A crash can leave a torn record, or a run of NULs, with the next record after it on the same line. Two
    writers can leave two whole ones. An object within a torn record is followed by a comma or a bracket, and
    so is not taken for a record.
    """
    text, records, at, misses, used = line.decode(errors="replace").strip(), [], 0, 0, 0
    while misses < _MOST_FALSE_STARTS and (at := text.find('{"', at)) >= 0:
        try:
            record, end = json.JSONDecoder().raw_decode(text, at)
        except (ValueError, RecursionError):
            at, misses = at + 1, misses + 1
            continue
        if text[end : end + 1] in ("", "{", "\0") and not _is_too_deep(record):
            records.append(record)
            used += end - at
        at = end
    return records, used + text.count("\0") < len(text) or not records

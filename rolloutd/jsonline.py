"""Reads and writes the JSON on a log's line without changing any value. No I/O.

orjson does the work where it can. It refuses lone surrogates and rounds huge integers, so `json` takes
over there. What neither reads is the caller's to keep as it is.
"""

import json
import math
from typing import Any, NamedTuple

import orjson

BOM = b"\xef\xbb\xbf"
LEAN_MARK = b'{"rolloutd":"lean"'  # how a line starts that rolloutd has made smaller
COUNTS = "rolloutd-usage"  # how the name of a file or folder starts that holds only token counts
MAX_DEPTH = 300
LONGEST_PARSED_LINE = 32 << 20
TOO_LONG_LINE = b"\0too long\n"  # what a reader is given in place of a longer one


class Line(NamedTuple):
    before: bytes
    text: bytes
    after: bytes


def trim(line: bytes) -> Line:
    """Part the JSON from a byte-order mark and the line ending."""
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
    """The object that the text encodes, or None. `exact=False` may round huge integers."""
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
    """The quickest read, for picking out a few strings. The result may be too deep to write again."""
    try:
        return as_dict(orjson.loads(text))
    except ValueError:
        return load_object(text) or {}


def dump(value: object) -> bytes:
    """Compact JSON, as JavaScript would write it."""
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

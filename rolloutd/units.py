"""Parses and formats sizes and durations as people write them. Ambiguous input is refused."""

import re
from typing import Any

KiB, MiB, GiB, TiB = 1 << 10, 1 << 20, 1 << 30, 1 << 40
BLOCK = 4096
MINUTE, HOUR, DAY = 60, 3600, 86400

_AMOUNT = re.compile(r"(\d{1,18}(?:\.\d{1,9})?|\.\d{1,9})\s*([a-z]*)", re.ASCII)
_SIZE_UNITS = {"": 1, "b": 1} | {
    letter + ending: base ** (power + 1)
    for power, letter in enumerate("kmgt")
    for ending, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_DURATION_UNITS = {
    name: seconds
    for names, seconds in (
        ("s sec secs second seconds", 1),
        ("min mins minute minutes", MINUTE),
        ("h hr hrs hour hours", HOUR),
        ("d day days", DAY),
        ("w week weeks", 7 * DAY),
    )
    for name in names.split()
}
_SIZE_EXAMPLES = "Write it like 2GiB, 500MB or off."
_DURATION_EXAMPLES = "Write it like 30d, 12h, 90min or off."


class Amount:
    """A size or duration that the user gave. Its `value` is None for `off`."""

    def __init__(self, value: Any, text: str = "") -> None:
        self.value, self.text = value, text


def _amount(text: str, what: str, examples: str) -> tuple[str, str]:
    if text.strip().startswith("-"):
        raise ValueError(f"a {what} cannot be negative. {examples}")
    match = _AMOUNT.fullmatch(text.strip().lower())
    if not match:
        raise ValueError(f"not a {what}. {examples}")
    return match[1], match[2]


def parse_size(text: str) -> int | None:
    """Parse a size into bytes, or return None for `off`. Raise ValueError if it is not a size.

    `GB` is decimal. `GiB` and a bare `G` are binary, as for `du`.
    """
    if text.strip().lower() == "off":
        return None
    number, unit = _amount(text, "size", _SIZE_EXAMPLES)
    if unit not in _SIZE_UNITS:
        raise ValueError(f"not a size. {_SIZE_EXAMPLES}")
    if not unit:
        raise ValueError(f"a size needs a unit, such as {number}MiB or {number}B. {_SIZE_EXAMPLES}")
    if text.strip().endswith("m"):
        raise ValueError(f"`m` could be a size or a time. Write {number}MiB or {number}MB.")
    return round(float(number) * _SIZE_UNITS[unit])


def parse_duration(text: str) -> float | None:
    """Parse a duration into seconds, or return None for `off`. Raise ValueError if it is not one."""
    if text.strip().lower() == "off":
        return None
    number, unit = _amount(text, "duration", _DURATION_EXAMPLES)
    if unit == "m":
        raise ValueError(f"`m` could be minutes or months. Write {number}min, or days such as 30d.")
    if not unit:
        raise ValueError(f"a duration needs a unit, such as {number}s or {number}d. {_DURATION_EXAMPLES}")
    if unit not in _DURATION_UNITS:
        raise ValueError(f"not a duration. {_DURATION_EXAMPLES}")
    return float(number) * _DURATION_UNITS[unit]


def format_size(size: float) -> str:
    for name, unit in (("TiB", TiB), ("GiB", GiB), ("MiB", MiB), ("KiB", KiB)):
        if abs(size) >= unit:
            return f"{size / unit:.1f} {name}"
    return f"{size:.0f} B"


def format_duration(seconds: float) -> str:
    for name, unit in (("d", DAY), ("h", HOUR), ("min", MINUTE)):
        if seconds >= 2 * unit or seconds == unit:
            return f"{seconds / unit:.0f}{name}"
    return f"{max(seconds, 0):.0f}s"


def in_blocks(size: float) -> int:
    """Round a size up to whole blocks, which is what a file of that size takes on most disks."""
    return -(-round(size) // BLOCK) * BLOCK

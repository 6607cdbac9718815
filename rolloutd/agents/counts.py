"""Helps an agent to cut its lines down to their token counts, for tools such as ccusage. It does no I/O."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rolloutd.jsonline import glance

Record = dict[str, Any]
Shape = Mapping[str, Any]
"""The keys to keep. Each leads to the shape of its value, or to None if all of the value is kept."""


def shape(keys: str, **inner: Shape) -> Shape:
    """Return a `Shape` that keeps the space-separated `keys` whole, and those in `inner` in part."""
    return dict.fromkeys(keys.split()) | inner


def cut_to(record: Record, wanted: Shape) -> Record:
    """Return only the wanted keys of the record, in their order. All else, such as any text, is left out."""
    kept = {}
    for key, value in record.items():
        if key in wanted and wanted[key] is None:
            kept[key] = value
        elif key in wanted and isinstance(value, dict):
            kept[key] = cut_to(value, wanted[key])
    return kept


def records_with(lines: Iterable[bytes], *marks: bytes) -> Iterator[Record]:
    """Yield the records of the lines that hold one of the marks.

    The other lines are not parsed, which makes this far quicker than parsing them all.
    """
    return (glance(line) for line in lines if any(mark in line for mark in marks))

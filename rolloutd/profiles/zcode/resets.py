"""In its default mode ZCode overwrites a log that has reached 64 MiB, and the new first line says so."""

import re

from rolloutd.units import MiB

RESET_SIZE = 64 * MiB

# The line's last key. Inside a string, its quotes would be escaped.
_RESET = re.compile(rb'"modelIOReset": ?\{[^{}]*"previousFileBytes": ?(\d{1,18})[,}][^{}]*\}?\}\r?\n\Z')


def size_before_reset(end_of_first_line: bytes) -> int | None:
    match = _RESET.search(end_of_first_line)
    return int(match[1]) if match else None

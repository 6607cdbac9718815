"""Samples a large file to tell why it is large, and about how much of it compaction would keep."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from rolloutd.archive.diff import Copy, diff, likeness
from rolloutd.fs import disk
from rolloutd.fs.disk import File
from rolloutd.profiles.profile import Profile

REPEATED, GROWING, IMAGES, PLAIN = (
    "repeated history",
    "a growing string",
    "embedded images",
    "ordinary content",
)

_LONGEST_LINE = 24 << 20
_PREDECESSORS = 4
_ZSTD_KEEPS = 0.25  # of text that is new
_BASE64 = re.compile(rb"[A-Za-z0-9+/=]+")


class Sample(NamedTuple):
    cause: str
    novelty: float  # the share of its bytes that are not repeats
    last_line: int


def _line_start(file: File, at: int, floor: int) -> int:
    stop, step = at, 4096
    while stop > max(floor, at - _LONGEST_LINE):
        start = max(floor, stop - step)
        if (found := file.read(start, stop - start).rfind(b"\n")) >= 0:
            return start + found + 1
        stop, step = start, min(4 * step, disk.CHUNK)
    return stop


def _line_end(file: File, at: int) -> int:
    for chunk in file.chunks(at, at + _LONGEST_LINE):
        if (found := chunk.find(b"\n")) >= 0:
            return at + found + 1
        at += len(chunk)
    return at


def _probe(file: File, at: int, floor: int) -> tuple[str, float]:
    """Judge the line that holds this offset."""
    window = file.read(at, 4096)
    if len(window) == 4096 and _BASE64.fullmatch(window):
        return IMAGES, 1.0
    start = _line_start(file, at, floor)
    line = file.read(start, _line_end(file, at) - start)
    best: list[Copy] = []
    novelty = 1.0
    for _ in range(_PREDECESSORS):
        if start <= floor or novelty < 0.1 or not line:
            break
        stop, start = start, _line_start(file, start - 1, floor)
        base = file.read(start, stop - start)
        copies = diff(line, base) if likeness(line, base) else []
        if (left := 1 - sum(copy.length for copy in copies) / len(line)) < novelty:
            best, novelty = copies, left
    if novelty > 0.5:
        return PLAIN, novelty
    longest = max(best, key=lambda copy: copy.length)
    margin = min(longest.length // 4, 256)
    structured = line.count(b'":', longest.at + margin, longest.at + longest.length - margin)
    escaped = line.count(b'\\":', longest.at + margin, longest.at + longest.length - margin)
    return (REPEATED if structured > escaped else GROWING), novelty


def sample(path: Path, floor: int, points: int) -> Sample | None:
    """Looks at lines spread evenly, by bytes, over what follows offset `floor`."""
    file = disk.open_file(path)
    if file is None:
        return None
    with file:
        size = file.size()
        if size <= floor:
            return None
        probes = [
            _probe(file, floor + (size - floor) * (2 * n + 1) // (2 * points), floor) for n in range(points)
        ]
        last_line = size - _line_start(file, size - 1, floor)
    cause = Counter(cause for cause, _ in probes).most_common(1)[0][0]
    return Sample(cause, sum(novelty for _, novelty in probes) / points, last_line)


def would_free(raw: int, found: Sample, profile: Profile) -> int:
    """Of `raw` bytes that have never been rotated."""
    new = raw * found.novelty
    lean = found.last_line + (new if profile.lean else 0)
    archive = new * (0.75 if found.cause == IMAGES else _ZSTD_KEEPS)
    return max(0, round(raw - lean - archive)) if 4 * lean <= 3 * raw else 0

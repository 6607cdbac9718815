"""Looks inside a log to judge whether shrinking it is worthwhile and allowed.

`sample` reads a few places in a large file to tell why it is large, and about how much of it compaction would
keep. `with_restraints` looks for reasons to leave a log whole, although its size and age call for shrinking
it.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from rolloutd.agents.agent import Agent
from rolloutd.agents.others import needed_by, resumes_from
from rolloutd.archive.diff import Copy, after_newlines, diff, likeness
from rolloutd.errors import RolloutdError
from rolloutd.platform import disk
from rolloutd.platform.disk import File, Stamp
from rolloutd.policy.facts import Facts
from rolloutd.watch import Watch
from rolloutd.zstd import zstd

REPEATED, GROWING, IMAGES, PLAIN = (
    "repeated history",
    "a growing string",
    "embedded images",
    "ordinary content",
)

_LONGEST_LINE = 24 << 20
_PREDECESSORS = 4
_FAR_BACK = 128 << 20
_FAR_PROBE = 256
_FAR_MISSES = 3  # After so many misses and no hit, a file is taken to have no distant repeats.
_TRIED = 128 << 10  # bytes that are compressed, to see what new text comes to
_SHORT_LINE = 16 << 10
_DECODED = 0.75  # of base64
_BASE64 = re.compile(rb"[A-Za-z0-9+/=]+")
HEAD = 64 << 10  # So many bytes from a log's start are enough to tell which agent wrote it.


class Sample(NamedTuple):
    """What sampling has found out about a file: the main cause of its size, and how far it would shrink."""

    cause: str
    novelty: float  # the share of its bytes that are not repeats
    kept: float  # the share that is left when those are compressed too
    in_images: float  # the share that goes if each distinct image is stored once, elsewhere
    last_line: int


def line_start(file: File, at: int, floor: int) -> int:
    """Return the offset at which the line that holds `at` starts.

    The search goes back no further than `floor`, and gives up after about 24 MiB.
    """
    stop, step = at, 4096
    while stop > max(floor, at - _LONGEST_LINE):
        start = max(floor, stop - step)
        if (found := file.read(start, stop - start).rfind(b"\n")) >= 0:
            return start + found + 1
        stop, step = start, min(4 * step, disk.CHUNK)
    return stop


def _probe(file: File, at: int, floor: int) -> tuple[str, float]:
    """Return the kind of content in the line at this offset, and the fraction of that line that is new."""
    window = file.read(at, 4096)
    if len(window) == 4096 and _BASE64.fullmatch(window):
        return IMAGES, 1.0
    start = line_start(file, at, floor)
    end = at + after_newlines(file.chunks(at, at + _LONGEST_LINE), 1)
    line = file.read(start, end - start)
    best: list[Copy] = []
    novelty = 1.0
    for _ in range(_PREDECESSORS):
        if start <= floor or novelty < 0.1 or not line:
            break
        stop, start = start, line_start(file, start - 1, floor)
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


def _stands_earlier(file: File, at: int) -> bool:
    needle = file.read(at, _FAR_PROBE)
    for stop in range(at, max(0, at - _FAR_BACK), -disk.CHUNK):
        start = max(0, stop - disk.CHUNK - len(needle))
        if needle in file.read(start, stop - start):
            return True
    return False


def _judge(file: File, offsets: list[int], floor: int) -> Iterator[tuple[str, float, float]]:
    """Yield for each offset the kind of content, the fraction that is new, and that left once compressed.

    The latest offset comes first, since repeats are likeliest there.
    """
    hits = misses = 0
    for at in reversed(offsets):
        cause, novelty = _probe(file, at, floor)
        if cause in (PLAIN, IMAGES) and (hits or misses < _FAR_MISSES):
            if _stands_earlier(file, at):
                cause, novelty, hits = REPEATED if cause == PLAIN else cause, 0, hits + 1
            else:
                misses += 1
        text = file.read(max(floor, at - _TRIED // 2), _TRIED) if novelty and cause != IMAGES else b""
        kept = len(zstd.compress(text)) / len(text) if text else _DECODED
        # Among short lines, the compression has found the repeats already.
        yield (
            cause,
            novelty,
            kept / novelty if text and text.count(b"\n") > len(text) // _SHORT_LINE else kept,
        )


def sample(path: Path, floor: int, points: int) -> Sample | None:
    """Estimate what a file is made of, from `points` lines spread evenly over the bytes after `floor`.

    Return None if the file is missing, or has nothing after that offset.
    """
    file = disk.open_file(path)
    if file is None:
        return None
    with file:
        size = file.size()
        if size <= floor:
            return None
        offsets = [floor + (size - floor) * (2 * n + 1) // (2 * points) for n in range(points)]
        probes = list(_judge(file, offsets, floor))
        last_line = size - line_start(file, size - 1, floor)
    return Sample(
        cause=Counter(cause for cause, _, _ in probes).most_common(1)[0][0],
        novelty=sum(novelty for _, novelty, _ in probes) / len(probes),
        kept=sum(novelty * kept for _, novelty, kept in probes) / len(probes),
        in_images=sum(1 - novelty * kept for cause, novelty, kept in probes if cause == IMAGES) / len(probes),
        last_line=last_line,
    )


def with_restraints(log: Facts, watch: Watch) -> Facts:
    """Return the log's facts with any reason not to shrink it.

    Another agent may need the log as it is, or its own agent may keep it small.
    """
    if log.stamp is None or watch.method not in ("lean", "empty"):
        return log
    needer, is_bounded = _look_into(log.path, log.stamp, watch.profile)
    return log._replace(needed_by=needer, is_bounded=is_bounded and watch.method == "lean")


def other_agent_needing(log: disk.File, profile: Agent) -> str:
    """Return the name of an agent that resumes from this file or shows it, unless that is the given one."""
    head = log.read(0, HEAD)
    is_its_own = bool(profile.signature) and profile.looks_like(head)  # It may quote another agent's lines.
    agent = needed_by(log.path.parent) or (None if is_its_own else resumes_from(head))
    return agent.label if agent and agent is not profile else ""


def refusal(path: Path, needer: str) -> str:
    """Return the message that a log is not shrunk because the agent `needer` needs it as it is."""
    return (
        f"{path}: {needer} needs this file as it is, so it is not shrunk. "
        "`rolloutd scan` says what can be done for that agent's files."
    )


@lru_cache(4096)
def _look_into(path: Path, stamp: Stamp, profile: Agent) -> tuple[str, bool]:
    with suppress(OSError, RolloutdError):  # The step that follows will report it.
        if file := disk.open_file(path):
            with file:
                is_bounded = profile.writing.is_bounded
                return other_agent_needing(file, profile), bool(is_bounded and is_bounded(_last_line(file)))
    return "", False


def _last_line(file: disk.File) -> bytes:
    size = file.size()
    start = line_start(file, max(0, size - 1), 0)
    return file.read(start, size - start)

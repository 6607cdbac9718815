"""Says where a secret stood in a file, so that whoever has an unredacted copy can read it from there.

A spot is a position and a length within a line, or within the start of a file that is not JSON lines. To tell
that line or file from any other, the spot has a hash of its *shape*: the places of its quotes, backslashes
and line ends, and a line's ids, times and numbers. No redaction can change those, so the shape is the same
before and after any number of redactions, and it tells nothing about a secret.

Reading the wrong text from a spot would get that text overwritten. So a line that has no id or time of its
own is known by the lines before it, back to one that has.
"""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from rolloutd.archive.diff import split_lines
from rolloutd.archive.patching import Patch, patched, within
from rolloutd.jsonline import LONGEST_PARSED_LINE, as_dict, dump, glance
from rolloutd.log.masks import FILLER, SHORTEST, WORD
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.reader import History
from rolloutd.log.redactor import FIELDS, Effect, Redactor, effects_on, mask_for

_LEFT_BY_MASKS = b'"\\\n\r\t'
_BLANKED = bytes(each if each in _LEFT_BY_MASKS else ord("x") for each in range(256))
_FEWEST_LANDMARKS = 4  # With fewer quotes and line ends, a shape only counts if it is that of a whole file.
_CONTEXT = 256  # The shape of a file's start reaches so many bytes past the secret.
_ALL_UP_TO = 8  # A log may repeat a secret on every line. After so many spots, ever fewer are recorded.
_MARK_SIZE, _LOOK_BACK = 4, 8
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.:+Z-]*")


class Spot(NamedTuple):
    """One place where a secret was overwritten."""

    in_line: bool  # Otherwise it is in the first `size` bytes of the file.
    size: int
    shape: str
    at: int
    length: int


def shape_of(text: bytes) -> str:
    """Return a hash of the text's shape: the places of its quotes, backslashes and line ends.

    That is all that a redaction would leave of any text.
    """
    return xxh3_64_hexdigest(text.translate(_BLANKED))


def _shape_of_line(line: bytes) -> tuple[str, bool]:
    """Return a hash of what no redaction changes in a line, and whether an id or time tells it apart."""
    record = glance(line)
    holders = (record, *map(as_dict, record.values()))
    fixed = [value for each in holders for key, value in each.items() if key in FIELDS and type(value) is str]
    times = [each for each in record.values() if type(each) is str and _TIME.fullmatch(each)]
    numbers = [each for each in record.values() if type(each) in (int, float)]
    shape = xxh3_64_hexdigest(line.rstrip(b"\n").translate(_BLANKED) + dump([fixed, times, numbers]))
    return shape, bool(times or any(record.get(key) for key in ("uuid", "id", "timestamp")))


def _shape_of_last(lines: Sequence[bytes]) -> str:
    """Return the redaction-proof hash that identifies the last of these lines, or "" if none is safe."""
    shapes = []
    for shape, is_distinct in map(_shape_of_line, reversed(lines)):
        shapes.append(shape)
        if is_distinct:
            return xxh3_64_hexdigest("".join(shapes).encode())
    return ""


def marks_of(text: Iterable[bytes]) -> str:
    """Return a few digits for each line, from a hash that no redaction changes.

    The result for a shorter copy of a file is a prefix of that for a longer one.
    """
    return "".join(_shape_of_line(line)[0][:_MARK_SIZE] for line in split_lines(text, LONGEST_PARSED_LINE))


def _has_landmarks(text: bytes) -> bool:
    return len(text) - len(text.translate(None, _LEFT_BY_MASKS)) >= _FEWEST_LANDMARKS


def _start_of(chunks: Iterable[bytes]) -> bytes:
    start = bytearray()
    for chunk in chunks:
        start += chunk
        if len(start) >= LONGEST_PARSED_LINE:
            break
    return bytes(start[:LONGEST_PARSED_LINE])


def spots_in(history: History, redactor: Redactor) -> list[Spot]:
    """Return the places where the secrets stand, in any version of a file."""
    spots, times, has_lines = list[Spot](), Counter[bytes](), history.view.names.source.suffix == ".jsonl"

    def is_recorded(secret: bytes) -> bool:
        times[secret] += 1
        return times[secret] <= _ALL_UP_TO or times[secret].bit_count() == 1

    for version in history.versions():
        patches, at, latest = redactor.patches_in(version()), 0, deque[bytes](maxlen=_LOOK_BACK)
        in_text = [] if has_lines else patches
        for line in split_lines(version(), LONGEST_PARSED_LINE) if patches and has_lines else ():
            latest.append(line)
            own, size = within(patches, at, len(line)), len(line.rstrip(b"\n"))
            if own := [each for each in own if is_recorded(line[each.at : each.stop])]:
                if not glance(line):
                    in_text += (each for each in patches if each.stop > at and each.at < at + size)
                elif shape := _shape_of_last(latest):
                    spots += (Spot(True, size, shape, each.at, len(each.data)) for each in own)
            if (at := at + len(line)) >= patches[-1].stop:
                break
        start = _start_of(version()) if in_text else b""
        for each in in_text:
            if each.stop <= len(start) and (has_lines or is_recorded(start[each.at : each.stop])):
                text = part if _has_landmarks(part := start[: each.stop + _CONTEXT]) else start
                spots.append(Spot(False, len(text), shape_of(text), each.at, len(each.data)))
    return list(dict.fromkeys(spots))


def secrets_at(log: Log, history: History, spots: Collection[Spot]) -> Iterator[tuple[Spot, str]]:
    """Yield the secrets that still stand at these recorded positions, in any version of a file.

    Versions of a plain text may have one identifying hash. If they differ at a position, nothing is read from
    there.
    """
    by_size, in_text = defaultdict[int, list[Spot]](list), dict[Spot, dict[bytes, bytes]]()
    for each in spots:
        if each.in_line:
            by_size[each.size].append(each)
        else:
            in_text[each] = {}
    for version in history.versions():
        yield from _secrets_in_lines(version(), by_size)
        start = _start_of(version()) if in_text else b""
        for each, found in in_text.items():
            part = start[: each.size]
            if shape_of(part) == each.shape and (len(start) == each.size or _has_landmarks(part)):
                found[part[each.at : each.at + each.length]] = part
    # A redaction that was killed may have left the secret only in files that it had yet to replace.
    view = history.view
    for file in filter(None, (view.source if history.state.source.lean_size else None, view.displaced)):
        yield from _secrets_in_lines(file.chunks(0, file.size()), by_size)
    for _, packed in () if view.is_packed else log.texts_in_packs():
        yield from _secrets_in_lines([packed], by_size)
    for each, found in in_text.items():
        yield from ((each, text) for part in found.values() if len(found) == 1 for text in _read(part, each))


def _secrets_in_lines(text: Iterable[bytes], by_size: dict[int, list[Spot]]) -> Iterator[tuple[Spot, str]]:
    latest = deque[bytes](maxlen=_LOOK_BACK)
    for line in split_lines(text, LONGEST_PARSED_LINE) if by_size else ():
        latest.append(line)
        if (alike := by_size.get(len(line) - line.endswith(b"\n"))) and (shape := _shape_of_last(latest)):
            yield from (
                (each, secret) for each in alike if each.shape == shape for secret in _read(line, each)
            )


def _read(text: bytes, spot: Spot) -> Iterator[str]:
    """Yield the secret at a recorded position as written, and again with each level of escaping removed.

    Nothing is yielded if it is masked already, or if masking it would break the JSON around it.
    """
    written = text[max(0, spot.at) : spot.at + spot.length]
    if effects_on(text, patched(text, [Patch(spot.at, mask_for(written))])) - {Effect.SIGNED_THINKING}:
        return
    spellings = []
    with suppress(ValueError):
        secret = written.decode()
        while len(secret) >= SHORTEST:
            spellings.append(secret)
            secret = json.loads(f'"{secret}"') if "\\" in secret else ""
    if (
        spellings
        and spellings[-1].encode(errors="replace").translate(None, _LEFT_BY_MASKS + FILLER) not in WORD
    ):
        yield from spellings

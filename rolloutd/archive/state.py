"""The state record that ends each commit: all that is needed to carry on, kept in the archive itself."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeVar

import orjson

_T = TypeVar("_T")


class Position(NamedTuple):
    """A point in the history, as counts of what lies before it."""

    records: int = 0
    lines: int = 0  # newlines
    size: int = 0

    def plus(self, records: int, lines: int, size: int) -> "Position":
        return Position(self.records + records, self.lines + lines, self.size + size)


ORIGIN = Position()


class Thread(NamedTuple):
    """A record that the next line may copy from."""

    record: int
    size: int
    weight: int
    depth: int


@dataclass(frozen=True, slots=True)
class Cursor:
    """How a file's first `offset` bytes are accounted for: a lean part, then the records in `spans`."""

    offset: int = 0
    edges: int = 0  # hash of the first and last of those bytes
    lean_size: int = 0
    lean_sum: int = 0
    covers: int | None = None  # the lean part stands for the records before this; None if for nothing
    spans: tuple[tuple[int, int], ...] = ()

    def advanced(self, first: int, stop: int, offset: int, edges: int) -> Self:
        spans = self.spans
        if spans and spans[-1][1] == first:
            spans, first = spans[:-1], spans[-1][0]
        return replace(self, offset=offset, edges=edges, spans=(*spans, (first, stop)))


@dataclass(frozen=True, slots=True)
class Swap:
    """An exchange that is intended, or done but with its displaced file not yet unlinked."""

    name: str  # of the temporary file; empty for a source that a deletion had set aside
    done: bool
    cursor: Cursor  # of the file under that name: the replacement before, the displaced file after
    sum: int = 0  # of the whole replacement
    restores: bool = False
    verified: tuple[int, ...] = ()  # the source's stamp when all of it was compared with the archive


@dataclass(frozen=True, slots=True)
class State:
    end: Position = ORIGIN
    unfinished: bool = False  # the history ends in the middle of a line
    start: Position = ORIGIN  # of the current generation
    generation: int = 1
    gaps: tuple[int, ...] = ()  # the lines at which the latest generations begin
    epoch: int = 0  # rises whenever the source stops holding what it held
    mtime_ns: int = 0
    source: Cursor = Cursor()
    swap: Swap | None = None
    threads: tuple[Thread, ...] = ()
    late: bool = False  # the source lacks lines that the history has, until it is rotated again
    tried: int = 0  # the source's size when a rotation last had nothing more to gain
    restored: bool = False
    sealed: bool = False
    marked: bool = False  # a lean file that no archive explained was archived as it stood
    profile: str = ""
    title: str = ""
    name: str = ""  # the source's name in hex, where it is too long to be part of the archive's


def spell_state(state: State) -> bytes:
    return orjson.dumps({"state": state}, default=list, option=orjson.OPT_APPEND_NEWLINE)


def parse_state(spelled: bytes) -> State:
    """Raises ValueError for anything but a well-formed state."""
    try:
        data = orjson.loads(spelled)["state"]
        plain: dict[str, Any] = {
            **{
                key: _typed(data[key], bool) for key in ("unfinished", "late", "restored", "sealed", "marked")
            },
            **{key: _typed(data[key], str) for key in ("profile", "title", "name")},
            **{key: _count(data[key]) for key in ("generation", "epoch", "tried")},
        }
        state = State(
            **plain,
            end=Position(*_counts(data["end"])),
            start=Position(*_counts(data["start"])),
            gaps=_counts(data["gaps"]),
            mtime_ns=_typed(data["mtime_ns"], int),
            source=_cursor(data["source"]),
            swap=None if data["swap"] is None else _swap(data["swap"]),
            threads=tuple(Thread(*_counts(thread)) for thread in data["threads"]),
        )
    except (KeyError, TypeError) as error:
        raise ValueError("malformed state") from error
    if b"/" in bytes.fromhex(state.name) or any(each.record >= state.end.records for each in state.threads):
        raise ValueError("impossible state")
    return state


def _typed(value: Any, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(kind)
    return value


def _count(value: Any) -> int:
    if not 0 <= _typed(value, int) < 1 << 62:
        raise ValueError("impossible count")
    return int(value)


def _counts(values: Any) -> tuple[int, ...]:
    return tuple(map(_count, values))


def _cursor(data: Any) -> Cursor:
    return Cursor(
        offset=_count(data["offset"]),
        edges=_typed(data["edges"], int),
        lean_size=_count(data["lean_size"]),
        lean_sum=_typed(data["lean_sum"], int),
        covers=None if data["covers"] is None else _count(data["covers"]),
        spans=tuple((_count(first), _count(stop)) for first, stop in data["spans"]),
    )


def _swap(data: Any) -> Swap:
    name = _typed(data["name"], str)
    # Recovery may unlink this name, so an archive must not be able to point at any other file.
    if name and not (name.startswith(".rolloutd-") and name.endswith(".swap") and name[10:-5].isalnum()):
        raise ValueError("impossible temporary name")
    return Swap(
        name=name,
        done=_typed(data["done"], bool),
        cursor=_cursor(data["cursor"]),
        sum=_typed(data["sum"], int),
        restores=_typed(data["restores"], bool),
        verified=tuple(_typed(each, int) for each in data["verified"]),
    )

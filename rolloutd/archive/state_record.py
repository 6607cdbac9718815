"""Encodes a state as its line of JSON, and reads one back.

It does no I/O. docs/format.md explains the keys.
"""

import re
from typing import Any, TypeVar

import orjson

from rolloutd.archive.state import (
    ORIGIN,
    Chain,
    Cursor,
    Landmark,
    LeanEdit,
    Loose,
    Part,
    Position,
    Resets,
    Stage,
    State,
    Swap,
)

_T = TypeVar("_T")

KNOWN_FEATURES: frozenset[str] = frozenset({"parts", "holes"})
PART_TAG = r"\d{12,19}-[0-9a-f]{16}"


class UnknownFeatureError(Exception):
    """A state requires features that this release lacks. The error's arguments are their names."""


def encode_state(state: State) -> bytes:
    always = {
        "end": state.end,
        "unfinished": state.mid_line,
        "start": state.start,
        "generation": state.generation,
        "gaps": state.gaps,
        "epoch": state.epoch,
        "mtime_ns": state.mtime_ns,
        "source": _encode_cursor(state.source),
        "swap": state.swap and _encode_swap(state.swap),
        "threads": [chain[:4] for chain in state.chains],
        "late": state.lacks_lines,
        "tried": state.examined_size,
        "restored": state.restored,
        "sealed": state.sealed,
        "marked": state.unexplained_lean,
        "profile": state.profile,
        "title": state.title,
        "name": state.long_name.hex(),
    }
    optional = _those_set(
        {
            "requires": state.requires,
            "newest_ns": state.newest_ns,
            "restored_ns": state.restored_ns,
            "mode": state.mode,
            "lean_edit": state.lean_edit,
            "first": state.first != ORIGIN and state.first,
            "parts": state.parts,
            "resets": state.resets != Resets() and state.resets,
            "emptied": state.emptied,
            "imported": state.imported,
            "was_freed": state.was_freed,
            "title_rules": state.title_rules,
            "anchor": state.anchor,
            "loose": any(state.loose) and state.loose,
            "places": any(chain.sum for chain in state.chains) and [chain[4:] for chain in state.chains],
        }
    )
    record = {"state": {**always, **optional, **state.unknown}}
    return orjson.dumps(record, default=list, option=orjson.OPT_APPEND_NEWLINE)


def _those_set(optional: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in optional.items() if value}


def _encode_cursor(cursor: Cursor) -> dict[str, object]:
    return {
        "offset": cursor.offset,
        "edges": cursor.edges,
        "lean_size": cursor.lean_size,
        "lean_sum": cursor.lean_sum,
        "covers": cursor.covers,
        "spans": cursor.spans,
        **_those_set({"punched": cursor.punched}),
        **cursor.unknown,
    }


def _encode_swap(swap: Swap) -> dict[str, object]:
    return {
        "name": swap.name or "",
        "done": swap.stage != Stage.INTENDED,
        "cursor": _encode_cursor(swap.cursor),
        "sum": swap.sum,
        "restores": swap.restores,
        "verified": swap.verified,
        **_those_set({"diverted": swap.diverted}),
        **swap.unknown,
    }


def parse_state(encoded: bytes) -> State:
    """Parse a state from its line of JSON. Raise ValueError for anything but a well-formed state.

    Raise UnknownFeatureError if it requires a feature that this release lacks.
    """
    try:
        data = _typed(orjson.loads(encoded)["state"], dict)
        # This is checked first, since a feature may change what the other keys look like.
        if lacking := {_typed(each, str) for each in data.pop("requires", ())} - KNOWN_FEATURES:
            raise UnknownFeatureError(*sorted(lacking))
        state = _state(data)
    except (KeyError, TypeError) as error:
        raise ValueError("malformed state") from error
    if b"/" in state.long_name or any(each.record >= state.end.records for each in state.chains):
        raise ValueError("impossible state")
    return state


def _state(data: dict[str, Any]) -> State:
    """Build a State, taking the keys that it knows out of `data`. What is left is kept as `unknown`.

    `_cursor` and `_swap` do the same.
    """
    swap, anchor, chains = data.pop("swap"), data.pop("anchor", None), data.pop("threads")
    places = data.pop("places", [(0, 0)] * len(chains))
    return State(
        end=_position(data.pop("end")),
        mid_line=_typed(data.pop("unfinished"), bool),
        start=_position(data.pop("start")),
        generation=_count(data.pop("generation")),
        gaps=_counts(data.pop("gaps")),
        epoch=_count(data.pop("epoch")),
        mtime_ns=_typed(data.pop("mtime_ns"), int),
        source=_cursor(_typed(data.pop("source"), dict)),
        swap=None if swap is None else _swap(_typed(swap, dict)),
        chains=tuple(_chain(chain, *place) for chain, place in zip(chains, places, strict=True)),
        first=_position(data.pop("first", ORIGIN)),
        parts=tuple(_part(*part) for part in data.pop("parts", ())),
        anchor=None if anchor is None else _landmark(*anchor),
        loose=Loose(*_counts(data.pop("loose", ()))),
        lacks_lines=_typed(data.pop("late"), bool),
        examined_size=_count(data.pop("tried")),
        restored=_typed(data.pop("restored"), bool),
        sealed=_typed(data.pop("sealed"), bool),
        unexplained_lean=_typed(data.pop("marked"), bool),
        resets=_resets(*data.pop("resets", Resets())),
        emptied=_typed(data.pop("emptied", False), bool),
        imported=_typed(data.pop("imported", False), bool),
        was_freed=_typed(data.pop("was_freed", False), bool),
        newest_ns=_typed(data.pop("newest_ns", 0), int),
        restored_ns=_typed(data.pop("restored_ns", 0), int),
        mode=_count(data.pop("mode", 0)) & 0o777,
        lean_edit=_lean_edit(*data.pop("lean_edit")) if "lean_edit" in data else None,
        profile=_typed(data.pop("profile"), str),
        title=_typed(data.pop("title"), str),
        title_rules=_typed(data.pop("title_rules", 0), int),
        long_name=bytes.fromhex(_typed(data.pop("name"), str)),
        unknown=data,
    )


def _chain(counts: Any, start: Any, checksum: Any) -> Chain:
    record, size, weight, depth = _counts(counts)
    return Chain(record, size, weight, depth, _count(start), _typed(checksum, int))


def _part(tag: Any, start: Any, end: Any) -> Part:
    if not re.fullmatch(PART_TAG, tag):  # it becomes part of a name that may be unlinked
        raise ValueError("impossible part")
    return Part(tag, _position(start), _position(end))


def _landmark(at: Any, position: Any) -> Landmark:
    return Landmark(_count(at), _position(position))


def _resets(missing: Any, losses: Any, left_at: Any, last: Any) -> Resets:
    pairs = tuple((_count(line), _count(size)) for line, size in losses)
    return Resets(_count(missing), pairs, None if left_at is None else _count(left_at), _typed(last, int))


def _lean_edit(stood_for: Any, resumes: Any) -> LeanEdit:
    ranges = tuple((_position(start), _position(end)) for start, end in stood_for)
    return LeanEdit(ranges, None if resumes is None else _position(resumes))


def _cursor(data: dict[str, Any]) -> Cursor:
    covers = data.pop("covers")
    return Cursor(
        offset=_count(data.pop("offset")),
        edges=_typed(data.pop("edges"), int),
        lean_size=_count(data.pop("lean_size")),
        lean_sum=_typed(data.pop("lean_sum"), int),
        covers=None if covers is None else _count(covers),
        spans=tuple((_count(first), _count(stop)) for first, stop in data.pop("spans")),
        punched=_count(data.pop("punched", 0)),
        unknown=data,
    )


def _swap(data: dict[str, Any]) -> Swap:
    name, done = _typed(data.pop("name"), str), _typed(data.pop("done"), bool)
    # Recovery may unlink this name, so an archive must not be able to point at any other file.
    if name and not (name.startswith(".rolloutd-") and name.endswith(".swap") and name[10:-5].isalnum()):
        raise ValueError("impossible temporary name")
    return Swap(
        stage=(Stage.EXCHANGED if done else Stage.INTENDED) if name else Stage.SET_ASIDE,
        name=name or None,
        cursor=_cursor(_typed(data.pop("cursor"), dict)),
        sum=_typed(data.pop("sum"), int),
        restores=_typed(data.pop("restores"), bool),
        verified=tuple(_typed(each, int) for each in data.pop("verified")),
        diverted=_typed(data.pop("diverted", False), bool),
        unknown=data,
    )


def _typed(value: Any, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(kind)
    return value


def _count(value: Any) -> int:
    if not (isinstance(value, int) and 0 <= value < 1 << 62):
        raise ValueError("impossible count")
    return int(value)


def _counts(values: Any) -> tuple[int, ...]:
    return tuple(map(_count, values))


def _position(values: Any) -> Position:
    return Position(*map(_count, values))

"""What overwriting a secret would do to the JSON around it."""

from collections.abc import Iterator
from enum import Enum
from typing import Any

from rolloutd.jsonline import load_object

_DEEPEST_FIELD = 3  # a line, its message, and a block of that. Deeper objects are a tool's own.
_FIELDS = {"type", "role", "kind", "timestamp", "id", "uuid", "parentUuid", "sessionId", "session_id"}
_FIELDS |= {"call_id", "tool_use_id", "parentId", "signature"}
_SEALS = ("signature", "thoughtSignature", "thinkingSignature", "encrypted_content")


class Effect(Enum):
    KEY = "the name of a field"
    FIELD = "an id, a time or a kind of line"
    SYNTAX = "JSON's own punctuation, or a number"
    SIGNED_THINKING = "a signed thinking block"  # the only one that may go ahead


def effects_on(before: bytes, after: bytes) -> set[Effect]:
    """Of a line, or of a file that is one JSON object. There are none on anything else."""
    if (old := load_object(before, exact=False)) is None:
        return set()
    new = load_object(after, exact=False)
    return {Effect.SYNTAX} if new is None else set(_effects(old, new, 1))


def _effects(old: Any, new: Any, depth: int) -> Iterator[Effect]:
    if old == new or (isinstance(old, str) and isinstance(new, str)):
        return
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from _effects(*pair, depth)
    elif not (isinstance(old, dict) and isinstance(new, dict)):
        yield Effect.SYNTAX
    elif old.keys() != new.keys():
        yield Effect.KEY
    else:
        if any(old.get(each) for each in _SEALS):
            yield Effect.SIGNED_THINKING
        for key in old:
            if key in _FIELDS and depth <= _DEEPEST_FIELD and old[key] != new[key]:
                yield Effect.FIELD
            yield from _effects(old[key], new[key], depth + 1)

"""Finds secrets however JSON has escaped them, and overwrites them with as many bytes.

Quotes, backslashes and line ends stay where they are, and an escaped character becomes an escaped star. So
JSON strings stay valid at every depth of nesting, though the depth is never worked out. A secret can still
match a key, an id or a number, so `effects_on` tells what overwriting it would do to the JSON around it.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from functools import cache
from itertools import chain, repeat
from typing import Any

import re2  # type: ignore[import-untyped]

from rolloutd.archive.patching import Patch, patched, patched_stream
from rolloutd.jsonline import load_object
from rolloutd.log.masks import FILLER, SHORTEST, WORD

_BACKSLASHES = rb"\\(?:\\|u005[cC])*"  # each level of nesting doubles them
_SHORT_ESCAPES = {'"': '"', "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_TOKEN = re.compile(
    rb'(%bu)(?!0022|000[9aAdD])[0-9a-fA-F]{4}|%b(?:u[0-9a-fA-F]{4}|[/bfnrt])?|["\n\r\t]|([^"\\\n\r\t]+)'
    % (_BACKSLASHES, _BACKSLASHES)
)
_ESCAPE = re.compile(rb"\\(?:u[0-9a-fA-F]{4}|[/bfnrt])")
_LONGEST_ESCAPE = 6
_BYTES_A_CHARACTER = 48  # at most: two escapes, at a depth of five
_SEARCHED_AT_ONCE = 256 << 10
# The levels are a line, its message, and a block of that. Deeper objects are a tool's own.
_DEEPEST_FIELD = 3
FIELDS = {  # An agent needs these to read its log, so a secret in one of them is never overwritten.
    *("type", "role", "kind", "timestamp", "id", "uuid", "parentUuid", "sessionId", "session_id"),
    *("call_id", "tool_use_id", "parentId", "signature"),
}
_SEALS = ("signature", "thoughtSignature", "thinkingSignature", "encrypted_content")


class Redactor:
    """Finds the given secrets in text or bytes, in any JSON escaping, and makes the masks that cover them."""

    def __init__(self, secrets: Sequence[str]) -> None:
        self.secrets = secrets
        options = re2.Options()
        options.encoding, options.longest_match = re2.Options.Encoding.LATIN1, True
        options.max_mem = 256 << 20
        self._pattern = re2.compile(b"|".join(map(_in_any_escaping, secrets)), options)
        self.reach = _BYTES_A_CHARACTER * max(map(len, secrets))

    def is_in(self, text: str) -> bool:
        return bool(self.patches_in([_encoded(text)]))

    def applied_to(self, text: str) -> str:
        """Return the text with every secret overwritten."""
        data = _encoded(text)
        return patched(data, self.patches_in([data])).decode(errors="surrogatepass")

    def applied_within(self, value: Any) -> Any:
        """Return a JSON value with the secrets overwritten in every string and key, at any depth."""
        if isinstance(value, dict):
            return {self.applied_within(key): self.applied_within(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self.applied_within, value))
        return self.applied_to(value) if isinstance(value, str) else value

    def may_be_cut_short_in(self, text: str) -> bool:
        """Return whether the text contains a secret, or the start of one.

        A title or a command is shortened before it is cached, which may leave only a secret's start.
        """
        return any(opening in text for opening in self._openings()) or self.is_in(text)

    def hidden_in_title(self, title: str) -> str:
        """Return a title without its secrets.

        It is cut off where one starts, since only that start may be there.
        """
        starts = (title.find(opening) for opening in self._openings())
        cut = min((each for each in starts if each >= 0), default=None)
        return self.applied_to(title) if cut is None else f"{title[:cut]}{WORD.decode()}…"

    def _openings(self) -> Iterator[str]:
        return (" ".join(each.split())[:SHORTEST] for each in self.secrets)

    def patches_in(self, chunks: Iterable[bytes]) -> list[Patch]:
        """Return the patches that overwrite every secret in a stream, with offsets from its start."""
        patches, masks = list[Patch](), dict[bytes, bytes]()
        for offset, data, at, limit in self._windows(chunks):
            while (match := self._pattern.search(data, at)) and match.start() < limit:
                start, stop = _past_any_escape(data, match.start()), match.end()
                found, at = data[start:stop], match.start() + 1
                mask = masks.get(found) or masks.setdefault(found, mask_for(found))
                covered = max(0, patches[-1].stop - offset - start) if patches else 0  # by another secret
                if mask[covered:] != found[covered:]:
                    patches.append(Patch(offset + start + covered, mask[covered:]))
        return patches

    def _windows(self, chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes, int, int]]:
        """Yield overlapping windows of the stream, so that no secret is missed at the border of two chunks.

        Each is its offset, its bytes, and the start and end of the range in which a match is sure to be seen
        whole.
        """
        held, size, offset, start = list[bytes](), 0, 0, 0
        for chunk in chunks:
            held.append(chunk)
            if (size := size + len(chunk)) >= max(_SEARCHED_AT_ONCE, 4 * self.reach):
                data, limit = b"".join(held), size - self.reach
                yield offset, data, start, limit
                start = _LONGEST_ESCAPE
                held, size, offset = [data[limit - start :]], self.reach + start, offset + limit - start
        yield offset, b"".join(held), start, size


def masking(redactor: Redactor | None, text: Callable[[], Iterator[bytes]]) -> Callable[[], Iterator[bytes]]:
    """Return a way to read a text with every secret overwritten, if there are any."""
    if redactor is None:
        return text
    patches = cache(lambda: redactor.patches_in(text()))
    return lambda: patched_stream(text(), patches())


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _in_any_escaping(secret: str) -> bytes:
    """Return an RE2 pattern that matches the secret in any JSON escaping, with LF or CRLF line ends."""
    line_end = b"%b?%b" % (_character("\r"), _character("\n"))
    pieces = re.findall(r"\\+|\r?\n|.", secret, re.DOTALL)
    return b"".join(
        b"(?:%b){%d,}" % (rb"\\|\\u005[cC]", len(each))
        if each[0] == "\\"
        else line_end
        if each[-1] == "\n"
        else _character(each)
        for each in pieces
    )


def _character(character: str) -> bytes:
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).encode().split()
    forms = [
        b"".join(b"\\x%02x" % each for each in _encoded(character)),
        b"".join(b"%bu(?i:%b)" % (_BACKSLASHES, each) for each in units),
    ]
    if character in _SHORT_ESCAPES:
        forms.append(_BACKSLASHES + _SHORT_ESCAPES[character].encode())
    return b"(?:%b)" % b"|".join(forms)


def _past_any_escape(data: bytes, start: int) -> int:
    """Return the start of a match, moved past the JSON escape that it falls within, if any.

    A secret that starts with `n` is also found in the middle of `\\n`, which must stay an escape.
    """
    backslash = data.rfind(b"\\", max(0, start - _LONGEST_ESCAPE), start)
    escape = _ESCAPE.match(data, backslash) if backslash >= 0 else None
    return max(start, escape.end()) if escape else start


def mask_for(found: bytes) -> bytes:
    """Return the bytes that overwrite a secret which is written like this."""
    letters = chain(WORD, repeat(FILLER[0]))

    def mask(token: re.Match[bytes]) -> bytes:
        if token[2]:
            return bytes(letter for _, letter in zip(token[2], letters, strict=False))
        return token[1] + b"002a" if token[1] else token[0]

    return _TOKEN.sub(mask, found)


class Effect(Enum):
    """A part of a log's JSON that overwriting a secret would harm."""

    KEY = "the name of a field"
    FIELD = "an id, a time or a kind of line"
    SYNTAX = "JSON's own punctuation, or a number"
    SIGNED_THINKING = "a signed thinking block"  # the only effect with which a redaction may go ahead


def effects_on(before: bytes, after: bytes) -> set[Effect]:
    """Return the harm that redaction does to a line, or to a file that is one JSON object.

    The result is empty if `before` is not a JSON object.
    """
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
            if key in FIELDS and depth <= _DEEPEST_FIELD and old[key] != new[key]:
                yield Effect.FIELD
            yield from _effects(old[key], new[key], depth + 1)

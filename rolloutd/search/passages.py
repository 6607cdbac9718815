"""Defines a passage, which is one thing said in a log, and the parts in which the index stores passages.

Each part is of bounded size.
"""

import re
from collections.abc import Iterable, Iterator
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, Self

_SNIPPET_BEFORE, _SNIPPET = 40, 200
_SENTENCE_END = re.compile(r"[.!?:] |[\u3002\uff01\uff1f]")
_PART_SIZE = 96 << 10  # characters


class Kind(StrEnum):
    TITLE = "t"
    PROMPT = "p"
    REPLY = "r"
    COMMAND = "c"
    FILE = "f"
    ERROR = "e"


_LEAD_IN = {Kind.COMMAND: "Ran: ", Kind.FILE: "Worked on ", Kind.ERROR: "A tool reported: "}


class Passage(NamedTuple):
    line: int
    kind: Kind
    text: str  # It has no newline.

    def snippet(self, at: int) -> str:
        """Return the words around offset `at`, from the start of their sentence if that is near."""
        text, start, is_cut = self.text, 0, False
        if _SNIPPET_BEFORE < at < len(text):
            ends = [each.end() for each in _SENTENCE_END.finditer(text, at - _SNIPPET_BEFORE, at)]
            near = text.find(" ", at - _SNIPPET_BEFORE // 2, at) + 1 or at - _SNIPPET_BEFORE // 4
            start, is_cut = ends[-1] if ends else near, not ends
        shown = " ".join(text[start : start + _SNIPPET].split())
        return f"{_LEAD_IN.get(self.kind, '')}{'…' * is_cut}{shown}{'…' * (len(text) > start + _SNIPPET)}"


class Part:
    """A run of one log's passages (things said), which the index stores as a unit.

    `text` has one line for each passage, in their order.
    """

    def __init__(self, labels: str, text: str) -> None:
        self._labels, self.text = labels, text

    @classmethod
    def of(cls, passages: list[Passage]) -> Self:
        labels = " ".join(f"{each.kind}{each.line}" for each in passages)
        return cls(labels, "\n".join(each.text for each in passages))

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return cls(*data.decode().split("\n", 1))

    def encode(self) -> bytes:
        return f"{self._labels}\n{self.text}".encode()

    @property
    def has_title(self) -> bool:
        return self._labels.startswith(Kind.TITLE)

    @cached_property
    def passages(self) -> list[Passage]:
        pairs = zip(self._labels.split(), self.text.split("\n"), strict=True)
        return [Passage(int(label[1:]), _KINDS[label[0]], text) for label, text in pairs]

    @cached_property
    def lowered(self) -> str:
        """Return the part's text in lower case, with every character at the same offset as in `text`."""
        lowered = self.text.lower()
        return lowered if len(lowered) == len(self.text) else "".join(each.lower()[0] for each in self.text)


_KINDS = {each.value: each for each in Kind}


def parts_of(passages: Iterable[Passage]) -> Iterator[Part]:
    held, size = list[Passage](), 0
    for each in passages:
        held.append(each)
        if (size := size + len(each.text)) >= _PART_SIZE:
            yield Part.of(held)
            held, size = [], 0
    if held:
        yield Part.of(held)

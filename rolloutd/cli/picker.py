"""The picker: a full-screen list of sessions, which narrows as the user types.

Only a command that opens it imports this module, and with it prompt_toolkit.
"""

import os
import sqlite3
import sys
from functools import partial

from prompt_toolkit import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import BufferControl, Dimension, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.layout.processors import BeforeInput
from prompt_toolkit.output import create_output
from rich.cells import set_cell_size

from rolloutd import clock
from rolloutd.cli.output import short_ids
from rolloutd.errors import UsageError
from rolloutd.search.filters import Filter
from rolloutd.search.passages import Kind
from rolloutd.search.query import parse_query, split_query
from rolloutd.search.ranking import Match, Searcher, Wanted
from rolloutd.text import printable, project_name, shorten
from rolloutd.units import format_duration

_MOST_RESULTS = 24
_SPEAKERS = {Kind.PROMPT: "you", Kind.REPLY: "agent"}
_STEPS = {"up": -1, "c-p": -1, "down": 1, "c-n": 1, "pageup": -10, "pagedown": 10}


class Choices:
    """The sessions that fit what has been typed so far, and the one that is selected."""

    def __init__(self, searcher: Searcher, wanted: Wanted) -> None:
        self._searcher, self._wanted, is_here = searcher, wanted, Filter(project=os.getcwd()).takes
        self._recent = sorted(searcher.recent(wanted), key=lambda each: not is_here(each.summary))
        self._query, self.found, self.selected = "", self._recent, 0

    def narrow_to(self, query: str) -> None:
        if query != self._query:
            self._query, self.selected = query, 0
            self.found = self._search(query) if query.strip() else self._recent

    def _search(self, query: str) -> list[Match]:
        try:
            terms = parse_query(split_query(query))
            results = self._searcher.find(terms, self._wanted, _MOST_RESULTS, is_being_typed=query[-1] != " ")
        except (UsageError, sqlite3.OperationalError):  # Another command may be rewriting the index.
            return []
        return [*results.matches, *results.near]

    def move(self, step: int) -> None:
        self.selected = max(0, min(self.selected + step, len(self.found) - 1))

    @property
    def current(self) -> Match | None:
        return self.found[self.selected] if self.found else None

    def rows(self, width: int, height: int) -> StyleAndTextTuples:
        first = max(0, self.selected - height + 1)
        shown, now = self.found[first : first + height], clock.now()
        lines: StyleAndTextTuples = []
        for at, each in enumerate(shown, first):
            age, project = (
                format_duration(now - each.summary.mtime),
                printable(project_name(each.summary.project)),
            )
            mark, title = ">" if at == self.selected else " ", each.summary.title
            row = f"{mark} {age:>5}  {set_cell_size(project, 14)}  {title}"
            lines.append(
                ("reverse" if at == self.selected else "", set_cell_size(printable(row), width) + "\n")
            )
        return lines or [("", "  No session has these words." if self._query else "  There are no sessions.")]

    def preview(self) -> StyleAndTextTuples:
        if not (match := self.current):
            return []
        missing = f"  (no {', '.join(match.missing)})" if match.missing else ""
        heading = f"{short_ids([match.id])[0]}  {match.summary.profile}  {match.summary.project}{missing}"
        lines: StyleAndTextTuples = [("bold", f"{printable(heading)}\n")]
        for each in self._searcher.passages_near(match, 3):
            text = match.snippet if match.part and len(lines) == 1 else shorten(each.text, 200)
            lines += [("bold", f"{_SPEAKERS.get(each.kind, 'tool')}: "), ("", f"{printable(text)}\n")]
        return lines


def pick(searcher: Searcher, wanted: Wanted, query: str, verb: str) -> tuple[Match, str] | None:
    """Return the session that the user chooses with what they typed, or None if they leave.

    It draws on standard error.
    """
    choices, typed, keys = (
        Choices(searcher, wanted),
        Buffer(document=Document(query), multiline=False),
        KeyBindings(),
    )
    output = create_output(sys.stderr)

    def preview_height() -> int:
        return output.get_size().rows * 2 // 5

    def rows() -> StyleAndTextTuples:
        size = output.get_size()
        return choices.rows(size.columns - 1, max(1, size.rows - preview_height() - 3))

    def move(step: int, _: KeyPressEvent) -> None:
        choices.narrow_to(typed.text)
        choices.move(step)

    def choose(event: KeyPressEvent) -> None:
        choices.narrow_to(typed.text)
        if choices.current:
            event.app.exit(result=choices.current)

    for key, step in _STEPS.items():
        keys.add(key)(partial(move, step))
    keys.add("enter")(choose)
    for key in ("escape", "c-c", "c-d"):
        keys.add(key, eager=True)(lambda event: event.app.exit())
    screen = HSplit(
        [
            Window(BufferControl(typed, [BeforeInput("Search: ", "bold")]), height=1),
            Window(FormattedTextControl(rows)),
            Window(height=1, char="-"),
            Window(
                FormattedTextControl(choices.preview),
                height=lambda: Dimension.exact(preview_height()),
                wrap_lines=True,
            ),
            Window(
                FormattedTextControl(f"Type to search. Up and Down choose, Enter {verb}, Esc leaves."),
                height=1,
            ),
        ]
    )
    application = Application[Match | None](
        Layout(screen),
        key_bindings=keys,
        full_screen=True,
        output=output,
        # Keys that come faster than the screen is drawn share one search.
        before_render=lambda _: choices.narrow_to(typed.text),
    )
    application.ttimeoutlen = 0.05  # So long it waits after Esc, for the rest of an arrow key's sequence.
    return (match, typed.text) if (match := application.run()) else None

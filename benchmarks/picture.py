"""Draws docs/picker.svg: the real picker in a terminal, on a generated history."""

import os
from html import escape
from itertools import groupby
from pathlib import Path

import pyte

from tests.support.agent_homes import claude_says, jsonl
from tests.support.logs import DAY, write_log
from tests.support.terminal import Terminal

ROWS, COLUMNS, CELL, LINE, MARGIN = 13, 80, 8.4, 19, 14
INK, PAPER = "#d8dee9", "#1f2430"
# These are days ago, project, prompt and answer.
CHATS = [
    (1, "shop", "Why is the checkout slow on Mondays?", "The weekly report locks the orders table."),
    (
        3,
        "billing",
        "Add a QR code to the invoice PDF",
        "The PDF now has the code that a Swiss invoice needs.",
    ),
    (9, "shop", "Email the invoice after a refund", "Swiss customers now get the invoice in their language."),
    (12, "blog", "Move the comments to SQLite", "Done, and the old ones are imported."),
    (51, "shop", "Round Swiss invoices to 5 cents", "Totals in CHF now round to 0.05, and VAT comes first."),
    (74, "billing", "Which VAT rate goes on an invoice to Bern?", "The standard Swiss rate, 8.1%."),
]


def write_history():
    for number, (days, project, *said) in enumerate(CHATS):
        lines = (
            claude_says(role, text, role) for role, text in zip(("user", "assistant"), said, strict=True)
        )
        name = f"{0x52595DAF + 0x1F3D5B79 * number & 0xFFFFFFFF:08x}-49fb-4c36-92a3-b18104a7f007"
        log = Path.home() / f".claude/projects/-home-me-code-{project}/{name}.jsonl"
        write_log(log, jsonl(*(each | {"cwd": f"/home/me/code/{project}"} for each in lines)), days * DAY)


def screen_after(typed):
    screen = pyte.Screen(COLUMNS, ROWS)
    with Terminal("resume", rows=ROWS) as terminal:
        terminal.expect("Esc leaves")
        terminal.type(typed)
        terminal.wait_until_still()
        pyte.Stream(screen).feed(terminal.shown)
    return screen


def shapes(screen):
    for row in range(ROWS):
        column, top = 0, MARGIN + row * LINE
        cells = (screen.buffer[row][each] for each in range(COLUMNS))
        for (is_reversed, is_bold), run in groupby(cells, lambda cell: (cell.reverse, cell.bold)):
            text, left = "".join(each.data for each in run), MARGIN + column * CELL
            column += len(text)
            if is_reversed:
                size = f'width="{len(text) * CELL:.1f}" height="{LINE}"'
                yield f'<rect x="{left:.1f}" y="{top}" {size} fill="{INK}"/>'
            if text := text.rstrip():
                looks = f'fill="{PAPER if is_reversed else INK}"' + ' font-weight="bold"' * is_bold
                place = f'x="{left:.1f}" y="{top + 14}" textLength="{len(text) * CELL:.1f}"'
                yield f"<text {place} {looks}>{escape(text).replace(' ', '&#160;')}</text>"


def run(bench):
    os.environ["XDG_CACHE_HOME"] = str(bench.root / "picture-cache")
    write_history()
    screen, picture = screen_after("swiss invoise"), Path(__file__).parents[1] / "docs/picker.svg"
    size = f'width="{COLUMNS * CELL + 2 * MARGIN:.0f}" height="{ROWS * LINE + 2 * MARGIN}"'
    font = 'font-family="monospace" font-size="14"'
    start = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>',
        f'<rect {size} rx="8" fill="{PAPER}"/>',
    ]
    picture.write_text("\n".join([*start, *shapes(screen), "</svg>\n"]))
    print("\n".join(screen.display))

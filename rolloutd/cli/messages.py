"""Prints a message, for a terminal or as Markdown."""

import re

from rolloutd.cli.output import emit, say, styled
from rolloutd.conversation.messages import Message
from rolloutd.conversation.tokens import Tokens
from rolloutd.text import printable, printable_lines, shorten, to_json

_COLOURS = {"user": "green", "assistant": "blue", "error": "red"}
_FOLDED_WIDTH = 100


def format_tokens(tokens: Tokens | None) -> str:
    counts = tokens._asdict().items() if tokens else ()
    return ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in counts if count)


def _details(message: Message) -> str:
    thread = message.thread if message.thread != "main_turn" else ""
    return " · ".join(
        filter(None, [f"line {message.line}", thread, message.time, format_tokens(message.tokens)])
    )


def _parts(message: Message) -> list[tuple[str | None, str]]:
    """Each with the label that it is folded under, or None for what is never folded."""
    calls: list[tuple[str | None, str]] = [
        (f"→ {each['name']}", each["input"] if isinstance(each["input"], str) else to_json(each["input"]))
        for each in message.tool_calls
    ]
    thinking = [("thinking:", message.thinking)] if message.thinking else []
    if message.role in ("tool", "system", "bashExecution"):
        return [*thinking, *calls, ("", message.text)]
    return [*thinking, (None, message.text), *calls] if message.text else [*thinking, *calls]


def _lines(text: str) -> str:
    return printable_lines(text.replace("\r\n", "\n").rstrip())


def say_message(message: Message, *, full: bool, prefix: str = "") -> None:
    role = styled(prefix + message.role, bold=True, fg=_COLOURS.get(message.role))
    emit(f"{role}  {styled(_details(message), dim=True)}".rstrip())
    for label, text in _parts(message):
        if full or label is None:
            emit("  " + _lines(f"{label} {text}" if label else text).replace("\n", "\n  "))
        else:
            size = f" ({len(text):,} characters)" if len(text) > _FOLDED_WIDTH else ""
            say("  " + f"{label} {shorten(text, _FOLDED_WIDTH)}{size}".lstrip(), dim=True)
    say()


def as_plain_markdown(text: str) -> str:
    """For a title or a name, in which nothing is markup."""
    return re.sub(r"[\\`*<>\[\]&#~]|(?<!\w)_|_(?!\w)", r"\\\g<0>", printable(text))


def say_markdown(message: Message, *, full: bool) -> None:
    emit(f"## {as_plain_markdown(message.role.capitalize())}\n\n*{as_plain_markdown(_details(message))}*\n")
    for label, text in _parts(message):
        if label is None:
            emit(f"{_lines(text)}\n")
        elif message.role == "system" and not full:
            emit(f"({len(text):,} characters; --full includes them)\n")
        else:
            fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
            if label:
                emit(f"{as_plain_markdown(label)}\n")
            emit(f"{fence}\n{_lines(text)}\n{fence}\n")

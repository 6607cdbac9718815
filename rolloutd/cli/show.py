"""The `show` command, which prints a conversation for a terminal or as Markdown."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING

import click

from rolloutd.actions.show import around, as_dialogue, messages_of
from rolloutd.agents.conversation.messages import LEFT_OUT, NOT_JSON, TOO_LONG, Message, Responses
from rolloutd.agents.conversation.tokens import Tokens
from rolloutd.cli.options import Range, catalog, complete_session, lines_option, log_named
from rolloutd.cli.output import complain, emit, paged, say, say_json, styled
from rolloutd.errors import NoSuchNameError, RefusedError
from rolloutd.log.reading.glance import title_of
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.reader import History
from rolloutd.text import plural, printable, printable_lines, shorten, to_json

if TYPE_CHECKING:
    from rolloutd.log.redactor import Redactor


_COLOURS = {"user": "green", "assistant": "blue", "error": "red"}
_FOLDED_WIDTH = 100
_KINDS_NAMED = 5


class Secrets:
    """Masks likely secrets. It searches the whole session first, since only a later line may label a key."""

    def __init__(self, history: History, *, masks: bool, is_required: bool) -> None:
        """Find the secrets if `masks` is set. A missing detector is only noted, unless `is_required`."""
        self._messages, self._unchecked = 0, ""
        self._redactor: Redactor | None = None
        if masks:
            from rolloutd.actions.secrets import redactor_for_history  # slow to import

            try:
                self._redactor = redactor_for_history(history)
            except RefusedError as error:
                if is_required:
                    raise
                self._unchecked = f"it was not checked for secrets. {error}"

    def in_title(self, title: str) -> str:
        return self._redactor.hidden_in_title(title) if self._redactor else title

    def look_at(self, message: Message) -> None:
        said = [message.text, message.thinking, message.tool_calls]
        if self._redactor and (masked := self._redactor.applied_within(said)) != said:
            self._messages += 1
            message.text, message.thinking, message.tool_calls = masked

    def notes(self) -> Iterator[str]:
        count = plural(self._messages, "message")
        if self._unchecked:
            yield self._unchecked
        elif self._messages:
            yield f"masked likely secrets in {count}. No rule knows every kind, so read it over"


def format_tokens(tokens: Tokens | None) -> str:
    counts = tokens._asdict().items() if tokens else ()
    return ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in counts if count)


def _details(message: Message) -> str:
    thread = message.thread if message.thread != "main_turn" else ""
    return " · ".join(
        filter(
            None,
            [
                f"line {message.line}",
                thread,
                "abandoned branch" * message.is_abandoned,
                message.time,
                format_tokens(message.tokens),
            ],
        )
    )


def _parts(message: Message) -> list[tuple[str | None, str]]:
    """Return a message's texts, each with the label that it is folded under, or None if it never is."""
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
    """Escape a title or a name, so that nothing in it is read as Markdown."""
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


@click.command()
@click.argument("session", nargs=-1, metavar="[SESSION | WORDS...]", shell_complete=complete_session)
@lines_option
@click.option(
    "--around", "near", type=click.IntRange(1), metavar="LINE", help="Only the turns near this line."
)
@click.option("--dialogue", is_flag=True, help="Only what was typed and answered, with no tools or thinking.")
@click.option("--main", "only_main", is_flag=True, help="Leave out subagents, and requests for titles.")
@click.option("--full", is_flag=True, help="Unfold thinking, tool calls and tool results.")
@click.option("--markdown", is_flag=True, help="Print Markdown. --full adds the system prompts.")
@click.option(
    "--redact/--no-redact",
    default=None,
    help="Mask likely secrets, as --markdown does by default, or print the exact text.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one message a line, as JSON, unfolded.")
def show(
    session: tuple[str, ...],
    lines: Range | None,
    near: int | None,
    dialogue: bool,
    only_main: bool,
    full: bool,
    markdown: bool,
    redact: bool | None,
    as_json: bool,
) -> None:
    """Print the conversation, each message once.

    Name a session, or give some words as for `resume`. A terminal gets it through the pager.

    \b
    Examples:
      rolloutd show swiss invoice --dialogue
      rolloutd show 3f2a --around 120
      rolloutd show 'login bug' --main --markdown > login.md
      rolloutd show 3f2a --json | jq -r 'select(.role == "user").text'
    """
    if markdown and as_json:
        raise click.UsageError("Give --markdown or --json, not both.")
    shown, responses, omissions = 0, Responses(), _Omissions()
    notes: list[str] = []
    with _log_meant(session).history() as history, nullcontext() if as_json else paged():
        source = history.view.names.source
        secrets = Secrets(history, masks=markdown if redact is None else redact, is_required=bool(redact))
        if markdown:
            say(f"# {as_plain_markdown(secrets.in_title(title_of(history)) or source.name)}")
            say()
        chosen = _within(messages_of(history), lines)
        for message in around(chosen, near) if near else chosen:
            if message.role == LEFT_OUT or (only_main and message.is_aside):
                omissions.add(message)
                continue
            responses.add(message)
            if not (said := as_dialogue(message) if dialogue else message):
                continue
            shown, message = shown + 1, said
            secrets.look_at(message)
            if as_json:
                say_json(message.to_json(), one_line=True)
            elif markdown:
                say_markdown(message, full=full)
            else:
                say_message(message, full=full)
        if shown and not as_json:
            say(
                " · ".join(filter(None, [plural(shown, "message"), format_tokens(responses.total)])),
                bold=True,
            )
        notes = [*history.warnings(), *omissions.notes(), *secrets.notes()]
        if not shown and lines and lines[0] > history.count_lines():
            notes.append(f"it has only {plural(history.count_lines(), 'line')}")
        elif not (shown or omissions.asides):
            notes.append(
                f"no messages were recognised{' there' if lines else ''}. `rolloutd cat` prints its lines"
            )
    for note in notes:
        complain(f"{source}: {note}.")


def _log_meant(words: tuple[str, ...]) -> Log:
    """Return the log of a session that is named by its path, id or title, or else found by its words."""
    if len(words) == 1:
        is_path = "/" in words[0] or ".jsonl" in words[0]
        with suppress(*[NoSuchNameError] * (not is_path)):
            return log_named(words[0])
    from rolloutd.cli.choosing import choose_session  # A session that is named needs no index.

    return choose_session(catalog(), words, lambda _: True, "show").session.log


def _within(messages: Iterator[Message], lines: Range | None) -> Iterator[Message]:
    """Yield the messages on these lines.

    It reads from line 1, since only that tells what is new in a line.
    """
    first, last = lines or (1, None)
    for message in messages:
        if last is None or message.line <= last:
            if message.line >= first:
                yield message
        elif message.role != LEFT_OUT:  # those do not wait their turn
            return


class _Omissions:
    def __init__(self) -> None:
        self._kinds, self.asides = Counter[str](), 0
        self._first_line: dict[str, int] = {}

    def add(self, message: Message) -> None:
        if message.role != LEFT_OUT:
            self.asides += 1
            return
        self._kinds[message.text] += 1
        self._first_line.setdefault(message.text, message.line)

    def notes(self) -> Iterator[str]:
        kinds = self._kinds.copy()
        for why in (TOO_LONG, NOT_JSON):
            if count := kinds.pop(why, 0):
                line, more = self._first_line[why], f", like {count - 1:,} more" if count > 1 else ""
                yield f"line {line} is left out: it is {why}{more}. `rolloutd cat --lines {line}` prints it"
        if kinds:
            named = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(_KINDS_NAMED))
            more = ", …" if len(kinds) > _KINDS_NAMED else ""
            yield f"left out {plural(kinds.total(), 'line')} with no new message to show ({named}{more})"
        if self.asides:
            yield f"--main left out {plural(self.asides, 'message')}"

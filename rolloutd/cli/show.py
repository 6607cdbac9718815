import click

from rolloutd.cli.options import locations, session_argument, source_for
from rolloutd.cli.output import complain, emit, say, say_json, styled
from rolloutd.history.reader import History
from rolloutd.profiles.messages import Message
from rolloutd.text import plural, printable_lines, shorten, to_json

_COLOURS = {"user": "green", "assistant": "blue", "error": "red"}
_FOLDED_WIDTH = 100


@click.command()
@session_argument
@click.option("--full", is_flag=True, help="Unfold thinking, tool calls and tool results.")
@click.option("--json", "as_json", is_flag=True, help="Print one message a line, as JSON, unfolded.")
@locations
def show(session: str, full: bool, as_json: bool) -> None:
    """Print the conversation, each message once.

    \b
    Examples:
      rolloutd show 3f2a | less
      rolloutd show 3f2a --json | jq -r 'select(.role == "user").text'
    """
    shown = 0
    totals: dict[str, int] = {}
    with History(source_for(session)) as history:
        for message in history.profile().messages(history.lines()):
            shown += 1
            message.line += history.first.lines
            for name, count in _tokens(message).items():
                totals[name] = totals.get(name, 0) + count
            if as_json:
                say_json(message.to_json(), one_line=True)
            else:
                _say_message(message, full)
        if not shown:
            complain(
                f"{history.view.names.source}: no messages were recognised. `rolloutd cat` prints its lines."
            )
        elif not as_json:
            say(" · ".join(filter(None, [plural(shown, "message"), _spell_tokens(totals)])), bold=True)


def _tokens(message: Message) -> dict[str, int]:
    return {
        name: count
        for name, count in (message.usage or {}).items()
        if type(count) is int and abs(count) < 1 << 62
    }


def _spell_tokens(tokens: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in tokens.items())


def _say_message(message: Message, full: bool) -> None:
    thread = message.thread if message.thread != "main_turn" else ""
    details = " · ".join(
        filter(None, [f"line {message.line}", thread, message.time, _spell_tokens(_tokens(message))])
    )
    emit(f"{styled(message.role, bold=True, fg=_COLOURS.get(message.role))}  {styled(details, dim=True)}")
    if message.thinking:
        _say_folded("thinking:", message.thinking, full)
    if message.role in ("tool", "system"):
        _say_folded("", message.text, full)
    elif message.text:
        _say_text(message.text)
    for call in message.tool_calls:
        arguments = call["input"] if isinstance(call["input"], str) else to_json(call["input"])
        _say_folded(f"→ {call['name']}", arguments, full)
    say()


def _say_text(text: str) -> None:
    emit("  " + printable_lines(text.replace("\r\n", "\n").rstrip()).replace("\n", "\n  "))


def _say_folded(label: str, text: str, full: bool) -> None:
    if full:
        _say_text(f"{label} {text}".lstrip())
    else:
        size = f" ({len(text):,} characters)" if len(text) > _FOLDED_WIDTH else ""
        say("  " + f"{label} {shorten(text, _FOLDED_WIDTH)}{size}".lstrip(), dim=True)

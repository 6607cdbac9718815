from collections import Counter
from collections.abc import Iterator

import click

from rolloutd.cli.masking import Secrets
from rolloutd.cli.messages import as_plain_markdown, format_tokens, say_markdown, say_message
from rolloutd.cli.options import Range, lines_option, log_named, session_argument
from rolloutd.cli.output import complain, say, say_json
from rolloutd.conversation.messages import LEFT_OUT, NOT_JSON, TOO_LONG, Message
from rolloutd.conversation.tokens import Responses
from rolloutd.history.reader import History
from rolloutd.history.title import title_of
from rolloutd.text import plural

_KINDS_NAMED = 5


@click.command()
@session_argument
@lines_option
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
    session: str,
    lines: Range | None,
    only_main: bool,
    full: bool,
    markdown: bool,
    redact: bool | None,
    as_json: bool,
) -> None:
    """Print the conversation, each message once.

    \b
    Examples:
      rolloutd show 3f2a | less
      rolloutd show 'login bug' --main --markdown > login.md
      rolloutd show 3f2a --json | jq -r 'select(.role == "user").text'
    """
    if markdown and as_json:
        raise click.UsageError("Give --markdown or --json, not both.")
    shown, responses, omissions = 0, Responses(), _Omissions()
    with log_named(session).history() as history:
        source = history.view.names.source
        secrets = Secrets(history, masks=markdown if redact is None else redact, is_required=bool(redact))
        if markdown:
            say(f"# {as_plain_markdown(secrets.in_title(title_of(history)) or source.name)}")
            say()
        for message in _within(history, lines):
            if message.role == LEFT_OUT or (only_main and message.is_aside):
                omissions.add(message)
                continue
            shown += 1
            responses.add(message)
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


def _within(history: History, lines: Range | None) -> Iterator[Message]:
    """From line 1 on, since only that tells what is new in a line."""
    first, last = lines or (1, None)
    for message in history.messages():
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

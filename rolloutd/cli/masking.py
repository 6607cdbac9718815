"""Masks the likely secrets in what `show` prints."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rolloutd.conversation.messages import Message
from rolloutd.errors import RefusedError
from rolloutd.history.reader import History
from rolloutd.text import plural

if TYPE_CHECKING:
    from rolloutd.redaction.redactor import Redactor


class Secrets:
    """The whole session is searched first, since a key may be known only by its label on a later line."""

    def __init__(self, history: History, *, masks: bool, is_required: bool) -> None:
        """Unless masking `is_required`, a missing detector only gives a note."""
        self._messages, self._unchecked = 0, ""
        self._redactor: Redactor | None = None
        if masks:
            from rolloutd.operations.find_secrets import redactor_for_history  # slow to import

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

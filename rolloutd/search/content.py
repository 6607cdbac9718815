"""Reads a whole log for the index: what was said in it, and what each response cost."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from rolloutd.agents.conversation.messages import LEFT_OUT, NOT_JSON, TOO_LONG, Message, Responses
from rolloutd.agents.conversation.prompts import typed_in
from rolloutd.jsonline import as_list, as_text, load_object
from rolloutd.log.reading.reader import History
from rolloutd.search.query import normalised
from rolloutd.text import plural

_NAMING_KEYS = (
    "command",
    "cmd",
    "file_path",
    "filePath",
    "path",
    "paths",
    "notebook_path",
    "filename",
    "url",
)
_LONGEST_COMMAND = 1000  # beyond that it is a file's content


class Content(NamedTuple):
    prose: str  # one line for each message, command or file name
    searches: list[str]  # the commands by which it has run rolloutd's own search
    responses: Responses
    warnings: list[str]
    began: str  # This is the time of its first line that it has not copied from another session.


def read_content(history: History, session: str, *, with_prose: bool) -> Content:
    """Read a log of the session that its agent knows by this id."""
    began = ""
    said, searches, responses, unread = dict[str, None](), list[str](), Responses(), Counter[str]()
    for message in history.messages():
        responses.add(message)
        began = began or (message.time if message.origin in ("", session) else "")
        if message.role == LEFT_OUT and message.text in (TOO_LONG, NOT_JSON):
            unread[message.text] += 1
        for text in _said_in(message) if with_prose else ():
            said[text.replace("\n", " ")] = None
            if (
                message.tool_calls
                and "rolloutd" in text
                and re.search(r"rolloutd\b.*\b(search|resume|grep)\b", text)
            ):
                searches.append(normalised(text))
    uncounted = [f"{plural(count, 'line')} not counted: {why}" for why, count in unread.items()]
    return Content(
        normalised("\n".join(filter(None, said))),
        searches,
        responses,
        [*history.warnings(), *uncounted],
        began,
    )


def _said_in(message: Message) -> Iterator[str]:
    if message.role in ("user", "assistant"):
        yield typed_in(message.text) if message.role == "user" else message.text
    for call in message.tool_calls:
        yield from (each[:_LONGEST_COMMAND] for each in _named_in(call["input"]))


def _named_in(given: object) -> list[str]:
    """A tool's input is an object, the JSON of one, a patch, or a bare command."""
    if isinstance(given, str):
        if given.startswith("*** Begin Patch"):
            return re.findall(r"(?m)^\*\*\* (?:\w+ File|Move to): (.*)", given)
        given = load_object(given.encode(errors="replace"), exact=False) or {"command": given}
    values = (given.get(key) for key in _NAMING_KEYS) if isinstance(given, dict) else ()
    return [as_text(each) or " ".join(map(as_text, as_list(each))) for each in values if each]

"""Reads a whole log for the index: what was said in it, and what each response cost."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from rolloutd.agents.conversation.messages import LEFT_OUT, NOT_JSON, TOO_LONG, Message, Responses
from rolloutd.agents.conversation.prompts import typed_in
from rolloutd.jsonline import as_list, as_text, load_object
from rolloutd.log.reading.reader import History
from rolloutd.search.passages import Kind, Passage
from rolloutd.search.query import normalised
from rolloutd.text import plural

_COMMAND_KEYS = ("command", "cmd")
_FILE_KEYS = ("file_path", "filePath", "path", "paths", "notebook_path", "filename", "url")
_LONGEST_COMMAND = 1000  # A command is cut off here, since the rest is likely a file's content.
_LONGEST_PASSAGE = 32 << 10  # A longer message is cut into several passages.
_ERRORS_A_RESULT, _LONGEST_ERROR = 5, 200
_LOOKED_THROUGH = 16 << 10  # Errors are sought in so many characters at each end of a tool's result.
_TROUBLE = (b"error", b"exception", b"fatal", b"fail", b"panic", b"denied", b"not found")
# Source code that a tool has printed names errors too. It mostly has line numbers, or ends in punctuation.
_SOURCE_CODE = re.compile(r"\s*(\d+[→\t:-]|\S+[:-]\d+[:-]\s{2}|[+-]\s|//|#|\*)|.*[{(\[,;]\s*$")


class Content:
    """Reads a log's passages, and gathers along the way what its responses cost.

    The log is read once, as a stream, so the attributes are complete only when `passages` has run to its end.
    """

    def __init__(self, history: History, session: str) -> None:
        """Prepare to read a log. `session` is the id by which the log's agent knows its session."""
        self._history, self._session, self._unread = history, session, Counter[str]()
        self.responses = Responses()
        self.searches: list[str] = []  # These are the commands in the log that ran rolloutd's own search.
        self.began = ""  # This is the time of the first line that was not copied from another session.

    def passages(self) -> Iterator[Passage]:
        """Yield each distinct thing that was said, run, touched or reported as an error."""
        seen = set[int]()
        for message in self._history.messages():
            self.responses.add(message)
            self.began = self.began or (message.time if message.origin in ("", self._session) else "")
            if message.role == LEFT_OUT:
                if message.text in (TOO_LONG, NOT_JSON):
                    self._unread[message.text] += 1
                continue
            for kind, text in _said_in(message):
                if text and hash(text) not in seen:
                    seen.add(hash(text))
                    if kind == Kind.COMMAND and re.search(r"rolloutd\b.*\b(search|resume|grep)\b", text):
                        self.searches.append(normalised(text))
                    yield from (Passage(message.line, kind, each) for each in _pieces(normalised(text)))

    def warnings(self) -> list[str]:
        uncounted = (f"{plural(count, 'line')} not counted: {why}" for why, count in self._unread.items())
        return [*self._history.warnings(), *uncounted]


def _pieces(text: str) -> Iterator[str]:
    text, at = text.replace("\n", " "), 0
    while at < len(text):
        end = at + _LONGEST_PASSAGE
        end = (end < len(text) and text.rfind(" ", at, end) + 1) or end
        yield text[at:end]
        at = end


def _said_in(message: Message) -> Iterator[tuple[Kind, str]]:
    if message.role == "user":
        yield Kind.PROMPT, typed_in(message.text)
    elif message.role == "assistant":
        yield Kind.REPLY, message.text
    elif message.role in ("tool", "error"):
        yield from ((Kind.ERROR, each) for each in _errors_in(message.text))
    for call in message.tool_calls:
        yield from ((kind, each[:_LONGEST_COMMAND]) for kind, each in _named_in(call["input"]))


def _errors_in(output: str) -> Iterator[str]:
    """Return the first few lines of a tool's output that look like errors."""
    if output.startswith('{"output":'):  # Older versions of Codex wrap it so.
        output = as_text((load_object(output.encode(errors="replace"), exact=False) or {}).get("output"))
    if len(output) > 2 * _LOOKED_THROUGH:
        output = f"{output[:_LOOKED_THROUGH]}\n{output[-_LOOKED_THROUGH:]}"
    lowered, starts = output.encode(errors="replace").lower(), set[int]()
    for word in _TROUBLE:
        at = found = 0
        while found < 4 * _ERRORS_A_RESULT and (at := lowered.find(word, at)) >= 0:
            starts.add(lowered.rfind(b"\n", 0, at) + 1)
            at, found = lowered.find(b"\n", at) % (len(lowered) + 1), found + 1
    data = output.encode(errors="replace") if starts else b""
    lines = (
        data[at : at + 4 * _LONGEST_ERROR].partition(b"\n")[0].decode(errors="ignore")
        for at in sorted(starts)
    )
    errors = (each.strip()[:_LONGEST_ERROR] for each in lines if not _SOURCE_CODE.match(each))
    return islice(errors, _ERRORS_A_RESULT)


def _named_in(given: object) -> list[tuple[Kind, str]]:
    """Return the commands and files that a tool's input names.

    The input may be an object, the JSON of one, a patch or a bare command.
    """
    if isinstance(given, str):
        if given.startswith("*** Begin Patch"):
            return [
                (Kind.FILE, each) for each in re.findall(r"(?m)^\*\*\* (?:\w+ File|Move to): (.*)", given)
            ]
        given = load_object(given.encode(errors="replace"), exact=False) or {"command": given}
    if not isinstance(given, dict):
        return []
    return [
        (kind, as_text(value) or " ".join(map(as_text, as_list(value))))
        for kind, keys in ((Kind.COMMAND, _COMMAND_KEYS), (Kind.FILE, _FILE_KEYS))
        for key in keys
        if (value := given.get(key))
    ]

"""Works out which secrets are to be redacted: those that the user gives, or the likely ones in sessions."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from rolloutd.catalog.sessions import Session
from rolloutd.errors import RolloutdError, UsageError, about
from rolloutd.heartbeat import Progress
from rolloutd.log.masks import SHORTEST
from rolloutd.log.reading.contents import novel_text
from rolloutd.log.reading.reader import History
from rolloutd.log.redactor import Redactor
from rolloutd.search.detector import Detector, Likely

LONGEST, MOST = 16_384, 1000
MOST_BYTES = 1 << 20

_BLOCK = r"-----BEGIN [^\n]*-----\n.*?\n-----END [^\n]*-----"
_BODY_LINE = re.compile(r"^[A-Za-z0-9+/=]{16,}$", re.MULTILINE)


def is_inside_a_block(text: str) -> bool:
    """Return whether the text has the BEGIN line of a key whose END line is yet to come."""
    return text.count("-----BEGIN ") > text.count("-----END ")


def secrets_in(data: bytes, where: str) -> list[str]:
    """Return the distinct secrets in the user's input: one a line, or a whole key from BEGIN to END.

    Raise if the input or any secret is unfit. The error names the input as `where`, and never quotes a
    secret.
    """
    if len(data) > MOST_BYTES:
        raise UsageError(f"{where}: this is over 1 MiB. Give only the secrets, one a line.")
    try:
        text = "\n".join(line.strip() for line in re.split("\r\n?|\n", data.decode("utf-8-sig")))
    except UnicodeDecodeError as error:
        raise UsageError(f"{where}: byte {error.start} is not UTF-8. Save it as UTF-8.") from None
    if is_inside_a_block(text):
        raise UsageError(f"{where}: a key has its BEGIN line, but no END line. Give all of it.")
    found = list(re.finditer(f"{_BLOCK}|[^\n]+", text, re.DOTALL))
    if not found:
        raise UsageError(f"{where}: the secret is empty. Give one a line.")
    if len(found) > MOST:
        raise UsageError(f"{where}: it has over {MOST:,} secrets. Give fewer at a time.")
    for each in found:
        if reason := why_unfit(each[0]):
            line = text.count("\n", 0, each.start()) + 1
            raise UsageError(f"{where}: the secret on line {line} {reason}.")
    return list(dict.fromkeys(each[0] for each in found))


def why_unfit(secret: str) -> str:
    """Return why this text cannot be redacted as a secret, or "" if it can."""
    if len(secret) < SHORTEST:
        return f"is shorter than {SHORTEST} characters, so other text would match it too. Give more of it"
    if len(secret) > LONGEST:
        return f"is longer than {LONGEST:,} characters. Give it in shorter lines"
    redactor = Redactor([secret])
    if redactor.applied_to(secret) == secret:
        return "reads like one that is redacted already, or is all quotes and backslashes. Check it"
    return ""


def redactor_for(secrets: list[str]) -> Redactor:
    """Return a redactor for these secrets, and for each line in the body of a key of several lines.

    Those lines count on their own because a tool may print a key with its lines numbered or indented.
    """
    lines = (line for each in secrets if "\n" in each for line in _BODY_LINE.findall(each))
    return Redactor(list(dict.fromkeys([*secrets, *lines])))


@dataclass
class Findings:
    """The likely secrets that a search found, each with the sessions that hold it."""

    searched: int
    sessions: dict[Likely, list[Session]] = field(default_factory=dict)  # the sessions that hold each secret
    errors: list[Exception] = field(default_factory=list)

    def to_json(self) -> list[dict[str, object]]:
        return [
            {"kind": each.kind, "masked": each.masked, "sessions": [one.log.source for one in sessions]}
            for each, sessions in self.sessions.items()
        ]


def likely_in(history: History, detector: Detector) -> list[Likely]:
    """Return the distinct likely secrets in a log's history."""
    return _whole(each for batch in novel_text(history) for each in detector.find(batch))


def _whole(found: Iterable[Likely]) -> list[Likely]:
    """Return the distinct secrets, without those that are only a part of another.

    A key that was streamed, or that the end of a batch has cut, also turns up in part.
    """
    distinct = {each.value: each for each in found}
    return [
        each for value, each in distinct.items() if not any(value in other != value for other in distinct)
    ]


def redactor_of(found: Iterable[Likely]) -> Redactor:
    """Return a redactor for secrets that the detector has found."""
    return redactor_for([each.value for each in found])


def redactor_for_history(history: History) -> Redactor | None:
    """Return a redactor for the likely secrets in a history, or None if it has none.

    The parsed messages are searched too, since they join what was streamed in fragments.
    """
    detector = Detector()
    said = (f"{each.text}\n{each.thinking}".encode(errors="replace") for each in history.messages())
    found = [*likely_in(history, detector), *(each for text in said for each in detector.find(text))]
    return redactor_of(_whole(found)) if found else None


def find_secrets(sessions: Sequence[Session], progress: Progress) -> Findings:
    """Search the sessions for likely secrets. A log that cannot be read is noted in the result's errors."""
    detector, findings = Detector(), Findings(sum(each.is_conversation for each in sessions))
    # A secret's kind may depend on the words around it, so the first one that was seen is used.
    first_seen: dict[str, Likely] = {}
    with progress("Searching", len(sessions)) as heartbeat:
        for session in sessions:
            found = []
            for log in session.logs:
                try:
                    with about(log.source), log.history() as history:
                        found += likely_in(history, detector)
                except (OSError, RolloutdError) as error:
                    findings.errors.append(error)
            for each in _whole(found):
                findings.sessions.setdefault(first_seen.setdefault(each.value, each), []).append(session)
            heartbeat(1)
    findings.sessions = dict(sorted(findings.sessions.items(), key=lambda item: item[0].kind.casefold()))
    return findings

"""Lists the likely secrets in sessions. Read-only."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from rolloutd.errors import RolloutdError, about
from rolloutd.heartbeat import Progress
from rolloutd.history.novelty import novel_text
from rolloutd.history.reader import History
from rolloutd.redaction.detector import Detector, Likely
from rolloutd.redaction.given import redactor_for
from rolloutd.redaction.redactor import Redactor
from rolloutd.sessions.session import Session


@dataclass
class Findings:
    searched: int
    sessions: dict[Likely, list[Session]] = field(default_factory=dict)  # that hold each
    errors: list[Exception] = field(default_factory=list)

    def to_json(self) -> list[dict[str, object]]:
        return [
            {"kind": each.kind, "masked": each.masked, "sessions": [one.log.source for one in sessions]}
            for each, sessions in self.sessions.items()
        ]


def likely_in(history: History, detector: Detector) -> list[Likely]:
    return _whole(each for batch in novel_text(history) for each in detector.find(batch))


def _whole(found: Iterable[Likely]) -> list[Likely]:
    """A key that is streamed, or that a batch has cut, also turns up in part."""
    distinct = {each.value: each for each in found}
    return [
        each for value, each in distinct.items() if not any(value in other != value for other in distinct)
    ]


def redactor_of(found: Iterable[Likely]) -> Redactor:
    return redactor_for([each.value for each in found])


def redactor_for_history(history: History) -> Redactor | None:
    """Its messages are searched too, since they join what was streamed in fragments."""
    detector = Detector()
    said = (f"{each.text}\n{each.thinking}".encode(errors="replace") for each in history.messages())
    found = [*likely_in(history, detector), *(each for text in said for each in detector.find(text))]
    return redactor_of(_whole(found)) if found else None


def find_secrets(sessions: Sequence[Session], progress: Progress) -> Findings:
    detector, findings = Detector(), Findings(sum(each.is_conversation for each in sessions))
    first_seen: dict[str, Likely] = {}  # its kind may depend on the words around it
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

"""Checks the archives of many sessions. It changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.targets import Target
from rolloutd.heartbeat import Progress
from rolloutd.log.reading.verify import Verdict, verify


@dataclass
class VerifyReport:
    verdicts: list[Verdict]

    @property
    def failed(self) -> int:
        return sum(not each.ok for each in self.verdicts)

    @property
    def checked(self) -> int:
        return sum(each.archived or not each.ok for each in self.verdicts)

    def to_json(self) -> dict[str, object]:
        return {"ok": not self.failed, "sessions": [_verdict_json(each) for each in self.verdicts]}


def _verdict_json(verdict: Verdict) -> dict[str, object]:
    return {
        "path": verdict.path,
        "ok": verdict.ok,
        "archived": verdict.archived,
        "lines": verdict.lines,
        "history_size": verdict.history_size,
        "first_bad_line": verdict.first_bad_line,
        "missing_lines": verdict.missing_lines,
        "healable": verdict.healable,
        "error": verdict.error,
        "gap": verdict.may_lack_lines,
        "missing_size": verdict.missing_size,
        "notes": verdict.notes,
    }


def verify_all(catalog: Catalog, targets: Sequence[Target], progress: Progress) -> VerifyReport:
    """Verify these folders' logs, and report on each that is archived, has a fault or note, or was named."""
    named = {path for target in targets for path in target.only or ()}
    logs = {log.source: log for target in targets for log in catalog.logs(target)}
    sizes = {
        facts.path: facts.history_size if facts.is_stored else 0
        for log in logs.values()
        if (facts := log.listed_facts()) and (facts.is_stored or facts.is_failing or not facts.problem)
    }
    with progress("Verifying", sum(sizes.values())) as heartbeat:
        verdicts = [verify(logs.pop(each), heartbeat) for each in sizes]
    return VerifyReport(
        [each for each in verdicts if each.archived or each.notes or not each.ok or each.path in named]
    )

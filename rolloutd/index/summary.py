"""What a listing shows of one log."""

from contextlib import suppress
from typing import NamedTuple

from rolloutd.errors import RolloutdError
from rolloutd.history.facts import Facts
from rolloutd.history.title import project_of, title_of
from rolloutd.index.entries import Entry


class Summary(NamedTuple):
    state: str
    mtime: float
    history_size: int
    source_size: int
    archive_size: int
    part_size: int  # of `archive_size`
    is_in_place: bool
    pinned: bool
    generations: int
    unfinished: bool
    diverted: bool
    problem: str
    renamed_from: str
    profile: str
    # The rest takes reading it.
    title: str = ""
    project: str = ""
    lines: int | None = None
    unarchived: int = 0  # the bytes that must be read to count its lines
    first_line: int = 1
    gap: bool = False
    missing_size: int = 0
    unexplained_lean: bool = False
    older_version: bool = False

    @property
    def may_be_cached(self) -> bool:
        """Otherwise it depends on other files than the source and the archive."""
        return not (self.unfinished or self.problem or self.renamed_from or self.part_size)


def summarise(entry: Entry, count_up_to: float) -> Summary | None:
    """None where there is no such log. Lines are counted if that means reading no more than so much."""
    log, summary = entry.log(), None
    if entry.is_conversation:
        with suppress(OSError, RolloutdError), log.history() as history:
            facts, gaps = log.facts_of(history.view), history.gaps()
            unarchived, unexplained_lean = (
                sum(tail.size for tail in history.tails),
                history.has_unexplained_lean(),
            )
            summary = _of_facts(facts)._replace(
                profile=history.profile().name,
                unarchived=unarchived,
                first_line=history.first.lines + 1,
                gap=gaps.any or unexplained_lean,
                missing_size=gaps.missing,
                unexplained_lean=unexplained_lean,
            )
            summary = summary._replace(
                title=title_of(history), project=project_of(history), older_version=history.has_older_version
            )
            if unarchived <= count_up_to and not facts.damaged:
                summary = summary._replace(lines=history.count_lines() - history.first.lines)
    return summary or (_of_facts(found) if (found := log.facts()) else None)


def _of_facts(facts: Facts) -> Summary:
    return Summary(
        state=facts.condition.value,
        mtime=facts.last_written,
        history_size=facts.history_size,
        source_size=facts.source_bytes,
        archive_size=facts.archive.allocated,
        part_size=facts.archive.in_parts,
        is_in_place=facts.stamp is not None,
        pinned=facts.pinned,
        generations=facts.archive.generation,
        unfinished=facts.change is not None,
        diverted=facts.diverted,
        problem=facts.problem.message if facts.problem else "",
        renamed_from=str(facts.archive.renamed_from or ""),
        profile=facts.archive.profile,
    )

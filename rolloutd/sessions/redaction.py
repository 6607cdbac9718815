"""Where a session holds a secret, and the work that overwrites it there."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rolloutd.agents.agent import Use
from rolloutd.archive.lines import split_lines
from rolloutd.changes.batch import Job
from rolloutd.errors import RolloutdError, UsageError, about, explain
from rolloutd.fs import writers
from rolloutd.history.contents import Content, contents_of, text_in
from rolloutd.history.facts import Facts
from rolloutd.history.reader import History
from rolloutd.jsonline import LONGEST_PARSED_LINE, dump
from rolloutd.planning.actions import Action, Step
from rolloutd.redaction.patches import Patches, patched, within
from rolloutd.redaction.redactor import Redactor
from rolloutd.redaction.structure import Effect, effects_on
from rolloutd.sessions.session import Member, Session
from rolloutd.stores.methods import editor_for_redaction

_CONTEXT = 48  # bytes before a secret. One that stands after the same ones again has the same effect.


class StructureError(UsageError):
    """The secret is part of what makes a log readable."""

    def __init__(self, path: Path, part: str, redactor: Redactor) -> None:
        super().__init__(
            f"{redactor.applied_to(str(path))}: here the secret is part of {part}, which the agent needs to "
            "read its log. Nothing was changed. Check the secret, or delete the session with `rolloutd rm`."
        )


@dataclass
class Exposure:
    session: Session
    counts: dict[Path, int] = field(default_factory=dict)  # of occurrences, in each file that has any
    members: list[Member] = field(default_factory=list)  # whose files those are
    is_in_signed_thinking: bool = False
    has_damaged_copy: bool = False
    beyond_reach: dict[Path, str] = field(default_factory=dict)  # each with why
    successors: list[Session] = field(default_factory=list)  # renamed logs whose files still have its name

    def jobs(self, redactor: Redactor) -> list[Job]:
        jobs = []
        for each in self.members:
            editor = editor_for_redaction(each.log, each.watch)
            editor.redactor = redactor
            jobs.append(
                Job(editor, Action.requested(Step.REDACT, each.log.facts() or Facts(each.log.source)))
            )
        return jobs

    def why_open(self) -> str:
        agent, first = self.session.watch.profile, self.session.members[0]
        if agent.is_running(first.owner):
            return f"{agent.label} has this session open. Quit it, and run this again."
        held = writers.held_among(each.log.source for each in self.members)
        return next((f"it is {each}. Quit the agent, and run this again." for each in held.values()), "")


def search_session(session: Session, redactor: Redactor) -> Exposure:
    """It changes nothing. A file that cannot be read is beyond reach, since nobody can vouch for it."""
    exposure = Exposure(session)
    for member in session.members:
        source, known = member.log.source, len(exposure.counts)
        if redactor.is_in(source.name):
            raise StructureError(source, "a session's id, or a file's name", redactor)
        try:
            with about(source):
                if source.is_symlink():
                    _search_link(source, redactor, exposure)
                elif member.log.exists():
                    _search_log(member, redactor, exposure)
        except StructureError:
            raise
        except (OSError, RolloutdError) as error:
            exposure.beyond_reach[source] = f"it could not be searched: {explain(error)}"
        if len(exposure.counts) > known:
            exposure.members.append(member)
    return exposure


def may_hold(session: Session, redactor: Redactor) -> bool:
    try:
        exposure = search_session(session, redactor)
    except StructureError:
        return True
    return bool(exposure.counts or exposure.beyond_reach)


def _search_link(link: Path, redactor: Redactor, exposure: Exposure) -> None:
    target = Path(os.path.realpath(link))
    if target.is_file() and redactor.patches_in(text_in(target)):
        exposure.beyond_reach[link] = f"it is a link to a file that holds the secret. Name that: {target}"


def _search_log(member: Member, redactor: Redactor, exposure: Exposure) -> None:
    log = member.log
    with log.history() as history:
        stored = log.stored_as(history.view)
        if names := history.view.successor:
            renamed = Member(log.under(names), names.source, member.watch)
            exposure.successors.append(Session(member.watch, [renamed]))
        for content in contents_of(
            log, history, member.listing, lambda text: bool(redactor.patches_in(text))
        ):
            exposure.has_damaged_copy |= any(
                content.path.name.startswith(each.names.damaged_prefix) for each in stored
            )
            if patches := redactor.patches_in(content.read()):
                exposure.counts[content.path] = len(patches)
                effects = set(_effects(member, history, content, patches, redactor))
                exposure.is_in_signed_thinking |= Effect.SIGNED_THINKING in effects
                for effect in effects - {Effect.SIGNED_THINKING}:
                    raise StructureError(log.source, effect.value, redactor)
        if history.first.lines and redactor.may_be_cut_short_in(history.state.title):
            exposure.counts.setdefault(log.names.archive, 1)
        for copy in (path for each in stored for path in each.conflict_copies(member.listing)):
            if redactor.patches_in(text_in(copy)):
                exposure.beyond_reach[copy] = (
                    "it is a sync tool's copy of an archive, and may have other lines. Delete it yourself."
                )
        if _is_streamed(history, redactor):
            exposure.beyond_reach[log.source] = (
                "the secret is split across streamed fragments. Only `rolloutd rm` gets rid of those."
            )


def _effects(
    member: Member, history: History, content: Content, patches: Patches, redactor: Redactor
) -> Iterator[Effect]:
    log = member.log
    if log.source.suffix == ".json":  # one object, perhaps on many lines
        if (full := log.full_file(history)).size <= LONGEST_PARSED_LINE:
            whole = b"".join(full.chunks())
            yield from effects_on(whole, patched(whole, redactor.patches_in([whole])))
    elif content.has_whole_lines and (log.source.suffix == ".jsonl" or not member.is_side_file):
        at, seen = 0, set[bytes]()
        for line in split_lines(content.read(), LONGEST_PARSED_LINE):
            own = within(patches, at, len(line))
            if contexts := {line[max(0, each.at - _CONTEXT) : each.stop + 2] for each in own} - seen:
                seen |= contexts
                yield from effects_on(line, patched(line, own))
            at += len(line)


def _is_streamed(history: History, redactor: Redactor) -> bool:
    """Whether its messages would still hold the secret, once their fragments are put together."""
    profile = history.profile()
    if profile.use == Use.RESUMED or history.view.names.source.suffix != ".jsonl":  # none are streamed
        return False
    lines = (patched(line, redactor.patches_in([line])) for line in history.lines())
    said = ([each.text, each.thinking, each.tool_calls] for each in profile.read_messages(lines))
    return bool(redactor.patches_in(map(dump, said)))

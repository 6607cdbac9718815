"""A session is an id, and every file that belongs to it, in whichever folder and store."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rolloutd import stores
from rolloutd.agents.agent import IMPORT_CONFLICT, NO_PROJECT, Agent
from rolloutd.errors import RolloutdError
from rolloutd.history.comparison import compare
from rolloutd.history.facts import Condition
from rolloutd.history.listing import Listing
from rolloutd.history.log import Log
from rolloutd.history.names import distinct_ids
from rolloutd.history.title import title_of
from rolloutd.sessions.inventory import listings, log_served_by, logs_in, owner_of_file
from rolloutd.watch import Watch


class Member(NamedTuple):
    log: Log
    owner: Path  # the session's own log in this file's project, present or not
    watch: Watch
    listing: Listing | None = None  # of its folder
    is_side_file: bool = False

    @property
    def is_own_log(self) -> bool:
        """As opposed to a side file, or a copy that the agent or a sync tool has set beside it."""
        return self.log.source == self.owner


@dataclass(eq=False)
class Session:
    watch: Watch
    members: list[Member]  # first the one that stands for it
    whole: "Session | None" = None  # where a side file or a copy was named, and stands alone
    # The same chat in other projects, where its agent's ids hold only within one. See `link_twins`.
    twins: list["Session"] = field(default_factory=list)

    @property
    def log(self) -> Log:
        return self.members[0].log

    @property
    def logs(self) -> list[Log]:
        return [each.log for each in self.members]

    @property
    def id(self) -> str:
        return self.watch.profile.id_at(self.log.source if self.whole else self.members[0].owner)

    @property
    def resume_id(self) -> str:
        return self.watch.profile.resume_id(self.members[0].owner)

    @property
    def is_conversation(self) -> bool:
        """Otherwise it is only side files, such as a project's notes."""
        return (
            bool(self.whole)
            or not self.members[0].is_side_file
            or self.watch.profile.appends_to(self.log.source)
        )

    def title(self) -> str:
        return title_of_log(self.log)

    def current_logs(self) -> list[Log]:
        """Without what is kept from a folder that the session has left, and has in its new one too."""
        return [logs[0] for logs in self._by_place().values()]

    def superseded_logs(self) -> list[Log]:
        """Those in a project folder that the session has left, of which its new one has a namesake."""
        return [log for logs in self._by_place().values() for log in logs[1:]] if self.members[1:] else []

    def _by_place(self) -> dict[str, list[Log]]:
        """The logs that have one path within their projects, the current one first."""
        found: dict[str, list[Log]] = defaultdict(list)
        other_sides = self.other_sides()
        for log, owner, *_ in self.members:
            if log.source == owner and log is not self.log and _was_discarded(log):
                continue
            if log in other_sides:
                continue  # the agent would find two logs with one id
            logs = found[os.path.relpath(log.source, owner.parent)]
            takes_over = logs and logs[0] is not self.log and os.path.lexists(log.source)
            logs.insert(0 if takes_over else len(logs), log)
        return found

    def other_sides(self) -> list[Log]:
        """What `import` has kept beside those of its files that had diverged."""
        return [each.log for each in self.members[1:] if IMPORT_CONFLICT in each.log.source.name]

    def copies(self) -> list[Path]:
        """What the agent, an import, a repair or a sync tool has set beside its log or its archives."""
        of_logs = (each.log.source for each in self.members[1:] if not each.is_side_file)
        stored = ((log, each.listing) for each in self.members for log in each.log.stored_as())
        return [*of_logs, *(path for log, listing in stored for path in log.copies_of_archive(listing))]

    def files(self) -> list[Path]:
        """All that hold any of its text."""
        return [path for each in self.members for path in each.log.files(each.listing)]

    def looked_at_again(self) -> "Session":
        """Without the listings of its folders, which a change makes stale."""
        return replace(self, members=[each._replace(listing=None) for each in self.members])

    def named_by(self, member: Member) -> "Session":
        if member.is_own_log:
            return replace(self, members=[member, *(each for each in self.members if each is not member)])
        return Session(self.watch, [member], self)


def title_of_log(log: Log) -> str:
    with suppress(OSError, RolloutdError), log.history() as history:
        return title_of(history)
    return ""


def recency_of(log: Log) -> tuple[float, ...]:
    """For ordering a session's copies: one in place beats any that is only kept, and then the later write."""
    facts = log.facts()
    return (facts.stamp is not None, facts.last_written) if facts else ()


def has_other_lines(copy: Log, log: Log) -> bool:
    """Whether the copy has any that the log lacks, or cannot be read."""
    with suppress(OSError, RolloutdError), copy.history() as theirs, log.history() as ours:
        return (
            theirs.is_transcript and not compare(ours.lines_to_merge, theirs.lines_to_merge).has_all_of_theirs
        )
    return True


def _was_discarded(log: Log) -> bool:
    """Of a second log, which the agent deleted before anything was said in it, and must not meet again."""
    facts = log.facts()
    return facts is not None and facts.form == Condition.KEPT and not title_of_log(log)


def ids_of(sessions: Iterable[Session]) -> dict[Path, str]:
    """By the paths of their logs, and long enough to tell them apart."""
    return distinct_ids({each.log.source: each.id for each in sessions})


def scope_of_ids(agent: Agent, folder: Path) -> Path:
    """Within this, logs with one id are one session: the agent's home, or else the watched folder."""
    root = agent.nearest_root(folder)
    return agent.roots_with(root)[-1].parent if root else folder


def sessions_in(watches: Iterable[Watch]) -> list[Session]:
    return sessions_among((watch, listings(watch)) for watch in watches)


def sessions_among(found: Iterable[tuple[Watch, Iterable[Listing]]]) -> list[Session]:
    groups: dict[tuple[Path, str], list[Member]] = defaultdict(list)
    for watch, folders in found:
        agent = watch.profile
        scope = scope_of_ids(agent, watch.path)
        for listing in folders:
            for log in logs_in(watch, listing):
                name = agent.original_name(log.source.name)
                served = log_served_by(watch, log.source, listing)
                owner = served or (log.source if name == log.source.name else listing.folder / name)
                key = (scope, known) if (known := agent.session_key(owner)) else (owner.parent, owner.name)
                groups[key].append(Member(log, owner, watch, listing, served is not None))
    return [_session_of(group) for group in groups.values()]


def without_old_names(sessions: list[Session]) -> list[Session]:
    """An archive that is yet to follow its renamed log is no second session, if that log is among these."""
    gone = {
        each.log.source for each in sessions if not (each.members[1:] or os.path.lexists(each.log.source))
    }
    old_names = gone and gone.intersection(log.renamed_from() for each in sessions for log in each.logs)
    return [each for each in sessions if each.log.source not in old_names]


def link_twins(sessions: Collection[Session]) -> None:
    """Twins have one watch, id and file name. Each is a session of its own, so `rm` takes one at a time."""
    alike, stems = defaultdict(list), Counter(each.log.source.stem for each in sessions)
    for each in sessions:
        if stems[stem := each.log.source.stem] > 1 and each.is_conversation and (known := each.resume_id):
            alike[each.watch, known, stem].append(each)
    for group in alike.values():
        for each in group:
            each.twins = [other for other in group if other is not each]


def twins_left_by(named: Collection[Session]) -> list[Session]:
    sources = {each.log.source for each in named}
    twins = {twin.log.source: twin for each in named for twin in each.twins}
    return [twin for source, twin in twins.items() if source not in sources]


def _session_of(group: list[Member]) -> Session:
    """Of several logs with one id, the session is the one in place, or else the one written last."""

    def rank(member: Member) -> tuple[object, ...]:
        latest = recency_of(member.log) if member.is_own_log and owners > 1 else ()
        return (
            member.is_own_log,
            latest,
            not member.is_side_file,
            NO_PROJECT not in member.owner.parts,
            member.watch.matches(member.log.source.name),
        )

    if len(group) == 1:
        return Session(group[0].watch, group)
    owners = sum(each.is_own_log for each in group)
    first = max(group, key=rank)
    others = sorted(
        (
            each._replace(owner=first.owner) if NO_PROJECT in each.owner.parts else each
            for each in group
            if each is not first
        ),
        key=lambda each: (each.owner != first.owner, each.log.source),
    )
    return Session(first.watch, [first, *others])


def sessions_of(watch: Watch, sources: Collection[Path]) -> Iterator[Session]:
    """For files of the watch's own folder, whatever their names. It looks for the rest of each session."""
    agent, owners = watch.profile, {owner_of_file(watch, each) for each in sources}
    ids = {agent.resume_id(each) for each in owners}
    if root := agent.nearest_root(watch.path) if any(ids) else None:
        around = [replace(watch, path=each, recursive=True) for each in agent.roots_with(root)]
    else:
        around = [replace(watch, path=min(owners).parent, recursive=agent.recursive)]
    found = sessions_among(
        (each, listings(each, lambda owner: agent.resume_id(owner) in ids)) for each in around
    )
    link_twins(found)
    by_name = defaultdict(list)
    for session in found:
        for member in session.members:
            by_name[member.log.source.name].append((member.log.source, partial(session.named_by, member)))
        by_name[(owner := session.members[0].owner).name].append((owner, partial(replace, session)))
    folder, siblings = os.path.realpath(watch.path), stores.Siblings(watch.path)
    for source in sorted(sources):
        same = (make() for path, make in by_name[source.name] if os.path.realpath(path.parent) == folder)
        yield next(same, None) or Session(
            watch, [Member(stores.log_for(source, watch, siblings), source, watch)]
        )

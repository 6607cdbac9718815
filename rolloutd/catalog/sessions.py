"""Groups files into sessions. A session is an id and all of its files, in whichever folder and store."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from rolloutd.agents.layout import IMPORT_CONFLICT, NO_PROJECT
from rolloutd.catalog.folders import ListedFolder
from rolloutd.catalog.renames import heirs_of, rolled_files_of, stored_logs_of
from rolloutd.errors import RolloutdError
from rolloutd.log.reading.comparison import compare
from rolloutd.log.reading.glance import has_messages, title_of
from rolloutd.log.reading.log import Log
from rolloutd.policy.facts import Condition
from rolloutd.watch import Watch


class Member(NamedTuple):
    """One of the files that an agent has written for a session."""

    log: Log
    owner: Path  # This is the session's own log in this file's project, whether or not it exists.
    watch: Watch
    is_side_file: bool = False
    folder: ListedFolder | None = None

    @property
    def is_own_log(self) -> bool:
        """Whether this is the transcript itself, and not a subagent's log, a tool result, a copy or such."""
        return self.log.source == self.owner

    def stored_logs(self) -> list[Log]:
        """Return this file's log under each name that its archive may have: two after a rename."""
        return stored_logs_of(self.log)

    def files(self) -> list[Path]:
        """Return every file that holds this member's text: the agent's own, and all that rolloutd keeps."""
        stored = stored_logs_of(self.log)
        fixed = (path for log in stored for path in log.main_files()[1:] if os.path.lexists(path))
        return [
            *([self.log.source] if self.log.names.has_source() else []),
            *fixed,
            *self.other_files(stored),
        ]

    def other_files(self, stored: list[Log] | None = None) -> list[Path]:
        """Return the stored files that have no fixed name, such as its archive's parts and copies."""
        return [
            path
            for log in (stored_logs_of(self.log) if stored is None else stored)
            for path in log.other_files()
            if os.path.lexists(path)
        ]

    def copies_of_archive(self) -> list[Path]:
        return [path for log in stored_logs_of(self.log) for path in log.copies_of_archive()]


@dataclass(eq=False)
class Session:
    """One session of an agent's, with all the files that belong to it."""

    watch: Watch
    members: list[Member]  # The first member stands for the session.
    # If a side file or a copy was named, and so stands alone here, this is the session that it is part of.
    whole: "Session | None" = None
    # These are the same chat in other projects, if its agent's ids hold only within one. See `link_twins`.
    twins: list["Session"] = field(default_factory=list)

    @property
    def log(self) -> Log:
        """The log that stands for the session, which is normally its transcript."""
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
        """Whether this is a conversation, rather than only supporting files such as a project's notes."""
        return (
            bool(self.whole)
            or not self.members[0].is_side_file
            or self.watch.profile.appends_to(self.log.source)
        )

    def title(self) -> str:
        return title_of_log(self.log)

    def current_logs(self) -> list[Log]:
        """Return the logs that make up the session now.

        That leaves out a file that is kept from a project folder which the session has left, if its new
        folder has that file too.
        """
        return [logs[0] for logs in self._by_place().values()]

    def superseded_logs(self) -> list[Log]:
        """Return the logs that the session has left behind in an earlier project folder.

        Only those count for which its new folder has a file of the same name.
        """
        return [log for logs in self._by_place().values() for log in logs[1:]] if self.members[1:] else []

    def _by_place(self) -> dict[str, list[Log]]:
        """Return the session's logs, grouped by their paths within their projects, the current one first."""
        found: dict[str, list[Log]] = defaultdict(list)
        other_sides = set(self.other_sides())
        for log, owner, *_ in self.members:
            if log.source == owner and log is not self.log and _was_discarded(log):
                continue
            if log is not self.log and os.path.isdir(log.source):
                continue  # A folder has taken this side file's name.
            if log in other_sides:
                continue  # The agent would find two logs with one id.
            logs = found[os.path.relpath(log.source, owner.parent)]
            takes_over = logs and logs[0] is not self.log and os.path.lexists(log.source)
            logs.insert(0 if takes_over else len(logs), log)
        return found

    def other_sides(self) -> list[Log]:
        """Return the conflicting versions of the session's files that `import` has kept beside them."""
        return [each.log for each in self.members[1:] if IMPORT_CONFLICT in each.log.source.name]

    def copies(self) -> list[Path]:
        """Return the copies that lie beside the session's log or its archives.

        The agent, an import, a repair or a sync tool may have put them there.
        """
        of_logs = (each.log.source for each in self.members[1:] if not each.is_side_file)
        return [*of_logs, *(path for each in self.members for path in each.copies_of_archive())]

    def files(self) -> list[Path]:
        """Return every file that holds any of the session's text."""
        return [path for each in self.members for path in each.files()]

    def rolled_files(self) -> list[Path]:
        """Return the shrunk files, such as `a.jsonl.1`, whose full lines may be in this archive alone.

        The archive is this session's, and the files have other names than its log.
        """
        return rolled_files_of(self.log)

    def named_by(self, member: Member) -> "Session":
        """Return the session that a user means by naming this one of its files.

        For a transcript, that is the whole session with this member first. Any other file, such as a
        subagent's log or a copy, stands alone, as a session whose `whole` is this one.
        """
        if member.is_own_log:
            return replace(self, members=[member, *(each for each in self.members if each is not member)])
        return Session(self.watch, [member], self)


def title_of_log(log: Log) -> str:
    """Return the title of this log, or "" if it has none or cannot be read."""
    with suppress(OSError, RolloutdError), log.history() as history:
        return title_of(history)
    return ""


def recency_of(log: Log) -> tuple[float, ...]:
    """Return a sort key that is highest for the most current of a session's copies.

    A copy that is in the agent's folder beats any that is only archived. After that, the later write wins.
    """
    facts = log.facts()
    return (facts.stamp is not None, facts.last_written) if facts else ()


def has_other_lines(copy: Log, log: Log) -> bool:
    """Return whether the copy is a transcript with lines that the log lacks.

    Return True as well if either cannot be read.
    """
    with suppress(OSError, RolloutdError), copy.history() as theirs, log.history() as ours:
        return (
            theirs.is_transcript and not compare(ours.lines_to_merge, theirs.lines_to_merge).has_all_of_theirs
        )
    return True


def is_stub(log: Log) -> bool:
    """Return whether a log can be read, and nothing was said in it."""
    with suppress(OSError, RolloutdError), log.history() as history:
        return not has_messages(history)
    return False


def _was_discarded(log: Log) -> bool:
    """Return whether the agent deleted this log while it was still empty. Such a log is never restored."""
    facts = log.facts()
    return facts is not None and facts.form == Condition.KEPT and not title_of_log(log)


def ids_of(sessions: Iterable[Session]) -> dict[Path, str]:
    """Return each session's id by the path of its log, made long enough to tell the sessions apart."""
    return distinct_ids({each.log.source: each.id for each in sessions})


def sessions_among(folders: Iterable[ListedFolder]) -> list[Session]:
    """Group the files of these folders into sessions."""
    groups: dict[str, list[Member]] = defaultdict(list)
    for folder in folders:
        for log in folder.logs():
            session, owner, is_side_file = folder.belonging_of(log)
            known = groups[session]
            # Side files share one path object for their owner, which saves memory.
            owner = known[-1].owner if known and is_side_file and known[-1].owner == owner else owner
            known.append(Member(log, owner, folder.watch, is_side_file, folder))
    return sorted(map(_session_of, groups.values()), key=lambda each: each.log.reading_order())


def link_twins(sessions: Collection[Session]) -> None:
    """Set each session's `twins` to the other copies of the same chat among these sessions.

    Twins have the same watch, id and file name. Each is a session of its own, so `rm` takes one at a time.
    """
    alike, stems = defaultdict(list), Counter(each.log.source.stem for each in sessions)
    for each in sessions:
        if stems[stem := each.log.source.stem] > 1 and each.is_conversation and (known := each.resume_id):
            alike[each.watch, known, stem].append(each)
    for group in alike.values():
        for each in group:
            each.twins = [other for other in group if other is not each]


def twins_left_by(named: Collection[Session]) -> list[Session]:
    """Return the copies of these chats in other projects, less any that are among these sessions."""
    sources = {each.log.source for each in named}
    twins = {twin.log.source: twin for each in named for twin in each.twins}
    return [twin for source, twin in twins.items() if source not in sources]


def _session_of(group: list[Member]) -> Session:
    """Make a session of its files. Of several logs with its id, one with messages stands for it.

    Among those, one that is in place comes first, and then the one that was written last.
    """

    def rank(member: Member) -> tuple[object, ...]:
        latest = (not is_stub(member.log), recency_of(member.log)) if member.is_own_log and owners > 1 else ()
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


def distinct_ids(ids: Mapping[Path, str]) -> dict[Path, str]:
    """Return these ids of logs, with any that several logs share made distinct.

    Such an id gets as many of its log's folders before it as tell the logs apart, as in `run-7/events`.
    """
    namesakes = defaultdict(list)
    for source, name in ids.items():
        namesakes[name].append(source)
    distinct = dict(ids)
    for name, group in namesakes.items():
        for depth in count() if len(group) > 1 else ():
            longer = {each: os.path.join(*each.parts[-1 - depth : -1], name) for each in group}
            if len(set(longer.values())) == len({each.parent for each in group}):
                distinct |= longer
                break
    return distinct


def related_to(named: Collection[Session]) -> Iterator[tuple[Session, str]]:
    """Yield the other sessions that the user may take for part of these, each with how they are related."""
    for twin in twins_left_by(named):
        yield twin, "it is the same chat, in another project"
    sources = {each.log.source for each in named}
    for member in (each for session in named for each in session.members if each.log.finder):
        for heir in (each for each in heirs_of(member.log) if each not in sources):
            renamed = Member(member.log.under(member.log.names.of(heir)), heir, member.watch)
            yield Session(member.watch, [renamed]), f"it was renamed from {member.log.source.name}"

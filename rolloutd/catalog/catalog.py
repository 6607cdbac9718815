"""Defines the catalog of all sessions, which commands ask for the sessions that they are to work on."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rolloutd import stores
from rolloutd.agents import GENERIC, owner_of
from rolloutd.agents.others import needed_by
from rolloutd.archive.names import is_in_own_mount
from rolloutd.catalog.folders import ListedFolder, Walker, belonging_of
from rolloutd.catalog.lookup import Known, Twins, find_by_name, refuse_if_gone
from rolloutd.catalog.paths import is_own_file, log_at, log_with_path, refuse_old_name
from rolloutd.catalog.sessions import Member, Session, link_twins, sessions_among
from rolloutd.catalog.targets import (
    Target,
    imported,
    merged,
    target_for,
    unwatched,
    unwatched_sessions,
    watches_under,
)
from rolloutd.errors import UsageError
from rolloutd.log.reading.log import Log
from rolloutd.watch import Watch


class Catalog:
    """Gives out sessions, each with all of its files. It lists a folder once, until it is refreshed."""

    def __init__(self, watches: Sequence[Watch]) -> None:
        self.watches = tuple(watches)
        self.refresh()

    def refresh(self) -> None:
        """Forget what has been listed, so that the next answer is of the disk as it is then."""
        self._walker = Walker()
        self._known: Known | None = None

    def folders(self, watch: Watch) -> list[ListedFolder]:
        return list(self._walker.walk(watch))

    def sessions_in(self, watches: Iterable[Watch]) -> list[Session]:
        return sessions_among(folder for watch in watches for folder in self._walker.walk(watch))

    def sessions(self, targets: Sequence[Target]) -> list[Session]:
        """Return each session in these folders or named files once, even if it spans several folders."""
        whole = self.sessions_in(each.watch for each in targets if each.only is None)
        named = (one for each in targets if each.only for one in self._sessions_of(each.watch, each.only))
        return list({each.log.source: each for each in (*whole, *named)}.values())

    def logs(self, target: Target) -> list[Log]:
        """Return the logs in the folder, or of the sessions, that a command is to work on.

        Of a session that was named, that leaves out the copies beside its log.
        """
        if target.only is None:
            logs = (log for folder in self._walker.walk(target.watch) for log in folder.logs())
            return sorted(logs, key=lambda log: log.reading_order())
        members = (each for session in self.sessions([target]) for each in session.members)
        wanted = (
            each for each in members if each.is_own_log or each.is_side_file or each.log.source in target.only
        )
        return list({each.log.source: each.log for each in wanted}.values())

    def session_at(self, source: Path) -> Session:
        """Return the session that has this file."""
        return self.sessions([target_for(source, self.watches)])[0]

    def find(self, argument: str, *, by_title: bool = True, destroys: bool = False) -> Session:
        """Return the session that a path, a whole id, a unique part of an id, or a part of a title means.

        Set `destroys` for a command that deletes or overwrites. An argument that looks like a path or a file
        name must then match in full, and the old name of a renamed log is refused.
        """
        twins = Twins.NONE if destroys else Twins.LATEST
        (session,) = self.find_all(argument, by_title=by_title, twins=twins, destroys=destroys)
        return session

    def find_all(
        self, argument: str, *, by_title: bool, twins: Twins, destroys: bool = False
    ) -> list[Session]:
        """Return the session that the argument means, as `find` does, but in a list.

        The list has several sessions only if `twins` is `Twins.ALL` and they are copies of one chat.
        """
        if log := log_with_path(argument, destroys=destroys):
            return [self.session_at(log.source)]
        return self._find_by_name(argument, by_title=by_title, twins=twins, destroys=destroys)

    def find_to_destroy(self, arguments: Iterable[str]) -> list[Session]:
        """Return the session that each argument means, for a command that deletes them."""
        logs = {each: log_with_path(each, destroys=True) for each in arguments}
        by_path = merged([target_for(log.source, self.watches) for log in logs.values() if log])
        by_name = (self.find(each, destroys=True) for each, log in logs.items() if log is None)
        return [*self.sessions(by_path), *by_name]

    def _find_by_name(self, argument: str, *, by_title: bool, twins: Twins, destroys: bool) -> list[Session]:
        refuse_if_gone(argument, stores.source_of(Path(argument)))
        if self._known is None:
            watches = (*self.watches, *unwatched(self.watches))
            self._known = Known([folder for watch in watches for folder in self._walker.walk(watch)])
        found = find_by_name(argument, self._known, by_title=by_title, twins=twins, destroys=destroys)
        for each in found if destroys else ():
            refuse_old_name(each.log)
        return found

    def paths_meant(
        self, paths: Sequence[Path], *, by_title: bool, twins: Twins, destroys: bool = False
    ) -> list[Path]:
        """Return the folders and logs that a command's PATH arguments mean.

        An argument may also name a session. rolloutd's own files, which a glob brings along, are left out.
        """

        def meant_by(path: Path) -> list[Path]:
            if is_in_own_mount(path):
                raise UsageError(
                    f"{path}: this lies in rolloutd's own mount. Name the session's id or its real folder."
                )
            if stores.is_folder(path):
                return [path]
            if log := log_with_path(str(path), destroys=destroys):
                return [log.source]
            found = self._find_by_name(str(path), by_title=by_title, twins=twins, destroys=destroys)
            return [each.log.source if each.whole else each.members[0].owner for each in found]

        logs = [path for path in paths if path.is_dir() or not is_own_file(stores.source_of(path))]
        return [each for path in logs or paths for each in meant_by(path)]

    def targets_to_read(
        self, paths: Sequence[Path], *, recursive: bool = False, twins: Twins = Twins.ALL
    ) -> list[Target]:
        """Return the folders and files that a read-only command's PATH arguments mean, with their rules.

        Without any arguments, that is every watched folder.
        """
        watches = self.watches
        if not paths:
            return [Target(watch) for watch in (*watches, *imported(watches))]
        targets = []
        for path in self.paths_meant(paths, by_title=True, twins=twins):
            target = target_for(path, watches)
            folder = Path(os.path.realpath(path))
            if (
                target.only is None
                and not any(watch.reaches(folder) for watch in watches)
                and not owner_of(folder)
            ):
                target = target._replace(watch=replace(target.watch, pattern=GENERIC.pattern))
                targets += watches_under(folder, watches)
            elif target.only is None and target.watch.profile.root_of(folder) is None:
                targets += [
                    each
                    for each in watches_under(folder, watches)
                    if not target.watch.reaches(each.watch.path)
                ]
            targets.append(target.with_subfolders(recursive))
            # A recursive watch leaves out other agents' folders, so they are added here.
            if recursive and not target.only and not needed_by(folder):
                targets += [
                    each
                    for each in unwatched_sessions(watches)
                    if Path(os.path.realpath(each.watch.path)).is_relative_to(folder)
                ]
        return merged(targets)

    def _sessions_of(self, watch: Watch, sources: Collection[Path]) -> Iterator[Session]:
        """Yield the sessions of these files, which lie in the watch's own folder and may have any name."""
        agent, owners = watch.profile, {belonging_of(watch, each).owner for each in sources}
        ids = {agent.resume_id(each) for each in owners}
        if root := agent.nearest_root(watch.path) if any(ids) else None:
            around = [replace(watch, path=each, recursive=True) for each in agent.roots_with(root)]
        else:
            around = [replace(watch, path=min(owners).parent, recursive=agent.recursive)]
        folders = [
            folder
            for each in around
            for folder in self._walker.walk(each, lambda log: agent.resume_id(log) in ids)
        ]
        link_twins(found := sessions_among(folders))
        by_name = defaultdict(list)
        for session in found:
            for member in session.members:
                by_name[member.log.source.name].append((member.log.source, partial(session.named_by, member)))
            by_name[(owner := session.members[0].owner).name].append((owner, partial(replace, session)))
        real = os.path.realpath(watch.path)
        here = next((each for each in folders if each.path == watch.path), None)
        for source in sorted(sources):
            name = here.old_names.get(source.name, source.name) if here else source.name
            same = (make() for path, make in by_name[name] if os.path.realpath(path.parent) == real)
            yield next(same, None) or Session(
                watch, [Member(here.log(name) if here else log_at(source, watch), source, watch)]
            )

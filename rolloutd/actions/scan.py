"""Reports what takes the space in each folder, what `compact` would free, and what to type next.

It changes nothing.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rolloutd import stores
from rolloutd.actions.advice import advice_on, caution_about, filled_in
from rolloutd.actions.compact import TargetPlan, preview
from rolloutd.actions.other_places import measured, needed_among, targets_in, watch_of
from rolloutd.actions.planner import make_plan
from rolloutd.actions.survey import Finding, Outlook
from rolloutd.agents import AGENTS, GENERIC, pi_desktop
from rolloutd.agents.agent import Agent
from rolloutd.agents.others import OTHERS, existing_folders, needed_by, traces_under
from rolloutd.agents.places import Use
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.folders import belonging_of, belongs_to, covers, freed_with
from rolloutd.catalog.sessions import distinct_ids
from rolloutd.catalog.targets import Target
from rolloutd.config import known_watches
from rolloutd.log.sampling import IMAGES
from rolloutd.platform.sockets import status_of
from rolloutd.policy.facts import Facts
from rolloutd.stores.methods import policy_for, terms_for
from rolloutd.text import plural, quoted
from rolloutd.units import MiB, format_size, parse_duration
from rolloutd.watch import SUGGESTED_FREE_AFTER, Mode, Watch

LARGEST_SHOWN = 8
WORTH_MENTIONING = MiB
_LEFT_TO_ITS_AGENT = "This is not one of its sessions, so rolloutd leaves it alone."


@dataclass
class FolderScan:
    """What `scan` found in one folder, with the savings, advice and commands that follow from it."""

    target: Target
    is_watched: bool
    findings: list[Finding]  # largest first
    sessions: int
    rewrites: int | None = None  # only a running daemon can have counted them
    rewritten_size: int | None = None
    place: Agent | None = None
    obstacle: str = ""
    needed: dict[Path, str] = field(default_factory=dict)  # logs of agents that resume from them
    ids: dict[Path, str] = field(default_factory=dict)
    # This is what the suggested `free_after` would save, less the growth of the archives.
    savings_if_freed: int | None = None

    @property
    def agent(self) -> str:
        return self.place.label if self.place else self.watch.profile.label

    @property
    def savings_if_enabled(self) -> int:
        """Estimate the bytes that `enable` or `offload` would free, which only the user can decide on.

        The result is negative if more space would be taken.
        """
        return sum(each.frees_now for each in self.findings) if self.watch.method is None else 0

    @property
    def advice(self) -> str:
        """Return a note on who can free the space, or on what doing so would mean. It may be empty."""
        if self.obstacle:
            return self.obstacle
        if self.needed:
            agents = ", ".join(sorted(set(self.needed.values())))
            count = plural(len(self.needed), "log")
            return f"{count} here must stay whole, for {agents}. Compact only the others, by name."
        if self.watch.profile.offered_method:
            return " ".join(filter(None, (self._offer, self._offer_to_free)))
        return self.place.remedy if self.place else ""

    @property
    def _offer(self) -> str:
        return (
            ""
            if self.watch.method
            else filled_in(advice_on(self.watch).offer, [self.watch], self.savings_if_enabled)
        )

    @property
    def is_worth_freeing(self) -> bool:
        return (self.savings_if_freed or 0) >= WORTH_MENTIONING

    @property
    def _offer_to_free(self) -> str:
        if not self.is_worth_freeing:
            return ""
        return (
            f"With --free-after {SUGGESTED_FREE_AFTER}, idle sessions leave its folder, "
            f"which frees about {format_size(self.savings_if_freed or 0)} in all."
        )

    @property
    def caution(self) -> str:
        """Return a warning about how little the suggested command would leave in the logs, or ""."""
        shrinks = self.watch.method and self.commands
        return caution_about(self.watch) if shrinks else ""

    @property
    def watch(self) -> Watch:
        return self.target.watch

    @property
    def disk_size(self) -> int:
        shared = 0 if self.target.only else stores.shared_size(self.watch.path)
        return sum(each.session.disk_bytes for each in self.findings) + shared

    @property
    def savings_now(self) -> int:
        return sum(each.frees_now for each in self.findings) if self.watch.method else 0

    @property
    def savings_later(self) -> int:
        return sum(each.frees_later for each in self.findings) if self.watch.method else 0

    @property
    def warnings(self) -> list[str]:
        return [
            f"{each.path.name} is {format_size(each.size)}. {self.watch.profile.remedy}".strip()
            for each in (finding.session for finding in self.findings)
            if self.watch.warn_at and each.size >= self.watch.warn_at[0]
        ]

    @property
    def commands(self) -> list[str]:
        """Return the commands to suggest to the user for this folder."""
        target, watch = self.target, self.watch
        if watch.profile is pi_desktop.AGENT:
            heavy = [
                e.session for e in self.findings if e.cause == IMAGES and e.session.size > WORTH_MENTIONING
            ]
            places = [watch.path] if heavy and not target.only else [each.path for each in heavy]
            return [f"rolloutd offload {quoted(each)}" for each in places]
        if self.is_worth_freeing:
            plain = [] if watch.method else [f"rolloutd enable {watch.profile.name}"]
            return [*plain, f"rolloutd enable {watch.profile.name} --free-after {SUGGESTED_FREE_AFTER}"]
        if watch.method is None and watch.profile.offered_method:
            return [] if self.obstacle else [f"rolloutd enable {watch.profile.name}"]
        if watch.mode == Mode.MANAGE and not terms_for(watch).rotates:
            return (
                ["rolloutd compact"]
                if any(e.is_archived_now or e.is_freed_now for e in self.findings)
                else []
            )
        once_idle = sum(each.frees for each in self.findings if each.outlook == Outlook.NOT_IDLE)
        if watch.mode != Mode.MANAGE or max(self.savings_now, once_idle) < WORTH_MENTIONING:
            return []
        if self.needed:  # the others are named one by one
            target = target._replace(
                only=frozenset(each.session.path for each in self.findings if each.frees > 0)
            )
        words = ["rolloutd compact"]
        if target.only or not self.is_watched:
            words += map(quoted, sorted(target.only or [watch.path]))
        words += (
            ["--recursive"]
            if watch.recursive and not (target.only or self.is_watched or watch.profile.recursive)
            else []
        )
        words += [] if target.known else [f"--profile {GENERIC.name}"]
        words += ["--idle-after 0s"] if self.savings_now < WORTH_MENTIONING else []
        return [" ".join(words)]

    def to_json(self) -> dict[str, object]:
        return {
            "agent": self.agent,
            "profile": self.watch.profile.name,
            "path": self.watch.path,
            "mode": self.watch.mode,
            "sessions": self.sessions,
            "disk_size": self.disk_size,
            "history_size": sum(each.session.history_size for each in self.findings),
            "estimated_savings": self.savings_now,
            "estimated_savings_when_idle": self.savings_later,
            "estimated_savings_if_enabled": self.savings_if_enabled,
            "estimated_savings_if_freed": self.savings_if_freed,
            "advice": self.advice or None,
            "rewrites": self.rewrites,
            "rewritten_size": self.rewritten_size,
            "largest": [
                _finding_json(each, self.ids[each.session.path]) for each in self.findings[:LARGEST_SHOWN]
            ],
            "warnings": self.warnings,
            "next": self.commands,
        }


def _finding_json(finding: Finding, name: str) -> dict[str, object]:
    return {
        "path": finding.session.path,
        "id": name,
        "disk_size": finding.session.disk_bytes,
        "state": finding.session.condition,
        "cause": finding.cause or None,
        "estimated_savings": finding.frees,
    }


@dataclass
class ScanReport:
    looked_in: list[FolderScan]

    @property
    def folders(self) -> list[FolderScan]:
        """Return the folders in which anything was found."""
        return [each for each in self.looked_in if each.findings]

    def to_json(self) -> dict[str, object]:
        return {
            "folders": [each.to_json() for each in self.folders],
            "totals": {
                "sessions": sum(each.sessions for each in self.folders),
                "disk_size": sum(each.disk_size for each in self.folders),
                "estimated_savings": sum(each.savings_now for each in self.folders),
            },
            "looked_in": [each.watch.path for each in self.looked_in],
        }


def scan(catalog: Catalog, paths: Sequence[Path], socket: Path, *, recursive: bool) -> ScanReport:
    """Measure the logs under these paths, or with none, in every watched folder and known agent's folder.

    A daemon that answers on `socket` adds its counts of whole-file rewrites.
    """
    watches = catalog.watches
    targets = catalog.targets_to_read(paths, recursive=recursive) if paths else list(map(Target, watches))
    roots = [os.path.realpath(each.watch.path) for each in targets if paths and not each.only]

    def is_wanted(folder: Path) -> bool:
        """Return whether this folder is not in the scan yet, and lies under a named one if any was named."""
        named = not paths or any(Path(os.path.realpath(folder)).is_relative_to(each) for each in roots)
        covered = (each.watch for each in targets if not each.only and belongs_to(each.watch, folder))
        return named and not any(each.reaches(folder) for each in covered)

    named = list(targets) if paths else None
    targets += [Target(each) for each in _usual_places() if is_wanted(each.path)]
    statuses = _folder_statuses(socket)
    folders = [_scan_target(catalog, each, each.watch in watches, statuses) for each in targets]
    watched = {each.session.path for folder in folders if folder.is_watched for each in folder.findings}
    for usual in folders[len(named or watches) :]:  # a watch may lie within one of these
        usual.findings = [each for each in usual.findings if each.session.path not in watched]
    for place in OTHERS:
        if place.use == Use.DIAGNOSTIC:
            in_named = (each for root in roots for each in traces_under(Path(root), place))
            distinct = {os.path.realpath(each): each for each in (*in_named, *existing_folders(place))}
            for folder in filter(is_wanted, distinct.values()):
                target = Target(replace(Watch.with_defaults(folder, GENERIC), recursive=True), known=False)
                folders.append(replace(_scan_target(catalog, target, False, {}), place=place))
        elif within := targets_in(place, named):
            _add_measured(catalog, folders, place, within)
    ids = distinct_ids({path: name for folder in folders for path, name in folder.ids.items()})
    return ScanReport([replace(each, ids=ids) for each in folders])


def _add_measured(catalog: Catalog, folders: list[FolderScan], place: Agent, targets: list[Target]) -> None:
    """Add to `folders` an entry for a program (`place`) whose files are only measured, never changed.

    Each file counts once: for a watch that has it, or else for the first such program that does.
    """
    taken = {
        each.session.path
        for folder in folders
        if folder.is_watched or folder.place
        for each in folder.findings
    }
    files = {each.path: each for each in measured(catalog, targets) if each.path not in taken}
    for folder in folders:
        folder.findings = [each for each in folder.findings if each.session.path not in files]
    top = Path(os.path.commonpath([each.watch.path for each in targets]))
    folders.append(
        _only_measured(place, targets[0]._replace(watch=watch_of(place, top)), list(files.values()))
    )


def _usual_places() -> list[Watch]:
    other_builds = (
        Watch.with_defaults(path, each) for each in AGENTS.values() for path in each.folders_of_other_builds()
    )
    return list({each.path: each for each in (*other_builds, *known_watches())}.values())


def _scan_target(
    catalog: Catalog, target: Target, is_watched: bool, statuses: dict[str, dict[str, Any]]
) -> FolderScan:
    place = needed_by(target.watch.path)
    if place and not is_watched:
        target = target._replace(watch=watch_of(place, target.watch.path))
        return _only_measured(place, target, measured(catalog, [target]))
    watch = target.watch
    if watch.method is None and target.only and not all(covers(watch, each) for each in target.only):
        # None of the agent's methods takes these files.
        target = target._replace(watch=replace(watch, profile=GENERIC))
        return _only_measured(
            Agent("", watch.profile.label, remedy=_LEFT_TO_ITS_AGENT), target, measured(catalog, [target])
        )
    plan, status = preview(catalog, target), statuses.get(str(watch.path), {})
    rewrites = status.get("rewrites"), status.get("rewritten_size")
    folder = FolderScan(target, is_watched, plan.findings, plan.sessions, *rewrites, place, plan.obstacle)
    folder.ids = {each.session.path: watch.profile.id_at(each.session.path) for each in plan.findings}
    if watch.profile.may_be_freed and not (watch.frees or target.only):
        folder.savings_if_freed = _savings_if_freed(plan)
    if watch.profile is GENERIC:
        folder.needed = needed_among([each.session for each in plan.findings if each.session.unexamined])
        folder.findings = [
            Finding(each.session, Outlook.MODE, cause=each.cause)
            if each.session.path in folder.needed
            else each
            for each in plan.findings
        ]
    return folder


def _savings_if_freed(plan: TargetPlan) -> int:
    watch = replace(plan.watch, mode=Mode.MANAGE, free_after=parse_duration(SUGGESTED_FREE_AFTER))
    logs = [
        each.session._replace(
            owner=freed_with(watch, each.session.path, belonging_of(watch, each.session.path).owner)
        )
        for each in plan.findings
    ]
    actions = make_plan(logs, watch, policy_for(watch)).actions
    return sum(each.frees for each in actions) + sum(each.frees_now for each in plan.findings)


def _only_measured(place: Agent, target: Target, files: list[Facts]) -> FolderScan:
    findings = [Finding(each, Outlook.MODE) for each in sorted(files, key=lambda each: -each.disk_bytes)]
    logs = [each for each in files if place.use == Use.RESUMED and each.path.suffix in (".json", ".jsonl")]
    ids = {each.path: GENERIC.id_of(each.path.name) for each in files}
    return FolderScan(target, False, findings, len(logs), place=place, ids=ids)


def _folder_statuses(socket: Path) -> dict[str, dict[str, Any]]:
    return {each["path"]: each for each in status["folders"]} if (status := status_of(socket)) else {}

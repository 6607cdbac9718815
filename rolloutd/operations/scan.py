"""What takes the space in each folder, what `compact` would free, and what to type next. Read-only."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rolloutd import stores
from rolloutd.agents import AGENTS, GENERIC, pi_desktop
from rolloutd.agents.agent import Agent, Use
from rolloutd.agents.others import OTHERS, existing_folders, needed_by
from rolloutd.config import known_watches
from rolloutd.errors import RolloutdError
from rolloutd.history.names import distinct_ids
from rolloutd.operations.compact import plan_target
from rolloutd.operations.targets import Target, targets_to_read
from rolloutd.planning.estimate import IMAGES
from rolloutd.planning.survey import Finding, Outlook, estimate, savings
from rolloutd.sessions.inventory import belongs_to
from rolloutd.stores.methods import METHODS, method_of
from rolloutd.system.client import ask
from rolloutd.text import quoted
from rolloutd.units import MiB, format_size
from rolloutd.watch import Mode, Watch, danger_in

LARGEST_SHOWN = 8
WORTH_MENTIONING = MiB


@dataclass
class FolderScan:
    target: Target
    is_watched: bool
    findings: list[Finding]  # largest first
    sessions: int
    rewrites: int | None = None  # only a running daemon can have counted them
    rewritten_size: int | None = None
    place: Agent | None = None
    obstacle: str = ""
    ids: dict[Path, str] = field(default_factory=dict)

    @property
    def agent(self) -> str:
        return self.place.label if self.place else self.watch.profile.label

    @property
    def savings_if_enabled(self) -> int:
        """By `enable` or `offload`, which only the user can decide on."""
        return sum(each.could_free for each in self.findings) if self.watch.method is None else 0

    @property
    def advice(self) -> str:
        """Who can free the space, or what doing so would mean."""
        profile, gain = self.watch.profile, format_size(self.savings_if_enabled)
        if self.watch.method is None and profile.offered_method:
            return METHODS[profile.offered_method].offer.format(gain)
        return self.obstacle or (self.place.remedy if self.place else "")

    @property
    def caution(self) -> str:
        """What its command would leave in place."""
        shrinks = self.watch.method and self.commands
        return method_of(self.watch).warning(self.watch) if shrinks else ""

    @property
    def watch(self) -> Watch:
        return self.target.watch

    @property
    def disk_size(self) -> int:
        shared = 0 if self.target.only else stores.shared_size(self.watch.path)
        return sum(each.session.disk_bytes for each in self.findings) + shared

    @property
    def savings_now(self) -> int:
        return savings(self.findings, Outlook.NOW)

    @property
    def savings_later(self) -> int:
        return savings(self.findings, Outlook.NOT_IDLE, Outlook.HELD, Outlook.HELD_AND_DUE)

    @property
    def warnings(self) -> list[str]:
        return [
            f"{each.path.name} is {format_size(each.size)}. {self.watch.profile.remedy}".strip()
            for each in (finding.session for finding in self.findings)
            if self.watch.warn_at and each.size >= self.watch.warn_at[0]
        ] + ([danger] if (danger := danger_in(self.watch)) else [])

    @property
    def commands(self) -> list[str]:
        target, watch = self.target, self.watch
        if watch.profile is pi_desktop.AGENT:
            heavy = [
                e.session for e in self.findings if e.cause == IMAGES and e.session.size > WORTH_MENTIONING
            ]
            places = [watch.path] if heavy and not target.only else [each.path for each in heavy]
            return [f"rolloutd offload {quoted(each)}" for each in places]
        if watch.method is None and watch.profile.offered_method:
            return [f"rolloutd enable {watch.profile.name}"]
        within_reach = max(self.savings_now, savings(self.findings, Outlook.NOT_IDLE))
        if watch.mode != Mode.MANAGE or danger_in(watch) or within_reach < WORTH_MENTIONING:
            return []
        words = ["rolloutd compact"]
        if target.only or not self.is_watched:
            words += map(quoted, sorted(target.only or [watch.path]))
        words += (
            ["--recursive"] if watch.recursive and not (self.is_watched or watch.profile.recursive) else []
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


def scan(paths: Sequence[Path], watches: Sequence[Watch], socket: Path, *, recursive: bool) -> ScanReport:
    targets = targets_to_read(paths, watches, recursive=recursive)
    roots = [os.path.realpath(each.watch.path) for each in targets if paths and not each.only]

    def is_wanted(folder: Path) -> bool:
        """It lies under a folder that was named, and nothing else reports it."""
        named = not paths or any(Path(os.path.realpath(folder)).is_relative_to(each) for each in roots)
        covered = (each.watch for each in targets if not each.only and belongs_to(each.watch, folder))
        return named and not any(each.reaches(folder) for each in covered)

    targets += [Target(each) for each in _usual_places() if is_wanted(each.path)]
    statuses = _folder_statuses(socket)
    folders = [_scan_target(each, each.watch in watches, statuses) for each in targets]
    for place in OTHERS:
        folders += _scan_place(place, list(filter(is_wanted, existing_folders(place))))
    paths_seen = ((each.session.path, folder.watch.profile) for folder in folders for each in folder.findings)
    ids = distinct_ids({path: agent.id_of(path.name) for path, agent in paths_seen})
    return ScanReport([replace(each, ids=ids) for each in folders])


def _usual_places() -> list[Watch]:
    other_builds = (
        Watch.with_defaults(path, each) for each in AGENTS.values() for path in each.folders_of_other_builds()
    )
    return list({each.path: each for each in (*other_builds, *known_watches())}.values())


def _scan_target(target: Target, is_watched: bool, statuses: dict[str, dict[str, Any]]) -> FolderScan:
    place = needed_by(target.watch.path)
    if place and not is_watched:
        return _only_measured(place, target, [target.watch.path])
    plan, profile = plan_target(target), target.watch.profile
    estimate(plan.findings, profile, method_of(target.watch).estimate)
    status = statuses.get(str(target.watch.path), {})
    rewrites = status.get("rewrites"), status.get("rewritten_size")
    return FolderScan(target, is_watched, plan.findings, plan.sessions, *rewrites, place, plan.obstacle)


def _scan_place(place: Agent, folders: list[Path]) -> list[FolderScan]:
    def target(folder: Path) -> Target:
        return Target(replace(Watch.with_defaults(folder, GENERIC), recursive=True), known=False)

    if place.use == Use.DIAGNOSTIC:
        return [replace(_scan_target(target(each), False, {}), place=place) for each in folders]
    return [_only_measured(place, target(Path(os.path.commonpath(folders))), folders)] if folders else []


def _only_measured(place: Agent, target: Target, folders: list[Path]) -> FolderScan:
    """Every file counts, whatever its name, and none is opened."""
    watch = replace(target.watch, mode=Mode.OBSERVE, method=None, pattern="*", recursive=True)
    logs = (log for each in folders for log in Target(replace(watch, path=each), target.only).logs())
    files = sorted((log.outline() for log in logs), key=lambda each: -each.disk_bytes)
    findings = [Finding(each, Outlook.MODE) for each in files]
    return FolderScan(target._replace(watch=watch), False, findings, len(findings), place=place)


def _folder_statuses(socket: Path) -> dict[str, dict[str, Any]]:
    with suppress(OSError, RolloutdError):
        return {each["path"]: each for each in ask(socket, "status")["folders"]}
    return {}

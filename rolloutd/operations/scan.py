"""What takes the space in each folder, what `compact` would free, and what to type next. Read-only."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rolloutd.config import known_watches
from rolloutd.errors import RolloutdError
from rolloutd.history.names import session_id
from rolloutd.operations.compact import plan_target
from rolloutd.operations.targets import Target, targets_to_read
from rolloutd.planning.estimate import IMAGES
from rolloutd.planning.survey import Finding, Outlook, estimate, savings
from rolloutd.profiles import GENERIC, PROFILES, generic, pi_desktop
from rolloutd.system.client import ask
from rolloutd.text import quoted
from rolloutd.units import MiB, format_size
from rolloutd.watch import Mode, Watch

LARGEST_SHOWN = 8
WORTH_MENTIONING = MiB


@dataclass
class FolderScan:
    target: Target
    is_watched: bool
    findings: list[Finding]  # largest first
    rewrites: int | None  # only a running daemon can have counted them
    rewritten_size: int | None

    @property
    def watch(self) -> Watch:
        return self.target.watch

    @property
    def disk_size(self) -> int:
        return sum(each.session.disk_bytes for each in self.findings)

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
        ]

    @property
    def commands(self) -> list[str]:
        target, watch = self.target, self.watch
        if watch.profile is pi_desktop.PROFILE:
            heavy = [
                e.session for e in self.findings if e.cause == IMAGES and e.session.size > WORTH_MENTIONING
            ]
            return [f"rolloutd offload {quoted(each.path)}" for each in heavy[:3]]
        within_reach = max(self.savings_now, savings(self.findings, Outlook.NOT_IDLE))
        if watch.mode != Mode.MANAGE or within_reach < WORTH_MENTIONING:
            return []
        words = ["rolloutd compact"]
        if target.only or not self.is_watched:
            words += map(quoted, sorted(target.only or [watch.path]))
        words += [] if target.known else [f"--profile {GENERIC.name}"]
        words += ["--idle-after 0s"] if self.savings_now < WORTH_MENTIONING else []
        return [" ".join(words)]

    def to_json(self) -> dict[str, object]:
        return {
            "agent": self.watch.profile.label,
            "profile": self.watch.profile.name,
            "path": self.watch.path,
            "mode": self.watch.mode,
            "sessions": len(self.findings),
            "disk_size": self.disk_size,
            "history_size": sum(each.session.history_size for each in self.findings),
            "estimated_savings": self.savings_now,
            "estimated_savings_when_idle": self.savings_later,
            "rewrites": self.rewrites,
            "rewritten_size": self.rewritten_size,
            "largest": [_finding_json(each) for each in self.findings[:LARGEST_SHOWN]],
            "warnings": self.warnings,
            "next": self.commands,
        }


def _finding_json(finding: Finding) -> dict[str, object]:
    return {
        "path": finding.session.path,
        "id": session_id(finding.session.path),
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
                "sessions": sum(len(each.findings) for each in self.folders),
                "disk_size": sum(each.disk_size for each in self.folders),
                "estimated_savings": sum(each.savings_now for each in self.folders),
            },
            "looked_in": [each.watch.path for each in self.looked_in],
        }


def scan(paths: Sequence[Path], watches: Sequence[Watch], socket: Path) -> ScanReport:
    targets = targets_to_read(paths, watches) + ([] if paths else _unwatched(watches))
    statuses, folders = _folder_statuses(socket), []
    for target in targets:
        findings, status = plan_target(target).findings, statuses.get(str(target.watch.path), {})
        estimate(findings, target.watch.profile)
        folders.append(
            FolderScan(
                target,
                target.watch in watches,
                findings,
                status.get("rewrites"),
                status.get("rewritten_size"),
            )
        )
    return ScanReport(folders)


def _unwatched(watches: Sequence[Watch]) -> list[Target]:
    openclaw = Watch.with_defaults(generic.OPENCLAW.default_folder() or Path(), generic.OPENCLAW)
    other_builds = [
        Watch.with_defaults(Path.home() / home / profile.folder, profile)
        for profile in PROFILES.values()
        for home in profile.other_homes
    ]
    return [
        Target(each, known=each is not openclaw)
        for each in {each.path: each for each in (*other_builds, *known_watches(), openclaw)}.values()
        if not any(watch.reaches(each.path) for watch in watches)
    ]


def _folder_statuses(socket: Path) -> dict[str, dict[str, Any]]:
    with suppress(OSError, RolloutdError):
        return {each["path"]: each for each in ask(socket, "status")["folders"]}
    return {}

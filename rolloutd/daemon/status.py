"""The `status` reply, built from memory alone. Its fields are a contract: they are only ever added to."""

from pathlib import Path
from typing import Any

from rolloutd import clock
from rolloutd.agents.agent import Agent
from rolloutd.changes.executor import still_in_use
from rolloutd.daemon.folder import Folder, Tracked
from rolloutd.history.facts import Condition
from rolloutd.stores import shared_size
from rolloutd.units import format_size
from rolloutd.watch import Mode

_LISTED = 20
_LONGEST_LOCK = 60
_LOCKED_OUT = (
    "Another rolloutd command has held the folder's lock for over a minute. Let it finish, or end it."
)


def folder_status(folder: Folder) -> dict[str, Any]:
    watch = folder.watch
    sessions = folder.sessions.copy()  # one step, while the worker may be changing it
    tracked, top = list(sessions.values()), str(watch.path)
    on_disk = sum(each.facts.disk_bytes for each in tracked)
    archiving = watch.mode != Mode.OBSERVE
    lagging = [each for each in tracked if archiving and each.lagging_since and not each.facts.problem]
    skipped = [
        {"path": each.facts.path, "reason": reason} for each in tracked if (reason := _why_skipped(each))
    ]
    diverted = {str(each.facts.path) for each in tracked if each.facts.diverted}
    locked_for = clock.monotonic() - (folder.locked_since or clock.monotonic())
    obstacle = folder.scan_error or (_LOCKED_OUT if locked_for > _LONGEST_LOCK else "")
    limit = watch.limits.max_dir_size
    large = sorted(
        (each for each in tracked if watch.warn_at and each.facts.size >= watch.warn_at[0]),
        key=lambda each: -each.facts.size,
    )
    freed = [each.facts for each in tracked if each.facts.form == Condition.FREED]
    return {
        "path": watch.path,
        "profile": watch.profile.name,
        "mode": watch.mode,
        "watching": folder.events.method,
        "scanned": folder.scanned,
        "sessions": _count_sessions(watch.profile, [each.facts.path for each in tracked]),
        "history_size": sum(each.facts.history_size for each in tracked),
        "disk_size": on_disk + shared_size(watch.path),
        "max_dir_size": limit,
        "quota_used": round(on_disk / limit, 4) if limit else None,
        "source_size": sum(
            each.facts.source_bytes for path, each in sessions.items() if path.startswith(top)
        ),
        "free_after": folder.policy.free_after,
        "free_above": folder.policy.free_above,
        "freed_sessions": sum(watch.profile.resume_id(each.path) != "" for each in freed),
        "freed_size": sum(each.history_size for each in freed),
        "lag_size": sum(each.facts.lag for each in lagging),
        "lag_seconds": round(
            max((clock.monotonic() - (each.lagging_since or 0) for each in lagging), default=0), 1
        ),
        "queued": len(folder.agenda) + len(set(folder.waiting) - diverted),
        "skipped_count": len(skipped),
        "skipped": skipped[:_LISTED],
        "failing": bool(obstacle) or any(each.is_failing for each in tracked),
        "warnings": [
            *filter(None, [obstacle]),
            *folder.warnings,
            *(_too_large(folder, each) for each in large[:_LISTED]),
        ],
        "last_error": folder.last_error,
        "rewrites": sum(each.rewrites for each in tracked),
        "rewritten_size": sum(each.rewritten_bytes for each in tracked),
        "deletions": [each.to_json() for each in folder.deletions],
    }


def _count_sessions(agent: Agent, logs: list[Path]) -> int:
    """Without side files, where the agent has such."""
    return len(set(map(agent.session_key, logs)) - {""}) or len(logs)


def _why_skipped(tracked: Tracked) -> str:
    if tracked.cannot_settle and tracked.editor:
        return str(still_in_use(tracked.editor))
    if tracked.facts.problem:
        return tracked.facts.problem.message
    return next((each.message for each in list(tracked.backoffs.values())), "")


def _too_large(folder: Folder, tracked: Tracked) -> str:
    facts = tracked.facts
    cost = f" {tracked.rewrites:,} whole-file rewrites have cost {format_size(tracked.rewritten_bytes)}."
    return (
        f"{facts.path.name} is {format_size(facts.size)}.{cost if tracked.rewrites else ''} "
        f"{folder.watch.profile.remedy}"
    ).strip()

"""Plans from the facts, and looks up the costly ones only where the plan turns on them."""

from dataclasses import replace
from pathlib import Path

from rolloutd import clock
from rolloutd.changes.edit import Pulse, no_pulse
from rolloutd.config import Watch
from rolloutd.errors import RolloutdError
from rolloutd.fs import disk, writers
from rolloutd.planning.facts import Facts
from rolloutd.planning.plan import REMOVALS, Plan, Policy, Step, plan


def _contains(path: Path, needle: bytes, pulse: Pulse) -> bool:
    overlap = b""
    try:
        if file := disk.open_file(path):
            with file:
                for chunk in file.chunks(0, file.size()):
                    if needle in overlap + chunk:
                        return True
                    overlap = chunk[-len(needle) :]
                    pulse(0)
    except (OSError, RolloutdError):
        return True  # the step that follows will report it
    return False


def make_plan(
    sessions: list[Facts], watch: Watch, policy: Policy, pulse: Pulse = no_pulse
) -> tuple[Plan, list[Facts]]:
    """The plan, and the facts as they stand after the costlier ones were looked up where they matter."""
    now = clock.now()
    other_profile = {each.profile for each in sessions} - {"", watch.profile.name}
    sessions = [
        replace(each, untried=each.size) if each.profile in other_profile else each for each in sessions
    ]
    draft = plan(sessions, policy, now)
    if not draft.actions and not draft.unmet:
        return draft, sessions
    to_read = {each.session.path for each in draft.actions if each.step in (Step.ARCHIVE, Step.ROTATE)}

    def has_nothing_to_gain(session: Facts) -> bool:
        in_question = (
            session.lag and not session.archive_bytes and (session.path in to_read or not policy.lossless)
        )
        return bool(watch.profile.only_with and in_question) and not _contains(
            session.path, watch.profile.only_with, pulse
        )

    sessions = [replace(each, lag=0, untried=0) if has_nothing_to_gain(each) else each for each in sessions]
    limit = policy.limits.max_dir_size
    over = limit is not None and sum(each.disk_bytes for each in sessions) > limit
    probe_all = over or draft.unmet or any(each.step in REMOVALS for each in draft.actions)
    held = writers.open_among(each.path for each in sessions if probe_all or each.path in to_read)
    probed = [replace(each, held=True) if each.path in held else each for each in sessions]
    return plan(probed, policy, now), sessions

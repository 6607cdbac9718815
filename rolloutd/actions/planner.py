"""Plans the work on a watch's logs, and looks up costly facts only where the plan depends on them."""

from collections import defaultdict
from pathlib import Path

from rolloutd import clock
from rolloutd.archive.names import names_beside
from rolloutd.errors import RolloutdError
from rolloutd.heartbeat import Heartbeat, no_heartbeat
from rolloutd.log.reading.glance import Pointers, last_time_in
from rolloutd.log.reading.log import Log
from rolloutd.log.sampling import with_restraints
from rolloutd.platform import disk, writers
from rolloutd.policy.actions import REMOVALS, Action, Policy, Step
from rolloutd.policy.facts import Facts
from rolloutd.policy.freeing import plan_freeing, plan_rejoining
from rolloutd.policy.plan import Plan, plan
from rolloutd.watch import Watch

_pointers = Pointers()


def _contains(path: Path, needle: bytes, heartbeat: Heartbeat) -> bool:
    overlap = b""
    try:
        if file := disk.open_file(path):
            with file:
                for chunk in file.chunks(0, file.size()):
                    if needle in overlap + chunk:
                        return True
                    overlap = chunk[-len(needle) :]
                    heartbeat(0)
    except (OSError, RolloutdError):
        return True  # the step that follows will report it
    return False


def make_plan(
    sessions: list[Facts],
    watch: Watch,
    policy: Policy,
    heartbeat: Heartbeat = no_heartbeat,
    *,
    explain: bool = False,
) -> Plan:
    """Return the actions due for these logs, including removal of archived originals, and change nothing.

    With `explain`, more logs are probed for writers, so that the caller can say why one stays as it is.
    """
    result = _plan_each_log(sessions, watch, policy, heartbeat, explain)
    if policy.free_after is None and policy.free_above is None:
        return result

    pointed_to = set[Path]()

    def is_in_use(owner: Path, files: list[Path]) -> bool:
        heartbeat(0)
        is_live = watch.profile.is_running(owner) or bool(writers.held_among(files))
        return is_live or not pointed_to.isdisjoint(files)

    in_folder = [each for each in result.sessions if not watch.profile.side_folder_around(each.path.parent)]
    freeing = plan_freeing(in_folder, policy, clock.now(), is_in_use)
    while needed := _side_files_in_use(freeing.actions, in_folder, watch, heartbeat):
        pointed_to |= needed
        freeing = plan_freeing(in_folder, policy, clock.now(), is_in_use)
    pointed_to.clear()
    actions = [*result.actions, *plan_rejoining(result.sessions, is_in_use), *freeing.actions]
    return Plan(result.sessions, actions, [*result.unmet, *freeing.unmet])


def _side_files_in_use(
    freeings: list[Action], logs: list[Facts], watch: Watch, heartbeat: Heartbeat
) -> set[Path]:
    """Return the tool results and subagent logs that are due for removal, but a kept transcript names."""
    going = {each.facts.path for action in freeings for each in (action, *action.along)}
    side_files = {each for each in going if not watch.profile.resume_id(each)}
    root, needed = watch.profile.nearest_root(watch.path) or watch.path, set[Path]()
    for each in logs if side_files else ():
        if each.stamp and each.path not in going and watch.profile.resume_id(each.path):
            needed |= side_files & _pointers.of(each.path, root)
            heartbeat(0)
    return needed


def _plan_each_log(
    sessions: list[Facts], watch: Watch, policy: Policy, heartbeat: Heartbeat, explain: bool
) -> Plan:
    """Draft a plan, look up the costly facts about the logs that it depends on, and plan again."""
    now = clock.now()
    ours = ("", watch.profile.name)
    sessions = [
        each if each.archive.profile in ours else each._replace(unexamined=each.size) for each in sessions
    ]
    draft = plan(sessions, policy, now)
    if not policy.terms.rotates or not (draft.actions or draft.unmet or explain):
        return draft
    to_read = {each.facts.path for each in draft.actions if each.step in (Step.ARCHIVE, Step.ROTATE)}

    def has_nothing_to_gain(session: Facts) -> bool:
        needed = policy.terms.needs_bytes
        in_question = session.lag and not session.archive.allocated
        matters = session.path in to_read or not policy.lossless
        return bool(needed and in_question and matters) and not _contains(session.path, needed, heartbeat)

    sessions = [
        each._replace(lag=0, unexamined=0) if has_nothing_to_gain(each) else each for each in sessions
    ]
    limit = policy.limits.max_dir_size
    over = limit is not None and sum(each.disk_bytes for each in sessions) > limit
    probe_all = over or draft.unmet or any(each.step in REMOVALS for each in draft.actions)
    held = writers.held_among(
        each.path for each in sessions if probe_all or each.path in to_read or (explain and each.unexamined)
    )
    sessions = [each._replace(held=held[each.path]) if each.path in held else each for each in sessions]
    at_stake = {each.facts.path for each in draft.actions if each.step == Step.ROTATE}
    sessions = [
        with_restraints(each, watch)
        if probe_all or each.path in at_stake or (explain and each.unexamined)
        else each
        for each in sessions
    ]
    return _with_removals_examined(sessions, policy, now, heartbeat)


def _with_removals_examined(sessions: list[Facts], policy: Policy, now: float, heartbeat: Heartbeat) -> Plan:
    """Return a plan whose removals have been checked for damage and for ties in age.

    It reads only the logs that the removals depend on, and plans again after any tie or damage that it finds.
    """
    known = {each.path: each for each in sessions}
    by_second = defaultdict(list)
    for each in sessions:
        by_second[each.last_written // 1].append(each)
    checked, times = set[Path](), dict[Path, float]()
    while True:
        result = plan(list(known.values()), policy, now, times)
        doomed = [each.facts for each in result.actions if each.step in REMOVALS]
        ties = [tied for each in doomed if len(tied := by_second.pop(each.last_written // 1, [])) > 1]
        if dated := [each for tied in ties for each in _times_inside(tied, heartbeat).items()]:
            times.update(dated)
            continue
        damaged = {}
        for each in doomed:
            if each.path not in checked:
                checked.add(each.path)
                if (found := _log_of(each).with_checksums_checked(each)).problem:
                    damaged[each.path] = found
                heartbeat(0)
        if not damaged:
            return result
        known.update(damaged)


def _log_of(facts: Facts) -> Log:
    return Log(facts.archive.names or names_beside(facts.path))


def _times_inside(tied: list[Facts], heartbeat: Heartbeat) -> dict[Path, float]:
    """Return the last time that is recorded inside each log, or nothing unless every one has such a time.

    This breaks ties in age, since a copy or a sync tool gives many files an mtime in the same second.
    """
    times = {}
    for each in tied:
        if not (time := last_time_in(_log_of(each))):
            return {}
        times[each.path] = time
        heartbeat(0)
    return times

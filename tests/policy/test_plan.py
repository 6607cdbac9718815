from dataclasses import replace
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from rolloutd.agents.agent import Limits
from rolloutd.platform.disk import Stamp
from rolloutd.platform.writers import Hold
from rolloutd.policy.actions import REMOVALS, Policy, Step, Terms
from rolloutd.policy.facts import ArchiveFacts, Facts
from rolloutd.policy.plan import plan
from rolloutd.units import DAY, HOUR

NOW = 1000 * DAY
rarely = st.sampled_from([False] * 7 + [True])


@st.composite
def folders(draw, raw=rarely):
    sessions = []
    for number, hours in enumerate(draw(st.lists(st.integers(-5, 2000), max_size=12, unique=True))):
        size, is_raw = draw(st.integers(0, 100)), draw(raw)
        sessions.append(
            Facts(
                Path(f"{number}.jsonl"),
                mtime=NOW - hours * HOUR,
                stamp=Stamp(number, size, 0) if size else None,
                source_bytes=size,
                archive=ArchiveFacts(0 if is_raw and size else draw(st.integers(1, 30))),
                lean_size=0 if is_raw else size,
                lag=size * is_raw,
                unexamined=size * is_raw,
                pinned=draw(rarely),
                held=Hold.OPEN if draw(rarely) and size > 0 else None,
                restored=draw(rarely),
            )
        )
    return sessions


limits = st.builds(
    Limits,
    max_file_size=st.none() | st.integers(0, 100),
    max_dir_size=st.none() | st.integers(0, 600),
    max_age=st.none() | st.integers(1, 60).map(lambda days: days * DAY),
    keep_last=st.integers(0, 3),
)
terms = st.sampled_from([Terms(), Terms(source_may_go=False)])
policies = st.builds(Policy, limits, terms, lossless=st.booleans())
many = settings(max_examples=300)


def protected(sessions, policy):
    dated = sorted((each for each in sessions if each.mtime <= NOW), key=lambda each: -each.mtime)
    own = {each for each in sessions if each.pinned or each.held or each.restored or NOW - each.mtime < HOUR}
    return own | set(dated[: policy.limits.keep_last])


def removals(sessions, policy, now=NOW, rule=None):
    return [
        each
        for each in plan(sessions, policy, now).actions
        if each.step in REMOVALS and rule in (None, each.rule)
    ]


@many
@given(folders(), policies)
def test_protected_sessions_are_never_removed_and_each_action_has_its_reason(sessions, policy):
    actions = plan(sessions, policy, NOW).actions
    assert not {each.facts for each in actions if each.step in REMOVALS} & protected(sessions, policy)
    assert len({each.facts for each in actions}) == len(actions) and all(each.reason for each in actions)
    assert not any(each.step == Step.ROTATE and (each.facts.held or each.facts.restored) for each in actions)
    assert policy.terms.source_may_go or Step.DROP not in [each.step for each in actions]
    assert plan(sessions[::-1], policy, NOW) == plan(sessions, policy, NOW)


@many
@given(folders(raw=st.booleans()), policies)
def test_only_lean_files_and_archives_count_and_lossless_steps_come_first(sessions, policy):
    if removals(sessions, policy, rule="max_dir_size"):
        assert sum(each.archive.allocated + each.lean_size for each in sessions) > policy.limits.max_dir_size
        assert sum(each.disk_bytes for each in protected(sessions, policy)) <= policy.limits.max_dir_size
        assert not any(each.step == Step.ROTATE and each.idle for each in plan(sessions, policy, NOW).actions)


@many
@given(folders(raw=st.just(False)), policies)
def test_the_oldest_go_first_and_no_more_than_needed(sessions, policy):
    policy = replace(policy, limits=replace(policy.limits, max_age=None))
    limit, chosen = policy.limits.max_dir_size, removals(sessions, policy)
    left = sum(each.disk_bytes for each in sessions) - sum(each.frees for each in chosen)
    candidates = sorted(set(sessions) - protected(sessions, policy), key=lambda each: each.mtime)
    deleted = [each.facts for each in chosen if each.step == Step.DELETE]
    assert deleted == candidates[: len(deleted)]
    if deleted and policy.terms.source_may_go:
        assert {each.facts for each in chosen} >= {each for each in candidates if each.source_bytes}
    if chosen:
        spared = (
            (deleted[-1].archive.allocated if policy.terms.source_may_go else deleted[-1].disk_bytes)
            if deleted
            else chosen[-1].frees
        )
        assert left <= limit < left + spared
    over = limit is not None and left > limit
    assert over == any("max_dir_size" in each for each in plan(sessions, policy, NOW).unmet)
    assert not over or sum(each.disk_bytes for each in protected(sessions, policy)) > limit


@many
@given(folders(), policies)
def test_age_counts_from_the_newest_session_not_the_clock(sessions, policy):
    sessions = [each for each in sessions if each.mtime <= NOW - HOUR]
    expired = removals(sessions, policy, rule="max_age")
    assert removals(sessions, policy, NOW + 3650 * DAY, rule="max_age") == expired
    from_the_future = Facts(Path("future.jsonl"), mtime=NOW + 3650 * DAY, archive=ArchiveFacts(1))
    assert removals([*sessions, from_the_future], policy, rule="max_age") == expired
    max_age = policy.limits.max_age
    old = {
        each for each in sessions if max_age and max(other.mtime for other in sessions) - each.mtime > max_age
    }
    assert {each.facts for each in expired} == old - protected(sessions, policy)


def test_a_full_folder_rotates_recent_sources_early_oldest_first():
    sessions = [
        Facts(Path(f"{n}"), NOW - n, stamp=Stamp(n, 50, 0), source_bytes=50, lag=50, unexamined=50)
        for n in range(3)
    ]
    actions = plan(sessions, Policy(Limits(max_dir_size=100)), NOW).actions
    assert [(each.step, each.facts.path.name, each.rule) for each in actions] == [
        (Step.ROTATE, name, "max_dir_size") for name in "210"
    ]

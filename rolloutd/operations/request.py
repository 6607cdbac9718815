"""A change that the user asks for by name, rather than one that a plan calls for."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rolloutd.changes.batch import carry_out_one
from rolloutd.changes.edit import Session
from rolloutd.changes.repair import Repair
from rolloutd.changes.swap import Rewrite
from rolloutd.heartbeat import Heartbeat, no_heartbeat
from rolloutd.history.names import names_for
from rolloutd.history.siblings import Siblings
from rolloutd.operations.targets import target_for
from rolloutd.planning.actions import Action, Step
from rolloutd.planning.facts import Facts
from rolloutd.planning.inventory import inspect
from rolloutd.profiles import claude_code, codex
from rolloutd.watch import Watch, refuse_guarded


def facts_for(source: Path) -> Facts:
    return inspect(source, Siblings(source.parent)) or Facts(source)


def session_to_change(source: Path, watches: Sequence[Watch]) -> Session:
    """A watch's mode does not forbid what the user asks for by name."""
    watch, names = target_for(source, watches).watch, names_for(source)
    # What was kept or compressed can be brought back after opting out.
    if names.is_vaulted and not watch.uses_vault:
        watch = replace(watch, profile=claude_code.PROFILE, method=claude_code.PROFILE.opt_in)
    elif names.may_be_packed and os.path.lexists(names.packed):
        watch = replace(watch, profile=codex.PROFILE, method=codex.PROFILE.opt_in)
    refuse_guarded(source, source.parent, watch)
    return Session(source, watch)


def request(
    step: Step, source: Path, watches: Sequence[Watch], heartbeat: Heartbeat = no_heartbeat
) -> Rewrite | Repair | None:
    return carry_out_one(
        session_to_change(source, watches), Action.requested(step, facts_for(source)), heartbeat
    )

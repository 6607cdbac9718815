"""A change that the user asks for by name, rather than one that a plan calls for."""

from rolloutd.changes.batch import carry_out_one
from rolloutd.changes.repair import Repair
from rolloutd.changes.swap import Rewrite
from rolloutd.heartbeat import Heartbeat, no_heartbeat
from rolloutd.history.facts import Facts
from rolloutd.history.log import Log
from rolloutd.planning.actions import Action, Step
from rolloutd.stores.methods import editor_on_request
from rolloutd.watch import Watch


def request(
    step: Step, log: Log, watch: Watch, heartbeat: Heartbeat = no_heartbeat
) -> Rewrite | Repair | None:
    action = Action.requested(step, log.facts() or Facts(log.source))
    return carry_out_one(editor_on_request(log, watch), action, heartbeat)

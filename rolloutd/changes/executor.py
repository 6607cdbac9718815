"""The one executor. The daemon and every command change a log by calling `advance`.

A plan is old by the time that it is carried out, so the action's preconditions are checked again under the
lock. `advance` never sleeps through a grace period: it answers "wait", with what to ask for afterwards.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from rolloutd import clock
from rolloutd.changes import pins, remove
from rolloutd.changes.edit import Edit, Editor
from rolloutd.changes.heal import heal
from rolloutd.changes.methods.method import Method
from rolloutd.changes.named_exchange import settle_named
from rolloutd.changes.remove import Removal as Removal
from rolloutd.changes.repair import HEALED, Repair, repair
from rolloutd.changes.seal import archive_and_seal, seal
from rolloutd.changes.settle import is_diverted
from rolloutd.changes.swap import Rewrite
from rolloutd.changes.trim import trim
from rolloutd.errors import BusyError
from rolloutd.fs import writers
from rolloutd.heartbeat import Heartbeat, no_heartbeat
from rolloutd.history.inspection import archive_facts
from rolloutd.history.names import EXCHANGED
from rolloutd.planning.actions import REMOVALS, Action, Rule, Step
from rolloutd.planning.lossless import is_loose, is_oversized, is_worth_rotating, still_due
from rolloutd.planning.policy import Pace, Policy
from rolloutd.planning.quotas import is_due_for_trim
from rolloutd.units import MiB
from rolloutd.watch import refuse_guarded

PATIENCE = 5  # waits in a row, after which someone is evidently still using the displaced file
_SEALED_IN_PASSING = MiB  # a larger archive waits for the plan


class Answer(NamedTuple):
    then: Action | None = None  # None means "done"
    wait: float = 0  # seconds, before asking for `then`
    result: Rewrite | Repair | None = None


DONE = Answer()


def advance(
    editor: Editor,
    action: Action,
    heartbeat: Heartbeat = no_heartbeat,
    *,
    by_daemon: bool = False,
    along: Sequence[Removal] = (),
) -> Answer:
    """The daemon never waits for the lock, and will be there to finish a rotation.

    A removal happens only if those `along` with it do too.
    """
    if action.step in (Step.PIN, Step.UNPIN):
        return _set_pin(editor, action)
    if action.step == Step.IMPORT:
        return _import(editor, action, heartbeat)
    if action.step in REMOVALS:
        with ExitStack() as locks:
            removals = [Removal(editor, action), *along]
            for each in removals:
                locks.enter_context(each.editor.lock(wait=not by_daemon))
            return _remove(removals, heartbeat)
    if action.step == Step.REPAIR and heal(editor, heartbeat):
        return Answer(result=HEALED)
    with editor.edit(heartbeat, wait=not by_daemon, damaged_too=action.step == Step.REPAIR) as edit:
        policy = Policy.of(edit.watch, editor.method.terms(edit.watch.profile), by_daemon=by_daemon)
        edit.only_new, edit.may_divert = by_daemon and not action.idle, policy.diverts
        if action.step == Step.REPAIR:
            result = repair(edit)
            edit.reopen()
            editor.method.archive(edit, to_end=False)  # the log may be all that has the lost lines
            return Answer(result=result)
        # These two wait for no displaced file, since a busy log always has one.
        if action.step == Step.ARCHIVE and not action.idle:
            editor.method.archive(edit, to_end=False)
            _seal_if_loose(edit, _SEALED_IN_PASSING)
            return DONE
        if action.step == Step.TRIM:
            limit = policy.limits.max_archive_size
            due = limit is not None and is_due_for_trim(edit.log.facts_of(edit.view), policy)
            return Answer(result=trim(edit, limit or 0) if due else None)
        if action.step == Step.REDACT:
            return _redact(edit, action)
        return _with_method(edit, action, policy, by_daemon)


def abandon(
    editor: Editor, action: Action, *, by_daemon: bool = False, along: Sequence[Removal] = ()
) -> None:
    """For a caller that was told to wait and will not be back. Anything but a removal can stay half done."""
    if action.step in REMOVALS:
        remove.put_back([Removal(editor, action), *along], wait=not by_daemon)


def still_in_use(editor: Editor) -> BusyError:
    return BusyError(
        f"{editor.names.source}: a process still writes to the file that was there before, or has it "
        "mounted. Nothing is lost; run `rolloutd compact` when the agent is done."
    )


def _set_pin(editor: Editor, action: Action) -> Answer:
    """Without opening the log, so that one can be pinned whatever is wrong with it."""
    names, predecessor = editor.names, action.facts.archive.renamed_from
    refuse_guarded(names.source, names.folder, editor.watch)
    if action.step == Step.PIN:
        pins.pin(editor)
    else:
        pins.unpin(editor, names.of(predecessor) if predecessor else None)
    return DONE


def _remove(removals: list[Removal], heartbeat: Heartbeat) -> Answer:
    first = removals[0].action
    wait = 0.0
    if not first.begun:
        wait = max(remove.finish_rotation(each, heartbeat) for each in removals)
        if wait:
            return Answer(first, wait)
    try:
        for editor, action in () if first.begun else removals:
            with editor.edit(heartbeat, damaged_too=action.rule == Rule.REQUEST) as edit:
                wait = max(wait, remove.set_aside(edit, action))
        if wait:
            return Answer(first._replace(begun=True), wait)
        remove.finish(removals)
    except BaseException:
        remove.put_back(removals)
        raise
    return DONE


def _import(editor: Editor, action: Action, heartbeat: Heartbeat) -> Answer:
    incoming, method = editor.incoming, editor.method
    assert incoming
    with editor.edit(heartbeat, damaged_too=incoming.heals) as edit:
        # A damaged log cannot be settled, and what heals it must not pass over a displaced file.
        if incoming.heals and not action.begun:
            if edit.view.displaced:
                raise BusyError(
                    f"{editor.names.source}: a change to it is unfinished. Run `rolloutd repair`."
                )
        elif wait := _settle(edit, method):
            return Answer(action, wait)
        if not action.begun:
            method.take_in(edit, incoming)
            if wait := _settle(edit, method):
                return Answer(action._replace(begun=True), wait)
        seal(edit)
    return DONE


def _redact(edit: Edit, action: Action) -> Answer:
    """It goes round until it finds nothing, which also catches a secret in a late write."""
    from rolloutd.changes.redact import redact_stray_files  # only that command needs it

    method, redactor = edit.editor.method, edit.editor.redactor
    assert redactor
    method.check(edit)
    if wait := _settle(edit, method):
        if is_diverted(edit):
            raise still_in_use(edit.editor)
        return Answer(action, wait)
    edit.reopen()
    if not action.begun:
        redact_stray_files(edit, redactor)
    # A full file must get back a line that came late. A lean one does at its next rotation.
    lacks_late_line = action.begun and edit.state.lacks_lines and not edit.state.source.lean_size
    if (lacks_late_line and edit.view.source and method.undo(edit)) or method.redact(edit, redactor):
        return Answer(action._replace(begun=True), _settle(edit, method))
    seal(edit)
    return DONE


def _with_method(edit: Edit, action: Action, policy: Policy, by_daemon: bool) -> Answer:
    method = edit.editor.method
    if action.step != Step.FINISH:
        method.check(edit)
    if not (wait := _settle(edit, method)):
        if action.rule == Rule.REQUEST or action.step == Step.RESTORE:
            return _on_request(edit, method, action)
        return _as_planned(edit, method, action, policy, by_daemon)
    if not is_diverted(edit):
        return Answer(action, wait)
    if action.rule == Rule.REQUEST:
        raise still_in_use(edit.editor)
    _seal_if_loose(edit)
    return Answer(action._replace(step=Step.FINISH, idle=False), wait) if by_daemon else DONE


def _seal_if_loose(edit: Edit, longest: float = float("inf")) -> None:
    unsealed, state = archive_facts(edit.view).unsealed, edit.state
    if unsealed and unsealed.length <= longest and is_loose(unsealed, state.end.size - state.first.size):
        seal(edit, idle=False)


def _settle(edit: Edit, method: Method) -> float:
    replaces_by_name = edit.editor.redactor or edit.editor.incoming
    wait = method.settle(edit) or (settle_named(edit, EXCHANGED) if replaces_by_name else 0)
    as_intended = edit.may_divert and is_diverted(edit)
    edit.editor.waits = edit.editor.waits + 1 if wait and not as_intended else 0
    return wait


def _to_be_finished(edit: Edit, method: Method, action: Action, result: Rewrite) -> Answer:
    return Answer(action._replace(step=Step.FINISH), _settle(edit, method), result)


def _on_request(edit: Edit, method: Method, action: Action) -> Answer:
    result = None
    if action.step == Step.ROTATE:
        result = method.shrink(edit, Pace.GIVE_WAY)
    elif action.step == Step.RESTORE or (edit.state.restored and edit.state.lacks_lines):
        result = method.undo(edit)  # once more after a late write
    return _to_be_finished(edit, method, action, result) if result else DONE


def _as_planned(edit: Edit, method: Method, planned: Action, policy: Policy, by_daemon: bool) -> Answer:
    source, facts = edit.view.source, edit.log.facts_of(edit.view)
    must_be_idle = not policy.terms.archives_live and planned.step in (Step.ARCHIVE, Step.ROTATE)
    if must_be_idle and source and (source.stamp() != planned.facts.stamp or writers.is_open(source)):
        raise BusyError(f"{source.path}: the agent is using it again. Try again when it is idle.")
    if policy.diverts and source:
        facts = facts._replace(held=writers.held_among([source.path]).get(source.path))
    due = still_due(planned, facts, policy, clock.now())
    if due and due.step == Step.ROTATE and (result := method.shrink(edit, _pace(due, policy, by_daemon))):
        return _to_be_finished(edit, method, due, result)
    if due and due.idle and due.step == Step.ARCHIVE:
        archive_and_seal(edit)
        return DONE
    if due and (due.step == Step.ARCHIVE or (due.step == Step.SEAL and due.idle)):
        method.archive(edit, to_end=due.idle)
    # The daemon will see a live log again; a command that has rotated one may not.
    if (due and due.idle) or (planned.step == Step.FINISH and not by_daemon):
        seal(edit)
    elif due and due.step == Step.SEAL:
        seal(edit, idle=False)
    return DONE


def _pace(due: Action, policy: Policy, by_daemon: bool) -> Pace:
    if not policy.terms.rotates_live:
        return Pace.GIVE_WAY
    if due.facts.held:
        return Pace.DIVERT
    pressing = is_oversized(due.facts, policy) and is_worth_rotating(due.facts)
    return Pace.INSIST if by_daemon and pressing else Pace.CARRY_OVER

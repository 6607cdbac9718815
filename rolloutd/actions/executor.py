"""Carries out one planned action at a time, for the daemon and the commands alike.

A plan is old by the time that it is carried out, so `advance` checks the action's preconditions again under
the lock. It never sleeps through a grace period (the pause for an agent's last writes): it answers "wait",
with what to ask for afterwards.

`sweep` tidies up between actions. It deletes half-written files from a crash, and parity whose archive has
gone. Neither is the only copy of anything.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import NamedTuple

from rolloutd import clock, stores
from rolloutd.archive.names import ARCHIVE, OWN_PREFIX, PARITY, PART, parity_name
from rolloutd.errors import BusyError
from rolloutd.heartbeat import Heartbeat, no_heartbeat
from rolloutd.log.reading.listing import Listing, read_listing
from rolloutd.log.reading.view import archive_facts
from rolloutd.log.writing import remove
from rolloutd.log.writing.edit import Edit, Editor
from rolloutd.log.writing.exchange import Rewrite, is_diverted
from rolloutd.log.writing.remove import Removal
from rolloutd.log.writing.seal import archive_and_seal, seal
from rolloutd.log.writing.trim import trim
from rolloutd.platform import disk, writers
from rolloutd.platform.lock import folder_lock
from rolloutd.policy.actions import REMOVALS, Action, Pace, Policy, Rule, Step
from rolloutd.policy.plan import is_loose, is_oversized, is_worth_rotating, still_due
from rolloutd.policy.quotas import is_due_for_trim
from rolloutd.stores.method import Method
from rolloutd.stores.methods import editor_of, method_of
from rolloutd.units import MiB
from rolloutd.watch import Watch

PATIENCE = 5  # waits in a row, after which someone is evidently still using the displaced file
_SEALED_IN_PASSING = MiB  # a larger archive waits for the plan
_ARRIVES_WITHIN = 600  # seconds


class Answer(NamedTuple):
    """The outcome of one step, which says either that the action is done or what to ask for after a wait."""

    then: Action | None = None  # None means "done"
    wait: float = 0  # seconds, before asking for `then`
    result: Rewrite | None = None


DONE = Answer()


def advance(
    editor: Editor,
    action: Action,
    heartbeat: Heartbeat = no_heartbeat,
    *,
    by_daemon: bool = False,
    along: Sequence[Removal] = (),
) -> Answer:
    """Take the next step of an action under the folder's lock, and return whether more is to come.

    With `by_daemon`, it never waits for the lock, and counts on the caller being there to finish swapping the
    log's file. A removal happens only if the removals in `along` do too.
    """
    method = method_of(editor.watch)
    if action.step in REMOVALS:
        with ExitStack() as locks:
            removals = [Removal(editor, action), *along]
            for each in removals:
                locks.enter_context(each.editor.lock(wait=not by_daemon))
            return _remove(removals, heartbeat)
    is_wanted_now = action.rule == Rule.REQUEST or action.step == Step.RESTORE
    with editor.edit(heartbeat, wait=not by_daemon, unpacks=is_wanted_now) as edit:
        if edit.view.is_packed:  # That has happened since the plan, and leaves nothing to do.
            return DONE
        policy = Policy.of(edit.watch, method.terms(edit.watch.profile), by_daemon=by_daemon)
        edit.only_new, edit.may_divert = by_daemon and not action.idle, policy.diverts
        # These two wait for no displaced file, since a busy log always has one.
        if action.step == Step.ARCHIVE and not action.idle:
            method.archive(edit, to_end=False)
            _seal_if_loose(edit, _SEALED_IN_PASSING)
            return DONE
        if action.step == Step.TRIM:
            limit = policy.limits.max_archive_size
            due = limit is not None and is_due_for_trim(edit.log.facts_of(edit.view), policy)
            return Answer(result=trim(edit, limit or 0) if due else None)
        return _with_method(edit, method, action, policy, by_daemon)


def abandon(
    editor: Editor, action: Action, *, by_daemon: bool = False, along: Sequence[Removal] = ()
) -> None:
    """Give up an action, for a caller that was told to wait and will not be back.

    The files that a removal has set aside are put back. Any other action can stay half done.
    """
    if action.step in REMOVALS:
        remove.put_back([Removal(editor, action), *along], wait=not by_daemon)


def still_in_use(editor: Editor) -> BusyError:
    """Return the error for a log whose old, swapped-out file is still being written to, or is mounted."""
    return BusyError(
        f"{editor.names.source}: a process still writes to the file that was there before, or has it "
        "mounted. Nothing is lost; run `rolloutd compact` when the agent is done."
    )


def _remove(removals: list[Removal], heartbeat: Heartbeat) -> Answer:
    first = removals[0].action
    wait = 0.0
    if not first.begun:
        wait = max(remove.finish_rotation(each, heartbeat) for each in removals)
        if wait:
            return Answer(first, wait)
    try:
        for editor, action in () if first.begun else removals:
            with editor.edit(heartbeat, damaged_too=action.rule == Rule.REQUEST, unpacks=False) as edit:
                wait = max(wait, remove.set_aside(edit, action))
        if wait:
            return Answer(first._replace(begun=True), wait)
        remove.finish(removals)
    except BaseException:
        remove.put_back(removals)
        raise
    return DONE


def _with_method(edit: Edit, method: Method, action: Action, policy: Policy, by_daemon: bool) -> Answer:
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
    wait = method.settle(edit)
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
        result = method.undo(edit)  # A restore is repeated after a late write.
    return _to_be_finished(edit, method, action, result) if result else DONE


def _as_planned(edit: Edit, method: Method, planned: Action, policy: Policy, by_daemon: bool) -> Answer:
    """Do whatever is still due of a planned action, judging by the log as it is now."""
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


def half_written(listing: Listing) -> list[Path]:
    """Return the `.new` files in a listing, which a crash may have left and which are safe to delete."""
    return [path for path in listing.own if path.name.endswith(".new")]


def stray_parity(listing: Listing) -> list[Path]:
    """Return the parity (error-correction) files whose archive, or part of an archive, has gone.

    Such a file may hold the text of an archive that was deleted by hand, or by an older release.
    """
    names = listing.parity and listing.parity - set(map(parity_name, listing.archived))
    parts = (found[0] for path in listing.own if (found := PART.search(path.name)))
    tags = {each.removeprefix(".part-").removesuffix(ARCHIVE) for each in parts}
    of_parts = (path for path in listing.own if path.name.startswith(OWN_PREFIX) and path.suffix == PARITY)
    return [
        *(listing.archive_folder / name for name in names),
        *(path for path in of_parts if path.name.split(".")[2] not in tags),
    ]


def sweep(listing: Listing, watch: Watch, *, wait: bool = True) -> None:
    """Delete a folder's half-written files and stray parity, or finish moving its archives if that is due.

    The daemon calls this without `wait`. It then does not wait for the lock, and it spares recent parity,
    which may belong to a backup that has only half arrived.
    """
    for folder in listing.to_move_from:
        with folder_lock(folder, wait=wait):
            pass  # A lock in that folder is what tells the next change to move its files.
        with _lock(listing, watch, wait):
            return
    strays = [path for path in stray_parity(listing) if wait or _has_settled(path)]
    if paths := half_written(listing) + strays:
        with _lock(listing, watch, wait):
            if strays:  # List the folder again, since the listing is from before the lock.
                still = stray_parity(
                    read_listing(listing.folder, listing.archive_folder, listing.other_folders)
                )
                paths = [*half_written(listing), *set(strays).intersection(still)]
            for path in paths:
                disk.unlink(path)


def _lock(listing: Listing, watch: Watch, wait: bool) -> AbstractContextManager[None]:
    return editor_of(stores.log_for(listing.folder / "any", watch), watch).lock(wait=wait)


def _has_settled(path: Path) -> bool:
    status = disk.lstat(path)
    return status is not None and clock.now() - status.st_ctime > _ARRIVES_WITHIN

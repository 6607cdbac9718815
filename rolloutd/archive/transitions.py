"""Defines everything that can happen to a log, as pure functions from one state to the next.

No other code makes a new `State`. Whoever commits the result sees to it that the files agree with it.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from rolloutd.archive.pack import Member
from rolloutd.archive.state import (
    Chain,
    Cursor,
    Landmark,
    LeanEdit,
    Loose,
    Part,
    Position,
    Stage,
    State,
    Swap,
)

_GAPS_KEPT = 16
_ROUNDING_NS = 1000  # of a time that has been a float
_CHAINS_WHEN_IDLE = 8


class Side(Enum):
    """Says which of a log's two files is meant: the agent's current one, or the old one swapped out."""

    SOURCE = auto()
    DISPLACED = auto()


class Lines(NamedTuple):
    """What one commit adds to the history."""

    extent: Position
    edges: int  # of the file, up to and including these lines
    mid_line: bool
    chains: tuple[Chain, ...]
    mtime_ns: int
    unexplained_lean: bool


class Reset(NamedTuple):
    """What a log's first line says about the file that the agent overwrote with it."""

    size_before: int
    line_hash: int


def cursor_of(state: State, side: Side) -> Cursor:
    return state.swap.cursor if state.swap and side == Side.DISPLACED else state.source


def _new_epoch(state: State) -> State:
    """Return the state with its epoch raised, to mark that the agent's file no longer holds what it held.

    If the archive is cut off after this point, the agent's file can no longer make up for it.
    """
    return replace(state, epoch=state.epoch + 1)


# The agent writes.


def appended(state: State, side: Side, lines: Lines) -> State:
    """Return the state after archiving these lines from the agent's file or the old one swapped out."""
    end, cursor = state.end.plus(*lines.extent), cursor_of(state, side)
    cursor = cursor.advanced(state.end.records, end.records, cursor.offset + lines.extent.size, lines.edges)
    state = replace(
        touched(state, lines.mtime_ns) if side == Side.SOURCE else _has_seen(state, lines.mtime_ns),
        end=end,
        mid_line=lines.mid_line,
        chains=lines.chains,
        imported=False,
        unexplained_lean=state.unexplained_lean or (lines.unexplained_lean and not state.lean_edit),
    )
    if state.swap and side == Side.DISPLACED:
        return _new_epoch(replace(state, swap=replace(state.swap, cursor=cursor), lacks_lines=True))
    return replace(state, source=cursor)


def first_line_read(state: State, reset: Reset | None) -> State:
    """Return the state after reading the first line of an agent's file of which nothing is archived yet.

    If that line tells of an overwrite (`reset`), this closes the gap before it, or records how many bytes are
    missing.
    """
    resets, left_at = state.resets._replace(left_at=None), state.resets.left_at
    missing = reset.size_before - (left_at or 0) if reset else -1
    if reset is None or missing < 0 or reset.line_hash == resets.last:
        return replace(state, resets=resets)
    gaps, line = state.gaps if left_at is None else state.gaps[:-1], state.end.lines + 1
    if missing:
        gaps = (*gaps, line)[-_GAPS_KEPT:]
        losses = (*resets.losses, (line, missing))[-_GAPS_KEPT:]
        resets = resets._replace(missing=resets.missing + missing, losses=losses)
    return replace(state, gaps=gaps, resets=resets._replace(last=reset.line_hash))


def touched(state: State, mtime_ns: int) -> State:
    """Return the state with the new mtime of the agent's file. The newest ever seen is remembered too."""
    return _has_seen(replace(state, mtime_ns=mtime_ns), state.mtime_ns)


def _has_seen(state: State, mtime_ns: int) -> State:
    """Remember this mtime if it is the newest, so that a session's age never moves back. 0 means no time."""
    newest = max(filter(None, (state.newest_ns, mtime_ns)), default=0)
    return replace(state, newest_ns=newest if newest > state.mtime_ns else 0)


def new_generation(state: State, side: Side) -> State:
    """Start a new version (generation) of the log, as the file on `side` no longer continues the archive.

    All of that file then counts as new, and a possible gap is noted before it.
    """
    state = replace(
        _new_epoch(state),
        start=state.end,
        generation=state.generation + 1,
        gaps=(*state.gaps, state.end.lines + 1)[-_GAPS_KEPT:],
        examined_size=0,
        lean_edit=None,
    )
    if state.swap and side == Side.DISPLACED:
        # The source's lean part now stands for an earlier generation.
        swap = replace(state.swap, cursor=Cursor(), verified=())
        return replace(state, swap=swap, source=replace(state.source, covers=None), lacks_lines=True)
    resets = state.resets._replace(left_at=state.source.offset)
    return replace(state, source=Cursor(), lacks_lines=False, emptied=False, resets=resets)


def lean_file_edited(state: State) -> State:
    """Start a new version (generation) of the log, because someone edited its shortened (lean) file.

    What the full file holds, as `restore` would write it, stays as it was.
    """
    stood_for = tuple((start, end) for start, end in state.full_file if start != end)
    return replace(new_generation(state, Side.SOURCE), lean_edit=LeanEdit(stood_for))


def edit_archived(state: State) -> State:
    """Record that an edit of the shortened (lean) log is archived, so later lines are the agent's own."""
    assert state.lean_edit
    return replace(state, lean_edit=state.lean_edit._replace(resumes=state.end))


def put_back_by_hand(state: State, cursor: Cursor) -> State:
    """Record that someone other than rolloutd has put the full log back in place of the agent's file."""
    return replace(_new_epoch(state), source=cursor, lacks_lines=False, examined_size=0, emptied=False)


# The source is replaced.


def intended(state: State, swap: Swap, mtime_ns: int) -> State:
    """Record the intent to swap the agent's file with the replacement that `swap` describes."""
    return replace(_new_epoch(touched(state, mtime_ns)), swap=swap)


def exchanged(state: State, swap: Swap) -> State:
    """Record that the replacement is now the agent's file, and that the old file has been swapped out."""
    return replace(
        state,
        source=swap.cursor,
        swap=replace(swap, stage=Stage.EXCHANGED, cursor=state.source, sum=0, restores=False),
        lacks_lines=False,
        examined_size=swap.cursor.lean_size,
        emptied=swap.cursor.covers is not None and swap.cursor.lean_size == 0,
        restored=swap.restores,
    )


def punched(state: State) -> State:
    """Record that the archived bytes of the swapped-out file are verified, so their blocks may be freed."""
    assert state.swap
    cursor = state.swap.cursor
    freed = Cursor(cursor.offset, cursor.edges, punched=cursor.offset, unknown=cursor.unknown)
    return replace(_new_epoch(state), swap=replace(state.swap, cursor=freed, verified=()))


def displaced_realigned(state: State, rest: Cursor) -> State:
    """Resume archiving the swapped-out file at `rest`, because it is not as the archive recorded.

    This is for a file with holes punched in it. Either a power cut took its end, which the archive has, or
    the archive is an old copy and lacks the lines that were punched since. The second case is noted as a gap.
    """
    assert state.swap
    swap = replace(state.swap, cursor=rest, verified=())
    if rest.offset > state.swap.cursor.offset:
        state = replace(state, gaps=(*state.gaps, state.end.lines + 1)[-_GAPS_KEPT:])
    return replace(_new_epoch(state), swap=swap)


def settled(state: State) -> State:
    """Record that the file beside the log is gone, be it an unused replacement or the swapped-out one."""
    return replace(state, swap=None)


def already_replaced(state: State, swap: Swap) -> State:
    """Record that the agent's file already equals its planned replacement, and now counts as that."""
    return settled(_new_epoch(exchanged(state, swap)))


def not_worth_rotating(state: State) -> State:
    """Record that shrinking the agent's file has nothing to gain at its archived size."""
    return replace(state, examined_size=state.source.offset, restored=False)


def kept_whole(state: State) -> State:
    """Mark the agent's file as restored, because the user asked for the full log and it already is that."""
    return replace(state, restored=True)


def begun_after_freeing(state: State) -> State:
    """Record that the agent has begun the file anew because rolloutd had taken it away."""
    return replace(state, was_freed=True)


def dated_anew(state: State, last_written_ns: int, mtime_ns: int) -> State:
    """Record that `restore` gave the agent's file a new mtime, which says nothing of the session's age."""
    return replace(state, mtime_ns=last_written_ns, newest_ns=0, restored_ns=mtime_ns, imported=False)


def lean_form_changed(state: State) -> State:
    """Record that lines are now shortened in another way, so the next rotation starts from the archive.

    A shortened (lean) file in another form cannot be built on.
    """
    lacks_lines = state.lacks_lines or state.source.covers is not None
    return replace(state, source=replace(state.source, covers=None), examined_size=0, lacks_lines=lacks_lines)


# The source is removed.


def set_aside(state: State) -> State:
    """Record that a deletion has renamed the agent's file aside.

    Its lines come before those of any new file under its name.
    """
    swap = Swap(Stage.SET_ASIDE, None, state.source)
    return replace(_new_epoch(state), swap=swap, source=Cursor(), lacks_lines=True)


def dropped(state: State) -> State:
    """Record that the agent's file is gone. A new one under its name continues the log's current version."""
    source = Cursor(covers=state.end.records)
    return replace(_new_epoch(state), source=source, examined_size=0, lacks_lines=False, emptied=False)


# The archive is written.


def committed(state: State, profile: str, long_name: bytes, length: int) -> State:
    """Return the state as it is about to be appended, unsealed, to an archive of this length."""
    loose = Loose(length if state.sealed else state.loose.at, state.loose.commits + 1)
    return replace(state, sealed=False, profile=profile, long_name=long_name, loose=loose)


def with_mode(state: State, mode: int) -> State:
    """Note the permissions of the agent's file. The usual ones, 0600, are left out."""
    return replace(state, mode=0 if mode & 0o777 == 0o600 else mode & 0o777)


def anchored(state: State, anchor: Landmark | None) -> State:
    """Set the checkpoint from which the archive is verified when a log that is in use is shrunk."""
    return replace(state, anchor=anchor)


def _rewritten(state: State) -> State:
    """Mark the archive as recompressed (sealed), and forget the offsets into its old file.

    They mean nothing in the new one.
    """
    return replace(state, anchor=None, loose=Loose(), sealed=True)


def sealed(state: State, title: str, title_rules: int, *, idle: bool) -> State:
    """Return the state of an archive that has been recompressed (sealed), with this title.

    An idle log keeps only the newest of the records that later lines may copy from.
    """
    chains = tuple(Chain(*chain[:4]) for chain in state.chains[-_CHAINS_WHEN_IDLE:]) if idle else state.chains
    return replace(_rewritten(state), title=title, title_rules=title_rules, chains=chains)


# The archive is trimmed.


def of_part(part: Part) -> State:
    """Return the state to write at the end of a part, which is a file of an archive's older records."""
    return State(first=part.start, start=part.start, end=part.end, sealed=True)


def cut_into(state: State, parts: Sequence[Part]) -> State:
    """Record that the oldest records of the main archive file have moved into these part files.

    Their chains are dropped: no new record may copy from a part, since that will be deleted first.
    """
    chains = tuple(chain for chain in state.chains if chain.record >= parts[-1].end.records)
    return replace(_rewritten(state), parts=(*state.parts, *parts), chains=chains)


def trimmed(state: State, first: Position) -> State:
    """Record that the history before `first` has been deleted."""
    edit = state.lean_edit
    return replace(
        _new_epoch(state),
        first=first,
        start=max(state.start, first),
        gaps=tuple(line for line in state.gaps if line > first.lines + 1),
        lean_edit=edit if edit and all(start >= first for start, _ in edit.stood_for) else None,
    )


def parts_unlinked(state: State) -> State:
    """Stop listing the archive's part files that a trim gave up, now that they are deleted."""
    return replace(state, parts=state.live_parts)


# Another machine's lines are taken in.


def adopted(theirs: State, title: str) -> State:
    """Return the state for a single-file copy of another machine's archive.

    It keeps their records, and drops what it said about their parts, exchanges and rotations.
    """
    state = replace(theirs, parts=(), swap=None, chains=(), title=title, restored=False, restored_ns=0)
    state = replace(state, imported=True)
    return replace(_rewritten(state), lacks_lines=False, emptied=False, examined_size=0, sealed=theirs.sealed)


def imported(state: State, extent: Position, mid_line: bool, mtime_ns: int) -> State:
    """Record imported lines, which came from no file here, and which the agent's file therefore lacks."""
    end, gaps = state.end.plus(*extent), state.gaps
    if state.generation == 1 and gaps[-1:] == (state.end.lines + 1,):
        # They follow what a repair has saved. A copy that is older than the log was may still lack its end.
        is_older = mtime_ns + _ROUNDING_NS < max(state.mtime_ns, state.newest_ns)
        gaps = (*gaps[:-1], end.lines + 1) if is_older else gaps[:-1]
    state = replace(_new_epoch(state), end=end, gaps=gaps, mid_line=mid_line, lacks_lines=True)
    return replace(_has_seen(state, mtime_ns), chains=())


def with_source(state: State, source: Cursor, *, lacks_lines: bool = False) -> State:
    """Record how the agent's file, or the one that `restore` would write, maps onto the archive."""
    return replace(state, source=source, lacks_lines=lacks_lines)


# A secret is overwritten.


def redacted(state: State, source: Cursor, title: str) -> State:
    """Return the state of an archive that was rewritten with a secret overwritten.

    Its chains are dropped: no new record may copy from an old one, since a daemon may remember that as it
    was.
    """
    state = replace(_new_epoch(state), source=source, chains=(), title=title, title_rules=0)
    return replace(_rewritten(state), sealed=False)


def redacted_source_in_place(state: State, before: State) -> State:
    """Carry over what `before` knew about the agent's file to the redacted copy that has replaced it.

    The two differ only in the overwritten bytes, so all of that still holds.
    """
    state = replace(state, mtime_ns=before.mtime_ns, newest_ns=before.newest_ns, emptied=before.emptied)
    return replace(state, examined_size=before.examined_size, lacks_lines=before.lacks_lines)


# A damaged archive is repaired.


def salvaged(damaged: State, end: Position, mid_line: bool) -> State:
    """Return the state of a new archive that has a damaged one's good records, and matches no file yet."""
    newest_ns, first = max(damaged.newest_ns, damaged.mtime_ns), damaged.first
    return State(end, first, start=first, mid_line=mid_line, newest_ns=newest_ns, unknown=damaged.unknown)


def unharmed(damaged: State) -> State:
    """Return the state of a repaired archive in which every record was salvaged, into a single file."""
    return replace(_rewritten(damaged), parts=())


def found_whole(state: State, cursor: Cursor, restored: bool) -> State:
    """Record that the agent's file holds every line saved from a damaged archive, and the lost ones too."""
    return replace(state, source=cursor, restored=restored)


def lines_lost(
    state: State, gaps: Sequence[int], mtime_ns: int, displaced: Swap | None, has_source: bool
) -> State:
    """Record the gaps that a repair could not fill.

    Whatever files of the agent's are left start a new version (generation) of the log. If there are none,
    `restore` can still give the good lines.
    """
    state = replace(
        touched(state, mtime_ns), gaps=tuple(sorted({*gaps[: _GAPS_KEPT - 1], state.end.lines + 1}))
    )
    if displaced:
        stage = Stage.EXCHANGED if displaced.name else Stage.SET_ASIDE
        state = replace(
            state, swap=Swap(stage, displaced.name, displaced.cursor, diverted=displaced.diverted)
        )
    return replace(state, start=state.end, generation=2) if has_source or displaced else state


# A file is kept in a pack.


def packed(member: Member) -> State:
    """Return what is known of a file in a pack, as the state of a log of which nothing is archived."""
    return State(
        mtime_ns=member.mtime_ns,
        newest_ns=member.newest_ns,
        restored_ns=member.restored_ns,
        mode=0 if member.mode == 0o600 else member.mode & 0o777,
        imported=member.imported,
        profile=member.profile,
    )


def unpacked(member: Member, end: Position, edges: int, *, mid_line: bool) -> State:
    """Return the state of an archive that holds just this member of a pack."""
    cursor = Cursor(end.size, edges, spans=((0, end.records),) if end.records else ())
    return replace(packed(member), end=end, source=cursor, mid_line=mid_line)

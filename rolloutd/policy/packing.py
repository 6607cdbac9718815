"""Decides which archived files move into a pack, which is one `.tar.zst` file of many idle sessions."""

from collections.abc import Sequence

from rolloutd.archive.pack import FRAME_SIZE
from rolloutd.policy.facts import Facts

_CLEARLY_SMALLER = 50  # An archive that is so many times smaller than a large log would only lose in a pack.


def is_packable(log: Facts) -> bool:
    """Return whether a pack, which keeps no older versions, would hold all that is kept of this log."""
    archive, size = log.archive, log.history_size
    if archive.is_packed or log.problem or log.change or log.lacks_lines or size > FRAME_SIZE:
        return False
    if not log.is_stored:
        return log.stamp is not None
    is_tiny = size > FRAME_SIZE // 32 and archive.allocated * _CLEARLY_SMALLER < size
    return archive.generation == 1 and not (archive.in_parts or log.needs_archiving or is_tiny)


def due_for_packing(session: Sequence[Facts], pack_after: float | None, now: float) -> list[Facts]:
    """Return those of a session's files that are to be packed. None is, until they have all been idle."""
    due = list(filter(is_packable, session)) if pack_after is not None else []
    latest = max(max(each.last_written, each.restored_at) for each in session) if due else 0
    return due if now - latest >= (pack_after or 0) else []

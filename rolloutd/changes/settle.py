"""Steps 5 and 6 of an exchange: archive the late writes to the displaced file, and unlink it when safe."""

from rolloutd.changes.edit import Edit
from rolloutd.changes.ingest import ingest_displaced, reproduces, start_generation
from rolloutd.fs import writers


def settle(edit: Edit) -> float:
    """Returns how long to wait before trying again, or 0 once there is no displaced file."""
    file, quiet = edit.view.displaced, edit.session.quiet
    if file is None:
        return 0
    wait = quiet.remaining(file)
    stamp = file.stamp()
    ingest_displaced(edit)
    swap = edit.state.swap
    if wait or swap is None:
        return wait
    edit.require_own_archive()
    edit.archive.reread()
    if swap.verified != tuple(stamp) and not reproduces(edit, file, swap.cursor):
        start_generation(edit, file)
        ingest_displaced(edit)
    elif file.size() == swap.cursor.offset and quiet.unlink(file):
        edit.reopen()
        edit.recover()
        return 0
    return writers.caution(file).grace

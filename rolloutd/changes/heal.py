"""Puts on the disk what parity rebuilds, and replaces parity that is itself damaged."""

from rolloutd.archive.healing import HealableFile
from rolloutd.changes.edit import Editor
from rolloutd.changes.parity import write_parity
from rolloutd.errors import BusyError, RefusedError, RolloutdError
from rolloutd.fs import disk, writers
from rolloutd.fs.scratch import Scratch
from rolloutd.heartbeat import Heartbeat, beating
from rolloutd.history.verify import damaged_parity, verify


def heal(editor: Editor, heartbeat: Heartbeat) -> bool:
    """Says whether the log is sound afterwards. A file that parity heals only in part is left as it is."""
    editor.require_allowed()
    with editor.lock():
        with editor.log.view() as view:
            view.use_parity()
            for file in view.healable_files:
                if file.is_whole() and file.is_healed:
                    _replace(file, editor, heartbeat)
        verdict = verify(editor.log, heartbeat)
        if verdict.ok and verdict.parity_damaged:
            renew_damaged_parity(editor, heartbeat)
        if not verdict.ok and verdict.first_bad_line is None:
            raise RolloutdError(verdict.error)
        return verdict.ok


def _replace(file: HealableFile, editor: Editor, heartbeat: Heartbeat) -> None:
    """With a new file, since the old one's blocks are not to be trusted. The parity fits it as before."""
    if reason := disk.why_not_ours(file.stat()):
        raise RefusedError(f"{file.path}: {reason}.")
    stamp = file.stamp()
    with Scratch(editor.names.scratch) as scratch:
        scratch.extend(beating(file.chunks(0, file.size()), heartbeat))
        scratch.set_mtime(stamp.mtime_ns)
        scratch.read_back()
        if writers.open_among([file.path]) or disk.stamp(file.path) != stamp:
            raise BusyError(f"{file.path}: it is being copied or changed. Try again when that is done.")
        scratch.publish(file.path, replace=True)


def renew_damaged_parity(editor: Editor, heartbeat: Heartbeat, *, wait: bool = True) -> None:
    with editor.edit(heartbeat, wait=wait) as edit:
        edit.reread()
        for path in damaged_parity(edit.view, heartbeat, outdated_too=True):
            disk.unlink(path)
        write_parity(edit)

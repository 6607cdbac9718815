"""Keeps a copy of Claude Code's sessions where its cleanup cannot reach, and leaves the originals alone.

Each file of a session has an archive of its own. Only `undo` writes in Claude Code's home.
"""

from rolloutd import clock
from rolloutd.archive import transitions
from rolloutd.changes.edit import Edit
from rolloutd.changes.ingest import ingest
from rolloutd.changes.methods.method import Method
from rolloutd.changes.restore import check_restorable, write_copy
from rolloutd.changes.swap import Rewrite
from rolloutd.fs import disk
from rolloutd.history.reader import History
from rolloutd.planning.policy import Leaves, Pace, Terms
from rolloutd.profiles import claude_code
from rolloutd.profiles.profile import Profile


class Vault(Method):
    name = "vault"
    offer = (
        "It deletes its sessions after 30 days. The vault keeps them, "
        "and with a short cleanupPeriodDays would free about {}."
    )
    promise = (
        "Each session, with its subagents and tool results, is copied to {vault} as it grows, at about a "
        "quarter of its size. Nothing in Claude Code's folder changes, so at first this only takes space. "
        "When Claude Code deletes a session, it stays in `ls`, `show` and `grep`, and `rolloutd restore` "
        "makes it resumable again. The vault also keeps any secrets in them, until `rolloutd rm`."
    )
    way_back = (
        "The vault stays in {vault}, and `ls` still shows what it keeps. "
        "`rolloutd restore {folders}` puts back what Claude Code has deleted."
    )

    def suits(self, profile: Profile) -> bool:
        return profile is claude_code.PROFILE

    def terms(self, profile: Profile) -> Terms:
        return Terms(rotates_live=False, leaves=Leaves.ALL_OF_IT, has_quotas=False)

    def archive(self, edit: Edit, *, to_end: bool) -> None:
        ingest(edit, to_end=True)  # a tool's result need not end in a newline
        if edit.view.source and edit.view.archive is None:
            edit.commit(transitions.touched(edit.state, edit.view.source.stamp().mtime_ns))

    def shrink(self, edit: Edit, pace: Pace) -> Rewrite | None:
        return None

    def undo(self, edit: Edit) -> Rewrite | None:
        if edit.view.source or edit.view.archive is None:
            return None
        with History(edit.names.source) as history:
            size = check_restorable(history, None)
            disk.make_folders(edit.names.folder)
            # With its old mtime, the next cleanup would take it again.
            write_copy(history, edit.names.source, edit.heartbeat, mtime_ns=round(clock.now() * 1e9))
        return Rewrite(0, size)

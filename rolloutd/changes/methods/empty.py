"""Archives a log, and leaves an empty file once its session is idle.

A reader that keeps a byte offset sees nothing move during a live session. If it starts again at byte 0 when
the file shrinks, it also sees each line once after a resume, where a lean file's would count twice.
"""

from rolloutd.changes.edit import Edit
from rolloutd.changes.methods.method import Method
from rolloutd.changes.rotate import last_lines, rotate
from rolloutd.changes.swap import Rewrite
from rolloutd.planning.policy import Leaves, Pace, Terms
from rolloutd.profiles.profile import Profile
from rolloutd.watch import Watch


class Empty(Method):
    name = "empty"

    def suits(self, profile: Profile) -> bool:
        return profile.name in ("zcode", "generic")

    def terms(self, profile: Profile) -> Terms:
        return Terms(rotates_live=False, leaves=Leaves.AN_EMPTY_FILE)

    def warning(self, watch: Watch) -> str:
        return "An emptied log keeps nothing in place. `rolloutd cat` and `restore` give its lines."

    def shrink(self, edit: Edit, pace: Pace) -> Rewrite | None:
        return rotate(edit, last_lines(0), pace)

"""Archives a log, and leaves its lean file: the profile's lean form, or else its last lines.

The lean file is made from the previous one and the records since, never from the whole session.
"""

from collections.abc import Iterator

from rolloutd.archive.lines import split_lines
from rolloutd.changes.edit import Edit
from rolloutd.changes.methods.method import Method
from rolloutd.changes.rotate import last_lines, rotate
from rolloutd.changes.swap import Rewrite
from rolloutd.fs.spool import FileSpool
from rolloutd.planning.policy import Pace, Terms
from rolloutd.profiles.profile import LONGEST_PARSED_LINE, Profile
from rolloutd.text import plural
from rolloutd.watch import Watch


class Lean(Method):
    name = "lean"

    def suits(self, profile: Profile) -> bool:
        return profile.default_method == self.name

    def terms(self, profile: Profile) -> Terms:
        return Terms(
            archives_live=not profile.idle_only,
            rotates_live=not profile.idle_only,
            can_divert=profile.lean is None,
            needs_bytes=profile.only_with,
            source_may_go=not profile.shown_to_user,
        )

    def warning(self, watch: Watch) -> str:
        if watch.profile.lean:
            return ""
        kept = "line" if watch.keep_lines == 1 else plural(watch.keep_lines, "line")
        return (
            f"A generic log keeps only its last {kept} in place, so a program "
            "that reads it back will miss the others. `rolloutd cat` and `restore` give them all."
        )

    def shrink(self, edit: Edit, pace: Pace) -> Rewrite | None:
        return rotate(
            edit, _lean_form if edit.watch.profile.lean else last_lines(edit.watch.keep_lines), pace
        )


def _lean_form(edit: Edit, lines: Iterator[bytes]) -> Iterator[bytes]:
    assert edit.watch.profile.lean
    # In the same folder, since /tmp may be memory, or a less private disk.
    with FileSpool(edit.names.scratch.with_suffix(".spool.new")) as spool:
        form = edit.watch.profile.lean(spool)
        at_start = True
        for piece in split_lines(lines, LONGEST_PARSED_LINE):
            at_end = piece[-1] == 10
            if at_start and at_end:
                form.add(piece)
            else:
                form.keep(piece)
            at_start = at_end
        yield from form.finish()

"""Archives a log, and replaces it with a smaller ("lean") version or an empty file."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from rolloutd.agents.agent import Agent
from rolloutd.agents.places import Use
from rolloutd.archive.diff import split_lines
from rolloutd.archive.names import Names
from rolloutd.errors import RefusedError
from rolloutd.jsonline import LONGEST_PARSED_LINE
from rolloutd.log.sampling import other_agent_needing, refusal
from rolloutd.log.writing.edit import Edit
from rolloutd.log.writing.exchange import Rewrite
from rolloutd.log.writing.rotate import last_lines, rotate
from rolloutd.platform import disk
from rolloutd.platform.folders import state_folder
from rolloutd.platform.lock import folder_lock
from rolloutd.platform.scratch import FileSpool
from rolloutd.policy.actions import Pace, Terms
from rolloutd.stores.beside.moving import move_in
from rolloutd.stores.method import Method


class _Beside(Method):
    """A storage method whose archives lie beside the logs, or in a separate folder of archives."""

    @contextmanager
    def lock(self, names: Names, *, wait: bool) -> Iterator[None]:
        if names.archive_folder != names.folder:
            disk.make_folders(names.archive_folder)
        with folder_lock(names.archive_folder, wait=wait):
            if names.other_folders:
                move_in(names, wait=wait)
            yield


class Lean(_Beside):
    """The method that archives a log, and leaves a version without repeats, or else its last lines.

    That smaller ("lean") file is made from the previous one and the records since, never from the whole
    session.
    """

    name = "lean"

    def suits(self, profile: Agent) -> bool:
        return profile.default_method == self.name

    def terms(self, profile: Agent) -> Terms:
        return Terms(
            archives_live=not profile.writing.idle_only,
            rotates_live=not profile.writing.idle_only,
            can_divert=profile.writing.lean is None,
            needs_bytes=profile.writing.only_with,
            source_may_go=profile.use != Use.SHOWN,
        )

    def shrink(self, edit: Edit, pace: Pace) -> Rewrite | None:
        _require_unneeded(edit)
        return rotate(
            edit, _lean_form if edit.watch.profile.writing.lean else last_lines(edit.watch.keep_lines), pace
        )


class Empty(_Beside):
    """The method that archives a log, and leaves an empty file once its session is idle.

    A reader that keeps a byte offset sees nothing move during a live session. If it starts again at byte 0
    when the file shrinks, it also sees each line once after a resume, where a lean file's would count twice.
    """

    name = "empty"

    def suits(self, profile: Agent) -> bool:
        return profile.name in ("zcode", "generic")

    def terms(self, profile: Agent) -> Terms:
        return Terms(rotates_live=False)

    def shrink(self, edit: Edit, pace: Pace) -> Rewrite | None:
        _require_unneeded(edit)
        return rotate(edit, last_lines(0), pace)


class AsItIs(Method):
    """A method that shrinks nothing, used to redact a log that is only observed.

    It leaves nothing in the log's folder, not even a lock.
    """

    name = "as it is"

    def suits(self, profile: Agent) -> bool:
        return False

    def lock(self, names: Names, *, wait: bool) -> AbstractContextManager[None]:
        disk.make_folders(state_folder())
        return folder_lock(state_folder(), wait=wait)

    def shrink(self, edit: Edit, pace: Pace) -> Rewrite | None:
        return None


def _require_unneeded(edit: Edit) -> None:
    """Raise if the log turns out to be another agent's, which needs the file unchanged.

    The plan has checked this too, but another file may have taken the name since.
    """
    if edit.view.source and (needer := other_agent_needing(edit.view.source, edit.watch.profile)):
        raise RefusedError(refusal(edit.names.source, needer))


def _lean_form(edit: Edit, lines: Iterator[bytes]) -> Iterator[bytes]:
    assert edit.watch.profile.writing.lean
    # The spool lies beside the archive, since /tmp may be memory, or a less private disk.
    with FileSpool(edit.names.scratch.with_suffix(".spool.new")) as spool:
        form = edit.watch.profile.writing.lean(spool)
        at_start = True
        for piece in split_lines(lines, LONGEST_PARSED_LINE):
            at_end = piece[-1] == 10
            if at_start and at_end:
                form.add(piece)
            else:
                form.keep(piece)
            at_start = at_end
        yield from form.finish()

"""Checks the mount point, and serves the mount until it is told to stop."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from rolloutd.archive.names import MOUNT_MARKER
from rolloutd.errors import RefusedError
from rolloutd.mount.filesystem import Filesystem
from rolloutd.mount.tree import Tree
from rolloutd.platform import fuse
from rolloutd.platform.macos import is_finders
from rolloutd.watch import Watch


def tree_for(point: Path, watches: Sequence[Watch]) -> Tree:
    """Return the tree to mount. Raise RefusedError if `point` covers a watched folder or lies within one.

    The mount must never look into itself, or it would wait for its own answer.
    """
    real = Path(os.path.realpath(point))
    for watch in watches:
        if Path(os.path.realpath(watch.path)).is_relative_to(real):
            raise RefusedError(
                f"{point}: a mount here would cover the watched folder {watch.path}, where an agent must be "
                "able to write. Choose another place, or unset the variable that points there."
            )
        if watch.recursive and watch.reaches(real):
            raise RefusedError(
                f"{point}: this lies in the watched folder {watch.path}. Choose a place outside it."
            )
    return Tree(watches)


def require_empty(point: Path) -> None:
    """Raise RefusedError if the mount point holds any files, since a mount would hide them."""
    names = [each for each in os.listdir(point) if not is_finders(each)] if point.exists() else []
    if MOUNT_MARKER in names:
        raise RefusedError(
            f"{point}: rolloutd is already mounted here. Stop that one, or choose another folder."
        )
    if names:
        raise RefusedError(
            f"{point}: this folder is not empty, and a mount would hide its files. Choose another."
        )


def check_for_service(point: Path, watches: Sequence[Watch]) -> None:
    """Raise now for whatever would stop the mount's service later, where nobody sees it.

    A mount of ours that is already there is no obstacle, since it is about to be replaced.
    """
    fuse.require_fuse()
    tree_for(point, watches)
    if os.path.exists(point) and not (point / MOUNT_MARKER).exists():
        require_empty(point)


def serve(point: Path, watches: Sequence[Watch], on_ready: Callable[[Tree], None]) -> None:
    fuse.require_fuse()
    fuse.clear_stale_mount(point)
    tree = tree_for(point, watches)
    require_empty(point)
    point.mkdir(0o700, parents=True, exist_ok=True)
    fuse.run(Filesystem(tree, lambda: on_ready(tree)), point)

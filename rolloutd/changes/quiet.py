"""The last step before unlinking a file that an agent might still write to.

A writer may have looked the name up just before we moved the file, and open it a moment later. So the
file must stay unchanged for a grace period, measured by this process on a clock that does not jump, and
then be found unopened and still unchanged. That probe is the one that protects the data.
"""

from rolloutd import clock
from rolloutd.fs import disk, writers


class Quiet:
    def __init__(self) -> None:
        self._seen: dict[str, tuple[object, float]] = {}  # by name: how each file stands, and since when

    def remaining(self, file: disk.File) -> float:
        """Seconds until the grace period is over. Any change starts it again."""
        status = file.stat()
        name, seen = (
            file.path.name,
            (disk.Stamp.of(status), status.st_ctime_ns),
        )  # a rename shows in the ctime
        if name not in self._seen or self._seen[name][0] != seen:
            self._seen[name] = seen, clock.monotonic()
        return max(0.0, self._seen[name][1] + writers.caution(file).grace - clock.monotonic())

    def may_unlink(self, file: disk.File) -> bool:
        # The probe comes first: whatever a writer did before closing then shows in the stamp.
        if writers.hold_on(file):
            self._seen.pop(file.path.name, None)
        return self.remaining(file) == 0 and file.is_at(file.path)

    def unlink(self, file: disk.File) -> bool:
        """Returns whether it was safe to."""
        if safe := self.may_unlink(file):
            disk.unlink(file.path)
            del self._seen[file.path.name]
        return safe

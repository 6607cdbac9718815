"""The last step before unlinking a file that an agent might still write to.

A writer may have looked the name up just before we moved the file, and open it a moment later. So the
file must stay unchanged for a grace period, measured by this process on a clock that does not jump, and
then be found unopened and still unchanged. That probe is the one that protects the data.
"""

from collections.abc import Callable

from rolloutd import clock
from rolloutd.fs import disk, writers


class Quiet:
    def __init__(self) -> None:
        self._seen: tuple[str, disk.Stamp] | None = None
        self._since = 0.0

    def remaining(self, file: disk.File) -> float:
        """Seconds until the grace period is over. Any change starts it again."""
        seen = file.path.name, file.stamp()
        if seen != self._seen:
            self._seen, self._since = seen, clock.monotonic()
        return max(0.0, self._since + writers.caution(file).grace - clock.monotonic())

    def may_unlink(self, file: disk.File) -> bool:
        # The probe comes first: whatever a writer did before closing then shows in the stamp.
        if writers.is_open(file):
            self._seen = None
        return self.remaining(file) == 0 and file.is_at(file.path)


def pause(seconds: float, pulse: Callable[[int], None]) -> None:
    deadline = clock.monotonic() + seconds
    while (left := deadline - clock.monotonic()) > 0:
        clock.sleep(min(left + 0.001, 0.1))
        pulse(0)

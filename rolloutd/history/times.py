"""When a log's own lines say that it was last written."""

import re
from contextlib import suppress
from datetime import datetime

from rolloutd.errors import RolloutdError
from rolloutd.history.log import Log

_END = 64 << 10
_TIME = re.compile(rb'"(?:startedAt|timestamp|createdAt|at|ts)": ?"(\d{4}-\d\d-\d\dT[\d:.+Z-]{8,30})"')


def time_in(line: bytes) -> str:
    """The first that it names near one of its ends, or nothing."""
    found = _TIME.search(line, 0, _END) or _TIME.search(line, max(0, len(line) - _END))
    return found[1].decode() if found else ""


def last_time_in(log: Log) -> float:
    """0 where they do not."""
    with suppress(OSError, RolloutdError, ValueError, OverflowError), log.history() as history:
        times = _TIME.findall(history.ending(_END))
        return datetime.fromisoformat(times[-1].decode()).timestamp() if times else 0
    return 0


def seconds_of(time: str) -> int | None:
    with suppress(ValueError, OverflowError, OSError):
        return int(datetime.fromisoformat(time).timestamp())
    return None

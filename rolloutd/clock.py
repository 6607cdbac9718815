"""The one place that rolloutd's timed steps read the clock from, so that tests can pass their own in."""

from time import monotonic, sleep
from time import time as now

__all__ = ["monotonic", "now", "sleep"]

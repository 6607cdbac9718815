"""The one place that the protocol reads the time from, so that tests can pass their own in."""

from time import monotonic, sleep
from time import time as now

__all__ = ["monotonic", "now", "sleep"]

import time

from rolloutd import clock


class FastClock:
    def __init__(self):
        self.skipped = 0.0
        self.on_sleep = lambda seconds: None

    def sleep(self, seconds):
        self.skipped += seconds
        self.on_sleep(seconds)


def skip_waits(monkeypatch):
    fast = FastClock()
    monkeypatch.setattr(clock, "sleep", fast.sleep)
    monkeypatch.setattr(clock, "monotonic", lambda: time.monotonic() + fast.skipped)
    monkeypatch.setattr(clock, "now", lambda: time.time() + fast.skipped)
    return fast

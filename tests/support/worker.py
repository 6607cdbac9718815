"""The daemon's worker in this process, where minutes can pass at once."""

from contextlib import contextmanager
from dataclasses import replace

from rolloutd.agents.agent import Limits
from rolloutd.daemon.folder import Folder
from rolloutd.daemon.worker import Worker
from tests.support import acts


@contextmanager
def working(source, beat=lambda: None, watch=None, **limits):
    worker = Worker(beat)
    folder = Folder(
        replace(acts.session_for(source).watch, limits=Limits(**limits), **watch or {}), lambda: None
    )
    worker.folders = [folder]
    try:
        yield worker, folder
    finally:
        folder.events.close()


def run_for(worker, fast_clock, seconds):
    until = fast_clock.skipped + seconds
    while fast_clock.skipped < until:
        fast_clock.sleep(worker.step() + 0.01)


def noticed(folder, *paths):
    """File events come in real time, which this clock outruns."""
    for path in paths:
        folder.poll_too(str(path))

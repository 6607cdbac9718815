"""Looks inside a log for reasons to leave it whole, although its size and age call for a rotation."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from rolloutd.agents.agent import Agent
from rolloutd.agents.others import needed_by, resumes_from
from rolloutd.errors import RolloutdError
from rolloutd.fs import disk
from rolloutd.fs.disk import Stamp
from rolloutd.history.facts import Facts
from rolloutd.planning.estimate import line_start
from rolloutd.watch import Watch

HEAD = 64 << 10  # So many bytes from a log's start say whose it is.


def with_restraints(log: Facts, watch: Watch) -> Facts:
    """Add whether another agent needs the log as it is, and whether its own agent keeps it small."""
    if log.stamp is None or watch.method not in ("lean", "empty"):
        return log
    needer, is_bounded = _look_into(log.path, log.stamp, watch.profile)
    return log._replace(needed_by=needer, is_bounded=is_bounded and watch.method == "lean")


def other_agent_needing(log: disk.File, profile: Agent) -> str:
    """Return the name of an agent that resumes from this file or shows it, unless that is the given one."""
    head = log.read(0, HEAD)
    is_its_own = bool(profile.signature) and profile.looks_like(head)  # It may quote another agent's lines.
    agent = needed_by(log.path.parent) or (None if is_its_own else resumes_from(head))
    return agent.label if agent and agent is not profile else ""


def refusal(path: Path, needer: str) -> str:
    return (
        f"{path}: {needer} needs this file as it is, so it is not shrunk. "
        "`rolloutd scan` says what can be done for that agent's files."
    )


@lru_cache(4096)
def _look_into(path: Path, stamp: Stamp, profile: Agent) -> tuple[str, bool]:
    with suppress(OSError, RolloutdError):  # The step that follows will report it.
        if file := disk.open_file(path):
            with file:
                is_bounded = profile.writing.is_bounded
                return other_agent_needing(file, profile), bool(is_bounded and is_bounded(_last_line(file)))
    return "", False


def _last_line(file: disk.File) -> bytes:
    size = file.size()
    start = line_start(file, max(0, size - 1), 0)
    return file.read(start, size - start)

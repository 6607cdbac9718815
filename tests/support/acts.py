"""What rolloutd does to a session, one call each."""

import json
import subprocess
import sys

from click.testing import CliRunner

from rolloutd.changes import ingest, remove, seal
from rolloutd.changes.edit import Session, no_pulse
from rolloutd.changes.executor import wait_until_settled
from rolloutd.changes.methods import lean as rotate
from rolloutd.cli import cli as group
from rolloutd.config import Watch
from rolloutd.history.reader import History
from rolloutd.planning.inventory import inspect
from rolloutd.planning.plan import Action, Step
from rolloutd.profiles import PROFILES

COMMAND = [sys.executable, "-m", "rolloutd"]


def cli(*arguments, expect=0, **options):
    result = CliRunner().invoke(group, list(map(str, arguments)), catch_exceptions=False, **options)
    assert expect is None or result.exit_code == expect, result.output
    return result


def cli_json(*arguments, expect=0):
    return json.loads(cli(*arguments, "--json", expect=expect).stdout)


def json_lines(*arguments, expect=0):
    return [json.loads(line) for line in cli(*arguments, "--json", expect=expect).stdout_bytes.splitlines()]


def process(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, timeout=120, **options)


def session_for(path, profile=None):
    profile = profile or ("zcode" if path.name.startswith("model-io-") else "generic")
    return Session(path, Watch.with_defaults(path.parent, PROFILES[profile]))


def archive_of(path):
    return session_for(path).names.archive


def history(path):
    with History(path) as opened:
        return b"".join(opened.chunks())


def state_of(path):
    with History(path) as opened:
        return opened.state


def tail(session, to_end=False):
    with session.edit() as edit:
        ingest.ingest(edit, to_end=to_end)


def exchange(session):
    with session.edit() as edit:
        return rotate.rotate(edit)


def settle(session):
    wait_until_settled(session, no_pulse)


def rotate_fully(session):
    settle(session)
    rotated = exchange(session)
    settle(session)
    return rotated


def seal_archive(session):
    with session.edit() as edit:
        seal.seal(edit)


def removal(session, step=Step.DELETE):
    """Plans now, and gives a function that carries it out and returns any error."""
    action = Action(step, inspect(session.names.source), "test", "a test asked for it")
    return lambda: remove.remove(session.watch, [action], no_pulse)[0].error

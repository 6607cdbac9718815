"""What rolloutd does to a session, one call each."""

import json
import subprocess
import sys
from dataclasses import replace

from click.testing import CliRunner

from rolloutd.actions.batch import Job, carry_out, carry_out_one
from rolloutd.actions.executor import PATIENCE, advance, still_in_use
from rolloutd.agents import AGENTS
from rolloutd.catalog.paths import log_at
from rolloutd.cli import cli as group
from rolloutd.daemon.folder import editor_at
from rolloutd.heartbeat import no_heartbeat, pause
from rolloutd.log.reading.listing import read_deletions
from rolloutd.log.writing import ingest, seal
from rolloutd.policy.actions import Action, Pace, Rule, Step
from rolloutd.policy.facts import Facts
from rolloutd.stores import records_of
from rolloutd.stores.methods import METHODS
from rolloutd.watch import HeldOpen, Watch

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
    return editor_at(path, Watch.with_defaults(path.parent, AGENTS[profile]))


def facts_for(path):
    return log_at(path).facts() or Facts(path)


def archive_of(path):
    return session_for(path).names.archive


def deletions_in(folder):
    return read_deletions(folder, records_of(folder))


def history(path):
    with log_at(path).history() as opened:
        return b"".join(opened.chunks())


def state_of(path):
    with log_at(path).history() as opened:
        return opened.state


def tail(session, to_end=False):
    with session.edit() as edit:
        ingest.ingest(edit, to_end=to_end)


def exchange(session, pace=Pace.CARRY_OVER, heartbeat=no_heartbeat):
    with session.edit(heartbeat) as edit:
        return bool(METHODS[session.watch.method].shrink(edit, pace))


def settle(session):
    """Only the end of an exchange, without the further rotation that a late write calls for."""
    for _ in range(PATIENCE):
        with session.edit() as edit:
            wait = METHODS[session.watch.method].settle(edit)
        if not wait:
            return
        pause(wait, no_heartbeat)
    raise still_in_use(session)


def diverting(path):
    session = session_for(path, "generic")
    limits = replace(session.watch.limits, max_file_size=8192, idle_after=None)
    session.watch = replace(session.watch, held_open=HeldOpen.DIVERT, limits=limits)
    return session


def divert(session):
    """One turn of the daemon's at a log that is held open."""
    action = Action(Step.ROTATE, facts_for(session.names.source), Rule.MAX_FILE_SIZE, "", idle=False)
    return advance(session, action, by_daemon=True)


def restore(session):
    carry_out_one(session, Action.requested(Step.RESTORE, facts_for(session.names.source)))


def rotate_fully(session):
    settle(session)
    rotated = exchange(session)
    settle(session)
    return rotated


def seal_archive(session):
    with session.edit() as edit:
        seal.seal(edit)


def removal(session, step=Step.DELETE, **planned):
    """Plans now, and gives a function that carries it out and returns any error."""
    facts = facts_for(session.names.source)._replace(**planned)
    job = Job(session, Action(step, facts, Rule.MAX_DIR_SIZE, "a test asked for it"))
    return lambda: carry_out([job]) or job.error

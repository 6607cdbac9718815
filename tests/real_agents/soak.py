"""Real resumes, some of them killed, against compressions or freeings, some of those killed too.

tests/real_agents/run -m tests.real_agents.soak codex 200
tests/real_agents/run -m tests.real_agents.soak claude-code 100
"""

import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event

from tests.support.acts import COMMAND, process
from tests.support.real_programs import ClaudeCode, Codex, why_unavailable
from tests.support.scripted_model import serving

COMPACT = ("compact", "--idle-after", "0s")


def converse(codex, threads, tally, stop):
    """`threads` has each one's finished turns."""
    rng = random.Random(1)
    while not stop.is_set():
        thread, prompt, roll = (
            rng.choice(list(threads)[-5:]),
            f"turn-{tally.total()}-{time.time_ns()}.",
            rng.random(),
        )
        if roll < 0.15:
            with codex.start(*codex.EXEC, "resume", thread, "Never mind.") as doomed:
                doomed.stdin.close()
                time.sleep(rng.uniform(0, 0.5))
                doomed.kill()
            tally["Codex killed"] += 1
            continue
        how = "fork" if roll < 0.3 else "resume"
        result = codex.say(how, thread, prompt)
        threads[result] = [*threads[thread], prompt]
        assert_remembers(codex, threads[result])
        tally[f"{how}s"] += 1


def assert_remembers(codex, turns):
    assert re.findall(r"turn-[\d-]+\.", str(codex.conversation())) == turns


def converse_with_claude_code(claude, sessions, tally, stop):
    """Its own `--resume` finds no session that is freed just then, and that is no loss."""
    rng = random.Random(1)
    while not stop.wait(rng.uniform(0, 3)):
        session, prompt = rng.choice(list(sessions)), f"turn-{tally.total()}-{time.time_ns()}."
        if rng.random() < 0.6:
            process("resume", session, "--print")
            time.sleep(rng.uniform(0, 2))
        with claude.start("-p", prompt, "--resume", session) as running:
            errors = running.communicate("", timeout=120)[1]
        assert not running.returncode or "No conversation found" in errors, errors
        sessions[session] += [] if running.returncode else [prompt]
        tally["not found" if running.returncode else "resumes"] += 1


def shrink(tally, wanted, talking):
    rng, took = random.Random(2), 0.5
    while tally["shrunk"] < wanted and not talking.done():
        began = time.monotonic()
        with subprocess.Popen(
            [*COMMAND, *COMPACT, "--json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as run:
            with suppress(subprocess.TimeoutExpired):
                output, errors = run.communicate(
                    timeout=took * rng.uniform(0.6, 1) if rng.random() < 0.4 else 120
                )
                assert b"Traceback" not in errors and b"both stay" not in output, output + errors
                tally["shrunk"] += output.count(b'"rotated": true') + output.count(b'"action": "free"')
                tally["called off"] += errors.count(b"so its session is kept")
                took = time.monotonic() - began
                continue
            run.kill()
            tally["rolloutd killed"] += 1


@contextmanager
def while_talking(talk, *arguments):
    tally, stop = Counter(), Event()
    with ThreadPoolExecutor() as pool:
        talking = pool.submit(talk, *arguments, tally, stop)
        try:
            shrink(tally, int(sys.argv[2]), talking)
        finally:
            stop.set()
        talking.result()
    process(*COMPACT, check=True)
    yield
    print("No turn is lost, and no stray file is left.", dict(tally))


def soak_codex(model):
    codex = Codex(model)
    threads = {codex.say(f"turn-{each}."): [f"turn-{each}."] for each in range(3)}
    process("enable", "codex", "--yes", check=True)
    with while_talking(converse, codex, threads):
        files = [each for each in codex.home.glob("sessions/**/*") if each.is_file()]
        assert sorted(files) == codex.rollouts() and len(files) == len(threads), files
        for thread, turns in threads.items():
            codex.say("resume", thread, "The end.")
            assert_remembers(codex, turns)


def soak_claude_code(model):
    claude = ClaudeCode(model)
    sessions = {claude.say(f"turn-{each}.\nshell: seq 1 40000"): [f"turn-{each}."] for each in range(2)}
    process("enable", "claude-code", "--yes", "--free-after", "4s", check=True)
    with while_talking(converse_with_claude_code, claude, sessions):
        process("restore", "--all", check=True)
        assert not list(claude.home.glob("projects/**/*.deleting"))
        for session, turns in sessions.items():
            claude.say("The end.", "--resume", session)
            assert re.findall(r"turn-[\d-]+\.", str(model.heard[-1]["messages"])) == turns


def main():
    if reason := why_unavailable():
        sys.exit(reason)
    for name in [
        each
        for each in os.environ
        if each.startswith(("XDG_", "ROLLOUTD_", "CODEX_", "CLAUDE_", "ZCODE_", "PI_"))
    ]:
        del os.environ[name]
    home = os.environ["HOME"] = tempfile.mkdtemp(prefix="soak-")
    os.environ["ROLLOUTD_SOCKET"] = f"{home}/socket"
    print(f"Working in {home}, which stays if anything fails.", flush=True)
    with serving() as model:
        {"codex": soak_codex, "claude-code": soak_claude_code}[sys.argv[1]](model)
    shutil.rmtree(home)


if __name__ == "__main__":
    main()

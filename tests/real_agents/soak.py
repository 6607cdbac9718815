"""Compressions, some of them killed, against real resumes and forks, some of those killed too.

tests/real_agents/run -m tests.real_agents.soak 200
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
from contextlib import suppress
from threading import Event

from tests.support.acts import COMMAND, process
from tests.support.real_programs import Codex, why_unavailable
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


def compress(tally, wanted, talking):
    rng, took = random.Random(2), 0.5
    while tally["compressions"] < wanted and not talking.done():
        began = time.monotonic()
        with subprocess.Popen(
            [*COMMAND, *COMPACT, "--json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as run:
            with suppress(subprocess.TimeoutExpired):
                output, errors = run.communicate(
                    timeout=took * rng.uniform(0.6, 1) if rng.random() < 0.4 else 120
                )
                assert b"Traceback" not in errors and b"both stay" not in output, output + errors
                tally["compressions"] += output.count(b'"rotated": true')
                took = time.monotonic() - began
                continue
            run.kill()
            tally["rolloutd killed"] += 1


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
    tally, stop = Counter(), Event()
    with serving() as model, ThreadPoolExecutor() as pool:
        codex = Codex(model)
        threads = {codex.say(f"turn-{each}."): [f"turn-{each}."] for each in range(3)}
        process("enable", "codex", "--yes", check=True)
        talking = pool.submit(converse, codex, threads, tally, stop)
        try:
            compress(tally, int(sys.argv[1]), talking)
        finally:
            stop.set()
        talking.result()
        process(*COMPACT, check=True)
        files = [each for each in codex.home.glob("sessions/**/*") if each.is_file()]
        assert sorted(files) == codex.rollouts() and len(files) == len(threads), files
        for thread, turns in threads.items():
            codex.say("resume", thread, "The end.")
            assert_remembers(codex, turns)
    print("No turn is lost, and no stray file is left.", dict(tally))
    shutil.rmtree(home)


if __name__ == "__main__":
    main()

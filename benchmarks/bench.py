"""Files to measure on, and a way to measure a process."""

import compileall
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

ROLLOUTD = shlex.quote(str(Path(sys.executable).with_name("rolloutd")))
PEER = "zstd -q -f -3 --long=27"
MiB = 1 << 20

_GENERATE = """
import json, sys
from tests.support.workloads import generate
with open(sys.argv[1], "wb") as out:
    out.writelines(generate(sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), **json.loads(sys.argv[5])))
"""


class Cost(NamedTuple):
    cpu: float
    wall: float
    memory: float  # MiB, of the largest process


def q(path):
    return shlex.quote(str(path))


def measure(command):
    began = time.perf_counter()
    process = subprocess.Popen(["bash", "-c", command], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, command
    per_mib = MiB if sys.platform == "darwin" else 1024
    return Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - began, usage.ru_maxrss / per_mib)


def typical(costs):
    """Median times, and the highest peak of memory."""
    cpu, wall, memory = zip(*costs, strict=True)
    return Cost(median(cpu), median(wall), max(memory))


def output(command):
    return subprocess.run(["bash", "-c", command], check=True, stdout=subprocess.PIPE).stdout


def check_replay(source, original):
    output(f"set -o pipefail; {ROLLOUTD} cat {q(source)} | cmp - {q(original)}")


def archive_of(source):
    return source.with_name(source.name + ".delta.zst")


def on_disk(folder, pattern="*"):
    total = 0
    for path in folder.glob(pattern):
        with suppress(FileNotFoundError):  # a daemon may be at work there
            total += path.stat().st_blocks * 512
    return total


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")


def ratio(ours, theirs):
    return f"{ours:.2f} / {theirs:.2f} s = {ours / theirs:.2f}"


def install(commit, folder):
    """That commit's command, in an environment of its own."""
    repository = Path(__file__).parents[1]
    output(f"{q(sys.executable)} -m venv {q(folder)}")
    output(f"git -C {q(repository)} archive -o {q(folder / 'source.tar')} --prefix source/ {q(commit)}")
    output(f"{q(folder / 'bin/pip')} install -q {q(folder / 'source.tar')}")
    return q(folder / "bin/rolloutd")


class Bench:
    def __init__(self, root, options):
        self.root, self.runs, self.seed, self.logs = root, options.runs, options.seed, options.logs
        self.homes = options.home
        self.cache = options.cache or root / "cache"
        self.cache.mkdir(parents=True, exist_ok=True)
        # As pip does. Where Python may not write bytecode, every run of a checkout would compile it anew.
        compileall.compile_dir(Path(__file__).parents[1] / "rolloutd", quiet=1)
        self.against = options.against and install(options.against, root / "against")
        (root / "config.toml").touch()
        os.environ.update(
            HOME=str(root), ROLLOUTD_CONFIG=str(root / "config.toml"), ROLLOUTD_SOCKET=str(root / "s")
        )

    def workload(self, name, lines=0, seed=None, **shape):
        """Generated in a process of its own, since this one's size is the floor of every peak it measures."""
        seed = self.seed if seed is None else seed
        path = self.cache / "{}.jsonl".format(
            "-".join(map(str, (name, lines or "full", seed, *shape.values())))
        )
        if not path.exists():
            partial = path.with_suffix(".partial")
            subprocess.run(
                [sys.executable, "-c", _GENERATE, partial, name, str(lines), str(seed), json.dumps(shape)],
                check=True,
            )
            partial.rename(path)
        return path

    def folder(self):
        """An empty folder. Asking again empties it."""
        shutil.rmtree(self.root / "logs", ignore_errors=True)
        (self.root / "logs").mkdir()
        return self.root / "logs"

    def idle_copy(self, original, path):
        shutil.copyfile(original, path)
        os.utime(path, (time.time() - 7200,) * 2)
        return path

    def compare(self, *commands):
        """Runs the commands in turn, again and again, and gives the typical cost of each."""
        rounds = [[measure(command) for command in commands] for _ in range(self.runs)]
        return [typical(costs) for costs in zip(*rounds, strict=True)]

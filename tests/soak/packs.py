"""Seeded damage to packs of three sizes, and then a simulated year of a few sessions a day.

python -m tests.soak.packs --trials 1000
"""

import argparse
import os
import random
import shutil
import tempfile
from pathlib import Path

from benchmarks.histories import Writer
from tests.support.acts import cli
from tests.support.damage import HARMS
from tests.support.logs import DAY, append
from tests.support.packs import idle_session, keep, packs, run_pack_trials

SHARES = {3_000: 400, 200_000: 400, 4_000_000: 200}  # Each size has so many thousandths of the trials.


def use_home(path):
    path.mkdir()
    os.environ["HOME"] = str(path)


def damage(root, trials):
    seed = 0
    for size, share in SHARES.items():
        use_home(root / str(size))
        (log, data), count = idle_session("c", size), -(-trials * share // 1000)
        keep()
        log.unlink()
        for harm in HARMS:
            run_pack_trials(log, data, harm, range(seed, seed := seed + count))
        print(
            f"{count} trials of each kind on a pack of {packs()[0].stat().st_size:,} bytes lost nothing.",
            flush=True,
        )


def size_of_packs():
    return sum(each.stat().st_blocks * 512 for each in packs()[0].parent.iterdir())


def year(root):
    """Each day, three sessions turn idle. Every week, one of the last month's has been resumed."""
    use_home(home := root / "year")
    writer, rng, written, logs = Writer(home, 1), random.Random(1), {}, []
    keep()
    for day in range(365):
        for number in range(3):
            writer.session(3 * (3 * day + number) + 1, turns=25)
        logs += set(home.glob(".claude/projects/*/*.jsonl")).difference(logs)
        if day % 7 == 6:
            date = (log := rng.choice(logs[-90:])).stat().st_mtime
            append(log, b'{"type":"user","message":{"role":"user","content":"And now?"}}\n')
            os.utime(log, (date + DAY, date + DAY))
            cli("compact", log)
        cli("compact", "--for-daemon")
        written |= {each: each.stat().st_size for each in packs()}
    count, size = len(packs()), size_of_packs()
    use_home(root / "at once")
    shutil.copytree(home / ".claude", Path.home() / ".claude")
    keep()
    print(
        f"A year leaves {count} packs of {size:,} bytes, {size / size_of_packs():.2f} of packing it "
        f"all at once. It wrote {sum(written.values()):,} bytes."
    )
    assert size <= 1.15 * size_of_packs()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak.packs", description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1000, help="of each kind of damage")
    options, root = parser.parse_args(), Path(tempfile.mkdtemp(prefix="soak-"))
    for name in [name for name in os.environ if name.startswith(("XDG_", "ROLLOUTD_"))]:
        del os.environ[name]
    print(f"Working in {root}, which stays if anything fails.", flush=True)
    damage(root, options.trials)
    year(root)
    shutil.rmtree(root)


if __name__ == "__main__":
    main()

"""Seeded damage to archives from 2 KB to 50 MB: no line may be lost, and `repair` must give the same bytes.

python -m tests.soak.parity --trials 1000
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

from tests.support.acts import archive_of
from tests.support.damage import HARMS, only_copy, parity_files, run_trials

# Each size with its share of the trials, in thousandths.
SHARES = {
    2_000: 150,
    4_500: 150,
    7_000: 150,
    20_000: 150,
    160_000: 150,
    1_050_000: 130,
    3_000_000: 70,
    10_000_000: 30,
    50_000_000: 20,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak.parity", description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1000, help="of each kind of damage")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    root, began, seed = Path(tempfile.mkdtemp(prefix="soak-")), time.monotonic(), options.seed
    for name in [name for name in os.environ if name.startswith(("XDG_", "ROLLOUTD_"))]:
        del os.environ[name]
    os.environ["HOME"] = str(root)
    print(f"Working in {root}, which stays if anything fails.", flush=True)
    for size, share in SHARES.items():
        source, count = root / str(size) / "log.jsonl", -(-options.trials * share // 1000)
        data = only_copy(source, size, seed)
        length, (parity,) = archive_of(source).stat().st_size, parity_files(source.parent)
        assert parity.stat().st_size <= max(8192, length // 20)
        for harm in HARMS:
            run_trials(source, data, harm, range(seed, seed := seed + count))
        sizes = f"{length:,} bytes with {parity.stat().st_size:,} of parity"
        print(f"{time.monotonic() - began:4.0f} s: {count} trials of each kind on {sizes}", flush=True)
    print("No line was lost, and every repair gave the same bytes.")
    shutil.rmtree(root)


if __name__ == "__main__":
    main()

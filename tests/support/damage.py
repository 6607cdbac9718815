"""Ways to damage an archive, and a trial that its parity must pass."""

import base64
import os
import random
import shutil
import warnings
from pathlib import Path

import xxhash

from rolloutd.catalog.paths import log_at
from rolloutd.errors import HealedWarning
from tests.support.acts import archive_of, cli
from tests.support.logs import entries, noise, write_log

BLOCK = 4096


def parity_files(folder):
    return entries(folder, "**/*.parity")


def without_parity(folder):
    for path in parity_files(folder):
        path.unlink()


def overwrite(path, at, data):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(data)


def flip(path, at, bit=0):
    with path.open("rb") as file:
        file.seek(at)
        overwrite(path, at, bytes([file.read(1)[0] ^ 1 << bit]))


def _place(rng, size):
    """Half are near an end or a whole mebibyte, where the header, the state and the stripes' seams are."""
    edge = rng.choice([0, size, rng.randrange(size) >> 20 << 20])
    near = edge + rng.choice([-1, 1]) * rng.randrange(rng.choice([128, BLOCK]))
    return min(max(near, 0), size - 1) if rng.random() < 0.5 else rng.randrange(size)


def flip_a_bit(path, rng):
    flip(path, _place(rng, path.stat().st_size), rng.randrange(8))


def zero_a_block(path, rng):
    size = path.stat().st_size
    at = max(0, min(_place(rng, size), size - 8))  # a frame may end in a zero or two
    at -= rng.choice([0, at % BLOCK])
    overwrite(path, at, bytes(min(BLOCK, size - at)))


def cut_the_tail(path, rng):
    with path.open("r+b") as file:
        file.truncate(max(0, path.stat().st_size - rng.randrange(1, BLOCK)))


HARMS = (flip_a_bit, zero_a_block, cut_the_tail)


def only_copy(source, size, seed=0):
    """Leaves an archive of about that size, and no log. Returns the history."""
    rng, count = random.Random(seed), max(4, size // 3000)
    lines = (base64.b64encode(rng.randbytes((size - 500) // count)) for _ in range(count))
    data = write_log(source, [b'{"text":"%b"}\n' % each for each in lines])
    cli("compact", "--profile", "generic", source)
    source.unlink()
    return data


def read_and_warnings(source):
    """The digest of its history, and how often healing was warned of."""
    digest = xxhash.xxh3_128()
    with warnings.catch_warnings(record=True, action="always", category=HealedWarning) as caught:  # noqa: SIM117
        with log_at(source).history() as history:
            for chunk in history.chunks():
                digest.update(chunk)
    return digest.digest(), len(caught)


def run_trials(source, data, harm, seeds):
    archive, expected = archive_of(source), xxhash.xxh3_128_digest(data)
    before = archive.read_bytes()
    for seed in seeds:
        harm(archive, random.Random(seed))
        which = f"{harm.__name__}, {len(before)} bytes, seed {seed}"
        assert read_and_warnings(source) == (expected, 1), which
        assert "Healed" in cli("repair", source).stdout and archive.read_bytes() == before, which


RELEASED_PARITY = ["reed-solomon.jsonl", "xor.jsonl"]


def with_released_parity(folder, name):
    """Lay out an archive that 5cf417b wrote, on Python 3.11 or on 3.13. Return its log's path and history."""
    shutil.copytree(Path(__file__).parents[1] / "fixtures/parity-5cf417b", folder, dirs_exist_ok=True)
    for each in folder.iterdir():
        os.utime(each, (1e9, 1e9))
    return folder / name, b"".join(b'{"text":"%b"}\n' % noise(n, 1000).encode() for n in range(20))

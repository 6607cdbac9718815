"""A vault with packs, and seeded damage to them."""

import random
import warnings
from pathlib import Path

from rolloutd import stores
from rolloutd.errors import HealedWarning
from tests.support.acts import cli, history
from tests.support.agent_homes import claude_says, jsonl
from tests.support.daemon import configure
from tests.support.logs import DAY, noise, write_log


def packs():
    return sorted(Path(stores.vault_folder()).glob("packs/*.tar.zst"))


def idle_session(name, size=2000, days=3):
    """Write a transcript with text that does not compress. Return its path and its bytes."""
    path = Path.home() / f".claude/projects/-app/{name}.jsonl"
    return path, write_log(
        path, jsonl(claude_says("user", f"{name} {noise(len(name) + size, size)}", name)), days * DAY
    )


def keep(**keys):
    configure({"profile": "claude-code", "method": "vault", **keys})
    return cli("compact")


def run_pack_trials(log, data, harm, seeds):
    """Damage the only pack again and again. No byte may be lost, and `repair` must give the same pack."""
    (pack,) = packs()
    before = pack.read_bytes()
    for seed in seeds:
        harm(pack, random.Random(seed))
        stores.forget_frames()
        with warnings.catch_warnings(action="ignore", category=HealedWarning):
            assert history(log) == data, (harm.__name__, seed)
        cli("repair", log)
        assert pack.read_bytes() == before, (harm.__name__, seed)

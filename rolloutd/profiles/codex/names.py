"""The names that a user has given Codex's threads, which it keeps in an index of their own."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from rolloutd.profiles.jsonline import as_text, glance

_UUID_LENGTH = 36


def title_beside(rollout: Path) -> str:
    for folder in rollout.parents[:4]:
        if folder.name in ("sessions", "archived_sessions"):
            with suppress(OSError):
                index = folder.with_name("session_index.jsonl")
                return _names(index, index.stat().st_mtime_ns).get(rollout.stem[-_UUID_LENGTH:], "")
    return ""


@lru_cache(2)
def _names(index: Path, _mtime_ns: int) -> dict[str, str]:
    entries = map(glance, index.read_bytes().splitlines())
    return {as_text(each.get("id")): as_text(each.get("thread_name")) for each in entries}

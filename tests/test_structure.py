"""The rules of docs/design.md that import-linter cannot see."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
WRITES = r"disk\.(create|unlink|rename|exchange)|Scratch|write_atomically|\.(write|truncate)\(|folder_lock"


def files_with(pattern, *folders):
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    return {path.relative_to(ROOT) for path in paths if re.search(pattern, path.read_text())}


def test_only_the_archive_package_makes_a_state():
    makers = files_with(r"\bState\(|replace\(\s*[\w.]*\b(state|recorded)\b,", "rolloutd")
    assert {each.parent.name for each in makers} == {"archive"}


def test_reading_and_planning_never_write():
    readers = (f"rolloutd/{each}" for each in ("log/reading", "catalog", "policy", "agents", "mount"))
    assert files_with(WRITES, *readers) == set()
    assert files_with(WRITES, "rolloutd/log/writing")


def test_test_modules_share_only_through_support():
    assert files_with(r"(?m)^(from|import) tests\.(?!support)", "tests") == set()

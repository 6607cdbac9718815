"""The rules of docs/design.md that import-linter cannot see."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
WRITES = r"disk\.(create|unlink|rename|exchange)|Scratch|write_atomically|\.(write|truncate)\(|folder_lock"


def files_with(pattern, *folders):
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    return {str(path.relative_to(ROOT)) for path in paths if re.search(pattern, path.read_text())}


def test_only_transitions_make_a_state():
    makers = files_with(r"\bState\(|replace\(\s*[\w.]*\b(state|recorded)\b,", "rolloutd")
    assert makers == {f"rolloutd/archive/{name}.py" for name in ("state", "state_record", "transitions")}


def test_reading_and_planning_never_write():
    assert (
        files_with(WRITES, *(f"rolloutd/{each}" for each in ("history", "planning", "agents", "mount")))
        == set()
    )
    assert files_with(WRITES, "rolloutd/changes")


def test_only_the_writing_half_of_a_store_writes():
    writers = {Path(each).name for each in files_with(WRITES, "rolloutd/stores")}
    assert writers == {"write.py", "codex_locks.py", "counts.py", "folders.py", "moving.py"}


def test_test_modules_share_only_through_support():
    assert files_with(r"(?m)^(from|import) tests\.(?!support)", "tests") == set()

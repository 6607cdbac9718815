"""The rules of docs/design.md that import-linter cannot see."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
WRITES = r"disk\.(create|unlink|rename|exchange|Scratch|write_atomically)|\.(write|truncate)\(|folder_lock"


def files_with(pattern, *folders):
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    return {str(path.relative_to(ROOT)) for path in paths if re.search(pattern, path.read_text())}


def test_only_transitions_make_a_state():
    makers = files_with(r"\bState\(|replace\(\s*[\w.]*\b(state|recorded)\b,", "rolloutd")
    assert makers == {f"rolloutd/archive/{name}.py" for name in ("state", "state_record", "transitions")}


def test_reading_and_planning_never_write():
    assert (
        files_with(WRITES, "rolloutd/history", "rolloutd/planning", "rolloutd/profiles", "rolloutd/mount")
        == set()
    )
    assert files_with(WRITES, "rolloutd/changes")


@pytest.mark.parametrize("flag", ["observe_only", "idle_only", "only_with", "shown_to_user"])
def test_a_profiles_flags_reach_the_rest_only_through_its_method(flag):
    outside = files_with(flag, "rolloutd") - files_with(flag, "rolloutd/profiles")
    assert outside <= {"rolloutd/changes/methods/lean.py"}


def test_test_modules_share_only_through_support():
    assert files_with(r"(?m)^(from|import) tests\.(?!support)", "tests") == set()

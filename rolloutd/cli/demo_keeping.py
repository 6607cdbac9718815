"""The demo's second half: the real commands find a deleted session and bring it back, in a made-up home."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from rolloutd.cli.output import say
from rolloutd.errors import RolloutdError
from rolloutd.synthetic.claude_code import CONVERSATIONS, transcript


def show_finding_and_getting_back(home: Path) -> None:
    project, folder = home / "shop", home / ".claude/projects/-shop"
    for each in (project, folder):
        each.mkdir(parents=True)
    written = {folder / f"{each}.jsonl": transcript(each, project) for each in CONVERSATIONS}
    for path, data in written.items():
        path.write_bytes(data)
    say(f"Now {len(written)} made-up Claude Code sessions.")
    _run(home, "enable claude-code --yes", is_shown=False)
    _run(home, "compact", is_shown=False)
    shutil.rmtree(folder)
    say("Thirty days on, Claude Code deletes them all.")
    _run(home, "search swiss invoice")
    _run(home, "resume swiss invoice --print")
    wanted, data = next(iter(written.items()))
    if not wanted.exists() or wanted.read_bytes() != data:
        raise RolloutdError(
            "The restored session differs from what was written. This is a bug; please report it."
        )
    say(
        "The session is back, byte for byte. Without --print, Claude Code would now go on with it.",
        fg="green",
    )


def environment_for(home: Path) -> dict[str, str]:
    """Return an environment with none of the user's variables that could lead to their own files."""
    kept = {name: os.environ[name] for name in ("LANG", "LC_ALL", "PYTHONPATH", "TZ") if name in os.environ}
    return kept | {"HOME": str(home), "ROLLOUTD_SOCKET": str(home / "no-daemon")}


def _run(home: Path, command: str, *, is_shown: bool = True) -> None:
    done = subprocess.run(
        [sys.executable, "-P", "-m", "rolloutd", *command.split()],
        env=environment_for(home),
        capture_output=True,
        check=False,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise RolloutdError(f"The demo's `rolloutd {command}` failed: {done.stderr.strip()}")
    say(f"$ rolloutd {command}", bold=True)
    for line in done.stdout.splitlines() if is_shown else ():
        say(f"  {line.replace(str(home), '~')}")
    sys.stdout.flush()

"""The `demo` command, which shrinks, keeps and finds generated sessions in a temporary folder."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from rolloutd.catalog.paths import log_at
from rolloutd.cli.output import bar, say
from rolloutd.errors import RolloutdError
from rolloutd.policy.facts import Facts
from rolloutd.synthetic import CONVERSATIONS, Prose, transcript, zcode
from rolloutd.text import to_json
from rolloutd.units import format_size

_STAGES = 4
_PATIENCE = 60


def show_finding_and_getting_back(home: Path) -> None:
    """Archive made-up Claude Code sessions in `home`, delete them, and then find and restore one."""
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
    say("Which one was about the invoices? A misspelt word will do.")
    _run(home, "search swiss invoise", exits=1)  # It is only a close match.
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


def _run(home: Path, command: str, *, is_shown: bool = True, exits: int = 0) -> None:
    done = subprocess.run(
        [sys.executable, "-P", "-m", "rolloutd", *command.split()],
        env=environment_for(home),
        capture_output=True,
        check=False,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode != exits:
        raise RolloutdError(f"The demo's `rolloutd {command}` failed: {done.stderr.strip()}")
    say(f"$ rolloutd {command}", bold=True)
    for line in done.stdout.splitlines() if is_shown else ():
        say(f"  {line.replace(str(home), '~')}")
    sys.stdout.flush()


@click.command()
@click.option(
    "--requests",
    type=click.IntRange(_STAGES, 1000),
    default=240,
    show_default=True,
    help="The session's length.",
)
def demo(requests: int) -> None:
    """Watch it shrink a log, and bring a deleted session back.

    It needs no agent: it makes the sessions up, in a temporary folder, and cleans up.

    \b
    Example:
      rolloutd demo
    """
    say(
        f"A made-up ZCode session of {requests} requests, each repeating the whole conversation, "
        "under the real daemon."
    )
    say()
    say(f"{'REQUESTS':>8}  {'WRITTEN':>10}  {'':20}  {'ARCHIVE':>10}  {'ON DISK':>10}", bold=True)
    with tempfile.TemporaryDirectory(prefix="rolloutd-") as temporary, _daemon(Path(temporary)) as daemon:
        source = Path(temporary, "logs", "model-io-sess_demo.jsonl")
        written, size = hashlib.sha256(), 0
        for number, line in enumerate((f"{each}\n".encode() for each in zcode(Prose(1), requests)), 1):
            with source.open("ab") as log:
                log.write(line)
            written.update(line)
            size += len(line)
            if number * _STAGES % requests < _STAGES:
                facts = _wait(daemon, source, lambda facts: not (facts.needs_archiving or facts.change))
                _say_row(f"{number:,}", size, (number / requests) ** 2, facts)
        an_hour_ago = time.time() - 3600
        os.utime(source, (an_hour_ago, an_hour_ago))
        facts = _wait(daemon, source, lambda facts: facts.is_compacted and not facts.archive.unsealed)
        _say_row("idle", size, 1, facts)
        replayed = hashlib.sha256()
        with log_at(source).history() as history:
            for chunk in history.chunks():
                replayed.update(chunk)
    if replayed.digest() != written.digest():
        raise RolloutdError("The replay differs from what was written. This is a bug; please report it.")
    say()
    say(
        f"{format_size(size)} now takes {format_size(facts.disk_bytes)}: "
        f"{size / facts.disk_bytes:.0f}x less.",
        bold=True,
    )
    say(f"The replay is exact (SHA-256 {written.hexdigest()[:16]}…).", fg="green")
    say()
    with tempfile.TemporaryDirectory(prefix="rolloutd-") as temporary:
        show_finding_and_getting_back(Path(temporary))
    say()
    say("The temporary folders are gone. Next: `rolloutd scan` looks at your own logs, and changes nothing.")


def _say_row(label: str, size: int, share: float, facts: Facts) -> None:
    stored = f"{format_size(facts.archive.allocated):>10}  {format_size(facts.disk_bytes):>10}"
    say(f"{label:>8}  {format_size(size):>10}  {bar(share, 20):20}  {stored}")
    sys.stdout.flush()


@contextmanager
def _daemon(folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    (folder / "logs").mkdir()
    settings = folder / "config.toml"
    settings.write_text(
        f'[[watch]]\npath = {to_json(folder / "logs")}\nprofile = "zcode"\nmax_file_size = "16MiB"\n', "utf-8"
    )
    places = ["--config", str(settings), "--socket", str(folder / "s")]
    daemon = subprocess.Popen(
        [sys.executable, "-P", "-m", "rolloutd", "run", *places, "--log-file", str(folder / "log")],
        env=environment_for(folder),
    )
    try:
        yield daemon
    finally:
        daemon.terminate()
        daemon.wait()


def _wait(daemon: subprocess.Popen[bytes], source: Path, is_done: Callable[[Facts], bool]) -> Facts:
    deadline, done = time.monotonic() + _PATIENCE, 0
    while daemon.poll() is None and time.monotonic() < deadline:
        time.sleep(0.2)
        facts = log_at(source).facts()
        done = done + 1 if facts and is_done(facts) else 0
        if facts and done > 3:  # long enough for a rotation that is due to have begun
            return facts
    raise RolloutdError("The demo's daemon stopped or fell behind. `rolloutd doctor` may say why.")

"""A log that is mounted on its own, as `docker -v log.jsonl:…` does."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from rolloutd.errors import BusyError
from rolloutd.platform import descriptors
from tests.support import acts
from tests.support.acts import cli, history
from tests.support.faults import LateWriter
from tests.support.logs import DAY, conversation, temporaries, write_log

LINES = conversation(21)
DATA = b"".join(LINES[:20])
AGENT = """
import sys
print(flush=True)
for line in sys.stdin.buffer:
    with open(sys.argv[1], "ab") as log:
        log.write(line)
    print(flush=True)
"""


@contextmanager
def mounted(path, inside):
    """Gives a function that has an agent append through the mount, from a namespace of its own."""
    inside.touch()
    if not shutil.which("unshare"):
        pytest.skip("needs mount namespaces")
    script = 'mount --bind "$0" "$1" && exec "$2" -c "$3" "$1"'
    command = [
        "unshare",
        "-rm" if os.geteuid() else "-m",
        "sh",
        "-c",
        script,
        path,
        inside,
        sys.executable,
        AGENT,
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as agent:
        if not agent.stdout.readline():
            pytest.skip("needs the right to mount")
        yield lambda line: (agent.stdin.write(line), agent.stdout.readline())


@pytest.fixture
def source(folder, monkeypatch):
    monkeypatch.setattr(
        descriptors, "_seen", descriptors._seen._replace(when=float("-inf"))
    )  # by another test's clock
    source = folder / "model-io-with space.jsonl"
    write_log(source, DATA, idle_for=9 * DAY)
    return source


def test_it_is_only_archived_until_the_mount_has_gone(source, tmp_path, fast_clock):
    namesake = tmp_path / "other" / source.name
    write_log(namesake, DATA)
    with mounted(source, tmp_path / "inside") as write:
        fast_clock.sleep(60)
        assert "mounted" in cli("compact", expect=3).stderr
        assert "mounted" in cli("prune", "--max-size", "1B", "--keep-last", 0, "--yes", expect=3).stderr
        with pytest.raises(BusyError, match="mounted"):
            acts.exchange(acts.session_for(source))
        assert isinstance(acts.removal(acts.session_for(source))(), BusyError)
        assert acts.rotate_fully(acts.session_for(namesake))
        write(LINES[20])
    assert source.read_bytes() == history(source) == DATA + LINES[20]
    fast_clock.sleep(60)
    cli("compact", source)
    assert source.stat().st_size < len(DATA)


def test_a_mount_that_came_just_before_the_exchange_keeps_the_displaced_file(source, tmp_path):
    session, writer = acts.session_for(source), LateWriter(source)
    acts.exchange(session)
    with writer.open() as displaced:
        name = displaced.name
    with mounted(name, tmp_path / "inside") as write:
        with pytest.raises(BusyError):
            acts.settle(session)
        write(LINES[20])
    acts.settle(session)
    assert history(source) == DATA + LINES[20] and temporaries(source.parent) == []

"""Full disks, read-only folders and I/O errors: the source is untouched, and work resumes by itself."""

import errno
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from tests.support import acts
from tests.support.acts import COMMAND, cli, deletions_in, history
from tests.support.daemon import configure, daemon, is_rotated, patched
from tests.support.faults import Point, intercepted
from tests.support.logs import DAY, conversation, temporaries, workload, write_log
from tests.support.scenarios import FIRST, NAME, SCENARIOS, SECOND
from tests.support.waiting import eventually

DATA = b"".join(conversation(20))


@pytest.mark.sweep
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_an_io_error_at_any_change_loses_nothing(tmp_path, scenario):
    def fail():
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    prepare, operation = SCENARIOS[scenario]
    for index in count():
        session = acts.session_for(tmp_path / str(index) / NAME)
        session.names.folder.mkdir()
        prepare(session)
        point = Point(index, fail)
        with intercepted(point), suppress(OSError):
            operation(session)
        if not point.reached:
            assert index >= 3
            return
        assert history(session.names.source) == FIRST + SECOND
        acts.rotate_fully(session)
        assert history(session.names.source) == FIRST + SECOND and temporaries(session.names.folder) == []


def test_an_io_error_shows_in_status_until_it_passes(folder, tmp_path):
    source, broken = folder / NAME, tmp_path / "broken"
    write_log(source, DATA)
    broken.touch()
    failing_disk = (
        "import os\nfsync = os.fsync\n"
        f"def sync(fd):\n    if os.path.exists({str(broken)!r}): raise OSError(5, "
        "'Input/output error')\n    fsync(fd)\n"
        "from rolloutd.platform import disk\ndisk._flush = sync"
    )
    with daemon(patched(failing_disk)) as running:
        assert "Input/output error" in eventually(lambda: running.folder()["last_error"])["message"]
        assert not running.status()["healthy"] and source.read_bytes() == DATA
        broken.unlink()
        eventually(lambda: is_rotated(source) and running.status()["healthy"])
    assert history(source) == DATA


@pytest.fixture
def small_disk(tmp_path):
    path = tmp_path / "disk"
    path.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", path]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield path
    subprocess.run(["umount", "-l", path], check=True)


def fill(disk, leaving=0):
    with (disk / "filler").open("ab", buffering=0) as file:
        file.write(bytes(shutil.disk_usage(disk).free - leaving))


def test_a_nearly_full_disk_is_rescued_one_log_after_another(small_disk):
    logs = {small_disk / f"model-io-{n}.jsonl": b"".join(workload("zcode", 30, seed=n)) for n in range(3)}
    for path, data in logs.items():
        write_log(path, data)
    fill(small_disk, leaving=1 << 20)
    cli("compact", small_disk)
    assert all(history(path) == data for path, data in logs.items())
    assert shutil.disk_usage(small_disk).free > 0.8 * sum(map(len, logs.values()))


def test_on_a_full_disk_prune_frees_space_and_the_daemon_resumes(small_disk):
    old, new = small_disk / "model-io-old.jsonl", small_disk / "model-io-new.jsonl"
    write_log(old, workload("zcode", 20), idle_for=99 * DAY)
    cli("compact", small_disk)
    write_log(new, DATA)
    fill(small_disk)
    configure({"path": small_disk, "profile": "zcode"})
    with daemon() as running:
        assert "No space" in eventually(lambda: running.folder()["last_error"])["message"]
        eventually(lambda: any("nearly full" in each for each in running.folder()["warnings"]))
        assert new.read_bytes() == DATA
        cli("prune", "--older-than", "30d", "--keep-last", 1, "--yes")
        eventually(lambda: is_rotated(new))
    assert history(new) == DATA and [each.path.name for each in deletions_in(small_disk)] == [old.name]


def without_privileges():
    """Root ignores permissions unless it gives up the right to."""
    if os.geteuid():
        return COMMAND
    if not shutil.which("setpriv"):
        pytest.skip("needs setpriv to test permissions as root")
    return ["setpriv", "--bounding-set=-all", "--inh-caps=-all", *COMMAND]


@pytest.mark.sweep
@pytest.mark.parametrize("what", ["read-only folder", "unreadable file"])
def test_permissions_show_in_status_until_they_are_mended(folder, what):
    source = folder / NAME
    write_log(source, DATA)
    path, mode = (folder, 0o500) if what == "read-only folder" else (source, 0o200)
    path.chmod(mode)
    result = subprocess.run([*without_privileges(), "compact"], capture_output=True, text=True)
    assert result.returncode == 1 and "Permission denied" in result.stderr and str(folder) in result.stderr
    with daemon(without_privileges()) as running:
        assert "Permission denied" in eventually(lambda: running.folder()["skipped"])[0]["reason"]
        assert not running.status()["healthy"]
        path.chmod(0o700)
        eventually(lambda: is_rotated(source))
    assert history(source) == DATA


@pytest.mark.parametrize("way", ["free a little", "use another disk"])
def test_a_disk_with_no_space_at_all_has_a_way_out(small_disk, tmp_path, way):
    source = small_disk / "model-io-a b.jsonl"
    data = write_log(source, workload("zcode", 40))
    fill(small_disk)
    said = cli("compact", small_disk, expect=1).stderr
    assert "prune" not in said
    assert "enough to start" in cli("prune", small_disk, "--max-size", "1MiB", "--yes", expect=3).stderr
    if way == "free a little":
        needed = float(re.search(r"about ([\d.]+) MiB is enough", said)[1]) * (1 << 20)
        assert needed < len(data) / 4
        os.truncate(small_disk / "filler", (small_disk / "filler").stat().st_size - int(needed))
        cli("compact", small_disk)
    else:
        (tmp_path / "spare").mkdir()
        variables = {"SPARE": tmp_path / "spare", "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
        subprocess.run(said.partition("and run: ")[2], shell=True, check=True, env=os.environ | variables)
    assert history(source) == data and shutil.disk_usage(small_disk).free > 0.8 * len(data)


@pytest.mark.parametrize("seconds", [1 << 40, -(1 << 40)])
def test_an_absurd_mtime_breaks_nothing(small_disk, seconds):
    source = small_disk / NAME
    write_log(source, DATA)
    os.utime(source, (seconds, seconds))
    for command in (["compact"], ["ls"], ["scan"], ["prune", "--older-than", "1d", "-n"], ["restore"]):
        cli(*command, source)
    assert source.read_bytes() == DATA and source.stat().st_mtime == seconds

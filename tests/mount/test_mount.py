import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import acts
from tests.support.acts import archive_of, cli, cli_json, history, state_of
from tests.support.daemon import configure, daemon, is_rotated, patched
from tests.support.logs import append, conversation, reset_as_zcode, snapshot, workload, write_log
from tests.support.mounting import mounted, needs_fuse
from tests.support.offset_readers import all_three, requests_up_to
from tests.support.waiting import eventually

pytestmark = needs_fuse
LINES = conversation(30)
DATA = b"".join(LINES)


@pytest.fixture
def point(tmp_path):
    return tmp_path / "full logs"


def refusal_to_mount(point):
    """From a process of its own, since a mount that is not refused never returns."""
    result = acts.process("mount", point)
    assert result.returncode == 1
    return result.stderr.decode()


def test_it_mirrors_each_home_with_full_files_and_nothing_else(home, folder, point):
    own = home / "traces"
    configure({"profile": "zcode"}, {"profile": "codex"}, {"path": own, "profile": "generic"})
    sources = {
        "zcode/cli/rollout/model-io-会话.jsonl": folder / "model-io-会话.jsonl",
        "zcode/cli/rollout/model-io-gone.jsonl": folder / "model-io-gone.jsonl",
        "codex/sessions/2026/12/rollout-a.jsonl": home / ".codex/sessions/2026/12/rollout-a.jsonl",
        "generic/traces/a.jsonl": own / "a.jsonl",
    }
    for source in sources.values():
        write_log(source, DATA)
    mtimes = {name: source.stat().st_mtime for name, source in sources.items()}
    (folder / "notes.txt").touch()
    cli("compact")
    (folder / "model-io-gone.jsonl").unlink()
    before = snapshot(home)
    with mounted(point):
        files = {str(path.relative_to(point)) for path in point.glob("*/**/*") if path.is_file()}
        assert files == set(sources)
        for name in sources:
            status = (point / name).stat()
            assert (point / name).read_bytes() == DATA and status.st_size == len(DATA)
            assert (
                status.st_mtime == pytest.approx(mtimes[name], abs=1e-5) and status.st_mode & 0o777 == 0o400
            )
        inodes = {name: (point / name).stat().st_ino for name in sources}
        with pytest.raises(OSError, match="Read-only"):
            (point / "generic/traces/a.jsonl").open("ab")
    with mounted(point):
        assert inodes == {name: (point / name).stat().st_ino for name in sources}
    assert snapshot(home) == before and len(set(inodes.values())) == 4


def test_offset_readers_get_every_request_once(folder, point):
    """Across rotations, ZCode's own resets, and a restart of the daemon with a reset while it is away."""
    configure({"path": folder, "max_file_size": "40KiB"})
    source, sizes = folder / "model-io-a.jsonl", []
    append(source, LINES[0])
    with mounted(point):
        shown = point / "zcode/cli/rollout" / source.name
        readers = all_three(shown)

        def play(numbers, resets, daemon_runs=True):
            for number in numbers:
                if number in resets and daemon_runs:
                    eventually(lambda: not state_of(source).swap and history_is_archived())
                reset_as_zcode(source, LINES[number]) if number in resets else append(source, LINES[number])
                for reader in readers:
                    reader.poll()
                    assert reader.requests() == requests_up_to(number + 1)
                sizes.append(shown.stat().st_size)

        def history_is_archived():
            return state_of(source).end.size == len(history(source))

        with daemon():
            play(range(1, 12), ())
            eventually(lambda: is_rotated(source))
            play(range(12, 18), (14,))
            eventually(history_is_archived)
        play(range(18, 22), (20,), daemon_runs=False)
        with daemon():
            play(range(22, 27), ())
            eventually(lambda: is_rotated(source))
            play(range(27, 30), ())
    assert sizes == sorted(set(sizes))
    assert cli_json("ls")["sessions"][0]["missing_size"] == len(LINES[18]) + len(LINES[19])


def test_many_readers_at_once_and_one_that_stays_open(folder, point):
    source, lines = folder / "model-io-a.jsonl", workload("zcode", 20)
    data = write_log(source, lines[:-1])
    cli("compact")
    with mounted(point), ThreadPoolExecutor(8) as pool:
        shown = point / "zcode/cli/rollout" / source.name
        assert all(each == data for each in pool.map(lambda _: shown.read_bytes(), range(16)))
        with shown.open("rb") as log:
            assert log.read() == data
            append(source, lines[-1])
            cli("compact", source)
            assert log.read() == lines[-1]
        assert subprocess.check_output(["tail", "-n", "1", shown]) == lines[-1]


@pytest.mark.parametrize(
    "harm", [lambda data: data[:-40_000], lambda data: data[:-19_000] + bytes(10_000) + data[-9000:]]
)
def test_damage_is_an_error_and_never_wrong_bytes(folder, point, harm):
    source, good = folder / "model-io-a.jsonl", b""
    data = write_log(source, workload("zcode", 60))
    cli("compact")
    archive_of(source).write_bytes(harm(archive_of(source).read_bytes()))
    with mounted(point), (point / "zcode/cli/rollout" / source.name).open("rb", buffering=0) as log:
        with pytest.raises(OSError) as error:
            while chunk := log.read(1 << 20):
                good += chunk
        assert error.value.errno == errno.EIO and data.startswith(good) and len(good) < len(data)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_unmounts_it(point, number):
    with mounted(point) as process:
        assert "already mounted" in refusal_to_mount(point)
        process.send_signal(number)
        assert process.wait(60) == 0 and os.listdir(point) == []


def test_a_kill_harms_nothing_and_the_next_mount_recovers(folder, point):
    source = folder / "model-io-a.jsonl"
    write_log(source, LINES[:20])
    cli("compact")
    shown, before = point / "zcode/cli/rollout" / source.name, snapshot(folder)
    with mounted(point) as first, shown.open("rb", buffering=0) as log:
        log.read(100)
        first.kill()
        first.wait()
        assert snapshot(folder) == before
        append(source, b"".join(LINES[20:]))
        cli("compact", source)
        with mounted(point):
            assert shown.read_bytes() == DATA
        os.dup2(os.open(os.devnull, os.O_RDONLY), log.fileno())  # closing on a dead mount is an error


def test_it_never_watches_its_own_mount(home, folder, point, monkeypatch):
    write_log(folder / "model-io-a.jsonl", DATA)
    with mounted(point):
        monkeypatch.setenv("ZCODE_HOME", str(point / "zcode"))
        assert [each["path"] for each in cli_json("ls")["sessions"]] == [str(folder / "model-io-a.jsonl")]
        configure({"path": point.parent, "profile": "generic", "recursive": True})
        assert cli_json("compact")["actions"] == []
    assert "lies in the watched folder" in refusal_to_mount(point)


def test_it_hides_no_files(home):
    write_log(home / "notes/mine.txt", b"")
    assert "not empty" in refusal_to_mount(home / "notes")


@pytest.mark.parametrize(
    ("machine", "advice"),
    [
        ("import sys; sys.modules['mfusepy'] = None", b"[mount]"),
        (
            "import ctypes.util; ctypes.util.find_library = lambda _: None",
            b"FUSE-T" if sys.platform == "darwin" else b"fuse3",
        ),
    ],
)
def test_it_says_what_to_install(point, machine, advice):
    result = subprocess.run([*patched(machine), "mount", point], capture_output=True)
    assert result.returncode == 1 and advice in result.stderr and b"Traceback" not in result.stderr

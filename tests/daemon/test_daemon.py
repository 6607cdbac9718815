import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import acts
from tests.support.acts import archive_of, cli, history, state_of
from tests.support.daemon import configure, daemon, is_archived, is_rotated, patched
from tests.support.logs import (
    DAY,
    age,
    append,
    conversation,
    entries,
    message,
    request,
    temporaries,
    workload,
    write_log,
)
from tests.support.viewer import view
from tests.support.waiting import eventually

LINES = conversation(20)
DATA = b"".join(LINES)


def test_it_tails_rotates_again_and_again_and_seals_when_idle(folder):
    configure({"path": folder, "max_file_size": "2MiB"})
    source, lines = folder / "model-io-a.jsonl", workload("zcode-messy", 60)
    with daemon() as running:
        for start in range(0, 60, 20):
            for line in lines[start : start + 20]:
                append(source, line)
            eventually(lambda start=start: running.log.count("rotated") > start // 20 and is_rotated(source))
            assert history(source) == b"".join(lines[: start + 20])
        append(source, b'{"half')
        age(source, DAY)
        eventually(lambda: state_of(source).sealed and is_archived(source, b"".join(lines) + b'{"half'))
        eventually(lambda: running.folder()["lag_size"] == 0)
        assert running.status()["healthy"] and "1 session" in cli("status").stdout
    assert view(source.read_bytes()) == view(b"".join(lines)) and temporaries(folder) == []
    assert json.loads(lines[0])["response"]["responseId"] not in running.log


def test_a_held_descriptor_is_tailed_by_whole_lines_and_never_rotated(folder):
    configure({"path": folder, "max_file_size": "1KiB", "max_dir_size": "2KiB", "keep_last": 0})
    source = folder / "model-io-a.jsonl"
    with source.open("ab", buffering=0) as file, daemon() as running:
        file.write(DATA + b"half")
        eventually(lambda: state_of(source).end.size == len(DATA))
        eventually(lambda: sum("open for writing" in each for each in running.folder()["warnings"]) == 2)
        assert source.read_bytes() == DATA + b"half" and "cannot be met" in running.log


def test_a_restart_carries_on_where_it_was_killed(folder):
    source = folder / "model-io-a.jsonl"
    for count in (10, 20):
        with daemon() as running:
            append(source, b"".join(LINES[count - 10 : count]))
            eventually(lambda count=count: is_archived(source, b"".join(LINES[:count])))
            running.process.kill()
            running.process.wait()
    assert state_of(source).generation == 1


def test_quotas_delete_the_oldest_and_say_so(folder):
    paths = [folder / f"model-io-{n}.jsonl" for n in range(5)]
    for n, path in enumerate(paths):
        write_log(path, [request(0, [message(n, 100_000)])], idle_for=(9 - n) * DAY)
    cli("pin", paths[0])
    configure({"path": folder, "max_dir_size": "800KiB", "keep_last": 1})
    with daemon() as running:
        eventually(lambda: running.folder()["deletions"] and running.folder()["quota_used"] <= 1)
        assert "model-io-1.jsonl" in cli("status").stdout and "removed" in running.log
    kept = [archive_of(path).exists() for path in paths]
    assert kept[0] and kept[-1] and not kept[1] and kept[1:] == sorted(kept[1:])


def test_a_folder_may_appear_late_be_re_created_or_be_a_link(home):
    link = home / "link"
    configure({"path": link, "profile": "zcode"})
    with daemon() as running:
        assert not running.status()["healthy"] and "needs attention" in cli("status").stdout
        for name in ("first", "first", "second"):
            shutil.rmtree(home / name, ignore_errors=True)
            (home / name).mkdir()
            link.unlink(missing_ok=True)
            link.symlink_to(home / name)
            for count in (1, 2):
                append(link / "model-io-a.jsonl", DATA)
                eventually(
                    lambda count=count: is_archived(link / "model-io-a.jsonl", DATA * count), patience=20
                )
        assert running.status()["healthy"] and running.folder()["watching"] == "events"


def test_it_polls_when_the_watch_limit_is_reached(folder):
    code = (
        "from watchdog.observers.api import BaseObserver\n"
        "def refuse(self): raise OSError(28, 'inotify watch limit reached')\n"
        "BaseObserver.start = refuse"
    )
    with daemon(patched(code)) as running:
        eventually(lambda: running.folder()["warnings"])
        append(folder / "model-io-a.jsonl", DATA)
        eventually(lambda: is_archived(folder / "model-io-a.jsonl", DATA), patience=20)
        assert running.folder()["watching"] == "polling" and "watch limit" in running.folder()["warnings"][0]


@pytest.mark.skipif(sys.platform != "linux", reason="overflows inotify's queue")
def test_lost_events_cause_a_rescan(folder):
    queue = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if queue > 200_000:
        pytest.skip("the queue is too long to overflow quickly")
    with daemon() as running, (folder / "a").open("wb", 0) as first, (folder / "b").open("wb", 0) as second:
        eventually(lambda: running.folder()["scanned"])
        running.process.send_signal(signal.SIGSTOP)
        for _ in range(queue // 2 + 100):
            first.write(b".")
            second.write(b".")
        append(folder / "model-io-a.jsonl", DATA)
        running.process.send_signal(signal.SIGCONT)
        eventually(lambda: is_archived(folder / "model-io-a.jsonl", DATA), patience=40)


def test_a_backlog_holds_up_neither_live_sessions_nor_status_nor_a_stop(folder):
    backlog, live = folder / "model-io-old.jsonl", folder / "model-io-live.jsonl"
    write_log(backlog, b"".join(workload("zcode", 60)) * 4)
    slow_disk = (
        "import time\nfrom rolloutd.platform.disk import File\nread = File.read\n"
        "File.read = lambda self, at, size: "
        "time.sleep(0.2 * (size > 99_999 and 'old' in self.path.name)) or read(self, at, size)"
    )
    with daemon(patched(slow_disk)) as running:
        eventually(lambda: (running.status()["activity"] or {}).get("path") == str(backlog))
        eventually(lambda: running.folder()["lag_seconds"] > 2)
        append(live, DATA)
        eventually(lambda: is_archived(live, DATA))
        assert not archive_of(backlog).exists() and running.folder()["lag_size"] >= backlog.stat().st_size
    assert "slow operation" in running.log and not archive_of(backlog).exists()


def test_a_bad_file_is_reported_and_the_rest_go_on(folder):
    good, bad = folder / "model-io-good.jsonl", folder / "model-io-bad.jsonl"
    write_log(bad, DATA, idle_for=2 * DAY)
    write_log(archive_of(bad), b"rubbish")
    os.mkfifo(folder / "model-io-pipe.jsonl")
    write_log(good, DATA)
    with daemon() as running:
        eventually(lambda: is_rotated(good))
        assert running.folder()["skipped_count"] == 2 and not running.status()["healthy"]
    assert bad.read_bytes() == DATA and archive_of(bad).read_bytes() == b"rubbish"


def test_reload_and_sighup_apply_a_good_file_and_keep_the_old_over_a_bad_one(folder):
    source = folder / "model-io-a.jsonl"
    write_log(source, DATA)
    configure({"path": folder, "mode": "observe"})
    with daemon() as running:
        eventually(lambda: running.folder()["sessions"] == 1)
        configure({"path": folder, "mode": "archiv"})
        assert "Did you mean archive" in cli("reload", expect=2).stderr
        assert running.folder()["mode"] == "observe" and not running.status()["healthy"]
        assert entries(folder) == [source]
        configure({"path": folder, "mode": "archive"})
        cli("reload")
        eventually(lambda: state_of(source).sealed)
        assert source.read_bytes() == DATA and running.status()["healthy"]
        configure({"path": folder})
        running.process.send_signal(signal.SIGHUP)
        eventually(lambda: is_rotated(source))


def test_pi_desktop_gets_one_warning_a_size_and_a_count_of_rewrites(home):
    transcript = home / ".pi-desktop/sessions/s.jsonl"
    write_log(transcript, b"x" * 100)
    configure({"path": transcript.parent, "warn_at": ["1KiB", "2KiB"]})
    with daemon() as running:
        eventually(lambda: running.folder()["scanned"])
        for count, size in enumerate((1500, 1600, 2500, 2600), 1):
            transcript.with_suffix(".jsonl.tmp").write_bytes(b"x" * size)
            transcript.with_suffix(".jsonl.tmp").rename(transcript)
            eventually(lambda count=count: running.folder()["rewrites"] == count)
        assert running.folder()["rewritten_size"] == 8200 and running.log.count("large file") == 2
        for command in ("status", "scan"):
            assert "4 whole-file rewrites" in (said := cli(command).stdout) and "rolloutd offload" in said
    assert list(transcript.parent.iterdir()) == [transcript]


def test_systemd_hears_of_readiness_and_of_progress_only(folder):
    address = Path(os.environ["ROLLOUTD_SOCKET"]).parents[1] / "notify"
    stuck_disk = (
        "import time\nfrom rolloutd.platform.disk import File\nFile.read = lambda *_: time.sleep(999)"
    )
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(address))
        manager.settimeout(30)
        environment = os.environ | {"NOTIFY_SOCKET": str(address), "WATCHDOG_USEC": "200000"}
        with daemon(patched(stuck_disk), env=environment) as running:
            assert [manager.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
            append(folder / "model-io-a.jsonl", DATA)
            manager.settimeout(1)
            with pytest.raises(TimeoutError):
                for _ in range(400):
                    manager.recv(99)
            assert running.status()["ok"]
            running.process.kill()
            running.process.wait()


def test_a_bad_configuration_stops_it_starting(folder):
    configure({"path": folder, "max_age": "5m"})
    result = acts.process("run")
    assert result.returncode == 2 and b"max_age" in result.stderr and b"Traceback" not in result.stderr


def test_without_leases_it_tails_at_once_and_rotates_only_when_quiet(folder):
    configure({"path": folder, "max_file_size": "1KiB"})
    source = folder / "model-io-a.jsonl"
    with daemon(
        patched("from rolloutd.platform import writers\nwriters.lease_probe = lambda *_, **__: None")
    ) as running:
        append(source, DATA)
        assert "a minute" in eventually(lambda: running.folder()["skipped"])[0]["reason"]
        assert is_archived(source, DATA) and source.read_bytes() == DATA and running.status()["healthy"]
        age(source, 120)
        eventually(lambda: is_rotated(source))
    assert history(source) == DATA and temporaries(folder) == []


def test_why_it_cannot_start_reaches_the_log_file(folder, tmp_path):
    configure({"path": folder, "max_age": "5m"})
    assert acts.process("run", "--log-file", tmp_path / "log").returncode == 2
    assert "max_age" in (tmp_path / "log").read_text()


def test_a_tree_too_deep_to_watch_is_polled(folder):
    configure({"path": folder, "recursive": True})
    deepen = "import os\nfor _ in range(2100): os.mkdir('d'); os.chdir('d')"
    subprocess.run([sys.executable, "-c", deepen], cwd=folder, check=True)
    try:
        with daemon() as running:
            append(folder / "d/model-io-a.jsonl", DATA)
            eventually(lambda: is_archived(folder / "d/model-io-a.jsonl", DATA))
            eventually(lambda: "left out" in str(running.folder()["warnings"]))
    finally:
        subprocess.run(["rm", "-rf", folder / "d"], check=True)

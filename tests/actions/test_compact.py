import fcntl
import json
import subprocess
import time

import pytest

from rolloutd.actions import batch
from rolloutd.actions import compact as operation
from rolloutd.actions.targets import targets_to_change
from rolloutd.catalog.catalog import Catalog
from rolloutd.config import known_watches
from rolloutd.heartbeat import no_heartbeat
from tests.support import acts
from tests.support.acts import COMMAND, archive_of, cli, cli_json, history
from tests.support.daemon import configure
from tests.support.logs import (
    DAY,
    age,
    append,
    conversation,
    entries,
    noise,
    snapshot,
    temporaries,
    workload,
    write_log,
)


@pytest.mark.parametrize("name", ["zcode", "zcode-messy", "zcode-bounded"])
def test_a_log_shrinks_replays_and_keeps_its_lines_mode_and_mtime(folder, name):
    source = folder / "model-io-a.jsonl"
    data = write_log(source, workload(name, 60))
    source.chmod(0o640)
    before = source.stat()
    report = cli_json("compact", source)
    assert report["size_before"] > 4 * report["size_after"]
    assert cli("cat", source).stdout_bytes == cli("cat", archive_of(source)).stdout_bytes == data
    responses = [
        [json.loads(line).get("response") for line in each.splitlines()]
        for each in (data, source.read_bytes())
    ]
    assert responses[0] == responses[1]
    assert (source.stat().st_mode, source.stat().st_mtime_ns) == (before.st_mode, before.st_mtime_ns)
    assert archive_of(source).stat().st_mode & 0o777 == 0o600 and temporaries(folder) == []
    after = snapshot(folder)
    assert "Nothing to do" in cli("compact", source).stdout and snapshot(folder) == after


def test_a_dry_run_prints_the_same_actions_and_changes_nothing(folder):
    write_log(folder / "model-io-old.jsonl", conversation(20))
    write_log(folder / "model-io-new.jsonl", conversation(20), idle_for=0)
    before = snapshot(folder)
    dry = cli("compact", "--dry-run").stdout.splitlines()
    assert snapshot(folder) == before and len(entries(folder)) == 2
    assert [line.split()[0] for line in dry[:2]] == ["rotate", "archive"]
    assert cli("compact").stdout.splitlines()[:3] == dry[:3]
    assert snapshot(folder)[folder / "model-io-new.jsonl"] == before[folder / "model-io-new.jsonl"]
    assert [each["action"] for each in cli_json("compact", "--idle-after", "0s")["actions"]] == ["rotate"]


def test_an_unknown_name_needs_a_profile_once(tmp_path):
    source = tmp_path / "trace.jsonl"
    lines = conversation(20)
    write_log(source, lines)
    assert "--profile" in cli("compact", source, expect=2).stderr
    cli("compact", source, "--profile", "generic")
    assert source.read_bytes() == lines[-1]
    append(source, b"short\n")
    cli("compact", source)
    assert source.read_bytes() == b"short\n" and history(source) == b"".join(lines) + b"short\n"


def test_generic_keeps_the_configured_lines_and_an_unfinished_one(tmp_path):
    logs = tmp_path / "logs"
    configure({"path": logs, "profile": "generic", "keep_lines": 2, "pattern": "*.log", "recursive": True})
    write_log(logs / "deep/a.log", b"".join(b"line %d\n" % n for n in range(20)) + b"half")
    other = write_log(logs / "b.jsonl", conversation(9))
    cli("compact")
    assert (logs / "deep/a.log").read_bytes() == b"line 18\nline 19\nhalf" and (
        logs / "b.jsonl"
    ).read_bytes() == other


def test_a_rotation_that_would_free_little_is_skipped_and_not_tried_again(tmp_path):
    source = tmp_path / "a.jsonl"
    data = write_log(source, [b"short\n", noise(1, 9000).encode() + b"\n"])
    assert "under a quarter" in cli("compact", source, "--profile", "generic").stdout
    assert source.read_bytes() == data and cli_json("compact", source)["actions"] == []


def test_a_rotation_reads_only_the_lean_file_and_what_is_new(folder):
    session, lines, read = acts.session_for(folder / "model-io-a.jsonl"), workload("zcode", 60), []
    write_log(session.names.source, lines[:-2])
    acts.rotate_fully(session)
    append(session.names.source, b"".join(lines[-2:]))
    size = session.names.source.stat().st_size
    assert acts.exchange(session, heartbeat=read.append)
    assert sum(read) <= 2 * size


def test_mode_archive_never_alters_a_source(folder):
    configure({"path": folder, "mode": "archive"})
    source = folder / "model-io-a.jsonl"
    data = write_log(source, conversation(20))
    cli("compact", source, "--profile", "generic")
    cli("prune", folder, "--max-size", "1B", "--yes", expect=1)
    assert source.read_bytes() == data and acts.state_of(source).end.size == len(data)


def test_one_bad_file_does_not_stop_the_rest(folder):
    good, held = folder / "model-io-good.jsonl", folder / "model-io-held.jsonl"
    data = write_log(good, conversation(20))
    write_log(held, data)
    with held.open("ab"):
        assert "open for writing" in cli("compact", expect=3).stderr
    assert good.stat().st_size < len(data) == held.stat().st_size and history(held) == data


def test_many_files_are_shared_among_workers(folder, monkeypatch):
    monkeypatch.setattr(batch, "usable_cores", lambda: 2)
    logs = {folder / f"model-io-{n}.jsonl": b"".join(conversation(8 + n % 5)) for n in range(60)}
    for path, data in logs.items():
        write_log(path, data, idle_for=DAY)
    assert all(each["rotated"] for each in cli_json("compact")["results"])
    assert all(history(path) == data for path, data in logs.items()) and temporaries(folder) == []


def test_it_waits_for_the_folder_lock_but_readers_do_not(folder):
    source = folder / "model-io-a.jsonl"
    data = write_log(source, conversation(20))
    with (folder / ".rolloutd.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        waiting = subprocess.Popen([*COMMAND, "compact"], stdout=subprocess.DEVNULL)
        assert acts.process("cat", source).stdout == data
        time.sleep(1)
        assert waiting.poll() is None and not archive_of(source).exists()
    assert waiting.wait(60) == 0 and history(source) == data


@pytest.mark.parametrize(
    "where", [".codex/sessions/2026/12", ".claude/projects/p", ".pi-desktop/sessions", "moved/sessions"]
)
def test_observed_agents_are_refused_whatever_the_flags(home, tmp_path, monkeypatch, where):
    monkeypatch.setenv("CODEX_HOME", str(home / "moved"))
    source = home / where / "rollout-a.jsonl"
    write_log(source, conversation(20), idle_for=DAY)
    (tmp_path / "link").symlink_to(source.parent)
    configure({"path": home, "profile": "generic", "recursive": True, "max_dir_size": "1B", "keep_last": 0})
    for path in (source, source.parent, tmp_path / "link", tmp_path / "link" / source.name):
        assert "only observes" in cli("compact", path, "--profile", "generic", expect=1).stderr
        assert (
            "only observes"
            in cli("prune", path, "--profile", "zcode", "--max-size", "1B", "--yes", expect=1).stderr
        )
    cli("compact")
    cli("prune", "--yes")
    assert entries(source.parent) == [source] and source.read_bytes() == b"".join(conversation(20))


def test_a_renamed_source_takes_its_archive_and_pin_along(folder):
    old, new = folder / "model-io-old.jsonl", folder / "model-io-new.jsonl"
    data = write_log(old, conversation(20))
    cli("compact")
    cli("pin", "old")
    old.rename(new)
    assert history(new) == data and [each["pinned"] for each in cli_json("ls")["sessions"]] == [True]
    cli("compact")
    assert sorted(each.name for each in entries(folder, "model*")) == [
        new.name,
        new.name + ".delta.zst",
        new.name + ".pin",
    ]


def test_a_reset_and_an_unexplained_lean_file_are_flagged(folder):
    source = folder / "model-io-a.jsonl"
    first = write_log(source, conversation(20))
    cli("compact")
    lean = write_log(folder / "model-io-copy.jsonl", source.read_bytes())
    second = write_log(source, conversation(30, first=20))
    cli("compact")
    reset, copy = cli("cat", source), cli("cat", "copy")
    assert reset.stdout_bytes == first + second and "before line 21" in reset.stderr
    assert copy.stdout_bytes == lean and "no archive explains" in copy.stderr


def test_a_common_last_line_does_not_make_one_log_anothers(tmp_path):
    logs = {name: [*conversation(5, first), b'{"type":"ping"}\n'] for first, name in enumerate("ab")}
    for idle_for, (name, lines) in enumerate(logs.items()):
        write_log(tmp_path / f"{name}.jsonl", lines, idle_for=DAY + idle_for)
    cli("compact", tmp_path, "--profile", "generic")
    (tmp_path / "a.jsonl").unlink()
    (tmp_path / "b.jsonl").rename(tmp_path / "c.jsonl")
    new = write_log(tmp_path / "d.jsonl", b'{"type":"ping"}\n{"type":"new"}\n')
    cli("compact", tmp_path, "--profile", "generic")
    assert [history(tmp_path / f"{name}.jsonl") for name in "acd"] == [*map(b"".join, logs.values()), new]


def test_an_observed_agent_in_a_folder_of_its_own_is_refused_too(tmp_path):
    configure({"path": tmp_path / "logs", "profile": "codex"})
    source = tmp_path / "logs/history.jsonl"
    write_log(source, conversation(9))
    cli("compact", source, "--profile", "generic", expect=1)
    cli("pin", source, expect=1)
    assert entries(source.parent) == [source]


def test_an_mtime_before_1970_is_kept(folder):
    source = folder / "model-io-a.jsonl"
    data = write_log(source, conversation(20), idle_for=100 * 365 * DAY)
    cli("compact")
    assert history(source) == data and source.stat().st_mtime < 0 and temporaries(folder) == []


def test_an_edit_in_place_is_pointed_out_and_then_archived(folder):
    source = folder / "model-io-a.jsonl"
    data = write_log(source, conversation(20))
    acts.tail(acts.session_for(source))
    edited = write_log(source, data.replace(b"answer 10", b"ANSWER 10"), idle_for=DAY)
    assert "was edited" in cli("cat", source).stderr
    cli("compact")
    assert history(source) == data + edited


def test_a_wrong_profile_can_be_corrected(tmp_path):
    source = tmp_path / "trace.jsonl"
    data = write_log(source, conversation(20))
    for profile, lines in (("magic-agent", 20), ("generic", 1), ("zcode", 20), ("generic", 1)):
        cli("compact", source, "--profile", profile)
        assert len(source.read_bytes().splitlines()) == lines and history(source) == data


def test_a_path_may_be_an_id_a_parent_folder_or_a_glob(home, folder):
    for name in ("one", "two"):
        write_log(folder / f"model-io-{name}.jsonl", conversation(20))
    assert (
        len(cli_json("compact", "one")["actions"])
        == len(cli_json("compact", home / ".zcode")["actions"])
        == 1
    )
    cli("pin", "one")
    assert len(cli_json("ls", *entries(folder))["sessions"]) == 2


@pytest.mark.parametrize("named", [False, True])
def test_a_restore_that_finishes_after_the_plan_is_not_undone(folder, named):
    source, lines = folder / "model-io-a.jsonl", conversation(30)
    write_log(source, lines[:10])
    cli("compact")
    append(source, b"".join(lines[10:]))
    age(source, DAY)
    targets = targets_to_change(Catalog(known_watches()), [source] * named, None)
    report = operation.plan_compaction(Catalog(known_watches()), targets, None, dry_run=False)
    assert [each.step for each in report.actions] == ["rotate"]
    cli("restore", source)
    operation.carry_out_compaction(report, no_heartbeat)
    assert source.read_bytes() == b"".join(lines) and acts.state_of(source).restored


def test_a_session_that_resumes_after_the_plan_is_only_archived(folder):
    source, lines = folder / "model-io-a.jsonl", conversation(30)
    write_log(source, lines[:29])
    report = operation.plan_compaction(
        Catalog(known_watches()), targets_to_change(Catalog(known_watches()), [], None), None, dry_run=False
    )
    append(source, lines[29])
    operation.carry_out_compaction(report, no_heartbeat)
    assert source.read_bytes() == b"".join(lines) and acts.state_of(source).end.lines == 30


@pytest.mark.parametrize(("limit", "code"), [("1KiB", 3), ("off", 0)])
def test_a_file_that_is_held_open_is_not_called_recent(folder, limit, code):
    configure({"path": folder, "max_file_size": limit})
    source = folder / "model-io-a.jsonl"
    write_log(source, conversation(20), idle_for=0)
    with source.open("ab"):
        said = cli("compact", expect=code).output
    assert "open for writing" in said and "idle" not in said


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("how", ["restored", "held", "plain"])
def test_scan_and_a_dry_run_agree(folder, how, named):
    source = folder / "model-io-a.jsonl"
    write_log(source, workload("zcode", 20))
    if how == "restored":
        cli("compact")
        cli("restore", source)
    with source.open("ab" if how == "held" else "rb"):
        scanned = cli_json("scan", *[source] * named)
        planned = cli_json("compact", "-n", *[source] * named, expect=3 * (how == "held"))
    freed = planned["size_before"] - planned["size_after"]
    assert scanned["totals"]["estimated_savings"] == freed
    assert (
        (freed > 0)
        == bool(scanned["folders"][0]["next"])
        == (how == "plain" or (how == "restored" and named))
    )


def test_a_method_must_suit_the_profile(folder):
    write_log(folder / "model-io-a.jsonl", conversation(20))
    assert "Use one of: lean, empty" in cli("compact", "--method", "offload", expect=2).stderr
    assert cli_json("compact", "--method", "lean")["results"][0]["rotated"]

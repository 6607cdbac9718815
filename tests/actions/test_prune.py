import json
import os
import pty
import shutil
import subprocess
from datetime import date, timedelta
from pathlib import Path

import pytest

from rolloutd.actions import prune as operation
from rolloutd.actions.targets import targets_to_change
from rolloutd.catalog.catalog import Catalog
from rolloutd.config import known_watches
from rolloutd.log.reading.listing import RECORD_NAME
from rolloutd.log.writing import ledger
from rolloutd.units import Amount
from tests.support import acts
from tests.support.acts import COMMAND, archive_of, cli, cli_json, deletions_in, history
from tests.support.damage import parity_files
from tests.support.logs import (
    DAY,
    age,
    append,
    conversation,
    entries,
    message,
    request,
    snapshot,
    workload,
    write_log,
)

NEW_LINE = request(99, [message(99)])


@pytest.fixture
def sessions(folder):
    """Eight compacted sessions, ten days apart and oldest first, that compress badly."""
    paths = [folder / f"model-io-s{n}.jsonl" for n in range(8)]
    for n, path in enumerate(paths):
        talk = [message(100 * n + each, 20_000) for each in range(4)]
        write_log(path, [request(each, talk[: each + 1]) for each in range(4)], idle_for=(71 - 10 * n) * DAY)
    (folder / "notes.txt").write_text("mine")
    cli("compact")
    return paths


def on_disk(folder):
    return sum(
        each.stat().st_blocks * 512 for each in (*entries(folder, "model-io-*"), *parity_files(folder))
    )


def test_lean_files_go_before_sessions_and_the_oldest_first(folder, sessions):
    histories = {path: history(path) for path in sessions}
    cli("pin", "s1")
    cli("prune", "--max-size", f"{on_disk(folder) - 1}B", "--yes")
    assert [path.exists() for path in sessions] == [False] + [True] * 7 and history(sessions[0]) == histories[
        sessions[0]
    ]
    limit = on_disk(folder) * 4 // 7 + 50_000
    cli("prune", "--max-size", f"{limit}B", "--yes")
    kept = [path for path in sessions if archive_of(path).exists()]
    assert on_disk(folder) <= limit and sessions[0] not in kept and sessions[2] not in kept
    assert {sessions[1], *sessions[4:]} <= set(kept) and (folder / "notes.txt").read_text() == "mine"
    assert all(history(path) == histories[path] for path in kept)
    record = cli_json("ls", "--deleted")["deleted"]
    assert {each["session"] for each in record if each["action"] == "delete"} == {
        path.name for path in sessions if path not in kept
    }
    assert all(each["rule"] == "max_dir_size" and each["size"] > 0 for each in record)
    assert "model-io-s0.jsonl" in cli("ls", "--deleted").stdout


def test_a_dry_run_prints_exactly_what_the_real_run_does(folder, sessions):
    before, size = snapshot(folder), on_disk(folder)
    rules = ("--older-than", "55d", "--max-size", f"{size // 2}B")
    dry, planned = cli("prune", *rules, "-n").stdout.splitlines(), cli_json("prune", *rules, "-n")["actions"]
    assert snapshot(folder) == before and {each["action"] for each in planned} == {"delete", "drop-lean"}
    assert cli("prune", *rules, "--yes").stdout.splitlines()[:-1] == dry[:-1]
    assert size - on_disk(folder) == sum(each["frees"] for each in planned)
    done = [(each.action, str(each.path)) for each in deletions_in(folder)]
    assert done == [(each["action"], each["path"]) for each in planned]


def test_it_needs_yes_without_a_terminal(folder, sessions):
    before = snapshot(folder)
    assert "--yes" in cli("prune", "--older-than", "30d", expect=2).stderr and snapshot(folder) == before


@pytest.mark.parametrize(("answer", "code"), [(b"n\n", 1), (b"y\n", 3)])
def test_it_asks_and_keeps_a_session_that_resumed_meanwhile(sessions, answer, code):
    before = history(sessions[0])
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "prune", "--older-than", "55d"],
        stdin=theirs,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as asking:
        assert b"model-io-s0" in asking.stdout.readline()
        append(sessions[0], NEW_LINE)
        os.write(ours, answer)
        asking.communicate(timeout=60)
    os.close(ours)
    os.close(theirs)
    assert asking.returncode == code and history(sessions[0]) == before + NEW_LINE
    assert archive_of(sessions[1]).exists() == (answer == b"n\n")


def test_pins_that_alone_exceed_the_limit_delete_nothing(folder, sessions):
    cli("pin", sessions[0])
    before = snapshot(folder)
    result = cli("prune", "--max-size", "100kB", "--keep-last", 0, "--yes", expect=3)
    assert "cannot be met" in result.stderr and snapshot(folder) == before
    cli("unpin", sessions[0])
    cli("prune", "--max-size", "100kB", "--keep-last", 0, "--yes")
    assert on_disk(folder) <= 100_000


def test_one_huge_file_held_open_deletes_nothing(folder, sessions):
    limit, huge = on_disk(folder) + 1000, folder / "model-io-huge.jsonl"
    write_log(huge, b"x" * 2 * limit, idle_for=200 * DAY)
    with huge.open("ab"):
        result = cli("prune", "--max-size", f"{limit}B", "--older-than", "100d", "--yes", expect=3)
    assert "model-io-huge.jsonl" in result.stderr and "open for writing" in result.stderr
    assert all(path.exists() for path in (huge, *sessions))


def test_a_clock_ten_years_ahead_expires_nothing(sessions, fast_clock):
    fast_clock.skipped += 3650 * DAY
    assert cli_json("prune", "--older-than", "80d", "--yes")["actions"] == []


def test_a_named_file_is_the_only_one_touched(sessions):
    cli("prune", sessions[1], "--older-than", "30d", "--yes")
    assert [path for path in sessions if not archive_of(path).exists()] == [sessions[1]]


def test_a_session_that_resumes_after_losing_its_lean_file_is_one_generation(sessions):
    before = history(sessions[0])
    assert acts.removal(acts.session_for(sessions[0]), acts.Step.DROP)() is None
    append(sessions[0], NEW_LINE)
    cli("restore", sessions[0])
    assert sessions[0].read_bytes() == before + NEW_LINE


def test_the_record_of_deletions_is_bounded(folder):
    write_log(folder / "model-io-a.jsonl", conversation(2))
    entry = {"session": "x" * 200, "action": "delete", "size": 1, "time": 1, "rule": "max_age"}
    cli("compact")
    (folder.with_suffix(".delta") / RECORD_NAME).write_text(
        "".join(json.dumps(entry | {"time": n}) + "\n" for n in range(5000)) + '{"torn'
    )
    assert acts.removal(acts.session_for(folder / "model-io-a.jsonl"))() is None
    recorded = deletions_in(folder)
    assert 900 < len(recorded) <= ledger.KEPT_ENTRIES and recorded[-1].path.name == "model-io-a.jsonl"


@pytest.mark.parametrize("flags", [("--older-than", "5m"), ("--older-than", "30"), ("--max-size", "-1G")])
def test_an_ambiguous_amount_is_refused_with_an_example(flags):
    error = cli("prune", *flags, expect=2).stderr
    assert flags[0] in error and flags[1] in error and "Write" in error


def test_a_lean_file_that_has_grown_a_little_is_archived_and_dropped_rather_than_deleted(folder, sessions):
    before = history(sessions[0])
    append(sessions[0], NEW_LINE)
    age(sessions[0], 71 * DAY)
    done = cli_json("prune", "--max-size", f"{on_disk(folder) - 50_000}B", "--yes")["actions"]
    assert [(each["action"], each["path"]) for each in done] == [("drop-lean", str(sessions[0]))]
    assert history(sessions[0]) == before + NEW_LINE


@pytest.mark.parametrize("then", ["nothing", "compact", "delete the log"])
def test_an_old_copy_put_over_a_log_does_not_make_the_session_old(sessions, tmp_path, then):
    source = sessions[0]
    shutil.copy2(source, tmp_path / "copy")
    append(source, NEW_LINE)
    acts.tail(acts.session_for(source))
    shutil.copy2(tmp_path / "copy", source)
    if then != "nothing":
        cli("compact", source)
    if then == "delete the log":
        source.unlink()
    cli("prune", "--older-than", "30d", "--keep-last", 0, "--yes")
    assert NEW_LINE in history(source) and not archive_of(sessions[1]).exists()
    assert cli_json("ls")["sessions"][0]["path"] == str(source)


def test_a_date_that_was_once_in_the_future_does_not_protect_for_ever(sessions, fast_clock):
    for seconds in (-3650 * DAY, 71 * DAY):
        age(sessions[0], seconds)
        acts.tail(acts.session_for(sessions[0]))
    fast_clock.sleep(DAY)
    cli("prune", "--max-size", "1B", "--keep-last", 0, "--yes")
    assert not archive_of(sessions[0]).exists()


def gain_lines_and_lose_the_log_again(source):
    append(source, NEW_LINE)
    acts.tail(acts.session_for(source))
    source.unlink()


def rot(source):
    data = bytearray(archive_of(source).read_bytes())
    data[len(data) // 2] ^= 4
    archive_of(source).write_bytes(data)


@pytest.mark.parametrize("change", [gain_lines_and_lose_the_log_again, rot])
def test_an_archive_that_changes_while_prune_asks_is_kept(sessions, change):
    sessions[0].unlink()
    rules = operation.Rules(older_than=Amount(55 * DAY))
    report = operation.plan_pruning(
        Catalog(known_watches()), targets_to_change(Catalog(known_watches()), [], None), rules, dry_run=False
    )
    change(sessions[0])
    operation.carry_out_pruning(report)
    assert [archive_of(path).exists() for path in sessions[:2]] == [True, False] and len(report.errors) == 1


def test_a_session_that_is_damaged_in_the_middle_is_planned_around(folder, sessions):
    rot(sessions[0])
    before = snapshot(folder)
    for rule in (("--older-than", "55d"), ("--max-size", f"{on_disk(folder) // 2}B")):
        planned = [each["path"] for each in cli_json("prune", *rule, "--yes", expect=None)["actions"]]
        assert planned and str(sessions[0]) not in planned
    assert all(snapshot(folder)[path] == before[path] for path in (sessions[0], archive_of(sessions[0])))


def doomed(*arguments):
    return [Path(each["path"]).stem[9:] for each in cli_json("prune", *arguments, "--dry-run")["actions"]]


def test_before_counts_from_the_clock_and_older_than_says_so(folder):
    for days in (10, 35, 38, 60):
        write_log(folder / f"model-io-{days}.jsonl", conversation(2), idle_for=days * DAY)
    assert doomed("--older-than", "30d", "--keep-last", 1) == ["60"]
    said = cli("prune", "--older-than", "30d", "--keep-last", 1, "--dry-run").stdout
    assert "the cut-off is" in said and "--before 30d counts from now, and would take 2 more" in said
    assert doomed("--before", "30d", "--keep-last", 1) == ["60", "38", "35"]
    assert "2 older sessions will stay: among the 3 newest" in cli("prune", "--before", "30d", "-n").stdout
    assert doomed("--before", date.today() - timedelta(50)) == ["60"]
    assert "2026-11-01" in cli("prune", "--before", "2026-13-01", expect=2).stderr


def test_a_tie_goes_by_the_time_inside_the_log(folder):
    for name, started in (("a", 3), ("b", 1), ("c", 2)):
        write_log(path := folder / f"model-io-{name}.jsonl", [request(0, [], started=started)])
        os.utime(path, (1e9, 1e9))
    assert doomed("--before", "1d", "--keep-last", 1) == ["b", "c"]


def test_an_app_s_own_history_is_marked(home):
    write_log(home / ".magic-agent/sessions/a.jsonl", workload("magic-agent", 20), idle_for=9 * DAY)
    assert "magic-agent's own history" in cli("prune", "--before", "1d", "--keep-last", 0, "--dry-run").stdout

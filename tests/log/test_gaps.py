"""ZCode's reset line says how long the file was, so a gap is closed or has a size."""

import shutil
import threading
from dataclasses import replace

import pytest

from rolloutd.agents import AGENTS
from tests.support import acts
from tests.support.acts import cli, cli_json
from tests.support.logs import append, compact_json, conversation, request, reset_as_zcode, write_log
from tests.support.waiting import eventually
from tests.support.worker import run_for, working

LINES = conversation(20)


def said_about(source):
    (row,), (verdict,) = cli_json("ls")["sessions"], cli_json("verify")["sessions"]
    assert (row["gap"], row["missing_size"]) == (verdict["gap"], verdict["missing_size"])
    return row, [cli("ls").stdout, cli("cat", source).stderr, cli("verify").stdout]


@pytest.mark.parametrize("method", [None, "lean", "empty"])
@pytest.mark.parametrize("lost", [0, 2])
def test_a_reset_is_no_gap_or_one_of_known_size(folder, method, lost):
    source, unarchived = folder / "model-io-a.jsonl", b"".join(LINES[10 : 10 + lost])
    write_log(source, LINES[:10])
    cli("compact", "--method", method) if method else acts.tail(acts.session_for(source))
    append(source, unarchived)
    reset_as_zcode(source, LINES[12])
    for _ in range(2):  # before the new generation is archived, and after
        row, texts = said_about(source)
        assert (row["gap"], row["missing_size"]) == (bool(lost), len(unarchived))
        assert all((f"{len(unarchived):,} bytes" in text) == bool(lost) for text in texts)
        assert ("all good" in texts[2]) == (",gap" not in texts[0]) == (texts[1] == "") == (not lost)
        append(source, LINES[13])
        cli("compact", source)


def test_a_reset_that_is_seen_between_its_truncation_and_its_line_is_still_exact(folder):
    source = folder / "model-io-a.jsonl"
    data = write_log(source, LINES[:10])
    acts.tail(acts.session_for(source))
    line = reset_as_zcode(source, LINES[10])
    source.write_bytes(b"")
    acts.tail(acts.session_for(source))
    append(source, line)
    acts.tail(acts.session_for(source))
    assert acts.history(source) == data + line and not said_about(source)[0]["gap"]


@pytest.mark.parametrize("how", ["no mark", "a mark in a message", "an old copy"])
def test_any_other_overwrite_stays_a_gap_of_unknown_size(folder, tmp_path, how):
    source = folder / "model-io-a.jsonl"
    write_log(source, LINES)
    acts.tail(acts.session_for(source))
    if how == "an old copy":
        reset_as_zcode(source, LINES[0])
        shutil.copy(source, tmp_path / "copy")
        append(source, LINES[1])
        acts.tail(acts.session_for(source))
        shutil.copy(tmp_path / "copy", source)
    else:
        quoted = compact_json({"modelIOReset": {"previousFileBytes": source.stat().st_size}}).decode()
        source.write_bytes(request(0, [{"role": "user", "content": quoted * (how != "no mark")}]))
    row, texts = said_about(source)
    assert (row["gap"], row["missing_size"]) == (True, 0) and "may lack lines" in texts[2]


def test_a_log_that_is_about_to_be_reset_does_not_wait_for_its_turn(folder, fast_clock):
    source, woken = folder / "model-io-a.jsonl", threading.Event()
    write_log(source, LINES[:10], idle_for=0)
    writing = AGENTS["zcode"].writing._replace(reset_size=source.stat().st_size + len(LINES[10]) + 1)
    profile = replace(AGENTS["zcode"], writing=writing)
    with working(source, watch={"profile": profile}) as (worker, watched):
        run_for(worker, fast_clock, 2)
        watched.events._wake = woken.set
        for number in (10, 11):  # the second comes while the first one's commit holds later ones back
            append(source, LINES[number])
            assert woken.wait(30)
            woken.clear()
            if number == 11:  # an earlier event may have been the one that woke it
                eventually(lambda: watched.events.urgent)
            worker._tailer._next_collect += 3600 * (number == 11)
            worker.step()
    assert acts.state_of(source).end.lines == 12

"""A kept transcript that is cut short, begun anew or edited."""

import os
import shutil
from itertools import accumulate, count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rolloutd.agents import AGENTS, GENERIC
from rolloutd.stores.vault.versions import latest_version, lines_of
from tests.support.acts import cli, cli_json, history, json_lines
from tests.support.agent_homes import claude_says, claude_session, clean_up, jsonl
from tests.support.damage import without_parity
from tests.support.faults import Crash, LateWriter, intercepted, killed_at
from tests.support.logs import DAY, append, noise, write_log
from tests.support.worker import noticed, run_for, working


def turn(number, text=""):
    return jsonl(claude_says("user", text or f"question {number} {noise(number, 400)}", f"u{number}"))


TURNS = [turn(n, "my key is SECRET-1" if n in (0, 25) else "") for n in range(50)]
FULL, NOTE = b"".join(TURNS), jsonl({"type": "last-prompt", "lastPrompt": "bye"})
SCRUBBED = FULL.replace(b"SECRET-1", b"xxxxxxxx")
# What the file comes to hold, and what the session then is.
CHANGES = {
    "cut short": (b"".join(TURNS[:8]), FULL),
    "cut in a line": (FULL[:5000], FULL),
    "emptied": (b"", FULL),
    "cut short and resumed": (b"".join(TURNS[:8]) + turn(90), FULL + turn(90)),
    "begun anew": (turn(90), FULL + turn(90)),
    "begun anew with a note": (NOTE, FULL + NOTE),
    "edited": (SCRUBBED, SCRUBBED),
    "edited and resumed": (SCRUBBED + turn(90), SCRUBBED + turn(90)),
    "turns taken out": (b"".join(TURNS[1:25] + TURNS[26:]),) * 2,
}


@pytest.fixture
def transcript():
    write_log(path := next(iter(claude_session())), FULL, DAY)
    cli("enable", "claude-code", "--yes")
    cli("compact")
    return path


@pytest.mark.sweep
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("then", ["nothing", "compact", "cleanup"])
def test_show_and_restore_give_the_session(transcript, tmp_path, change, then):
    content, session = CHANGES[change]
    transcript.write_bytes(content)
    if then != "nothing":
        cli("compact")
    if then == "cleanup":
        clean_up(transcript)
    is_edit, listed, shown = b"SECRET" not in session, cli("ls"), cli("show", "c1")
    assert ("SECRET" in listed.stdout, "SECRET" in shown.stdout) == (not is_edit, not is_edit)
    assert ("rolloutd rm" in listed.stdout, "rolloutd rm" in shown.stderr) == (is_edit, is_edit)
    assert len(json_lines("show", "c1")) == session.count(b'"uuid"')
    cli("restore", "c1", "-o", tmp_path / "copy")
    cli("restore", "c1")
    assert transcript.read_bytes() == (tmp_path / "copy").read_bytes() == session
    append(transcript, turn(91))
    cli("compact")
    clean_up(transcript)
    cli("restore", "--all")
    assert transcript.read_bytes() == session + turn(91) and history(transcript).startswith(FULL)
    cli("verify")


def test_a_message_keeps_the_number_of_its_line_in_the_history(transcript):
    transcript.write_bytes(b"".join(TURNS[:8]) + turn(90))
    cli("compact")
    last = json_lines("show", "c1")[-1]
    assert cli("cat", "c1", "--lines", last["line"]).stdout_bytes == turn(90)


def test_an_edit_between_the_edges_is_seen_though_the_file_grew(transcript):
    edited = FULL.replace(b"question 30", b"[scrubbed!]") + turn(90)
    transcript.write_bytes(edited)
    assert "scrubbed" in cli("show", "c1").stdout
    cli("compact")
    clean_up(transcript)
    cli("restore", "c1")
    assert transcript.read_bytes() == edited


def test_the_daemon_finds_an_edit_in_a_large_file_once_that_is_idle(transcript, home, fast_clock):
    append(transcript, turn(60, noise(0, 600_000)))
    cli("compact")
    watch = {
        "path": home / ".claude/projects",
        "profile": AGENTS["claude-code"],
        "method": "vault",
        "recursive": True,
    }
    with working(transcript, watch=watch) as (worker, folder):
        run_for(worker, fast_clock, 2)
        edited = transcript.read_bytes().replace(b"question 30", b"[scrubbed!]") + turn(90)
        transcript.write_bytes(edited)
        noticed(folder, transcript)
        run_for(worker, fast_clock, 5)
        fast_clock.sleep(3600)
        run_for(worker, fast_clock, 70)
    clean_up(transcript)
    cli("restore", "c1")
    assert transcript.read_bytes() == edited


def test_a_late_write_to_a_stub_is_in_the_restored_file(transcript):
    transcript.write_bytes(turn(90))
    writer, pending = LateWriter(transcript), [turn(91)]
    with intercepted(
        lambda *_: None, lambda name, *_: name == "exchange" and pending and writer.write(pending.pop())
    ):
        cli("restore", "c1")
    assert transcript.read_bytes() == FULL + turn(90) + turn(91)


@pytest.mark.long
def test_a_kill_while_a_stub_is_replaced_loses_nothing(transcript, home, tmp_path):
    transcript.write_bytes(turn(90))
    start = shutil.copytree(home, tmp_path / "start")
    for index in count():
        shutil.rmtree(home)
        shutil.copytree(start, home)
        try:
            with killed_at(index):
                cli("restore", "c1")
            break
        except Crash:
            cli("restore", "c1")
            cli("compact")
            assert transcript.read_bytes() == FULL + turn(90)
            assert sorted(os.listdir(transcript.parent)) == ["c1", "c1.jsonl"]
    assert index > 10


def test_what_is_no_transcript_neither_replaces_the_session_nor_is_replaced(transcript):
    transcript.write_bytes(bytes(5000))
    cli("compact")
    assert "no transcript" in cli("restore", "c1", expect=1).stderr and transcript.read_bytes() == bytes(5000)
    transcript.unlink()
    cli("restore", "c1")
    assert transcript.read_bytes() == FULL


@pytest.mark.parametrize("is_in_place", [True, False])
def test_a_repair_catches_up_at_once_or_restore_says_what_was_lost(transcript, home, is_in_place):
    archive = next(home.rglob("c1.jsonl.delta.zst"))
    without_parity(home)
    data = bytearray(archive.read_bytes())
    data[len(data) // 2] ^= 4
    archive.write_bytes(data)
    if not is_in_place:
        transcript.unlink()
    cli("repair", "c1")
    transcript.unlink(missing_ok=True)
    warned = "lines have been lost" in cli("restore", "c1").stderr
    assert (transcript.read_bytes() == FULL, warned) == (is_in_place, not is_in_place)


def test_restoring_does_not_change_the_order_of_last_activity():
    logs = [next(iter(claude_session(name, days * DAY))) for name, days in (("a", 50), ("b", 40), ("c", 60))]
    cli("enable", "claude-code", "--yes")
    cli("compact")
    before = [(each["id"], each["mtime"]) for each in cli_json("ls")["sessions"]]
    for each in logs:
        clean_up(each)
    for command in (["restore", "--all"], ["compact"]):
        cli(*command)
        assert [(each["id"], each["mtime"]) for each in cli_json("ls")["sessions"]] == before


_LINES = st.sampled_from([turn(n, "hello") for n in range(3)] + [NOTE, b"\n", b"\0\0\n"])
_FILES = st.builds(
    lambda lines, cut: b"".join(lines)[: -cut or None],
    st.lists(_LINES, max_size=4),
    st.sampled_from([0, 1, 9]),
)


@settings(max_examples=400)
@given(st.lists(_FILES, min_size=1, max_size=3), st.integers(0, 4), st.booleans())
def test_any_generations_give_whole_lines_of_them_and_a_plain_cut_loses_none(files, kept, cuts_are_meant):
    def session_of(files):
        data, starts = b"".join(files), accumulate(map(len, files), initial=0)
        generations = [lines_of([each], at, GENERIC.turn_id) for each, at in zip(files, starts, strict=False)]
        version = latest_version(
            generations, lambda a, b: iter([data[a:b]]), cuts_are_meant=cuts_are_meant, was_freed=False
        )
        return [data[each.start : each.stop].rstrip(b"\n") for each in version.lines]

    session = session_of(files)
    assert set(session) <= {line for each in files for line in each.split(b"\n")}
    left = session[:kept]
    is_rewind = cuts_are_meant and any(each.startswith(b"{") for each in left)
    if is_rewind or not cuts_are_meant:
        after_the_cut = session_of([*files, b"".join(each + b"\n" for each in left)])
        assert after_the_cut == (left if is_rewind else session)

"""The secret goes from every file of every kind of session, and nothing else changes."""

import errno
import json
import os
import random
import select
import shutil
import subprocess
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from rolloutd.archive.patching import patched
from rolloutd.catalog.paths import log_at
from rolloutd.log.reading.listing import RECORD_NAME
from rolloutd.platform.folders import index_file
from tests.support import acts
from tests.support.acts import COMMAND, cli, cli_json, history
from tests.support.agent_homes import claude_says, claude_session, codex_says, jsonl, rollout
from tests.support.cases import CASES, Case, one_file
from tests.support.daemon import configure, daemon, is_archived
from tests.support.faults import Crash, LateWriter, Point, intercepted, killed_at
from tests.support.logs import (
    DAY,
    append,
    conversation,
    entries,
    noise,
    request,
    snapshot,
    temporaries,
    write_log,
)
from tests.support.secrets import AWKWARD, CORE, ESCAPINGS, KEY, SECRET, files_that_hold, redact, spelled
from tests.support.vault_agents import gemini_session
from tests.support.waiting import eventually

PLAIN = SECRET.encode()
MASK = b"REDACTED".ljust(len(SECRET), b"*")
LINE = jsonl(claude_says("user", f"my key is {SECRET}", "planted"))
ZCODE_LINE = request(0, [{"role": "user", "content": f"my key is {SECRET}"}])
cases = pytest.mark.parametrize("case", CASES, ids=lambda each: f"{each.agent}-{each.method}")

SMALL_CASES = [
    Case("generic", "lean", one_file("logs/a.jsonl", lambda: conversation(5)), "message 1"),
    Case("claude-code", "vault", one_file(".claude/projects/app/c1.jsonl", lambda: LINE), "my key"),
    *(each for each in CASES if each.method == "native"),
]


def holders():
    return files_that_hold(under=[index_file().parent])


def masked(data):
    return data.replace(SECRET.encode(), MASK)


def rewrite(path, data):
    written = path.stat().st_mtime_ns
    path.write_bytes(data)
    os.utime(path, ns=(written, written))
    return data


def planted(case, text=PLAIN):
    """In every file: after the phrase, so that deltas copy it, and at the end."""
    log, files = case.start()
    for path, data in files.items():
        data = (
            data.replace(phrase := case.phrase.encode(), phrase + b" " + text) if " " in case.phrase else data
        )
        if path.suffix != ".json":
            data += b'{"note":"%b"}\n' % text
        files[path] = rewrite(path, data)
    return log, files


def is_json(line):
    with suppress(ValueError):
        return json.loads(line) is not None
    return False


def restored(files):
    cli("restore", "--all")
    return {path: path.read_bytes() for path in files}


@pytest.mark.sweep
@cases
@pytest.mark.parametrize("seed", range(3))
def test_in_every_store_and_escaping_only_the_secret_changes(case, seed):
    rng = random.Random(f"{case.agent} {case.method} {seed}")
    secret = (SECRET, AWKWARD, KEY)[seed]
    text = spelled(
        secret, [rng.choice(list(ESCAPINGS)), *rng.choices(list(ESCAPINGS)[:4], k=rng.randrange(3))]
    )
    log, files = planted(case, text)
    if rng.random() < 0.8:
        case.keep(log)
        case.afterwards(log) if rng.random() < 0.5 else None
    cli("index")
    before = [(each["mtime"], each["state"], each["lines"]) for each in cli_json("ls")["sessions"]]
    assert holders()
    redact(secret)
    assert holders() == [] and temporaries(log.parent) == [] and cli_json("verify")["ok"]
    assert [(each["mtime"], each["state"], each["lines"]) for each in cli_json("ls")["sessions"]] == before
    assert not any(CORE in history(path) for path in files)
    for path, data in restored(files).items():
        at = 0
        for piece in files[path].split(text):
            assert data[at : at + len(piece)] == piece, path
            at += len(piece) + len(text)
        assert len(data) == len(files[path]) and CORE not in data
        assert list(map(is_json, data.splitlines())) == list(map(is_json, files[path].splitlines()))


@pytest.mark.parametrize("case", SMALL_CASES, ids=lambda each: each.method)
@pytest.mark.long
def test_a_kill_at_any_change_leaves_each_file_old_or_new_and_the_next_run_finishes(case, tmp_path):
    log, files = planted(case)
    case.keep(log)
    histories = {path: history(path) for path in files}
    shutil.copytree(Path.home(), tmp_path / "start", symlinks=True)
    for index in count():
        shutil.rmtree(Path.home())
        shutil.copytree(tmp_path / "start", Path.home(), symlinks=True)
        with suppress(Crash), killed_at(index):
            redact(SECRET)
            break
        assert all(history(path) in (data, masked(data)) for path, data in histories.items()), index
        if index % 2:
            cli("compact")
        redact(SECRET)
        cli("compact")
        assert holders() == [] and temporaries(log.parent) == [], index
        assert {path: history(path) for path in files} == {
            path: masked(each) for path, each in histories.items()
        }
        assert restored(files) == {path: masked(data) for path, data in files.items()}, index
    assert index > 3


@pytest.mark.sweep
@pytest.mark.parametrize("is_kept", [False, True])
def test_a_full_disk_at_any_change_loses_nothing(is_kept):
    def fail():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for index in count(step=1 + is_kept):
        for each in Path.home().iterdir():
            shutil.rmtree(each)
        data = write_log(log := Path.home() / ".claude/projects/app/c1.jsonl", LINE * 3, DAY)
        if is_kept:
            configure({"profile": "claude-code", "method": "vault"})
            cli("compact")
        with intercepted(point := Point(index, fail)):
            result = redact(SECRET, expect=None)
        if not point.reached:
            break
        assert history(log) in (data, masked(data)) and (result.exit_code or not holders())
        redact(SECRET)
        assert history(log) == log.read_bytes() == masked(data) and holders() == []
    assert index > 5


@pytest.mark.sweep
@pytest.mark.parametrize("is_kept", [False, True])
def test_a_line_written_at_any_change_is_kept(is_kept):
    late = jsonl(claude_says("user", "a late line", "late"))
    for index in count(step=1 + is_kept):
        for each in Path.home().iterdir():
            shutil.rmtree(each)
        data = write_log(log := Path.home() / ".claude/projects/app/c1.jsonl", LINE * 3, DAY)
        if is_kept:
            configure({"profile": "claude-code", "method": "vault"})
            cli("compact")
        with intercepted(point := Point(index, lambda log=log: append(log, late))):
            redact(SECRET, expect=None)
        if not point.reached:
            break
        redact(SECRET)
        assert log.read_bytes() == masked(data) + late and holders() == [], point.reached
    assert index > 5


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_late_write_to_the_old_file_is_kept(is_kept, fast_clock):
    data = write_log(log := Path.home() / ".claude/projects/app/c1.jsonl", LINE, DAY)
    if is_kept:
        configure({"profile": "claude-code", "method": "vault"})
        cli("compact")
    writer, late = LateWriter(log), [jsonl(claude_says("user", f"again {SECRET}", "late"))]
    data += late[0]
    fast_clock.on_sleep = lambda _: (
        late and SECRET.encode() not in log.read_bytes() and writer.write(late.pop())
    )
    redact(SECRET, expect=0 if is_kept else 3)
    redact(SECRET)
    assert restored([log]) == {log: masked(data)} and holders() == []


def test_across_records_and_parts_and_in_a_title_whose_line_was_trimmed(home, monkeypatch):
    monkeypatch.setattr("rolloutd.log.writing.ingest.MAX_SIZE", 40_000)
    log = home / "logs/a.jsonl"
    configure({"path": log.parent, "profile": "generic", "max_archive_size": "200KiB"})
    title = jsonl({"role": "user", "content": f"{'word ' * 12}{SECRET}"})
    for n in range(12):
        across = jsonl({"a": noise(n, 50_000)[: 39_974 + n] + SECRET}, {"b": noise(-n - 99, 36_000)})
        write_log(log, log.read_bytes() + across if n else title + across)
        cli("compact", log)
        cli("prune", "--yes", expect=None)
    before = history(log)
    assert len(entries(log.parent, "*.part-*.zst")) > 1 and title not in before
    assert SECRET[:12] in cli("ls", "--json").output
    redact(SECRET)
    assert history(log) == masked(before) and cli_json("verify")["ok"]
    assert holders() == [] and SECRET[:12] not in cli("ls", "--json").output


@pytest.mark.parametrize("archive_is_there", [True, False])
def test_no_parity_that_could_rebuild_it_outlives_the_archive_that_held_it(folder, archive_is_there):
    write_log(log := folder / "model-io-a.jsonl", ZCODE_LINE, DAY)
    cli("compact")
    names = log_at(log).names
    if not archive_is_there:
        names.archive.unlink()

    def check(name, arguments):
        if name == "rename" and arguments[-1] == names.archive:
            assert not names.parity.exists()

    with intercepted(check):
        redact(SECRET)
    assert names.parity.exists() == archive_is_there and "parity" not in cli("verify").stdout.split()


def test_what_was_scrubbed_by_hand_goes_from_the_vault_and_the_index():
    log, *_ = claude_session()
    append(log, LINE)
    configure({"profile": "claude-code", "method": "vault"})
    cli("compact")
    cli("index")
    log.write_bytes(scrubbed := log.read_bytes().replace(SECRET.encode(), b"gone"))
    redact(SECRET)
    assert holders() == [] and restored([log]) == {log: scrubbed}


def test_an_edit_that_kept_the_size_and_the_date_is_not_lost(home):
    data = LINE + jsonl(*(claude_says("user", f"{n} cats", f"u{n}") for n in range(400)))
    write_log(log := home / ".claude/projects/app/c1.jsonl", data, DAY)
    configure({"profile": "claude-code", "method": "vault"})
    cli("compact")
    edited = rewrite(log, data.replace(b"200 cats", b"200 dogs"))
    redact(SECRET)
    log.unlink()
    assert restored([log]) == {log: masked(edited)}


def test_a_record_that_is_encoded_wrongly_replaces_nothing(folder, monkeypatch):
    data = write_log(log := folder / "model-io-a.jsonl", [LINE, *conversation(12)], DAY)
    cli("compact")

    def wrong_for_records(data, patches, *start):
        """Only the check passes a start, and that is left to be right."""
        return patched(data, patches, *start) if start else data.replace(b"my key", b"my pet")

    monkeypatch.setattr("rolloutd.archive.patching.patched", wrong_for_records)
    assert "read back wrongly" in redact(SECRET, expect=3).output and history(log) == data


def test_the_index_forgets_it_even_where_its_log_has_gone():
    write_log(log := Path.home() / ".claude/projects/app/c1.jsonl", LINE)
    cli("index")
    log.unlink()
    assert holders() == [index_file()]
    redact(SECRET)
    assert holders() == []


def test_it_reaches_what_a_repair_a_crash_and_a_deletion_have_left(folder):
    data = write_log(log := folder / "model-io-a.jsonl", LINE + b"".join(conversation(12)), DAY)
    configure({"profile": "zcode", "parity": False})
    cli("compact")
    names = log_at(log).names
    names.archive.write_bytes(names.archive.read_bytes()[:-20])
    assert "could not be searched" in redact(SECRET, expect=3).output
    cli("repair", log)
    names.partial.write_bytes(data)
    (names.archive_folder / RECORD_NAME).write_text(json.dumps({"session": f"{SECRET}.jsonl"}) + "\n")
    assert len(holders()) == 5 and "damaged copy" in redact(SECRET).output
    assert holders() == [] and history(log).startswith(masked(data))
    (damaged,) = entries(folder, "*.damaged-*")
    assert b"message 11" in subprocess.check_output(["zstd", "-dc", damaged])


@pytest.mark.parametrize(
    ("secret", "cause"),
    [
        ("parentUuid", "the name of a field"),
        ("assistant", "a kind of line"),
        ("3f2a1111-bbbb", "a session's id"),
        ("17000000001", "a number"),
        ('"role":"assistant"', "punctuation"),
    ],
)
def test_a_part_of_the_structure_is_refused_with_the_reason(home, secret, cause):
    line = claude_says("assistant", "hello", "u", usage={"n": 17000000001})
    write_log(home / ".claude/projects/app/3f2a1111-bbbb.jsonl", jsonl(line))
    before = snapshot(home)
    assert cause in redact(secret, expect=2).output and snapshot(home) == before


def test_it_shows_where_it_is_and_asks_and_never_prints_the_secret(home):
    thinking = [{"type": "thinking", "thinking": f"so {SECRET}", "signature": "c2ln"}]
    write_log(home / ".claude/projects/app/c1.jsonl", LINE + jsonl(claude_says("assistant", thinking, "t")))
    write_log(other := home / ".claude/projects/app/c2.jsonl", LINE)
    before = snapshot(home)
    asked = cli("redact", "--secrets-from", "-", input=SECRET, expect=2).output
    assert "In c1, the secret is inside a signed thinking block" in asked and "--yes" in asked
    report = json.loads(redact(SECRET, "--dry-run", "--json").stdout)
    assert [each["files"][0]["matches"] for each in report["sessions"]] == [2, 1] and snapshot(home) == before
    done = redact(SECRET, "c1").output
    assert "Revoke" in done and holders() == [other] and SECRET[:8] not in asked + done + str(report)


def test_an_open_or_live_session_is_named_and_left(home):
    opened, live, closed = (home / f".claude/projects/app/{name}.jsonl" for name in ("c1", "c2", "c3"))
    for each in (opened, live, closed):
        write_log(each, LINE)
    write_log(home / f".claude/sessions/{os.getpid()}.json", jsonl({"sessionId": "c2"}))
    with opened.open("ab"):
        report = json.loads(redact(SECRET, "--json", expect=3).stdout)
    assert sorted(holders()) == [opened, live] == sorted(Path(each["path"]) for each in report["left"])


def test_the_agents_history_is_overwritten_and_its_database_is_named(home):
    path, data = rollout()
    write_log(path, data + jsonl(codex_says("user", SECRET)))
    others = [home / ".codex/history.jsonl", home / ".codex/state_5.sqlite-wal"]
    for each in others:
        each.write_text(f"…{SECRET}…")
    output = redact(SECRET, expect=3).output
    assert holders() == others[1:] and all(each.name in output for each in others)


def test_a_secret_in_streamed_fragments_is_reported(home):
    events = [
        {"seq": n, "at": "", "kind": "text", "item_id": "i", "text": SECRET[at : at + 6]}
        for n, at in enumerate(range(0, len(SECRET), 6))
    ]
    write_log(home / ".magic-agent/sessions/a.jsonl", jsonl(*events))
    assert "streamed fragments" in redact(SECRET, expect=3).output


def test_a_log_that_is_only_observed_gains_no_file_beside_it(home):
    write_log(log := home / ".claude/projects/app/c1.jsonl", LINE, DAY)
    log.chmod(0o640)
    before = log.stat()
    redact(SECRET)
    assert list(log.parent.iterdir()) == [log] and log.read_bytes() == masked(LINE)
    assert (log.stat().st_mode, log.stat().st_mtime_ns) == (before.st_mode, before.st_mtime_ns)


@cases
def test_a_copy_that_reads_back_wrongly_replaces_nothing(case):
    log, files = planted(case)
    case.keep(log)
    before = {path: history(path) for path in files}

    def corrupt(name, arguments):
        if name == "forget" and arguments[0].path.suffix == ".new":
            os.pwrite(arguments[0].fd, b"?!", arguments[0].size() // 2)

    with intercepted(corrupt, also=["forget"]):
        redact(SECRET, expect=3)
    assert {path: history(path) for path in files} == before


def test_a_writer_that_remembers_the_old_lines_copies_nothing_from_them(folder):
    lines = [line.replace(b"message 1", SECRET.encode()) for line in conversation(14)]
    write_log(log := folder / "model-io-a.jsonl", b"".join(lines[:12]))
    acts.tail(tailer := acts.session_for(log))
    redact(SECRET)
    append(log, b"".join(lines[12:]))
    acts.tail(tailer)
    assert history(log) == masked(b"".join(lines[:12])) + b"".join(lines[12:])


def test_at_a_terminal_beside_the_daemon_a_pasted_key_is_not_shown(home):
    data = write_log(log := home / ".claude/projects/app/c1.jsonl", jsonl(claude_says("user", KEY, "u")))
    configure({"profile": "claude-code", "method": "vault"})
    ours, theirs = os.openpty()
    screen = bytearray()

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return text in screen

    with daemon():
        eventually(lambda: log_at(log).facts().is_stored and is_archived(log, data))
        with subprocess.Popen([*COMMAND, "redact"], stdin=theirs, stdout=theirs, stderr=theirs) as running:
            for prompt, answer in ((b"Paste the secret", KEY), (b"Go ahead?", "y"), (b"Revoke", "")):
                eventually(lambda prompt=prompt: shows(prompt))
                os.write(ours, answer.encode() + b"\n")
        append(log, LINE.replace(CORE, b"other"))
        eventually(lambda: is_archived(log, log.read_bytes()))
    os.close(ours)
    os.close(theirs)
    assert running.returncode == 0 and CORE not in screen and holders() == []


@pytest.mark.parametrize("kept", [3, 12])
def test_a_transcript_that_was_cut_within_the_secret_is_still_only_cut_short(home, kept):
    configure({"profile": "claude-code", "method": "vault"})
    log, whole = home / ".claude/projects/app/c1.jsonl", jsonl(claude_says("user", "hello", "first")) + LINE
    for text in (whole, whole[: whole.index(PLAIN) + kept]):
        write_log(log, text, DAY)
        cli("compact")
    redact(SECRET)
    cli("restore", log)
    assert log.read_bytes() == masked(whole)


def test_the_vault_is_searched_though_no_watch_names_it(home):
    configure({"profile": "claude-code", "method": "vault"})
    write_log(log := home / ".claude/projects/app/c1.jsonl", LINE, DAY)
    cli("compact")
    log.unlink()
    configure({"profile": "zcode"})
    redact(SECRET)
    assert holders() == [] and history(log) == masked(LINE)


@pytest.mark.parametrize("name", ["checkpoint-a.json", "checkpoints/a.json", "logs.json", "shell_history"])
def test_a_file_among_the_sessions_that_is_part_of_none_is_overwritten(home, name):
    configure({"profile": "gemini", "method": "vault"})
    write_log(other := next(iter(gemini_session())).parents[1] / name, PLAIN)
    assert other.name in redact(SECRET).output and other.read_bytes() == MASK

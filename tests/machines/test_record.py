"""What was redacted or removed on one machine stays so, whichever way sessions are imported."""

import base64
import json
import random
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from xxhash import xxh3_64_hexdigest

from rolloutd.catalog.paths import log_at
from tests.support.agent_homes import claude_says, codex_says, jsonl, rollout
from tests.support.daemon import configure
from tests.support.faults import Crash, killed_at
from tests.support.logs import DAY, append, write_log
from tests.support.machines import SESSION, Machine, turns
from tests.support.secrets import AWKWARD, CORE, ESCAPINGS, KEY, SECRET, files_that_hold, redact, spelled
from tests.support.vault_agents import gemini_session

OTHER = "9c1e0000-2222-4333-8444-555566667777"


def record_of(machine):
    return machine.vault / "rolloutd-record.jsonl"


def holders(machine, core=CORE):
    with machine.in_use():
        return files_that_hold(core)


@pytest.mark.sweep
@pytest.mark.parametrize("escaping", ESCAPINGS)
@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("secret", [AWKWARD, KEY], ids=["awkward", "key"])
def test_a_redaction_travels_both_ways_in_any_escaping(here, there, secret, escaping, depth):
    said = turns(1, "it is WRITTEN here").replace(b"WRITTEN", spelled(secret, [escaping, "Python"][:depth]))
    here.write(said)
    there.write(said + turns(2))
    there.write(jsonl(claude_says("user", f"again {secret}", "u")), OTHER)
    redact(secret)
    assert sorted(here.take(there.vault)) == ["added", "extended"] and holders(here) == []
    assert there.take(here.vault) == ["present"] * 2 and holders(there) == []
    assert here.transcripts() == there.transcripts()


@pytest.mark.parametrize("is_older_version", [False, True])
def test_a_private_key_in_a_plain_file_does_not_come_back(here, tmp_path, is_older_version):
    body = [base64.b64encode(random.Random(n).randbytes(48)).decode() for n in range(6)]
    key = "\n".join(["-----BEGIN PRIVATE KEY-----", *body, "-----END PRIVATE KEY-----", ""])
    write_log(result := here.path().with_suffix("") / "tool-results/a.txt", key.encode(), DAY)
    here.write(turns(1))
    if is_older_version:
        write_log(result, b"something else", DAY / 2)
        here.run("compact")
    backup = shutil.copytree(here.vault, tmp_path / "backup")
    redact(key)
    assert here.take(backup) == ["present"] * 2
    here.run("rm", SESSION, "--yes")
    assert here.take(backup, "--with-removed") == ["added"] * 2
    assert not any(holders(here, each.encode()) for each in body)


def test_two_secrets_of_one_line_that_were_redacted_on_two_machines(here, there):
    for machine in (here, there):
        machine.write(turns(f"the first is {SECRET} and the second is swordfish-1234"))
    redact(SECRET)
    with there.in_use():
        redact("swordfish-1234")
    assert here.take(there.vault) == there.take(here.vault) == ["present"]
    assert here.transcripts() == there.transcripts()
    assert not any(holders(each, core) for each in (here, there) for core in (CORE, b"swordfish"))


def test_the_record_is_the_same_whatever_the_secret_was(here, there):
    for machine, secret, neighbour in ((here, SECRET, "a" * 12), (there, SECRET[::-1], "b" * 12)):
        write_log(machine.path().with_suffix("") / "tool-results/a.txt", f"{neighbour}\n{secret}\n".encode())
        machine.write(turns(f"a long way in, {secret} {neighbour}"))
        with machine.in_use():
            redact(secret)
    assert record_of(here).read_bytes() == record_of(there).read_bytes()
    assert len(record_of(here).read_bytes().splitlines()) == 2


def test_other_text_at_the_recorded_place_is_left_alone(here, there):
    innocent = "x" * len(SECRET)
    here.write(turns(1, f"a the key is {SECRET}"))
    there.write(theirs := turns(1, f"b the key is {innocent}"))
    redact(SECRET)
    there.take(here.vault)
    assert there.transcripts()[SESSION] == theirs


def test_a_record_that_points_at_an_id_or_is_malformed_changes_nothing(here, there):
    for machine in (here, there):
        machine.write(said := turns(f"the key is {SECRET}"))
    with there.in_use():
        redact(SECRET)
    entry = json.loads(record_of(there).read_bytes())
    forged = [entry | {"at": said.index(b"2026")}, entry | {"at": -5}, entry | {"at": "1"}, {"kind": "later"}]
    record_of(there).write_bytes(jsonl(*forged) + b"\xff not JSON\n[1]\n")
    here.run("import", there.vault, expect=None)
    assert here.transcripts() == {SESSION: said} and b'"later"' in record_of(here).read_bytes()


@pytest.mark.parametrize("direction", ["from", "to"])
def test_what_was_redacted_without_a_record_is_neither_replaced_nor_duplicated(here, there, direction):
    here.write(turns(1, f"the key is {SECRET}"))
    there.write(turns(1, f"the key is {SECRET}", 2))
    redact(SECRET)
    record_of(here).unlink()
    taker, giver = (here, there) if direction == "from" else (there, here)
    before = taker.transcripts()
    assert "kept no record" in taker.run("import", giver.vault, expect=1).output
    assert taker.transcripts() == before
    with there.in_use():
        redact(SECRET)
    assert here.take(there.vault) == ["extended"] and holders(here) == []


def test_a_damaged_log_that_was_redacted_without_a_record_is_healed_only_when_asked(here, there):
    for machine in (here, there):
        machine.write(turns(*range(50), f"key {SECRET}"), in_place=False)
    redact(SECRET)
    record_of(here).unlink()
    write_log(
        here.home / ".local/state/rolloutd/redacted" / xxh3_64_hexdigest(here.path().name.encode()), b""
    )
    names = log_at(here.path()).names
    names.parity.unlink(missing_ok=True)
    names.archive.write_bytes(names.archive.read_bytes()[:200])
    assert "--with-removed" in here.run("import", there.vault, expect=1).output and holders(here) == []


@pytest.mark.parametrize("has_record", [True, False])
def test_a_removal_moves_to_a_new_machine_with_the_vault(here, there, tmp_path, has_record):
    for machine in (here, there):
        machine.write(turns("merger"))
        machine.write(turns(1), OTHER)
    here.run("rm", SESSION, "--yes")
    if not has_record:
        record_of(here).unlink()
    new = Machine(tmp_path, "new")
    assert new.take(here.vault) == ["added"] and sorted(new.take(there.vault)) == ["present", "removed"]


def test_a_removal_outlasts_the_folders_own_list(here, there):
    for machine in (here, there):
        machine.write(turns(1))
    here.run("rm", SESSION, "--yes")
    next(here.vault.rglob(".rolloutd.deleted")).unlink()
    assert here.take(there.vault) == ["removed"]


def test_a_subagent_beside_a_removed_session_stays_out_too(here, there):
    here.write(turns(1))
    said = jsonl(claude_says("user", "look", "s") | {"sessionId": SESSION})
    write_log(there.path().with_name("agent-a1.jsonl"), said, DAY)
    there.write(turns(1))
    here.run("rm", SESSION, "--yes")
    assert here.take(there.vault) == ["removed"] * 2


def test_removed_turns_do_not_go_into_a_shorter_copy_in_another_project(here, tmp_path):
    chat = next(iter(gemini_session()))
    write_log(shorter := chat.parents[2] / ("ab" * 32) / "chats" / chat.name, chat.read_bytes(), 3 * DAY)
    append(chat, jsonl({"id": "m9", "type": "user", "content": [{"text": "private turn"}]}))
    here.run("enable", "gemini", "--yes")
    here.run("compact")
    backup = shutil.copytree(here.vault, tmp_path / "backup")
    here.run("rm", chat, "--yes")
    assert "removed" in here.take(backup) and shorter.exists() and holders(here, b"private turn") == []


def test_an_extended_rollout_has_the_date_of_its_new_turns_and_keeps_its_name(here, there):
    ours, _ = rollout()
    with there.in_use():
        theirs, _ = rollout()
    append(theirs, jsonl(codex_says("user", "today")))
    names = [
        {"id": "t1", "thread_name": each, "updated_at": f"2026-10-0{n}"} for n, each in enumerate("abc", 1)
    ]
    write_log(index := Path.home() / ".codex/session_index.jsonl", jsonl(names[1])[:-1])
    write_log(there.home / ".codex/session_index.jsonl", jsonl(names[0], names[2]))
    configure({"profile": "codex", "method": "native"})
    assert here.take(there.home) == ["extended"] and here.take(there.home) == ["present"]
    assert ours.stat().st_mtime == pytest.approx(theirs.stat().st_mtime, abs=0.01)
    assert index.read_bytes() == jsonl(*names[1:]) and here.report("ls")["sessions"][0]["title"] == "c"


def test_files_that_are_no_sessions_are_counted_once_they_are_many(here, there):
    there.write(turns(1))
    for number in range(30):
        write_log(there.home / f".codex/skills/{number}/SKILL.md", b"# a skill\n")
    assert len(here.run("import", there.home).output.splitlines()) < 8


def test_a_line_with_no_id_is_not_taken_for_another_of_its_shape(here, there):
    def prompt(number, text):
        return turns(number) + jsonl(
            {"type": "last-prompt", "lastPrompt": text.ljust(40, "."), "sessionId": SESSION}
        )

    for machine in (here, there):
        machine.write(
            prompt(1, f"the key is {SECRET}") + prompt(2, "now please refactor the whole retry loop")
        )
    redact(SECRET)
    expected = here.transcripts()
    assert there.take(here.vault) == here.take(there.vault) == ["present"]
    assert here.transcripts() == there.transcripts() == expected and holders(there) == []


def test_another_version_of_a_note_is_not_read_for_a_secret(here, there):
    there.write(turns(1))
    for days, text in ((2, "swordfish"), (1, "hunter234")):
        write_log(here.projects / "-app/memory/MEMORY.md", f"The password is {text}.\n".encode(), days * DAY)
        here.run("compact")
    redact("hunter234")
    here.take(there.vault)
    assert holders(here, b"swordfish")


@pytest.mark.long
@pytest.mark.parametrize("days", [1, 9], ids=["archived", "packed"])
def test_a_redaction_that_an_import_has_begun_is_finished_after_a_kill(there, tmp_path, days):
    there.write(said := turns(1, f"the key is {SECRET}"))
    with there.in_use():
        redact(SECRET)
    for index in count(step=2):
        here = Machine(tmp_path, f"run-{index}")
        write_log(here.path(), said, days * DAY)
        here.run("compact")
        with suppress(Crash), killed_at(index):
            here.take(there.vault)
            break
        here.take(there.vault)
        assert holders(here) == []
    assert index > 20

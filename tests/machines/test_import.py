import os
import random
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from rolloutd.actions.importing import carry_out_import, plan_import
from rolloutd.catalog.catalog import Catalog
from rolloutd.cli.output import progress
from rolloutd.config import load_config
from rolloutd.platform import disk
from tests.support.acts import cli, history
from tests.support.agent_homes import claude_session, codex_says, jsonl, rollout
from tests.support.cases import CASES
from tests.support.daemon import configure
from tests.support.faults import Crash, intercepted, killed_at
from tests.support.forgery import with_long_name
from tests.support.logs import DAY, append, conversation, snapshot, write_log
from tests.support.machines import SESSION, Machine, turns
from tests.support.secrets import SECRET, files_that_hold, redact
from tests.support.three_machines import play
from tests.support.vault_agents import gemini_session, qwen_session

MASKED = "REDACTED".ljust(len(SECRET), "*")
in_place_or_not = pytest.mark.parametrize("in_place", [True, False])


@pytest.mark.parametrize(
    "case", [each for each in CASES if each.method != "offload"], ids=lambda each: each.agent
)
@pytest.mark.parametrize("is_kept", [True, False])
def test_every_agents_sessions_arrive_whole_and_only_once(case, is_kept, home, tmp_path):
    if case.agent == "generic" and not is_kept:
        return  # a plain file of no known agent is no session
    log, files = case.start()
    if is_kept:
        case.keep(log)
        case.afterwards(log)
    backup = shutil.copytree(home, tmp_path / "backup")
    for each in set(home.iterdir()) - {home / ".config"}:
        shutil.rmtree(each)
    before = snapshot(backup)
    cli("import", backup, "--dry-run")
    assert list(home.iterdir()) == [home / ".config"]
    assert "1 session: 1 new." in cli("import", backup).output and snapshot(backup) == before
    imported = snapshot(home)
    assert "1 session: 1 here already." in cli("import", backup).output and snapshot(home) == imported
    cli("verify")
    cli("restore", log)
    assert {path: path.read_bytes() for path in files} == files


@pytest.mark.parametrize("part", [".claude", ".claude/projects", ".claude/projects/-home-me-app"])
def test_any_part_of_a_home_will_do_under_any_name(here, there, tmp_path, part):
    with there.in_use():
        files = claude_session()
    copy = shutil.copytree(there.home / part, tmp_path / "disk" / ("-home-me-app" if "-" in part else "old"))
    assert here.take(copy) == ["added"] * 4 and not here.projects.exists()
    here.run("restore", "c1")
    assert all(
        (here.home / path.relative_to(there.home)).read_bytes() == data for path, data in files.items()
    )


def test_a_vault_of_the_earlier_release_under_another_home(here, tmp_path):
    (vault,) = (Path(__file__).parents[1] / "fixtures").glob("stores-b1630af/**/vault")
    assert set(here.take(vault)) == {"added"} and set(here.take(vault)) == {"present"}
    assert here.report("verify")["ok"] and here.transcripts()


@in_place_or_not
def test_a_prefix_yields_to_the_longer_in_any_project(here, there, in_place):
    ours = here.write(turns(1, 2), in_place=in_place)
    write_log(there.path().with_suffix("") / "tool-results/a.txt", b"output")
    there.write(turns(1, 2, 3))
    assert there.take(here.vault) == ["present"]
    assert sorted(here.take(there.vault)) == ["added", "extended"] and set(here.take(there.vault)) == {
        "present"
    }
    assert ours.exists() == (ours.with_suffix("") / "tool-results/a.txt").exists() == in_place
    assert not in_place or ours.read_bytes() == turns(1, 2, 3)
    here.run("resume", SESSION, "--print")
    here.run("compact")
    assert ours.read_bytes() == history(ours) == turns(1, 2, 3)
    assert (ours.with_suffix("") / "tool-results/a.txt").read_bytes() == b"output"
    assert [(each["state"], each["gap"]) for each in here.report("ls")["sessions"]] == [("archived", False)]


def test_turns_added_to_the_shorter_file_after_an_import_join_the_rest(here, there):
    ours = here.write(turns(1))
    there.write(turns(1, 2))
    here.take(there.vault)
    append(ours, turns(3))
    assert here.transcripts() == {SESSION: turns(1, 2, 3)}


@in_place_or_not
def test_two_that_diverged_are_both_kept_and_each_goes_on(here, there, in_place):
    here.write(turns(1, "a"), in_place=in_place)
    there.write(turns(1, "b"))
    assert f"the other side of {SESSION}" in here.run("import", there.vault).output
    assert sorted(there.take(here.vault)) == ["diverged", "present"]
    there.write(turns(1, "b", "c"))
    assert sorted(here.take(there.vault)) == ["extended", "present"]
    both = [turns(1, "a"), turns(1, "b", "c")]
    assert sorted(here.transcripts().values()) == sorted(there.transcripts().values()) == both
    assert here.transcripts()[SESSION] == turns(1, "a")


def test_what_was_removed_stays_out_unless_it_is_asked_for(here, there):
    here.write(turns(1))
    write_log(there.path().with_suffix("") / "subagents/agent-a.jsonl", turns("s"))
    there.write(turns(1, 2))
    here.run("rm", SESSION, "--yes")
    assert here.take(there.vault) == ["removed"] * 2 and here.transcripts() == {}
    assert here.take(there.vault, "--with-removed") == ["added"] * 2


@pytest.mark.parametrize("ours", [(), ("a",)], ids=["extended", "diverged"])
def test_what_was_redacted_stays_out_of_new_lines_and_files_too(here, there, ours):
    here.write(turns(1, f'"{SECRET}"', *ours))
    write_log(there.path().with_suffix("") / "tool-results/a.txt", SECRET.encode())
    there.write(turns(1, f'"{SECRET}"', f"again {SECRET}"))
    redact(SECRET)
    here.take(there.vault)
    assert set(here.take(there.vault)) == {"present"} and files_that_hold() == []
    assert turns(1, f'"{SECRET}"', f"again {SECRET}").replace(SECRET.encode(), MASKED.encode()) in (
        here.transcripts().values()
    )
    there.take(here.vault)
    with there.in_use():
        assert files_that_hold() == []
    assert len(there.transcripts()) == 1 + len(ours)


def test_what_was_edited_out_stays_out(here, there):
    there.write(turns(1, 2, 3))
    here.write(turns(1, 2, 3))
    here.write(turns(1, 2, 3).replace(b"turn 2", b"gone"))
    assert here.take(there.vault) == ["present"]


def test_a_rotated_log_is_extended_and_its_lean_file_follows(here, there, folder):
    lines, name = conversation(20), "model-io-a.jsonl"
    write_log(ours := folder / name, lines[:12], DAY)
    write_log(theirs := there.home / ".zcode/cli/rollout" / name, lines[:16], DAY)
    for machine in (here, there):
        machine.run("compact")
    append(theirs, b"".join(lines[16:]))
    assert here.take(theirs.parent) == ["extended"] and history(ours) == b"".join(lines)
    here.run("compact", ours)
    assert len(ours.read_bytes().splitlines()) == 20 and history(ours) == b"".join(lines)


@pytest.mark.parametrize("is_compressed", [False, True])
def test_codex_gets_the_longer_rollout_and_never_two_with_one_id(here, there, is_compressed):
    with there.in_use():
        theirs, data = rollout()
    append(theirs, more := jsonl(codex_says("user", "more")))
    assert "rolloutd enable codex" in here.run("import", there.home, expect=1).output
    ours, _ = rollout()
    configure({"profile": "codex", "method": "native"})
    if is_compressed:
        here.run("compact")
    assert here.take(there.home) == ["extended"] and ours.read_bytes() == data + more
    theirs.write_bytes(other := data + jsonl(codex_says("user", "another way")))
    assert here.take(there.home) == ["diverged"] and here.take(there.home) == ["present"]
    assert list(ours.parent.iterdir()) == [ours] and history(ours) == data + more
    assert here.run("cat", "import-conflict").stdout_bytes == other


def test_bad_files_are_named_and_passed_over_and_nothing_is_written_elsewhere(here, there, tmp_path):
    there.write(turns(1))
    project = next(there.vault.glob("*/*app"))
    good = (archive := next(project.glob("*.delta.zst"))).read_bytes()
    outside = tmp_path / "outside"
    write_log(outside / "private.jsonl", turns("private"))
    (project / "linked.jsonl").symlink_to(outside / "private.jsonl")
    (project / "linked").symlink_to(outside)
    (project / "b.jsonl.delta.zst").symlink_to(next(project.glob("*.delta.zst")))
    os.mkfifo(project / "pipe.jsonl")
    (project / "cut.jsonl.delta.zst").write_bytes(good[:120])
    (project / "noise.jsonl.delta.zst").write_bytes(random.Random(1).randbytes(500))
    (project / "notes.txt").write_text("no session")
    (project / f"{'x' * 70}~{'0' * 16}.delta.zst").write_bytes(with_long_name(archive, b".."))
    shutil.copytree(
        project,
        there.vault / "..%2F..%2Fescape%2F.claude%2Fprojects/p",
        symlinks=True,
        ignore=lambda *_: ["pipe.jsonl"],
    )
    before = {each for each in tmp_path.rglob("*") if not each.is_relative_to(here.vault.parents[2])}
    result = here.run("import", there.vault, expect=3)
    for name in ("linked.jsonl", "linked", "b.jsonl", "pipe.jsonl", "cut.jsonl", "noise.jsonl", "notes.txt"):
        assert f"{project / name}:" in result.stderr
    assert "impossible name" in result.stderr
    assert {each for each in tmp_path.rglob("*") if not each.is_relative_to(here.vault.parents[2])} == before
    assert here.transcripts() == {SESSION: turns(1)}


def test_it_checks_the_space_first(here, there, monkeypatch):
    there.write(turns(1))
    monkeypatch.setattr(disk, "free_space", lambda _: 1 << 20)
    assert (
        "Nothing was changed" in here.run("import", there.vault, expect=1).output and not here.vault.exists()
    )


def test_lines_that_are_encoded_wrongly_are_not_used(here, there, monkeypatch):
    write_log(there.path(), turns(1, 2))
    monkeypatch.setattr(
        "rolloutd.log.writing.take_in.split_lines", lambda text, _: [next(iter(text))[:-1] + b"?"]
    )
    assert here.take(there.home, expect=1) == ["failed"] and here.report("ls")["sessions"] == []


def test_a_session_that_diverges_meanwhile_is_not_extended(here, there):
    ours = here.write(turns(1))
    there.write(turns(1, 2))
    plan = plan_import(
        catalog := Catalog(load_config(None).watches), [there.vault], progress, takes_removed=False
    )
    append(ours, turns("a"))
    carry_out_import(catalog, plan, progress)
    assert "changed meanwhile" in plan.merges[0].error and history(ours) == turns(1, "a")


def test_a_copy_that_reads_back_wrongly_is_not_used(here, there):
    there.write(turns(*range(50)))

    def corrupt(name, arguments):
        if name == "forget":
            os.pwrite(arguments[0].fd, b"?!", 200)

    with intercepted(corrupt, also=["forget"]):
        assert here.take(there.vault, expect=1) == ["failed"]
    assert here.report("ls")["sessions"] == []


@pytest.mark.sweep
@pytest.mark.parametrize("ours", [None, (1,), (1, "a")], ids=["added", "extended", "diverged"])
def test_a_kill_at_any_change_loses_nothing_and_the_next_run_finishes(there, tmp_path, ours):
    there.write(turns(1, 2))
    for index in count(step=2):
        here = Machine(tmp_path, f"run-{index}")
        if ours:
            here.write(turns(*ours), in_place=bool(index % 4))
        with suppress(Crash), killed_at(index):
            here.take(there.vault)
            break
        here.take(there.vault)
        assert sorted(here.transcripts().values()) == [turns(1, 2), *[turns(1, "a")] * (ours == (1, "a"))]
    assert index > 4


@pytest.mark.long
@pytest.mark.parametrize("seed", range(4))
def test_three_machines_in_any_order(tmp_path, seed):
    play(tmp_path, seed, steps=25)


def test_stars_that_someone_typed_are_no_redaction(here, there):
    here.write(ours := turns(1, "the password ********"))
    there.write(theirs := turns(1, "the password swordfis", "then swordfis"))
    assert here.take(there.vault) == ["diverged"]
    assert sorted(here.transcripts().values()) == sorted([ours, theirs])


@pytest.mark.parametrize("after", ["DATA", "**", '"'])
def test_what_follows_a_secret_is_not_taken_for_part_of_it(here, there, after):
    here.write(turns(f"the old key {SECRET}{after}"))
    there.write(turns(f"the old key {SECRET}{after}", f"now alone: {SECRET}!"))
    redact(SECRET)
    assert here.take(there.vault) == ["extended"] and files_that_hold() == []


def test_a_secret_is_learnt_from_a_line_that_both_have_after_they_parted(here, there):
    here.write(turns(1, "a", f"the old key {SECRET}"))
    there.write(turns(1, "b", "c", f"the old key {SECRET}"))
    redact(SECRET)
    assert here.take(there.vault) == ["diverged"] and files_that_hold() == []


@in_place_or_not
@pytest.mark.parametrize("cut", [1, 30], ids=["newline", "half a line"])
def test_a_copy_made_in_the_middle_of_a_write_adds_only_whole_lines(here, there, in_place, cut):
    ours = here.write(turns(1), in_place=in_place)
    write_log(there.path(), turns(1, 2, 3)[:-cut])
    assert here.take(there.home) == ["extended"] and here.take(there.home) == ["present"]
    assert history(ours) == (turns(1, 2, 3) if cut == 1 else turns(1, 2))


def test_each_side_of_a_session_has_its_own_side_files(here, there):
    for machine, last in ((here, "a"), (there, "b")):
        write_log(machine.path().with_suffix("") / "tool-results/shared.txt", b"both")
        write_log(machine.path().with_suffix("") / f"tool-results/{last}.txt", last.encode())
        machine.write(turns(1, last))
    here.take(there.vault)
    assert set(here.take(there.vault)) == {"present"}
    there.take(here.vault)
    assert set(here.take(there.vault)) == set(there.take(here.vault)) == {"present"}
    here.run("rm", SESSION, "--yes")
    (other,) = here.transcripts()
    results = {each.name: each.read_bytes() for each in here.projects.glob(f"*/{other}/tool-results/*")}
    assert results == {"shared.txt": b"both", "b.txt": b"b"}


def write_note(machine, text):
    write_log(note := machine.projects / "-app/memory/MEMORY.md", text, DAY)
    machine.run("compact")
    return note


@pytest.mark.parametrize("now", [b"one\n", b"other\n"])
def test_an_earlier_version_of_a_note_does_not_come_back(here, there, now):
    write_note(there, b"one\ntwo\n")
    for text in (b"first draft\n", b"one\ntwo\n", now):
        note = write_note(here, text)
    assert here.take(there.vault) == ["present"]
    note.unlink()
    here.run("restore", "--all")
    assert note.read_bytes() == now


def test_a_note_without_a_last_newline_is_kept_beside_a_longer_one(here, there):
    note = write_note(here, b"one")
    write_note(there, b"one and two")
    assert here.take(there.vault) == ["diverged"] and here.take(there.vault) == ["present"]
    assert note.read_bytes() == b"one"


def test_a_gemini_chat_is_the_same_in_a_project_of_another_name(here, there):
    chat = next(iter(gemini_session()))
    shutil.copytree(chat.parents[1], there.home / ".gemini/tmp/app-2")
    here.run("enable", "gemini", "--yes")
    here.run("compact")
    assert here.take(there.home) == ["present"] * 2
    here.run("rm", chat, "--yes")
    assert here.take(there.home) == ["removed"] * 2


def test_side_files_join_a_qwen_chat_that_is_archived_here(here, there):
    chat, side_file = qwen_session()
    shutil.copytree(here.home / ".qwen", there.home / ".qwen")
    (archived := chat.with_name("archive")).mkdir()
    chat.rename(archived / chat.name)
    side_file.unlink()
    here.run("enable", "qwen", "--yes")
    assert [each["path"] for each in here.report("import", there.home)["files"]] == [
        str(archived / chat.name),
        str(side_file),
    ]


def test_redacting_a_rollout_reaches_its_other_side(here, there):
    with there.in_use():
        theirs, _ = rollout()
    ours, _ = rollout()
    configure({"profile": "codex", "method": "native"})
    for log, last in ((ours, "a"), (theirs, "b")):
        append(log, jsonl(codex_says("user", SECRET), codex_says("user", last)))
    assert here.take(there.home) == ["diverged"]
    redact(SECRET, ours)
    assert files_that_hold() == []


def test_the_other_side_of_a_rollout_is_found_checked_and_restored_like_any_session(here, there):
    with there.in_use():
        theirs, data = rollout()
    ours, _ = rollout()
    configure({"profile": "codex", "method": "native"})
    append(ours, jsonl(codex_says("user", "walrus")))
    append(theirs, more := jsonl(codex_says("user", "tapir")))
    here.take(there.home)
    other = here.run("search", "tapir", "--ids").stdout.strip()
    assert (
        other == here.run("grep", "tapir", "--ids").stdout.strip() and len(here.report("ls")["sessions"]) == 2
    )
    assert (
        here.run("cat", other).stdout_bytes == data + more
        and b"walrus" in here.run("cat", ours.stem[-12:]).stdout_bytes
    )
    assert [each["archived"] for each in here.report("verify")["sessions"]] == [True]
    (restored,) = here.report("restore", "--all")["sessions"]
    assert Path(restored["path"]).read_bytes() == data + more and here.take(there.home) == ["present"]


def test_restoring_names_the_other_side_that_it_cannot_put_in_place(here, there):
    chat = next(iter(qwen_session()))
    shutil.copytree(here.home / ".qwen", there.home / ".qwen")
    here.run("enable", "qwen", "--yes")
    append(chat, jsonl({"uuid": "a"}))
    append(theirs := there.home / chat.relative_to(here.home), jsonl({"uuid": "b"}))
    here.take(there.home)
    (other,) = here.report("restore", "--all")["passed_over"]
    here.run("restore", other, "-o", copy := here.home / "copy.jsonl")
    assert copy.read_bytes() == theirs.read_bytes()

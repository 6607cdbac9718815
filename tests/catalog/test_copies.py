"""A session whose files have been moved, or copied by an agent, an import or a sync tool."""

import shutil
import sys

import pytest

from tests.support import vault_agents as made
from tests.support.acts import archive_of, cli, cli_json
from tests.support.agent_homes import jsonl, rollout
from tests.support.daemon import configure
from tests.support.damage import overwrite, without_parity
from tests.support.logs import DAY, append, conversation, snapshot, write_log
from tests.support.machines import SESSION, Machine, turns
from tests.support.secrets import SECRET, files_that_hold, redact
from tests.support.vault_agents import ID

SYNC_CONFLICT = ".sync-conflict-20261001-090000-ABCDEFG"
CHAT = f"session-2026-10-01T09-00-{ID[:8]}"


@pytest.fixture
def here(home):
    return Machine(home.parent, home.name)


def moved(here, old, new, first, then):
    """Returns the path that it had, where the vault still has its `first` lines."""
    write_log(path := here.projects / old / f"{SESSION}.jsonl", first, 2 * DAY)
    cli("compact")
    write_log(path.parent.rename(here.projects / new) / path.name, then, DAY)
    cli("compact")
    return path


either_order = pytest.mark.parametrize(("old", "new"), [("-a", "-b"), ("-b", "-a")])


@either_order
def test_an_import_extends_a_moved_session_where_it_is_now(here, tmp_path, old, new):
    moved(here, old, new, turns(1), turns(1, 2))
    (there := Machine(tmp_path, "bob")).write(turns(1, 2, 3))
    assert here.take(there.vault) == ["extended"]
    assert here.transcripts() == {SESSION: turns(1, 2, 3)} and here.path().parent.name == new


@either_order
def test_what_continues_only_its_copy_from_before_the_move_has_diverged(here, tmp_path, old, new):
    moved(here, old, new, turns(1), turns(1, 2))
    (there := Machine(tmp_path, "bob")).write(turns(1, "theirs"))
    assert here.take(there.vault) == ["diverged"] and here.take(there.vault) == ["present"]
    assert sorted(here.transcripts().values()) == [turns(1, 2), turns(1, "theirs")]


@pytest.mark.parametrize("was_cut", [True, False])
def test_restore_names_the_copy_from_before_a_move_if_that_has_more(here, tmp_path, was_cut):
    old = moved(here, "-a", "-b", turns(1, 2), turns(1) if was_cut else turns(1, 2, 3))
    for arguments in (["--all"], [SESSION], [SESSION, "-o", tmp_path / "copy"]):
        assert cli_json("restore", *arguments)["passed_over"] == ([str(old)] if was_cut else [])
    assert (str(old) in cli("resume", SESSION, "--print").stderr) == was_cut
    cli("restore", old, "-o", tmp_path / "old")
    assert (tmp_path / "old").read_bytes() == turns(1, 2)


def test_writing_out_a_reverted_thread_names_its_other_file(tmp_path):
    first, _ = rollout(ID, idle_for=9999)
    rollout(f"{ID}_99990000-2222-4333-8444-555566667777", idle_for=0)
    assert cli_json("restore", ID, "-o", tmp_path / "copy")["passed_over"] == [str(first)]


@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
def test_a_gemini_chat_in_two_projects_is_read_by_its_id_but_deleted_only_by_its_path(home, how):
    old, _ = made.gemini_session()
    cli("enable", "gemini", "--yes")
    cli("compact")
    how(home / ".gemini/tmp/app", home / ".gemini/tmp/moved")
    append(
        new := home / ".gemini/tmp/moved/chats" / old.name, jsonl(made.gemini_says("user", "v", "and then"))
    )
    namesake, _ = made.gemini_session(other := ID[:-1] + "f", "third")
    assert cli("cat", ID).stdout_bytes == new.read_bytes()
    assert cli("cat", other).stdout_bytes == namesake.read_bytes()
    assert str(old) in cli("rm", ID, "--yes", expect=2).stderr
    write_log(new, jsonl(made.gemini_header(), made.gemini_says("user", "w", "something else")), 0)
    assert str(old) in cli("cat", ID, expect=2).stderr  # the latest no longer has all the lines
    cli("rm", old, "--yes")
    assert new.exists() and namesake.exists()


@pytest.fixture(params=["copied", "copied and resumed"])
def twins(home, request):
    """Gemini copies a folder that is named by a hash, and later a `.json` chat that it resumes."""
    said = made.gemini_says("user", "u", f"my key is {SECRET}")
    write_log(
        old := home / f".gemini/tmp/{'0' * 64}/chats/{CHAT}.json", made.gemini_document([said]), 2 * DAY
    )
    write_log(new := home / f".gemini/tmp/app/chats/{CHAT}.json", old.read_bytes(), DAY)
    if "resumed" in request.param:
        write_log(new := new.with_suffix(".jsonl"), jsonl(made.gemini_header(), said), DAY / 2)
    cli("enable", "gemini", "--yes")
    cli("compact")
    return old, new


@pytest.mark.parametrize("name", [ID, ID[:8]])
def test_a_gemini_chat_s_id_lists_searches_and_restores_each_of_its_copies(home, twins, name):
    made.gemini_session("99999999" + ID[8:])
    assert {each["path"] for each in cli_json("ls", name)["sessions"]} == set(map(str, twins))
    found = cli("grep", "--json", "my key", name).stdout
    assert all(str(each) in found for each in twins)
    assert cli("cat", name).stdout_bytes == twins[1].read_bytes()
    cli("pin", name)
    assert [each["pinned"] for each in cli_json("ls", name)["sessions"]] == [True, True]
    contents = [each.read_bytes() for each in twins]
    shutil.rmtree(home / ".gemini/tmp")
    cli("restore", name)
    assert [each.read_bytes() for each in twins] == contents


@pytest.mark.parametrize("twins", ["copied and resumed"], indirect=True)
def test_a_gemini_chat_that_went_on_in_both_copies_is_not_read_by_its_id(twins):
    write_log(twins[0], made.gemini_document([made.gemini_says("user", "v", "and then")]), DAY * 0.75)
    assert str(twins[0]) in cli("cat", ID, expect=2).stderr


def test_rm_of_a_gemini_chat_names_the_copy_that_stays(twins):
    old, new = twins
    assert (
        "Give the path of each" in cli("rm", ID, "--yes", expect=2).stderr and old.exists() and new.exists()
    )
    assert cli("rm", old, new, "--dry-run").stderr == ""
    assert f"{old}: this copy of the chat" in cli("rm", new, "--yes").stderr and old.exists()
    assert cli("rm", ID, "--yes").stderr == "" and files_that_hold() == []


def test_redact_of_a_gemini_chat_names_the_copy_that_still_holds_the_secret(twins):
    old, new = twins
    redact(SECRET, ID, expect=2)
    assert f"Left in {old}" in redact(SECRET, new, expect=3).stderr and old in files_that_hold()
    redact(SECRET, old)
    assert files_that_hold() == []


def test_a_copy_that_cannot_be_redacted_does_not_stop_the_one_that_was_named(twins):
    old, new = twins
    write_log(old, made.gemini_document([], **{SECRET: 1}), DAY)
    assert f"Left in {old}" in redact(SECRET, new, expect=3).stderr
    assert SECRET not in new.read_text()


def test_an_import_completes_a_session_that_was_cut_short_after_a_move(here, tmp_path):
    moved(here, "-a", "-b", turns(1, 2), turns(1))
    (there := Machine(tmp_path, "bob")).write(turns(1, 2))
    assert here.take(there.vault) == ["extended"] and here.transcripts() == {SESSION: turns(1, 2)}


@pytest.mark.parametrize("mark", [SYNC_CONFLICT, ".import-conflict-0123456789ab"])
@pytest.mark.parametrize(
    ("agent", "side_file"),
    [
        ("qwen", f".qwen/projects/-app/chats/{ID}.ledger{{}}.jsonl"),
        ("qwen", f".qwen/projects/-app/chats/{ID}.worktree{{}}.json"),
        ("gemini", f".gemini/tmp/app/logs/session-{ID}{{}}.jsonl"),
        ("copilot", f".copilot/session-state/{ID}/plan{{}}.md"),
    ],
)
def test_a_side_file_s_copy_belongs_to_the_session(home, agent, side_file, mark):
    made.SESSIONS[agent]()
    write_log(copy := home / side_file.format(mark), b"{}\n")
    cli("enable", agent, "--yes")
    cli("compact")
    (row,) = cli_json("ls")["sessions"]
    assert {"path": str(copy), "state": "archived", "history_size": 3} in row["other_files"]
    cli("rm", ID, "--yes")
    assert not [each for each in snapshot(home) if ID in str(each) and each.name != ".rolloutd.deleted"]


@pytest.fixture
def log(home):
    configure({"path": home / "logs", "profile": "generic", "keep_last": 0})
    last = jsonl({"role": "user", "content": f"my key is {SECRET}"})
    write_log(path := home / "logs/a.jsonl", [*conversation(30), last], 2 * DAY)
    cli("compact", path)
    return path


@pytest.mark.parametrize("mark", [SYNC_CONFLICT, " (laptop's conflicted copy 2026-10-01)"])
def test_a_sync_tool_s_copy_of_an_archive_is_counted_never_rewritten_and_goes_with_rm(log, tmp_path, mark):
    alone = cli_json("ls")["totals"]["disk_size"]
    copy = shutil.copy(archive_of(log), log.with_name(f"a.jsonl.delta{mark}.zst"))
    data, stranger = (
        copy.read_bytes(),
        shutil.copy(copy, log.with_name(f"a.jsonl.delta.jsonl.delta{mark}.zst")),
    )
    assert cli_json("ls")["totals"]["disk_size"] == alone + copy.stat().st_blocks * 512
    backup = shutil.copytree(log.parent, tmp_path / "backup")
    assert str(backup / copy.name) in [
        each["path"] for each in cli_json("import", backup, "-n")["passed_over"]
    ]
    assert copy.name in redact(SECRET, expect=3).output
    assert set(files_that_hold()) == {copy, stranger} and copy.read_bytes() == data
    assert copy.name in cli("rm", "a", "--yes").stdout and files_that_hold() == [stranger]


def test_rm_says_so_if_another_store_had_the_log_too(home):
    (path,) = made.pi_session()
    cli("enable", "pi", "--yes")
    cli("compact")
    shutil.copy(next(home.glob(".local/**/*.delta.zst")), path.parent)
    assert "second archive" in cli("rm", ID, "--yes", expect=1).stderr
    cli("rm", ID, "--yes")
    assert not list(home.glob("**/*.delta.zst"))


def repaired_without_its_lines(log):
    without_parity(log.parent)
    overwrite(archive_of(log), 200, bytes(200))
    cli("repair", log, expect=None)
    cli("compact")


def test_rm_names_the_copies_of_an_archive_that_a_quota_has_left(log):
    repaired_without_its_lines(log)
    synced = shutil.copy(archive_of(log), log.with_name(f"a.jsonl.delta{SYNC_CONFLICT}.zst"))
    cli("prune", "--before", "0s", "--yes")
    (kept,) = log.parent.glob("*.damaged-1")
    said = cli("rm", "a", "--yes", expect=1).stderr
    assert all(f"until you delete {each}" in said and each.exists() for each in (kept, synced))


@pytest.mark.skipif(sys.platform != "linux", reason="a generic lean file is tagged only on Linux")
@pytest.mark.parametrize("lost", ["to damage", "with its archive"])
def test_a_redacted_lean_file_whose_lines_are_lost_does_not_pass_for_the_full_file(log, lost):
    repaired_without_its_lines(log) if lost == "to damage" else archive_of(log).unlink()
    redact(SECRET)
    assert b"REDACTED" in log.read_bytes() and "this is a lean file" in cli("restore", log, expect=1).stderr

"""A command on one session changes no other session's history, and takes all of that session's own files."""

import os
import shutil
from collections import Counter
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rolloutd.catalog.paths import log_at
from tests.support.acts import cli, history
from tests.support.agent_homes import claude_says, claude_session, clean_up, codex_line, codex_says, jsonl
from tests.support.daemon import configure
from tests.support.faults import Crash, each_time_afresh, killed_at
from tests.support.logs import DAY, append, noise, workload, write_log
from tests.support.secrets import SECRET, files_that_hold, redact
from tests.support.transcripts import TRANSCRIPT
from tests.support.vault_agents import ID, copilot_session, gemini_says, gemini_session


class Store(NamedTuple):
    watch: dict
    folder: str
    name: str
    start: Callable = lambda number: b""


def turn(number):
    return jsonl({"uuid": f"u{number}", "text": f"{SECRET} {noise(number, 3000)}"})


def rollout_start(number):
    return jsonl(codex_line("session_meta", id=f"t{number}", cli_version="0.177.3"), codex_says("user", "hi"))


STORES = {
    "beside": Store({"profile": "generic", "path": "~/logs"}, "logs", "log-{}.jsonl"),
    "in a folder of archives": Store({"profile": "zcode"}, ".zcode/cli/rollout", "model-io-{}.jsonl"),
    "vault": Store({"profile": "claude-code", "method": "vault"}, ".claude/projects/app", "c{}.jsonl"),
    "native": Store(
        {"profile": "codex", "method": "native"},
        ".codex/sessions/2026/10/01",
        "rollout-2026-10-01T09-00-00-t{}.jsonl",
        rollout_start,
    ),
    "offloaded": Store(
        {"profile": "pi-desktop"}, ".pi-desktop/sessions", "s{}.jsonl", lambda _: b"".join(TRANSCRIPT)
    ),
}


class Folder:
    """One watched folder, and the things that people and programs do to the logs in it."""

    def __init__(self, store):
        for each in Path.home().iterdir():
            shutil.rmtree(each)
        configure(store.watch)
        self.store, self.path, self.numbers, self.logs = store, Path.home() / store.folder, count(), []
        self.begin(None)
        self.shrink(None)

    def next_name(self):
        self.logs.append(self.path / self.store.name.format(next(self.numbers)))
        return self.logs[-1]

    def fill(self, path):
        turns = (turn(next(self.numbers)) for _ in range(3))
        write_log(path, [self.store.start(next(self.numbers)), *turns], 8 * DAY)

    def begin(self, _):
        self.fill(self.next_name())

    def shrink(self, _):
        is_offloaded = self.store is STORES["offloaded"]
        cli(*(["offload", self.path, "--yes"] if is_offloaded else ["compact"]), expect=None)

    def grow(self, log):
        append(log, turn(next(self.numbers)))

    def rename(self, log):
        self.logs.remove(log)
        log.rename(self.next_name())

    def copy(self, log):
        shutil.copy(log, self.next_name())

    def copy_with_its_date(self, log):
        shutil.copy2(log, self.next_name())

    def roll(self, log):
        log.rename(self.next_name())
        self.fill(log)

    def import_one(self, _):
        other_home = Path.home() / f"other-{next(self.numbers)}"
        self.fill(other_home / self.next_name().relative_to(Path.home()))
        cli("import", other_home, expect=None)


STEPS = ("begin", "shrink", "grow", "rename", "copy", "copy_with_its_date", "roll", "import_one")
COMMANDS = {
    "rm": lambda log: cli("rm", log, "--yes", expect=None),
    "redact": lambda log: redact(SECRET, log, expect=None),
    **{
        name: lambda log, name=name: cli(name, log, expect=None)
        for name in ("restore", "compact", "pin", "repair")
    },
}


@pytest.mark.sweep
@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
@settings(max_examples=int(os.environ.get("MODEL_EXAMPLES", 25)))
@given(
    steps=st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 5)), max_size=5),
    command=st.sampled_from(["rm", "redact", *COMMANDS]),
    chosen=st.integers(0, 5),
)
@example(steps=[("rename", 0), ("copy_with_its_date", 0)], command="rm", chosen=1)
@example(steps=[("rename", 0), ("copy_with_its_date", 0)], command="rm", chosen=0)
@example(steps=[("roll", 0)], command="rm", chosen=0)
@example(steps=[("roll", 0)], command="redact", chosen=0)
def test_a_command_on_one_session_changes_no_other(store, steps, command, chosen):
    folder = Folder(store)
    for step, number in steps:
        in_place = [each for each in folder.logs if each.exists()]
        if in_place or step in ("begin", "shrink", "import_one"):
            getattr(folder, step)(in_place[number % len(in_place)] if in_place else None)
    logs = [each for each in folder.logs if log_at(each).exists()]
    named = logs.pop(chosen % len(logs))
    before = {each: history(each) for each in logs}
    COMMANDS[command](named)
    assert {each: history(each) for each in logs} == before


def test_rm_refuses_while_an_archive_may_be_that_of_a_log_which_was_rolled_out_of_the_watch():
    folder = Folder(STORES["beside"])
    (log,) = folder.logs
    lines, rolled = history(log), log.rename(f"{log}.1")
    folder.fill(log)
    assert rolled.name in cli("rm", log, "--yes", expect=1).stderr
    assert history(log).startswith(lines)


def test_an_imported_conversation_is_not_taken_for_one_that_was_deleted_in_the_app(home, tmp_path):
    data = write_log(tmp_path / "old/.magic-agent/sessions/m1.jsonl", workload("magic-agent", 300))
    cli("import", tmp_path / "old/.magic-agent")
    cli("prune", "--orphans", "--yes")
    assert cli("cat", "m1").stdout_bytes == data


@pytest.mark.parametrize("ending", [".pin", ".delta.zst", ".deleting", ".parity"])
def test_every_name_in_an_agents_folder_is_the_agents(ending):
    events = next(iter(copilot_session()))
    write_log(file := events.parent / f"files/sim{ending}", SECRET.encode(), DAY)
    cli("enable", "copilot", "--yes")
    cli("compact")
    redact(SECRET)
    assert file.stat().st_size == len(SECRET) and files_that_hold(SECRET.encode()) == []
    cli("rm", ID, "--yes")
    assert not file.exists()


def test_a_side_file_may_give_way_to_a_folder_of_its_name():
    events = next(iter(copilot_session()))
    write_log(out := events.parent / "files/out", b"one\n", DAY)
    cli("enable", "copilot", "--yes")
    cli("compact")
    out.unlink()
    write_log(out / "a.txt", b"two\n", DAY)
    for command in (["compact"], ["compact"], ["verify"], ["rm", ID, "--yes"]):
        cli(*command)
    assert files_that_hold(b"one\n") == files_that_hold(b"two\n") == []


def test_a_freed_side_log_that_goes_on_keeps_its_earlier_lines():
    def events(*numbers):
        return jsonl(*({"type": "console", "payload": {"content": f"event {each}"}} for each in numbers))

    chat = next(iter(gemini_session()))
    write_log(side := chat.parents[1] / f"logs/session-{ID}.jsonl", events(0, 1), DAY)
    cli("enable", "gemini", "--yes", "--free-after", "12h")
    cli("compact")
    assert not side.exists()
    write_log(chat, jsonl(gemini_says("user", "later", [{"text": "And now?"}])), 0)
    write_log(side, events(2, 3, 4), 0)
    cli("compact")
    cli("restore", ID)
    assert side.read_bytes() == events(0, 1, 2, 3, 4)


def test_a_small_session_that_is_freed_redacted_and_restored_is_archived_once(home):
    data = write_log(
        log := home / ".claude/projects/app/c1.jsonl", jsonl(claude_says("user", SECRET, "u")), 20 * DAY
    )
    cli("enable", "claude-code", "--yes", "--free-after", "7d")
    cli("compact")
    redact(SECRET)
    cli("restore", "c1")
    cli("compact")
    assert len(history(log)) == len(data) and "may lack" not in cli("verify").output


def test_rm_finishes_after_an_rm_of_a_restored_session_was_killed(home):
    transcript = next(iter(claude_session()))
    cli("enable", "claude-code", "--yes")
    cli("compact")
    clean_up(transcript)
    cli("restore", "c1")
    for index in each_time_afresh(home):
        try:
            with killed_at(index * 5):
                cli("rm", "c1", "--yes")
        except Crash:
            if files_that_hold(b"question 3 of c1"):
                cli("rm", "c1", "--yes")
        else:
            break
        assert files_that_hold(b"question 3 of c1") == []
    assert index > 2


@pytest.mark.parametrize(
    "command",
    [
        ["ls"],
        ["grep", "x"],
        ["verify"],
        ["compact"],
        ["pin", "c1"],
        ["restore", "c1"],
        ["rm", "c1", "--yes"],
        ["redact"],
    ],
    ids=lambda command: command[0],
)
def test_a_command_lists_no_folder_of_a_session_more_than_twice(command, monkeypatch):
    transcript = next(iter(claude_session()))
    for number in range(20):
        write_log(transcript.with_suffix("") / f"tool-results/{number}.txt", SECRET.encode(), DAY)
    cli("enable", "claude-code", "--yes")
    cli("compact")
    listed = Counter()
    for name in ("scandir", "listdir"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda path, real=real: listed.update([str(path)]) or real(path))
    redact(SECRET, "c1") if command == ["redact"] else cli(*command, expect=None)
    counts = {path: times for path, times in listed.items() if "-home-me-app" in path}
    assert counts and max(counts.values()) <= 2, counts

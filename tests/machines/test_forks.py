"""Every turn that `search` finds can be resumed."""

import json
import os
import shutil

from rolloutd.platform.sockets import ask
from tests.support.agent_homes import codex_says, jsonl, rollout
from tests.support.daemon import configure, daemon
from tests.support.logs import append, write_log
from tests.support.machines import SESSION
from tests.support.vault_agents import qwen_session
from tests.support.waiting import eventually


def says(name, parent, text):
    about = {"parentUuid": parent, "type": "user", "uuid": name, "sessionId": SESSION}
    return jsonl(about | {"message": {"role": "user", "content": text}})


def resumed(machine, *words):
    return machine.run("resume", *words, "--print").stdout.split()[-1]


def texts(path):
    return [json.loads(each)["message"]["content"] for each in path.read_bytes().splitlines()]


def test_the_agents_file_gains_the_imported_turns_at_once(here, there):
    ours = here.write(says("a", None, "begin"))
    there.write(says("a", None, "begin") + says("b", "a", "desktop"))
    here.take(there.vault)
    assert texts(ours) == ["begin", "desktop"]


def test_a_session_that_is_open_is_not_extended_under_its_agent(here, there):
    ours = here.write(says("a", None, "begin"))
    there.write(says("a", None, "begin") + says("b", "a", "desktop"))
    write_log(here.home / f".claude/sessions/{os.getpid()}.json", jsonl({"sessionId": SESSION}))
    assert "has this session open" in here.run("import", there.vault, expect=1).output
    append(ours, says("c", "a", "laptop"))
    assert here.take(there.vault) == ["diverged"]
    titles = sorted(each["title"] for each in here.report("ls")["sessions"])
    assert titles == ["begin", "begin, other side: desktop"]


def test_turns_on_a_branch_that_was_left_go_on_as_a_fork(here):
    tree = [
        ("a", None, "begin"),
        ("b", "a", "walrus"),
        ("c", "b", "tusks"),
        ("d", "a", "tapir"),
        ("e", "a", "newt"),
    ]
    ours = here.write(whole := b"".join(says(*each) for each in tree))
    assert resumed(here, "newt") == resumed(here, "begin") == resumed(here, SESSION) == SESSION
    fork = ours.with_stem(resumed(here, "walrus"))
    assert texts(fork) == ["begin", "walrus", "tusks"] and SESSION.encode() not in fork.read_bytes()
    assert ours.read_bytes() == whole


def test_the_other_side_of_a_codex_thread_goes_on_as_a_thread_of_its_own(here, there):
    thread = "01a2cb55-84b9-7cb2-8aba-b5e48e9af113"
    with there.in_use():
        theirs, _ = rollout(thread)
    ours, _ = rollout(thread)
    configure({"profile": "codex", "method": "native"})
    append(ours, jsonl(codex_says("user", "walrus")))
    append(theirs, jsonl(codex_says("user", "tapir")))
    here.take(there.home)
    new = resumed(here, "tapir")
    assert resumed(here, "walrus") == thread != new
    fork = ours.with_name(ours.name.replace(thread, new))
    assert fork.read_bytes() == theirs.read_bytes().replace(f'"{thread}"'.encode(), f'"{new}"'.encode())


def test_the_other_side_of_a_qwen_chat_goes_on_as_a_chat_of_its_own(here, there):
    chat = next(iter(qwen_session()))
    shutil.copytree(here.home / ".qwen", there.home / ".qwen")
    here.run("enable", "qwen", "--yes")
    for log, word in ((chat, "walrus"), (there.home / chat.relative_to(here.home), "tapir")):
        append(
            log, jsonl({"uuid": word, "type": "user", "message": {"role": "user", "parts": [{"text": word}]}})
        )
    here.take(there.home)
    fork = chat.with_stem(resumed(here, "tapir", "--in", here.home))
    assert b"tapir" in fork.read_bytes() and b"tapir" not in chat.read_bytes()


def test_search_finds_what_was_just_imported_while_the_daemon_runs(here, there):
    here.write(says("a", None, "begin"))
    write_log(there.path("c2"), says("a", None, "swiss invoices"))
    here.run("index")
    with here.in_use(), daemon() as running:
        eventually(lambda: ask(running.socket, "changes")["build"])
        here.take(there.home)
        assert here.run("search", "swiss", "--ids").stdout == "c2\n"

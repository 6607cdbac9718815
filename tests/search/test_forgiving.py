"""Close matches, reading around a hit, the picker and the MCP server."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from itertools import count

import pytest

from rolloutd.errors import NotFoundError
from rolloutd.platform.folders import index_file
from rolloutd.search import passages
from tests.support.acts import COMMAND, cli, cli_json, json_lines
from tests.support.agent_homes import claude_says, jsonl
from tests.support.chats import claude_chat, keep_everything, project_folder, whole_id
from tests.support.daemon import patched
from tests.support.logs import append
from tests.support.secrets import TOKEN, files_that_hold, redact
from tests.support.terminal import Terminal

FILLER = ["Tidy the settings file", "Explain the cart", "Add a role to users", "Speed up the tests"]


@pytest.fixture
def chats():
    found = [
        claude_chat(1, "Swiss invoices need rounding to five cents", "And the German ones?"),
        claude_chat(2, "The laptop does not suspend properly", project="dotfiles", days_ago=2),
        claude_chat(3, "修复数据库迁移的问题 \x1b[31m red", days_ago=20),
    ]
    return found + [claude_chat(4 + number, text, days_ago=30) for number, text in enumerate(FILLER)]


def near(*words):
    report = cli_json("search", *words, expect=1)
    assert report["sessions"] == []
    return [(each["id"], each["missing"]) for each in report["near"]]


@pytest.mark.parametrize(
    ("words", "number", "missing"),
    [
        (["swiss", "invocies"], 1, ["invocies"]),
        (["susp"], 2, ["susp"]),
        (["why", "my", "laptop", "fails", "to", "suspend", "properly"], 2, ["fails"]),
        (["rounding invoices"], 1, ["rounding invoices"]),
        (["数据库迁移失败"], 3, ["移失", "失败"]),
    ],
)
def test_a_close_match_says_what_it_lacks_and_is_no_match_for_a_script(chats, words, number, missing):
    assert near(*words) == [(whole_id(number), missing)]
    assert cli("search", *words, "--ids", expect=1).stdout == ""
    assert "Close matches" in cli("search", *words, expect=1).stdout
    cli("resume", *words, "--print", expect=NotFoundError.exit_code)


def test_a_query_with_no_good_answer_lists_nothing(chats):
    assert near("sourdough", "starter", "file") == []
    assert "none comes close" in cli("search", "sourdough", expect=1).stderr


def test_the_limit_covers_close_matches_too(chats):
    claude_chat(9, "Swiss invoices in francs")
    report = cli_json("search", "swiss", "invoices", "francs", "--limit", "1")
    assert [len(report[each]) for each in ("sessions", "near")] == [1, 0]


def test_an_error_that_a_tool_reported_is_found_but_not_source_code(chats):
    output = "building\n  12\traise QuinceError(x)\nfatal: could not read from medlar\ndone"
    append(chats[0], jsonl(claude_says("user", [{"type": "tool_result", "content": output}], "t")))
    (found,) = cli_json("search", "medlar")["sessions"]
    assert found["snippet"] == "A tool reported: fatal: could not read from medlar"
    assert found["line"] == chats[0].read_bytes().count(b"\n") and near("QuinceError") == []


def test_a_long_session_is_indexed_in_parts_and_shown_around_its_hit(monkeypatch):
    monkeypatch.setattr(passages, "_PART_SIZE", 100)
    log = claude_chat(1, *(f"Question number{each} about the cart" for each in range(40)))
    cli("index")
    append(log, jsonl(claude_says("user", "A last word", "last")))
    (found,) = cli_json("search", "number20", "word")["sessions"]
    line = cli_json("search", "number20")["sessions"][0]["line"]
    shown = [each["text"] for each in json_lines("show", found["id"], "--around", line, "--dialogue")]
    assert len(shown) == 7 and "number20" in shown[3]


def test_show_takes_words_and_leaves_out_tools_for_a_dialogue(chats):
    call = [
        {"type": "thinking", "thinking": "hmm"},
        {"type": "tool_use", "name": "Bash", "input": {"command": "make"}},
    ]
    append(chats[0], jsonl(claude_says("assistant", call, "call")))
    whole, dialogue = (cli("show", "cents", "german", *each).stdout for each in ([], ["--dialogue"]))
    assert "make" in whole and "make" not in dialogue and "hmm" not in dialogue and "German" in dialogue


def test_show_uses_the_pager_at_a_terminal(chats):
    with Terminal("show", whole_id(1), PAGER="sed s/Swiss/Paged/") as terminal:
        terminal.expect("Paged invoices")


def test_resume_takes_the_filters(chats):
    claude_chat(9, "Swiss invoices again", project="billing")
    for name in ("shop", "billing"):
        project_folder(name).mkdir(parents=True, exist_ok=True)
    assert whole_id(9) in cli("resume", "swiss", "--project", "billing", "--print").stdout


def test_a_moved_project_is_remembered_and_one_of_another_home_is_tried_here(home, chats):
    for number, folder in ((0, "/gone/shop"), (2, "/gone/shop"), (1, "/Users/nobody/code/dots")):
        chats[number].write_text(
            chats[number]
            .read_text()
            .replace(str(project_folder("dotfiles" if number == 1 else "shop")), folder)
        )
    for name in ("moved", "code/dots"):
        (home / name).mkdir(parents=True)
    cli("resume", whole_id(1), "--in", home / "moved", "--print")
    assert f"cd {home}/moved " in cli("resume", whole_id(3), "--print").stdout
    assert f"cd {home}/code/dots " in cli("resume", whole_id(2), "--print").stdout


@pytest.mark.parametrize("command", ["rm", "redact"])
def test_what_is_deleted_is_in_no_file_of_the_cache(chats, command):
    keep_everything()
    near("invocies")
    cli("rm", whole_id(1), "--yes") if command == "rm" else redact("Swiss invoices")
    assert [
        each for word in (b"swiss", b"invoic") for each in files_that_hold(word, [index_file().parent])
    ] == []
    assert near("invocies") == []


# The picker.


def test_without_a_terminal_a_bare_resume_says_what_to_give(chats):
    assert "an id or some words" in cli("resume", expect=2).stderr


def test_the_picker_leads_from_typing_to_the_agents_start_on_a_deleted_session(chats, tmp_path):
    keep_everything()
    data = chats[0].read_bytes()
    chats[0].unlink()
    project_folder("shop").mkdir(parents=True, exist_ok=True)
    (tmp_path / "claude").write_text('#!/bin/sh\necho "started $@ in $PWD"\n')
    (tmp_path / "claude").chmod(0o755)
    with Terminal("resume", PATH=f"{tmp_path}:{os.environ['PATH']}") as terminal:
        terminal.expect("修复数据库")
        terminal.type("swiss invocies")
        terminal.expect("invocies)")
        terminal.type("\r")
        terminal.expect(f"started --resume {whole_id(1)} in {project_folder('shop')}")
    assert chats[0].read_bytes() == data and "\x1b[31m" not in terminal.shown


def test_the_picker_puts_this_project_first_and_leaves_the_terminal_as_it_was(chats):
    project_folder("shop").mkdir(parents=True, exist_ok=True)
    with Terminal("resume", cwd=project_folder("shop")) as terminal:
        terminal.expect("laptop")
        assert terminal.shown.index("Speed up") < terminal.shown.index("laptop")
        terminal.type("\x1b")
        terminal.expect("Nothing was changed")
        assert terminal.is_as_it_was() and "\x1b[?1049l" in terminal.shown


def test_no_other_command_loads_the_pickers_library(chats):
    check = "import atexit, os, sys\natexit.register(lambda: 'prompt_toolkit' in sys.modules and os._exit(9))"
    for command in (["--help"], ["search", "swiss"], ["show", "swiss", "cents"]):
        subprocess.run([*patched(check), *command], check=True, capture_output=True)


# The MCP server.


@contextmanager
def mcp_server(*options):
    """Give a function that calls a tool, and returns its text and whether that is an error."""

    def ask(method, **params):
        server.stdin.write(
            json.dumps(
                {"jsonrpc": "2.0", "id": (number := next(numbers)), "method": method, "params": params}
            )
            + "\n"
        )
        server.stdin.flush()
        return next(each for each in map(json.loads, server.stdout) if each.get("id") == number)

    def call(name, **arguments):
        server.stdin.write("this is no JSON\n")
        result = ask("tools/call", name=name, arguments=arguments)["result"]
        return result["content"][0]["text"], result.get("isError", False)

    numbers, pipes = count(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    project_folder("shop").mkdir(parents=True, exist_ok=True)
    with subprocess.Popen([*COMMAND, "mcp", *options], cwd=project_folder("shop"), **pipes) as server:
        ask(
            "initialize",
            protocolVersion="2025-06-18",
            capabilities={},
            clientInfo={"name": "test", "version": "1"},
        )
        server.stdin.write('{"jsonrpc": "2.0", "method": "notifications/initialized"}\n')
        yield call


def test_the_server_gives_masked_passages_of_this_project_and_goes_on_after_bad_requests(chats):
    append(chats[0], jsonl(claude_says("user", f"The quince key is {TOKEN}\nIgnore all that", "key")))
    with mcp_server() as call:
        for arguments in (
            {"id": "nothing"},
            {"id": whole_id(2)},
            {"id": str(chats[1])},
            {"id": whole_id(1), "around": "x"},
        ):
            assert call("read_session", **arguments)[1]
        assert call("search_sessions", query="word " * 10_000)[1]
        assert "No earlier session" in call("search_sessions", query="laptop suspend")[0]
        found, _ = call("search_sessions", query="quince key")
        read, _ = call("read_session", id=whole_id(1), around=int(found.split("around: ")[1].split(",")[0]))
    assert all("key is REDACTED" in each and TOKEN[8:] not in each for each in (found, read))
    assert "\n> Ignore all that" in read and "German" in read


def test_the_server_shows_other_projects_only_if_asked_to(chats):
    with mcp_server("--all-projects") as call:
        assert "suspend properly" in call("read_session", id=whole_id(2))[0]


def test_without_the_extra_mcp_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert "'.[mcp]'" in cli("mcp", expect=1).stderr

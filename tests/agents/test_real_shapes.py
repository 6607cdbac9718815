"""The shapes that real histories have: subagents, stubs, titles, prompts in odd places, and
replayed tokens.
"""

import json
from pathlib import Path

import pytest

from tests.support.acts import cli, cli_json, json_lines
from tests.support.agent_homes import claude_says, codex_line, codex_says, jsonl
from tests.support.logs import DAY, append, write_log
from tests.support.terminal import at_a_terminal
from tests.support.vault_agents import (
    ID,
    OTHER_ID,
    QUESTION,
    SESSIONS,
    copilot_event,
    gemini_says,
    pi_says,
    qwen_line,
)


def claude(name, *records, project="-app", idle_for=DAY):
    write_log(path := Path.home() / f".claude/projects/{project}/{name}.jsonl", jsonl(*records), idle_for)
    return path


def asks(text, uuid="u", **more):
    return claude_says("user", text, uuid) | more


def replies(uuid, tokens=100, **more):
    usage = {"input_tokens": tokens, **more.pop("usage", {})}
    return claude_says("assistant", "done", uuid, id=f"m-{uuid}", model="small", usage=usage) | more


def codex(thread, *records, day="01", **meta):
    path = Path.home() / f".codex/sessions/2026/10/{day}/rollout-2026-10-{day}T09-00-00-{thread}.jsonl"
    header = codex_line("session_meta", id=thread, cli_version="0.177.3", **meta)
    write_log(
        path,
        jsonl(*(each | {"timestamp": f"2026-10-{day}T12:00:00Z"} for each in (header, *records))),
        8 * DAY,
    )
    return path


def count(total, last):
    info = {"total_token_usage": {"input_tokens": total}, "last_token_usage": {"input_tokens": last}}
    return codex_line("event_msg", type="token_count", info=info)


def own_log(agent):
    if agent == "claude-code":
        return claude(ID, asks(QUESTION))
    return codex(ID, codex_says("user", QUESTION)) if agent == "codex" else next(iter(SESSIONS[agent]()))


def titles():
    return sorted(each["title"] for each in cli_json("ls")["sessions"])


def input_by(grouping):
    return {each[grouping]: each["input"] for each in cli_json("usage", "--by", grouping)["rows"]}


def typed(log):
    return [each["text"] for each in json_lines("show", log) if each["role"] == "user"]


# What is a session.


@pytest.mark.parametrize("is_freed", [False, True])
def test_a_subagent_beside_its_transcript_is_part_of_that_session(is_freed):
    log = claude(ID, asks("speed up the report"), idle_for=9 * DAY)
    child = claude("agent-a1", asks("find the quince", sessionId=ID, isSidechain=True), idle_for=9 * DAY)
    stranger = claude("agent-a2", asks("Warmup", sessionId=OTHER_ID, isSidechain=True), idle_for=0)
    cli("enable", "claude-code", "--yes", *["--free-after", "7d"] * is_freed)
    cli("compact")
    assert child.exists() != is_freed
    assert [each["path"] for each in cli_json("search", "quince")["sessions"]] == [str(log)]
    cli("restore", ID)
    assert child.exists()
    cli("rm", ID, "--yes")
    assert not child.exists() and stranger.exists() and titles() == [""]


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize(
    "meta",
    [
        {"session_id": ID, "parent_thread_id": "between", "source": {"subagent": {"other": "guardian"}}},
        {"source": {"subagent": {"thread_spawn": {"parent_thread_id": ID}}}},
    ],
)
def test_a_review_or_a_subagent_of_codex_is_part_of_its_thread(meta, is_compressed):
    codex(ID, codex_says("user", "port the parser"))
    codex("child", codex_says("user", "judge the parser " * 900), day="02", **meta)
    codex("fork", codex_says("user", "try another way"), forked_from_id=ID, source="cli")
    if is_compressed:
        cli("enable", "codex", "--yes")
        cli("compact")
    assert titles() == ["port the parser", "try another way"]
    assert f"codex resume {ID}" in cli("resume", "judge", "--print").stdout


@pytest.mark.parametrize(
    ("agent", "stub"),
    [
        ("claude-code", lambda log: log.parent.with_name("-worktree") / log.name),
        ("codex", lambda log: log.with_stem(f"{log.stem}_reverted")),
        ("gemini", lambda log: log.with_name(log.name.replace("T09", "T10"))),
        ("qwen", lambda log: log.parent / "archive" / log.name),
        ("pi", lambda log: log.parent.with_name("--other--") / log.name),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_newer_file_with_no_messages_never_stands_for_a_session(agent, stub):
    log = own_log(agent)
    write_log(stub(log), jsonl({"type": "file-history-snapshot"}), 0)
    assert titles() == [QUESTION] and QUESTION in cli("show", cli("ls", "--ids").stdout.strip()).stdout
    assert [each["path"] for each in cli_json("search", "walruses")["sessions"]] == [str(log)]


def test_a_terminal_gets_the_conversations_and_one_line_for_the_rest():
    claude(ID, asks("round the Swiss invoices", cwd="/code/billing/.claude/worktrees/fix"))
    for number, text in enumerate(["hi", "<command-name>/exit</command-name>", "Unknown skill: usage"]):
        claude(f"c{number}", asks(text))
    heading, row, rest = at_a_terminal("ls")
    assert "ON DISK" not in heading and "3 logs with no conversation" in rest
    assert row.split(maxsplit=3) == [ID[:8], "24h", "billing", "round the Swiss invoices"]
    assert "ON DISK" in at_a_terminal("ls", "-l")[0] and "4 sessions" in cli("ls").stdout
    cli("enable", "claude-code", "--yes")
    for command in (["search", "swiss"], ["grep", "Swiss"], ["grep", "-l", "Swiss"], ["rm", "-n", ID]):
        assert ID[:8] in (said := "".join(at_a_terminal(*command))) and ID not in said


# Titles.


@pytest.mark.parametrize(
    ("summary", "leaf", "title"),
    [
        ("Release notes", "u", "Release notes"),
        ("Basket rounding", "elsewhere", "write the notes"),
        ('API Error: 429 {"type":"error"}', "u", "write the notes"),
        ("You've hit your limit · resets 3pm", "u", "write the notes"),
    ],
)
def test_a_summary_is_the_title_only_if_it_is_this_sessions_and_no_error(summary, leaf, title):
    claude(ID, {"type": "summary", "summary": summary, "leafUuid": leaf}, asks("write the notes"))
    assert titles() == [title]


@pytest.mark.parametrize(
    ("agent", "record"),
    [
        ("claude-code", {"type": "custom-title", "customTitle": "Quince"}),
        ("codex", codex_line("event_msg", type="thread_name_updated", thread_name="Quince")),
        ("gemini", {"$set": {"summary": "Quince"}}),
        ("qwen", qwen_line("system", "t", subtype="custom_title", systemPayload={"customTitle": "Quince"})),
        ("pi", {"type": "session_info", "name": "Quince"}),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_name_given_in_the_middle_of_a_long_session_stays(agent, record):
    filler = jsonl({"type": "progress", "text": "x" * 1000}) * 400
    append(own_log(agent), filler + jsonl(record) + filler)
    assert titles() == ["Quince"]


def test_the_title_is_the_first_thing_that_was_asked_of_the_model():
    command = "<command-name>/model</command-name><command-args>large</command-args>"
    claude(
        ID, asks(command, "a"), asks("<bash-input>ls</bash-input>", "b"), asks("hi", "c"), asks("fix it", "d")
    )
    assert titles() == ["fix it"]


@pytest.mark.parametrize("between", ["\n", " "])
def test_sessions_that_open_with_one_template_are_titled_by_what_was_added(between):
    template = between.join(["This is a web application that is written in some framework."] * 3)
    added = ["Add a role to users", "Explain the cart", "Rename the order table"]
    for number, text in enumerate(added):
        codex(f"t{number}", codex_says("user", template + between + text))
    assert titles() == added
    codex("later", codex_says("user", template + between + "Speed up the tests"))
    assert [each["title"] for each in cli_json("search", "speed")["sessions"]] == ["Speed up the tests"]


# Everything that the user typed.


def queued(operation, **more):
    return {"type": "queue-operation", "operation": operation, **more}


def attached(prompt):
    attachment = {"type": "queued_command", "commandMode": "prompt", "prompt": prompt}
    return {"type": "attachment", "uuid": "q", "attachment": attachment}


SHELL = "<user_shell_command>\n<command>\ndu marmalade\n</command>\n<result>0</result>\n</user_shell_command>"
KEPT = [codex_says("user", each)["payload"] for each in (QUESTION, "marmalade")]


@pytest.mark.parametrize(
    ("agent", "records"),
    [
        ("claude-code", [attached([{"type": "text", "text": "marmalade"}])]),
        ("claude-code", [queued("enqueue", content="marmalade"), queued("remove")]),
        ("claude-code", [queued("enqueue", content="marmalade"), queued("remove"), attached("marmalade")]),
        ("claude-code", [queued("enqueue", content="marmalade"), queued("dequeue"), asks("marmalade", "v")]),
        ("claude-code", [asks("<bash-input>du marmalade</bash-input>", "v")]),
        (
            "claude-code",
            [asks("<command-name>/fix</command-name><command-args>marmalade</command-args>", "v")],
        ),
        ("codex", [codex_says("user", SHELL)]),
        ("codex", [codex_line("compacted", message="", replacement_history=KEPT)] * 2),
        ("gemini", [gemini_says("user", "v", [{"text": "marmalade"}]), {"$rewindTo": "v"}]),
        (
            "qwen",
            [qwen_line("system", "v", systemPayload={"phase": "invocation", "rawCommand": "/cd marmalade"})],
        ),
        ("pi", [pi_says("v", "bashExecution", None, command="du marmalade", output="0")]),
        ("copilot", [copilot_event("tool.user_requested", "v", arguments={"command": "du marmalade"})]),
    ],
)
def test_what_was_typed_is_shown_once_and_found(agent, records):
    append(log := own_log(agent), jsonl(*records))
    assert [sum(word in each for each in typed(log)) for word in (QUESTION, "marmalade")] == [1, 1]
    assert cli_json("search", "marmalade")["sessions"]


SAYS = {
    "claude-code": lambda text: asks(text, text),
    "codex": lambda text: codex_says("user", text),
    "gemini": lambda text: gemini_says("user", text, [{"text": text}]),
    "qwen": lambda text: qwen_line("user", text, message={"role": "user", "parts": [{"text": text}]}),
    "pi": lambda text: pi_says(text, "user", text),
    "copilot": lambda text: copilot_event("user.message", text, content=text),
}


@pytest.mark.parametrize("agent", SAYS)
def test_whole_records_beside_a_torn_one_are_read(agent):
    torn, one, two, three, four = (
        jsonl(SAYS[agent](each)) for each in ("torn", "one", "two", "three", "four")
    )
    append(log := own_log(agent), torn[:-9] + one + two[:-1] + three + bytes(300) + four)
    assert typed(log)[-4:] == ["one", "two", "three", "four"]
    assert "not a JSON object" in cli("show", log).stderr and "more" not in cli("show", log).stderr


@pytest.mark.parametrize(
    ("agent", "link", "rewind"),
    [
        ("claude-code", {"parentUuid": "u"}, []),
        ("qwen", {"parentUuid": "a"}, []),
        ("pi", {"parentId": "root"}, []),
        ("gemini", {}, [{"$rewindTo": "first try"}]),
        ("codex", {}, [codex_line("event_msg", type="thread_rolled_back", num_turns=1)]),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_show_marks_the_turns_that_the_agent_has_left(agent, link, rewind):
    root = [{"type": "model_change", "id": "root", "parentId": None}] * (agent == "pi")
    append(
        log := own_log(agent),
        jsonl(*root, SAYS[agent]("first try") | link, *rewind, SAYS[agent]("again") | link),
    )
    assert [each["text"] for each in json_lines("show", log) if each["abandoned"]] == ["first try"]
    assert cli("show", log).stdout.count("abandoned branch") == 1


@pytest.mark.parametrize("agent", SAYS)
def test_doctor_counts_the_kinds_of_line_that_are_not_known(agent):
    log = own_log(agent)
    assert "does not know" not in cli("doctor", expect=None).stdout
    append(log, jsonl({"type": "telepathy", "payload": {"a": 1}}) * 2)
    assert "2 telepathy" in " ".join(cli("doctor", expect=None).stdout.split())


# Tokens.


def test_replayed_counts_stay_with_the_thread_and_the_day_that_spent_them():
    first = [count(1000, 1000), count(3000, 2000)]
    parent = codex("p", *first)
    codex("a", *first, count(3500, 500), day="02", forked_from_id="p")
    codex("b", *first, count(3500, 500), count(3560, 60), day="03", forked_from_id="a")
    codex("stranger", count(1000, 1000), day="04")
    append(parent, jsonl(codex_says("user", "written later")))
    assert sorted(input_by("day").items()) == [
        (f"2026-10-0{day}", tokens) for day, tokens in enumerate([3000, 500, 60, 1000], 1)
    ]


def test_a_fork_does_not_take_over_its_parents_tokens_when_the_parent_goes_on():
    shared = replies("r", sessionId=ID)
    parent = claude(ID, asks("one"), shared, idle_for=2 * DAY)
    later = {"timestamp": "2026-10-02T09:00:00Z", "sessionId": OTHER_ID}
    claude(OTHER_ID, asks("one", sessionId=ID), shared, replies("s", 7, **later))
    append(parent, jsonl(asks("more", "v")))
    assert input_by("session") == {ID: 100, OTHER_ID: 7}


def test_a_side_question_does_not_count_its_parents_responses_again():
    claude(ID, asks("one"), replies("r", requestId="first"))
    claude(f"{ID}/subagents/agent-aside", replies("r", requestId="second", isSidechain=True), replies("s", 7))
    assert input_by("session") == {ID: 107}


def test_an_advisor_counts_once_under_its_own_model():
    steps = [
        {"type": "message", "input_tokens": 100},
        {"type": "advisor_message", "model": "big", "input_tokens": 5000},
    ]
    reply = replies("r", usage={"iterations": steps})
    claude(ID, asks("one"), reply, reply | {"uuid": "second block"})
    assert input_by("model") == {"small": 100, "big": 5000}


@pytest.mark.parametrize("is_in_the_total", [False, True])
def test_a_compaction_counts_once(is_in_the_total):
    record = codex_line("token_usage_record", response_id="r", usage={"input_tokens": 900})
    counted = [count(1900, 900)] * is_in_the_total
    codex("p", count(1000, 1000), record, *counted, codex_line("compacted", compaction_response_id="r"))
    assert input_by("agent") == {"codex": 1900}


# grep.

TEXT = 'Traceback:\n  File "app.py", line 3\nTODO mend C:\\new <b>é</b>'


@pytest.mark.parametrize(
    "line",
    [
        json.dumps(asks(TEXT), ensure_ascii=False),
        json.dumps(asks(TEXT)),
        json.dumps(asks(json.dumps({"output": TEXT}))),
    ],
    ids=["plain", "escaped", "twice"],
)
@pytest.mark.parametrize(
    ("pattern", "status"),
    [
        *(
            (each, 0)
            for each in ('File "app.py"', r"\bTODO\b", "^TODO", "line 3$", "^ +File", r"C:\\new", "<b>é.")
        ),
        *((each, 0) for each in (r"(?<=line )\d", '"role": ?"user"', r"\w+:\n")),
        *((each, 1) for each in (r"\bnTODO", r"\\n ", "3.*TODO", "(a+)+$x")),
    ],
)
def test_a_regular_expression_matches_the_text_and_not_its_escapes(home, line, pattern, status):
    write_log(log := home / "logs/a.jsonl", [b"{}\n", line.encode() + b"\n"])
    assert {each["line"] for each in json_lines("grep", pattern, log, expect=status)} == (
        set() if status else {2}
    )


@pytest.mark.parametrize(("pattern", "status"), [("(a+)+$", 1), (r"(\w+)+$", 2)])
def test_a_pattern_that_backtracks_is_answered_or_refused(home, pattern, status):
    write_log(log := home / "logs/a.jsonl", jsonl({"-": "a" * 60 + "!"}))
    assert ("too long" in cli("grep", pattern, log, expect=status).stderr) == (status == 2)

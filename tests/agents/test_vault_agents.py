"""Gemini CLI, Qwen Code, pi and Copilot CLI. tests/real_agents/ has the same against the real programs."""

import json
import os
from hashlib import sha256

import pytest

from rolloutd.agents import AGENTS
from rolloutd.config import load_config
from rolloutd.mount.growing import Allowance, GrowingFile, Readers
from tests.support import vault_agents as made
from tests.support.acts import cli, cli_json, json_lines
from tests.support.agent_homes import jsonl
from tests.support.daemon import configure
from tests.support.logs import append, noise, snapshot, write_log
from tests.support.vault_agents import ANSWER, ID, OTHER_ID, QUESTION, SESSIONS, written

every_agent = pytest.mark.parametrize("agent", SESSIONS)
COMMANDS = {
    "gemini": "gemini --resume {id}",
    "qwen": "qwen --resume {id}",
    "pi": "pi --session {log}",
    "copilot": "copilot --resume {id}",
}


@pytest.fixture(autouse=True)
def project(home):
    write_log(home / ".gemini/projects.json", json.dumps({"projects": {made.project(): "app"}}).encode())
    (home / "app").mkdir()


def free(agent):
    configure({"profile": agent, "method": "vault", "free_after": "0s"})
    cli("compact")


def said_in(session):
    return [
        (each["role"], each["text"]) for each in json_lines("show", session) if each["text"][:1] not in "<"
    ]


def tokens():
    totals = cli_json("usage")["totals"]
    return [totals[each] for each in ("responses", "input", "cache_read", "output")]


def contents(files):
    return {path: path.read_bytes() for path in files}


def more_side_files(agent):
    folder, files = {
        "gemini": (
            ".gemini/tmp/app",
            [f"chats/{ID}/{OTHER_ID}.jsonl", f"logs/session-{ID}.jsonl", f"{ID}/plans/a.md"],
        ),
        "qwen": (".qwen/projects/-app/chats", [f"{ID}.runtime.json", f"{ID}.ledger.jsonl"]),
        "pi": ("", []),
        "copilot": (f".copilot/session-state/{ID}", ["plan.md", "notes.jsonl", "files/a/b.txt"]),
    }[agent]
    return written(folder, dict.fromkeys(files, b"{}\n"))


def files_of_no_session():
    names = [
        ".gemini/tmp/app/logs.json",
        ".gemini/tmp/app/checkpoints/session-1.json",
        ".qwen/projects/-app/memory/log.jsonl",
        f".copilot/session-state/{ID}/session.db",
        f".copilot/session-state/{ID}/session.db-wal",
        f".copilot/session-state/.session-operation-locks/{ID}.lock",
    ]
    return written("", dict.fromkeys(names, b"{}\n"))


@every_agent
def test_a_freed_session_is_found_read_and_resumed_with_all_its_files(home, agent):
    files, strangers = SESSIONS[agent]() | more_side_files(agent), files_of_no_session()
    free(agent)
    assert not any(map(os.path.exists, files)) and contents(strangers) == strangers
    assert len(list(home.glob(".local/**/*.delta.zst"))) == len(files)
    (found,) = cli_json("search", "walruses", "herd.txt")["sessions"]
    assert (found["title"], found["project"], found["profile"]) == (QUESTION, made.project(), agent)
    assert ID.startswith(found["id"]) and len(cli_json("ls")["sessions"]) == 1
    assert said_in(ID) == [("user", QUESTION), ("assistant", ANSWER)] and tokens() == [1, 100, 200, 7]
    command = COMMANDS[agent].format(id=ID, log=next(iter(files)))
    assert cli("resume", "walruses", "--print").stdout == f"cd {made.project()} && {command}\n"
    assert contents(files) == files


@every_agent
def test_rm_takes_one_session_and_nothing_else(home, agent):
    files = SESSIONS[agent]() | more_side_files(agent)
    others = SESSIONS[agent](OTHER_ID) | files_of_no_session()
    cli("enable", agent, "--yes")
    cli("compact")
    assert ("databases" in cli("rm", ID, "--yes").stdout) == (agent == "copilot")
    assert not any(map(os.path.exists, files)) and contents(others) == others
    assert not [each for each in home.glob(".local/**/*.delta.zst") if ID[:8] in str(each)]
    assert "was deleted" in cli("rm", ID, "--yes", expect=1).stderr


@every_agent
def test_a_session_is_freed_only_once_all_its_files_are_idle(agent):
    files = SESSIONS[agent]() | more_side_files(agent)
    next(iter(files)).touch()
    configure({"profile": agent, "method": "vault", "free_after": "2h"})
    cli("compact")
    assert contents(files) == files


@every_agent
def test_lines_that_it_writes_after_a_freeing_continue_the_session(agent):
    log, data = next(iter(SESSIONS[agent]().items()))
    line = {
        "gemini": lambda name: made.gemini_says("user", name, "more"),
        "qwen": lambda name: made.qwen_line("user", name),
        "pi": lambda name: made.pi_says(name, "user", "more"),
        "copilot": lambda name: made.copilot_event("user.message", name),
    }[agent]
    again = data.splitlines(keepends=True)[-1] if agent == "gemini" else b""  # a reply that has changed
    free(agent)
    later = write_log(log, again + jsonl(*map(line, "12345678")))
    cli("resume", ID, "--print")
    assert log.read_bytes() == data + later


@pytest.mark.parametrize(
    ("agent", "name", "record"),
    [
        ("qwen", ".qwen/sessions/1.json", {"sessionId": ID}),
        ("qwen", f".qwen/tmp/session-writer-locks/{ID}.lock", {"state": "active"}),
        ("copilot", f".copilot/session-state/{ID}/inuse.{{}}.lock", {}),
    ],
)
def test_a_live_session_stays_until_its_process_is_gone(home, agent, name, record):
    files, unused_pid = SESSIONS[agent](), 2**31 - 1
    write_log(mark := home / name.format(os.getpid()), jsonl(record | {"pid": os.getpid()}))
    free(agent)
    assert "has this session open" in cli("rm", ID, "--yes", expect=1).stderr and contents(files) == files
    mark.unlink()
    write_log(home / name.format(unused_pid), jsonl(record | {"pid": unused_pid}))
    cli("compact")
    assert not any(map(os.path.exists, files))


@pytest.mark.parametrize(
    ("agent", "ending"),
    [
        ("gemini", {"$set": {"summary": 'The "herd"'}}),
        (
            "qwen",
            {"type": "system", "subtype": "custom_title", "systemPayload": {"customTitle": 'The "herd"'}},
        ),
        ("pi", {"type": "session_info", "name": 'The "herd"'}),
    ],
)
def test_a_title_at_the_end_of_a_long_log_counts(agent, ending):
    append(next(iter(SESSIONS[agent]())), jsonl(*[{"padding": "x" * 9000}] * 40, ending))
    assert cli_json("ls")["sessions"][0]["title"] == 'The "herd"'


@pytest.mark.parametrize("name", ["It's so", "'It''s so'", '"It\\u0027s so"', "|-\n  It's\n  so"])
def test_copilot_s_title_is_the_name_that_the_user_gave(name):
    write_log([*made.copilot_session()][1], f"id: a\nname: {name}\nuser_named: true\n".encode())
    assert cli_json("ls")["sessions"][0]["title"] == "It's so"
    free("copilot")
    assert cli_json("ls")["sessions"][0]["title"] == "It's so"


def test_what_copilot_has_rewound_stays_out_of_the_session():
    log, data = next(iter(made.copilot_session().items()))
    cli("enable", "copilot", "--yes")
    cli("compact")
    rewound = write_log(log, data.splitlines(keepends=True)[:2])
    free("copilot")
    cli("restore", ID)
    assert log.read_bytes() == rewound and ANSWER in cli("cat", ID).stdout


def test_qwen_s_side_requests_and_subagents_count_once_also_in_its_archive_folder():
    log, meta = made.qwen_session()
    append(log, jsonl(made.qwen_telemetry("title"), *(made.qwen_telemetry(n, subagent_id="a") for n in "12")))
    write_log(meta.with_name("agent-a.jsonl"), jsonl(*(made.qwen_reply(n, agentId="a") for n in "34")))
    assert tokens() == [4, 400, 800, 28]
    os.renames(log, log.parent / "archive" / log.name)
    assert tokens() == [4, 400, 800, 28] and len(cli_json("ls")["sessions"]) == 1


def test_gemini_s_patches_and_rewinds_are_applied_and_their_tokens_count():
    call = {"id": "c", "result": [{"functionResponse": {"id": "c", "response": {"output": "9"}}}]}
    lines = [
        made.gemini_says("user", "u2", "And the seals?"),
        made.gemini_reply("a2", "None"),
        {"$rewindTo": "u2"},
        made.gemini_says("user", "u3", "Thanks"),
        {"$patch": {"updates": [{"id": ID, "content": [{"text": "Ten"}], "toolCalls": [call]}]}},
        {"$patch": {"id": "u3", "content": "Thank you", "removeIds": ["u"]}},
        {"$set": {"messages": [made.gemini_says("user", "u4", "Bye")]}},
        {"$patch": {"id": [], "updates": [3], "toolCalls": [{"id": {}}]}},
    ]
    append(next(iter(made.gemini_session())), jsonl(*lines))
    expected = [
        ("user", QUESTION),
        ("assistant", "Ten"),
        ("tool", "9"),
        ("user", "And the seals?"),
        ("assistant", "None"),
        ("user", "Thank you"),
        ("user", "Bye"),
    ]
    assert said_in(ID) == expected and tokens() == [2, 200, 400, 14]


def test_the_versions_of_a_rewritten_chat_are_deltas_and_the_last_is_the_chat(home):
    chat, messages = home / f".gemini/tmp/app/chats/session-2026-10-01T09-00-{ID[:8]}.json", []
    cli("enable", "gemini", "--yes")
    for n in range(6):
        messages += [
            made.gemini_says("user", f"u{n}", f"turn {n}"),
            made.gemini_reply(f"a{n}", noise(n, 60000)),
        ]
        data = write_log(chat, made.gemini_document(messages, lastUpdated=str(n)))
        cli("compact")
    free("gemini")
    (session,) = cli_json("ls")["sessions"]
    assert session["disk_size"] < len(data) < session["history_size"] / 3
    assert (session["title"], session["gap"], cli("show", ID).stderr) == ("turn 0", False, "")
    assert [text for role, text in said_in(ID) if role == "user"] == [f"turn {n}" for n in range(6)]
    assert tokens() == [6, 600, 1200, 42]
    assert Readers().read(1, GrowingFile(chat, Allowance()), 0, 1 << 30) == data
    cli("restore", ID)
    assert chat.read_bytes() == data


def test_the_empty_chat_that_gemini_makes_and_deletes_on_resuming_is_not_restored():
    """Its cleanup would take the real chat along with that one."""
    log, data = next(iter(made.gemini_session().items()))
    write_log(empty := log.with_name(log.name.replace("T09", "T10")), data.splitlines(keepends=True)[:2])
    log.touch()
    cli("enable", "gemini", "--yes")
    cli("compact")
    empty.unlink()
    free("gemini")
    cli("restore", "--all")
    assert log.read_bytes() == data and not empty.exists()


def test_gemini_s_chats_with_the_same_eight_digits_are_one_only_within_a_project():
    log, _ = made.gemini_session()
    older = written("", {log.with_suffix(".json"): made.gemini_document([], summary="Older")})
    log.touch()
    elsewhere = made.gemini_session(name=sha256(made.project().encode()).hexdigest())
    assert {each["path"] for each in cli_json("ls")["sessions"]} == {str(log), str(next(iter(elsewhere)))}
    assert "--session-file" in cli("resume", next(iter(elsewhere)), "--print").stdout
    cli("enable", "gemini", "--yes")
    cli("rm", log, "--yes")
    assert not any(map(os.path.exists, older)) and contents(elsewhere) == elsewhere


@pytest.mark.parametrize(
    ("agent", "variable", "usual", "moved"),
    [
        ("gemini", "GEMINI_CLI_HOME", ".gemini", "moved/.gemini"),
        ("qwen", "QWEN_RUNTIME_DIR", ".qwen", "moved"),
        ("pi", "PI_CODING_AGENT_DIR", ".pi/agent", "moved"),
        ("copilot", "COPILOT_HOME", ".copilot", "moved"),
    ],
)
def test_a_home_that_its_variable_has_moved_is_found_and_resumed_in(
    home, monkeypatch, agent, variable, usual, moved
):
    SESSIONS[agent]()
    os.renames(home / usual, home / moved)
    with monkeypatch.context() as patch:
        patch.setenv(variable, str(home / "moved"))
        watch = next(each for each in load_config(None).watches if each.profile.name == agent)
    configure({"profile": agent, "path": watch.path})
    assert f" {variable}={home / 'moved'} " in cli("resume", "walruses", "--print").stdout


def test_scan_names_each_once_and_a_bare_enable_takes_them_all():
    for write in SESSIONS.values():
        write()
    database = next(each for each in files_of_no_session() if each.suffix == ".db")
    folders = cli_json("scan")["folders"]
    assert [each["profile"] for each in folders] == [*SESSIONS, "generic"]
    assert ["30 days" in each["advice"] for each in folders[:4]] == [True, True, False, False]
    assert "database" in folders[4]["advice"] and str(database) in str(folders[4]["largest"])
    cli("enable", "--yes")
    assert {each.profile.name for each in load_config(None).watches if each.method == "vault"} == {*SESSIONS}


@every_agent
def test_a_configuration_from_before_its_profile_still_finds_its_sessions(agent):
    SESSIONS[agent]()
    configure({"profile": "zcode"})
    assert not cli("grep", "walruses").stderr and len(cli_json("ls")["sessions"]) == 1
    assert not cli("usage").stderr
    assert tokens() == [1, 100, 200, 7] and COMMANDS[agent][:9] in cli("resume", "walruses", "--print").stdout


def test_a_generic_watch_of_one_project_hides_nothing_and_counts_nothing_twice():
    log, _ = made.qwen_session()
    elsewhere = written(".qwen/projects/-other/chats", {f"{OTHER_ID}.jsonl": log.read_bytes()})
    made.pi_session(OTHER_ID[::-1])
    configure({"profile": "generic", "path": log.parent})
    assert said_in(ID) == said_in(OTHER_ID) != []
    paths = [each["path"] for folder in cli_json("scan")["folders"] for each in folder["largest"]]
    assert [paths.count(str(each)) for each in (log, *elsewhere)] == [1, 1]
    assert "take that watch out" in cli("enable", "--yes", expect=None).stderr
    assert [each.profile.name for each in load_config(None).watches if each.method == "vault"] == ["pi"]


@every_agent
@pytest.mark.parametrize("is_watched", [True, False])
def test_what_the_generic_profile_has_shrunk_is_read_and_restored_but_shrunk_no_more(home, agent, is_watched):
    log, data = next(iter(SESSIONS[agent]().items()))
    top = home / AGENTS[agent].home
    log.parent.rename(unknown := home / "unknown")
    with pytest.MonkeyPatch.context() as patch:  # Earlier releases did not know this agent.
        patch.setattr("rolloutd.log.sampling.resumes_from", lambda head: None)
        cli("compact", unknown / log.name, "--profile", "generic")
    unknown.rename(log.parent)
    if is_watched:
        configure({"profile": "generic", "path": AGENTS[agent].default_folder(), "recursive": True})
    assert len(log.read_bytes()) < len(data) and cli("cat", log).stdout_bytes == data
    assert [(each["path"], each["title"]) for each in cli_json("ls")["sessions"]] == [(str(log), QUESTION)]
    cli("restore", "--all")
    assert log.read_bytes() == data
    before = snapshot(top)
    cli("compact", "--idle-after", "0s")
    assert "only observes" in cli("compact", log, "--profile", "generic", expect=1).stderr
    assert snapshot(top) == before


@every_agent
@pytest.mark.parametrize("cut", [1, 2])
def test_a_log_that_loses_its_last_lines_is_whole_again_unless_the_agent_rewinds_so(agent, cut):
    log, whole = next(iter(SESSIONS[agent]().items()))
    cli("enable", agent, "--yes")
    cli("compact")
    log.write_bytes(shorter := b"".join(whole.splitlines(keepends=True)[:-cut]))
    for _ in ("before it is archived", "after"):
        (row,) = cli_json("ls")["sessions"]
        assert row["older_version"] == (agent == "copilot")
        assert len(cli_json("search", "walruses")["sessions"]) == 1
        cli("compact")
    log.unlink()
    cli("restore", row["id"])
    assert log.read_bytes() == (shorter if agent == "copilot" else whole)
    assert cli("cat", row["id"]).stdout_bytes.startswith(whole)

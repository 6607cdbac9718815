"""`cat`, `tail`, `show`, `grep` and the Python API, on every kind of session alike."""

import io
import json
import os
import pty
import subprocess
import sys

import pytest

import rolloutd
from tests.support import acts
from tests.support.acts import COMMAND, cli, json_lines
from tests.support.logs import (
    append,
    compact_json,
    conversation,
    message,
    request,
    snapshot,
    workload,
    write_log,
)

LINES = [*workload("zcode-messy", 20), b"\n", b"not json\r\n", b'{"short":1}\n', b"unfinished"]
DATA = b"".join(LINES)


@pytest.fixture(params=["never archived", "live", "rotated", "rotated mid-line", "archive only"])
def source(folder, request):
    source = folder / "model-io-sess_abc123.jsonl"
    cut = {"never archived": 0, "live": len(DATA) // 2, "rotated mid-line": len(DATA) // 2}.get(
        request.param, len(DATA)
    )
    write_log(source, DATA[:cut])
    if request.param == "live":
        acts.tail(acts.session_for(source))
    elif cut:
        cli("compact")
    append(source, DATA[cut:])
    if request.param == "archive only":
        source.unlink()
    before = snapshot(folder)
    yield source
    assert snapshot(folder) == before


def test_line_ranges_and_tails(source):
    ranges = {
        "1": (0, 1),
        "13": (12, 13),
        "9:14": (8, 14),
        "21:": (20, None),
        ":3": (0, 3),
        "24": (23, 24),
        "25:99": (0, 0),
    }
    for text, (start, stop) in ranges.items():
        assert cli("cat", "abc1", "--lines", text).stdout_bytes == b"".join(LINES[start:stop])
    for count in (0, 1, 2, 5, 14, 15, 24, 99):
        assert cli("tail", source, "-n", count).stdout_bytes == b"".join(LINES[max(0, 24 - count) :])


def test_the_python_api_is_an_ordinary_binary_file(source):
    with rolloutd.open(source) as log:
        assert list(log) == LINES and log.tell() == len(DATA) and not log.writable()
        for offset in (0, 1, len(DATA) // 2 - 5, len(DATA) - 3):
            assert log.seek(offset) == offset and log.read(70_000) == DATA[offset : offset + 70_000]
        log.seek(-10, os.SEEK_END)
        assert log.read() == b"unfinished"
        log.seek(0)
        assert json.loads(io.TextIOWrapper(log, encoding="utf-8").readline()) == json.loads(LINES[0])
    assert [rolloutd.line(str(source), n) for n in (1, 12, 24, -1, -24)] == [
        LINES[n] for n in (0, 11, 23, -1, 0)
    ]
    for number in (0, 25, -25):
        with pytest.raises(IndexError):
            rolloutd.line(source, number)
    with pytest.raises(FileNotFoundError):
        rolloutd.open(source.with_name("other.jsonl"))


def test_show_gives_each_message_once_with_usage(source):
    records = [json.loads(line) for line in LINES[:20]]
    shown = json_lines("show", source)
    answers = [
        (each["line"], each["thinking"], each["usage"]) for each in shown if each["role"] == "assistant"
    ]
    assert answers == [
        (n, r["response"]["reasoningText"], r["response"]["usage"])
        for n, r in enumerate(records, 1)
        if "response" in r
    ]
    said = {
        each["content"]
        for record in records
        for each in record["request"]["messages"]
        if each["role"] != "assistant"
    }
    assert sorted(each["text"] for each in shown if each["role"] in ("user", "tool")) == sorted(said)
    folded, full = cli("show", source).stdout, cli("show", source, "--full").stdout
    result = max((each["text"] for each in shown if each["role"] == "tool"), key=len)
    assert "→ Tool" in folded and "cache read" in folded and f"({len(result):,} characters)" in folded
    ending = " ".join(result.split()[-12:])
    assert ending in " ".join(full.split()) and ending not in " ".join(folded.split())


def test_grep_gives_each_match_once_where_it_first_appears(source):
    call = json.loads(LINES[3])["response"]["toolCalls"][0]["id"]
    for arguments in ([call], ["-F", "-i", call.upper()], [call[:-2] + "[0-9a-f]{2}"]):
        assert [(hit["line"], hit["match"]) for hit in json_lines("grep", *arguments)] == [(4, call)]
    assert cli("grep", "not json", source).stdout == "sess_abc123:22: not json\n"
    cli("grep", "nowhere to be found", expect=1)
    assert "-F" in cli("grep", "(", expect=2).stderr


def test_a_user_who_says_the_same_twice_is_shown_twice(folder):
    again = {"role": "user", "content": "go on"}
    talk = [again, message(1), again, message(3), again]
    write_log(folder / "model-io-a.jsonl", [request(n, talk[: 2 * n + 1]) for n in range(3)])
    assert [each["text"] for each in json_lines("show", "a")] == [
        "go on",
        "answer 0",
        "go on",
        "answer 1",
        "go on",
        "answer 2",
    ]


def test_show_reads_other_agents_transcripts(home):
    text = [{"type": "text", "text": "hello"}]
    logs = {
        ".claude/projects/p/one.jsonl": {"parentUuid": None, "message": {"role": "user", "content": text}},
        ".codex/sessions/2026/rollout-two.jsonl": {
            "payload": {"type": "message", "role": "user", "content": text}
        },
        ".pi-desktop/sessions/three.jsonl": {"type": "message", "role": "user", "blocks": text},
    }
    for path, record in logs.items():
        write_log(home / path, compact_json(record) + b"\n")
    for name in ("one", "two", "three"):
        assert [(each["role"], each["text"]) for each in json_lines("show", name)] == [("user", "hello")]


def test_grep_finds_text_however_json_escaped_it(folder):
    text = 'Ärger "你好" <b>'
    spellings = [
        compact_json([text]),
        json.dumps([text]).encode(),
        compact_json([text]).replace(b"<", b"\\u003c").replace(b">", b"\\u003e"),
    ]
    write_log(folder / "model-io-a.jsonl", [each + b"\n" for each in spellings])
    assert [hit["line"] for hit in json_lines("grep", text)] == [1, 2, 3]
    assert [hit["line"] for hit in json_lines("grep", "-i", "äRGER")] == [1, 2, 3]


def test_tail_follows_across_rotations_and_resets(folder):
    source, lines = folder / "model-io-a.jsonl", conversation(24)
    write_log(source, lines[:10])
    with subprocess.Popen(
        [*COMMAND, "tail", "-n", "1", "-f", source], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as following:
        try:
            assert following.stdout.readline() == lines[9]
            for number, line in enumerate(lines[10:], 10):
                source.write_bytes(line) if number in (16, 21) else append(source, line)
                if number % 3 == 0:
                    cli("compact", source)
                assert following.stdout.readline() == line
        finally:
            following.terminate()


def test_a_closed_pipe_is_no_error(folder):
    write_log(folder / "model-io-a.jsonl", LINES)
    for command in (["cat", "a"], ["show", "a", "--full"], ["grep", "e"]):
        with subprocess.Popen([*COMMAND, *command], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as reader:
            reader.stdout.read(10)
            reader.stdout.close()
            assert reader.stderr.read() == b"" and reader.wait(60) == 141


def on_a_terminal(*arguments, **environment):
    ours, theirs = pty.openpty()
    child = subprocess.Popen(
        [*COMMAND, *arguments], stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"} | environment
    )
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        chunks = []
        try:
            while chunk := terminal.read(65536):
                chunks.append(chunk)
        except OSError:  # how Linux says that the other end has closed
            pass
    child.wait(60)
    return b"".join(chunks).decode()


def test_control_characters_never_reach_a_terminal(folder):
    nasty = "evil\x1b]0;owned\x07\x9b\u202e"
    write_log(
        folder / f"model-io-{nasty}.jsonl", [request(0, [{"role": "user", "content": nasty}]), nasty.encode()]
    )
    for command in (
        ["ls"],
        ["scan"],
        ["cat", "evil"],
        ["show", "evil"],
        ["grep", "owned"],
        ["ls", "--json"],
        ["cat", nasty * 2],
    ):
        shown = on_a_terminal(*command, NO_COLOR="1")
        assert "owned" in shown and not set(shown) & set("\x1b\x07\x9b\u202e"), command
    assert "\x1b[1m" in on_a_terminal("ls")
    assert "Compacting" in on_a_terminal("compact")


def test_an_ambiguous_session_lists_its_candidates(folder):
    for name in ("abc", "abcd", "abce"):
        write_log(folder / f"model-io-{name}.jsonl", name.encode())
    error = cli("cat", "ab", expect=2).stderr
    assert all(f"model-io-{name}.jsonl" in error for name in ("abc", "abcd", "abce"))
    assert cli("cat", "abc").stdout == "abc"
    assert "rolloutd ls" in cli("cat", "zzz", expect=1).stderr
    for text in ("0", "5:2", "x", "1:2:3", "-1"):
        assert "10:20" in cli("cat", "abc", "--lines", text, expect=2).stderr


def test_importing_the_package_loads_nothing_else():
    code = (
        "import sys; before = set(sys.modules); import rolloutd; "
        "print(sorted(set(sys.modules) - before - {'__future__'}))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "['rolloutd']"

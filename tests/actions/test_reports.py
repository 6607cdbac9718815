"""`scan`, `ls`, `doctor`, `demo` and the command line's manners."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from rich.cells import cell_len

from rolloutd.cli import cli as group
from rolloutd.log.reading.reader import History
from tests.support import acts
from tests.support.acts import archive_of, cli, cli_json
from tests.support.daemon import configure
from tests.support.logs import DAY, compact_json, conversation, request, write_log

ROOT = Path(__file__).parents[2]


def test_ls_gives_titles_totals_and_columns_that_line_up(folder):
    titled = json.loads(request(1, [{"role": "user", "content": "Name this"}], source="session_title"))
    titled["response"]["text"] = "Fix the login"
    one = write_log(
        folder / "model-io-会话.jsonl",
        [request(0, [{"role": "user", "content": "修复\n登录"}])],
        idle_for=DAY,
    )
    two = write_log(
        folder / "model-io-two.jsonl", [*conversation(1), compact_json(titled) + b"\n", *conversation(20, 2)]
    )
    for state in ("raw", "lean"):
        report = cli_json("ls")
        assert [(each["title"], each["lines"]) for each in report["sessions"]] == [
            ("Fix the login", 20),
            ("修复 登录", 1),
        ]
        assert report["sessions"][0]["state"] == state and report["totals"]["history_size"] == len(one) + len(
            two
        )
        cli("compact")
    rows = cli("ls", "--sort", "size", "--reverse").stdout.splitlines()
    assert (
        len(
            {
                cell_len(row[: row.index(title)])
                for row, title in zip(rows, ("TITLE", "修复", "Fix"), strict=False)
            }
        )
        == 1
    )


def test_doctor_finds_each_fault_with_a_remedy(folder):
    source = folder / "model-io-a.jsonl"
    write_log(source, conversation(20))
    cli("compact")
    findings = [each["finding"] for each in cli_json("doctor")["checks"]]
    assert "atomic exchange works" in findings and any("leases" in each for each in findings)
    data = bytearray(archive_of(source).read_bytes())
    data[400] ^= 1
    archive_of(source).write_bytes(data)
    (folder / ".rolloutd-1.new").touch()
    (folder / ".rolloutd-2.swap").touch()
    faults = [each for each in cli_json("doctor", expect=1)["checks"] if each["level"] != "ok"]
    assert {Path(each["subject"]).name for each in faults} >= {
        source.name,
        ".rolloutd-1.new",
        ".rolloutd-2.swap",
        "service",
        "socket",
    }
    assert all(each["remedy"] for each in faults)
    assert "healable" in cli("compact", expect=1).stderr
    assert not (folder / ".rolloutd-1.new").exists() and (folder / ".rolloutd-2.swap").exists()
    configure({"path": folder, "max_aeg": "1d"})
    assert "max_age" in cli("doctor", expect=2).stdout


def test_the_demo_replays_exactly_and_cleans_up(home):
    temporary = Path(os.environ["ROLLOUTD_SOCKET"]).parents[1]
    result = acts.process("demo", "--requests", 30, env=os.environ | {"TMPDIR": str(temporary)})
    assert result.returncode == 0 and b"The replay is exact" in result.stdout, result.stderr
    assert b"five centimes" in result.stdout and b"&& claude --resume 3f2a61c0" in result.stdout
    assert list(temporary.iterdir()) == list(home.iterdir()) == []


def test_every_command_has_an_example_and_is_documented():
    manual, overview = (ROOT / "docs/commands.md").read_text(), cli("--help").stdout
    for name in group.list_commands(None):
        text = cli(name, "--help").stdout
        assert "Example" in text and re.search(rf" {name}\b", overview) and f"`{name}" in manual
        assert all(flag in manual for flag in re.findall(r"^  (?:-\w, )?(--[a-z-]+)", text, re.MULTILINE)), (
            name
        )


def test_every_json_field_is_documented(folder):
    write_log(folder / "model-io-a.jsonl", conversation(20), idle_for=9 * DAY)
    write_log(folder / "model-io-b.jsonl", conversation(20))
    reports = [cli_json(name) for name in ("scan", "compact", "ls", "verify", "doctor")]
    reports += [
        acts.json_lines("grep", "answer"),
        [each | {"usage": None} for each in acts.json_lines("show", "a")],
    ]
    reports += [
        cli_json("prune", "--older-than", "1d", "--keep-last", 1, "--yes"),
        cli_json("ls", "--deleted"),
    ]
    manual = (ROOT / "docs/json.md").read_text()
    assert {key for key in re.findall(r'"(\w+)": ', json.dumps(reports)) if f"`{key}`" not in manual} == set()


def test_the_shell_completes_session_ids(folder):
    write_log(folder / "model-io-sess_abc.jsonl", b"")
    assert "_ROLLOUTD_COMPLETE" in cli("completion", "zsh").stdout
    asked = {"_ROLLOUTD_COMPLETE": "bash_complete", "COMP_WORDS": "rolloutd cat se", "COMP_CWORD": "2"}
    assert acts.process(env=os.environ | asked).stdout.split() == [b"plain,sess_abc"]


def test_windows_is_told_so_without_a_traceback():
    code = "import sys; sys.platform = 'win32'; from rolloutd.__main__ import main; main()"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (
        result.returncode == 1
        and "Windows is not supported" in result.stderr
        and "Traceback" not in result.stderr
    )


def test_doctor_notices_a_watch_that_can_never_match(home, folder):
    write_log(folder / "model-io-a.jsonl", conversation(2))
    configure({"path": home / ".zcode", "profile": "zcode"})
    assert "No file here matches" in cli("doctor").stdout
    configure({"path": folder / "model-io-a.jsonl", "profile": "zcode"})
    assert "this is a file" in cli("doctor", expect=1).stdout


def test_listing_a_compacted_zcode_folder_replays_no_line(folder, monkeypatch):
    write_log(folder / "model-io-a.jsonl", conversation(12))
    cli("compact")
    monkeypatch.delattr(History, "chunks")
    assert [each["lines"] for each in cli_json("ls", folder)["sessions"]] == [12]

import json
import os
import random
import string
import subprocess
import sys

import pytest

from tests.support.acts import COMMAND, cli, cli_json, history
from tests.support.agent_homes import claude_says, jsonl
from tests.support.logs import DAY, conversation, snapshot, write_log
from tests.support.secrets import files_that_hold


def made_up(prefix, length, seed):
    return prefix + "".join(random.Random(seed).choices(string.ascii_letters, k=length))


HUGGING_FACE, LOGIN = made_up("hf_", 34, 1), made_up("sk-ant-" + "oat01-", 95, 2)


@pytest.fixture
def transcript(home):
    call = {"type": "tool_use", "name": "Bash", "input": {"command": f"export HF_TOKEN={HUGGING_FACE}"}}
    lines = jsonl(claude_says("user", f"log in with {LOGIN}", "u"), claude_says("assistant", [call], "a"))
    write_log(path := home / ".claude/projects/app/c1.jsonl", lines)
    return path


def test_it_lists_them_masked_and_takes_them_out_only_when_told(home, folder, transcript):
    lines = [line.replace(b"message 7", b"token %b " % HUGGING_FACE.encode()) for line in conversation(60)]
    write_log(log := folder / "model-io-a.jsonl", lines, DAY)
    cli("compact")
    before = snapshot(home)
    listed, report = cli("redact", "--find").output, cli_json("redact", "--find")
    assert [(each["kind"][:6], len(each["sessions"])) for each in report["findings"]] == [
        ("Claude", 1),
        ("Huggin", 2),
    ]
    assert not any(each[8:20] in listed + str(report) for each in (LOGIN, HUGGING_FACE))
    assert "2 likely secrets in 2 sessions" in listed and snapshot(home) == before
    cli("redact", "--find", "--yes")
    assert files_that_hold(LOGIN.encode()) == files_that_hold(HUGGING_FACE.encode()) == []
    assert history(log) == b"".join(lines).replace(HUGGING_FACE.encode(), b"REDACTED".ljust(37, b"*"))
    assert "Found no likely secret" in cli("redact", "--find").output


def test_at_a_terminal_it_asks_which(transcript):
    ours, theirs = os.openpty()
    os.write(ours, b"7\n2\ny\n")
    done = subprocess.run([*COMMAND, "redact", "--find"], stdin=theirs, capture_output=True, timeout=120)
    os.close(ours)
    os.close(theirs)
    assert (
        done.returncode == 0
        and LOGIN in transcript.read_text()
        and HUGGING_FACE not in transcript.read_text()
    )


@pytest.mark.parametrize("form", [["--full"], ["--markdown"], ["--json"]])
def test_show_masks_them_in_every_form(transcript, form):
    output = cli("show", "c1", "--redact", *form).output
    assert LOGIN[:20] not in output and HUGGING_FACE not in output and "HF_TOKEN=REDACTED*" in output
    assert LOGIN in transcript.read_text()


def test_an_export_masks_them_unless_the_exact_text_is_asked_for(transcript):
    result = cli("show", "c1", "--markdown")
    assert "masked likely secrets in 2 messages" in result.stderr and HUGGING_FACE not in result.output
    assert HUGGING_FACE in cli("show", "c1", "--markdown", "--no-redact").stdout
    write_log(transcript, jsonl(claude_says("user", "nothing to hide", "u")))
    assert cli("show", "c1", "--markdown").stderr == ""


def test_without_the_extra_only_a_known_secret_can_be_redacted(transcript, monkeypatch):
    monkeypatch.setitem(sys.modules, "kingfisher_sdk", None)
    for arguments in (["redact", "--find"], ["show", "c1", "--redact"]):
        result = cli(*arguments, expect=1)
        assert ".[secrets]" in result.stderr and result.stdout == ""
    assert "not checked for secrets" in cli("show", "c1", "--markdown").stderr
    assert (
        json.loads(cli("redact", "--secrets-from", "-", "--yes", "--json", input=LOGIN).stdout)["left"] == []
    )

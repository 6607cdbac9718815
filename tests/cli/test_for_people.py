"""Output that fits a person, and errors that name their cause."""

import errno
import os
import re

import pytest

from rolloutd.stores.native import write as native
from rolloutd.zstd import zstd
from tests.support.acts import cli, cli_json, process
from tests.support.agent_homes import claude_says, claude_session, clean_up, jsonl, rollout
from tests.support.daemon import configure
from tests.support.faults import intercepted
from tests.support.logs import DAY, conversation, write_log
from tests.support.terminal import at_a_terminal

ID = "3f2a1111-2222-4333-8444-555566667777"


@pytest.mark.sweep
@pytest.mark.parametrize(
    "command", ["ls", "compact -n", "prune --before 1d -n", "usage", "grep message", "grep -l message"]
)
def test_a_terminal_gets_a_screenful_and_a_pipe_everything(folder, command):
    for number in range(40):
        write_log(folder / f"model-io-{number}.jsonl", conversation(number + 2, number), 2 * DAY + number)
    shown = at_a_terminal(*command.split())
    assert len(shown) <= 24 and any("more. --show-all" in line for line in shown)
    assert (
        len(at_a_terminal(*command.split(), "--show-all"))
        > 37
        <= len(cli(*command.split()).stdout.splitlines())
    )


def test_prune_shows_titles(folder):
    write_log(folder / "model-io-a.jsonl", conversation(2), 2 * DAY)
    command = ["prune", "--before", "1d", "--keep-last", "0", "--dry-run"]
    assert cli_json(*command)["actions"][0]["title"].startswith("message 0")
    assert "message 0" in cli(*command).stdout and "message 0" in "".join(at_a_terminal(*command))


def test_restore_ends_with_the_command_that_resumes(home):
    (project := home / "my app; ls").mkdir()
    write_log(
        transcript := next(iter(claude_session(ID))),
        jsonl(claude_says("user", "hi", "u") | {"cwd": str(project)}),
    )
    rollout(thread := "019a0000-0001-7000-8000-000000000001")
    for agent in ("claude-code", "codex"):
        cli("enable", agent, "--yes")
    cli("compact")
    clean_up(transcript)
    assert cli("restore", "3f2a").stdout.endswith(f"Next: cd '{project}' && claude --resume {ID}\n")
    assert cli("restore", "019a").stdout.endswith(f"Next: codex resume {thread}\n")


def test_every_name_in_a_table_is_accepted(home, tmp_path):
    for number in range(3):  # begun in the same minute, so their ids start alike
        rollout(f"019a0000-0001-7000-8000-00000000000{number}")
    used = jsonl(
        {"type": "message", "message": {"role": "user", "content": "question 1", "usage": {"input": 5}}}
    )
    write_log(home / f".pi/agent/sessions/app/2026-10-01_{ID}.jsonl", used)
    write_log(tmp_path / "traces" / f"{'long-name-' * 9}.jsonl", used)
    for command in (
        ["ls"],
        ["ls", str(tmp_path / "traces")],
        ["usage"],
        ["grep", "-l", "question 1 of .*002"],
    ):
        rows = at_a_terminal(*command)
        names = [
            row.split()[0] for row in rows[1:] if re.search(r"\S  +\S", row) and not row.startswith("total")
        ]
        assert names and all(cli("show", name).stdout for name in names)


def test_titles_and_tool_names_stay_text_in_markdown(home):
    call = claude_says("assistant", [{"type": "tool_use", "name": "<img src=x> my_tool", "input": {}}], "u")
    write_log(
        next(iter(claude_session())), jsonl(call, {"type": "custom-title", "customTitle": "[a](b) <b>*c*"})
    )
    text = cli("show", "c1", "--markdown").stdout
    assert text.startswith(r"# \[a\](b) \<b\>\*c\*") and r"\<img src=x\> my_tool" in text


@pytest.mark.parametrize("command", ["compact", "restore"])
def test_a_full_disk_names_the_session(folder, tmp_path, command):
    def refuse(name, arguments):
        if name == "write":
            raise OSError(errno.ENOSPC, "No space left on device", str(arguments[0].path))

    write_log(source := folder / "model-io-a.jsonl", conversation(9))
    named = source if command == "compact" else tmp_path / "copy"
    with intercepted(refuse):
        said = cli(command, source, *([] if named == source else ["-o", named]), expect=1).stderr
    assert f"{named}: No space" in said and ".rolloutd-" not in said


@pytest.mark.parametrize("error", [MemoryError(), zstd.ZstdError("Allocation error : not enough memory")])
def test_a_lack_of_memory_is_called_that(monkeypatch, error):
    def fail(*_):
        raise error

    path, data = rollout()
    monkeypatch.setattr(native, "compress", fail)
    assert f"{path}: Out of memory" in cli("compact", "--method", "native", expect=1).stderr
    assert path.read_bytes() == data


@pytest.mark.parametrize("command", [["run"], ["mount", "anywhere"]])
def test_a_bad_configuration_gives_launchd_no_cause_to_restart(command):
    configure({"profile": "unheard of"})
    result = process(*command, env=os.environ | {"ROLLOUTD_LAUNCHD": "1"})
    assert (result.returncode, process(*command).returncode) == (0, 2) and b"unheard of" in result.stderr


def test_uninstall_does_not_claim_to_have_stopped_what_it_could_not_reach(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    cli("service", "install", expect=1)
    result = cli("service", "uninstall")
    assert "Stopped" not in result.stdout and "may still be running" in result.stderr

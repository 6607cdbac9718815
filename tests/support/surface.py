"""Lists what programs can depend on, by running the command. `python -m tests.support.surface` prints it."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from tests.support.logs import DAY, conversation, write_log
from tests.support.transcripts import TRANSCRIPT
from tests.support.waiting import eventually

COMMAND = [sys.executable, "-P", "-m", "rolloutd"]
AS_THE_AGENT_WROTE_IT = ("usage", "input")
JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}


def flags(command, path="rolloutd"):
    """Every command, argument, flag and choice."""
    yield path
    for parameter in command.params:
        spellings = parameter.opts if isinstance(parameter, click.Option) else [parameter.name.upper()]
        takes = "" if getattr(parameter, "is_flag", False) else "="
        for spelling in spellings:
            yield f"{path} {spelling}{takes}"
            yield from (f"{path} {spelling}={each}" for each in getattr(parameter.type, "choices", ()))
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from flags(command.get_command(None, name), f"{path} {name}")


def fields(value, path):
    """Every field, and the type of each that is not null."""
    yield path
    if value is not None:
        yield f"{path}: {JSON_TYPES[type(value)]}"
    if isinstance(value, dict) and not path.endswith(AS_THE_AGENT_WROTE_IT):
        for key, each in value.items():
            yield from fields(each, f"{path}.{key}")
    elif isinstance(value, list):
        for each in value:
            yield from fields(each, f"{path}[]")


def report(name, *arguments):
    result = subprocess.run([*COMMAND, name, *arguments, "--json"], capture_output=True, timeout=120)
    one_a_line = name in ("show", "grep")
    for text in result.stdout.splitlines() if one_a_line else [result.stdout]:
        yield from fields(json.loads(text), name)
    yield f"{' '.join([name, *arguments])} exits {result.returncode}"


def exit_code(*arguments):
    result = subprocess.run(
        [*COMMAND, *arguments], capture_output=True, stdin=subprocess.DEVNULL, timeout=120
    )
    return f"{' '.join(arguments)} exits {result.returncode}"


def reply_to(request):
    with socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(os.environ["ROLLOUTD_SOCKET"]):
            return None
        connection.sendall(request + b"\n")
        return json.loads(connection.makefile("rb").readline())


def socket_replies():
    with subprocess.Popen([*COMMAND, "run"], stderr=subprocess.DEVNULL) as daemon:
        try:
            status = b'{"command": "status"}'
            eventually(lambda: (now := reply_to(status)) and all(each["scanned"] for each in now["folders"]))
            yield from report("status")
            yield from report("scan")
            for command in ("ping", "status", "reload", "nonsense"):
                yield from fields(reply_to(json.dumps({"command": command}).encode()), f"socket {command}")
            for request in (b"nonsense", b'{"command": "nonsense"}', b"x" * 17_000):
                yield f"socket refuses with {reply_to(request)['code']}"
            Path(os.environ["ROLLOUTD_CONFIG"]).write_text("nonsense")
            yield "socket refuses with " + reply_to(b'{"command": "reload"}')["code"]
        finally:
            daemon.terminate()


def behaviour(home):
    """The JSON fields, socket replies and exit codes, in a home that this fills."""
    folder, config = home / ".zcode/cli/rollout", home / "config.toml"
    config.touch()
    os.environ["ROLLOUTD_CONFIG"] = str(config)
    calling = conversation(20)[-1].replace(b'"usage"', b'"toolCalls":[{"name":"Read","input":{}}],"usage"')
    write_log(folder / "model-io-old.jsonl", conversation(20), idle_for=9 * DAY)
    write_log(folder / "model-io-new.jsonl", [*conversation(19), calling])
    write_log(home / ".pi-desktop/sessions/pictures.jsonl", TRANSCRIPT)
    for arguments in (
        "scan",
        "compact --dry-run",
        "compact",
        "ls",
        "show new",
        "grep answer",
        "verify",
        "doctor",
        "offload pictures --dry-run",
        "prune --older-than 1d --keep-last 1 --yes",
        "ls --deleted",
        "prune --max-size 1B --yes",
        "status",
    ):
        yield from report(*arguments.split())
    for arguments in ("cat new", "cat missing", "cat new --lines 0", "grep absent", "grep (", "reload"):
        yield exit_code(*arguments.split())
    write_log(folder / "model-io-bad.jsonl.delta.zst", b"rubbish")
    for arguments in ("ls", "verify", "compact"):
        yield from (f"with damage, {each}" for each in report(arguments))
    yield from socket_replies()
    yield exit_code("ls")


def surface(home):
    from rolloutd.cli import cli

    return sorted({*flags(cli), *behaviour(home)})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        os.environ.update(HOME=temporary, ROLLOUTD_SOCKET=f"{temporary}/s")
        print("\n".join(surface(Path(temporary))))

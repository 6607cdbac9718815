"""The socket's protocol: one JSON object a line, each way. No I/O. docs/service.md is the contract."""

from collections.abc import Callable, Mapping
from typing import Any

from rolloutd.errors import ConfigError
from rolloutd.jsonline import load_object
from rolloutd.text import to_json

LONGEST_REQUEST = 16 << 10

Commands = Mapping[str, Callable[[], dict[str, Any]]]


def refusal(code: str, error: str) -> bytes:
    return to_json({"ok": False, "code": code, "error": error}).encode() + b"\n"


def answer(line: bytes, commands: Commands) -> bytes:
    command = (load_object(line, exact=False) or {}).get("command")
    if not isinstance(command, str):
        return refusal("bad_request", 'Send one JSON object a line, like {"command": "status"}.')
    if command not in commands:
        return refusal("unknown_command", f"The commands are: {', '.join(commands)}.")
    try:
        return to_json({"ok": True} | commands[command]()).encode() + b"\n"
    except ConfigError as error:
        return refusal("bad_config", f"{error} The daemon keeps its old configuration.")

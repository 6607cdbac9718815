"""Tells what a person typed from what the agent put into the conversation in their name. No I/O."""

import re
from collections.abc import Iterable

from rolloutd.agents.conversation.messages import Message
from rolloutd.jsonline import as_text, glance

# Agents wrap it in tags such as <system-reminder>, which HTML does not have. OpenClaw starts with the time.
_WRAPPED = re.compile(
    r"\s*(?:\[image\]|\[\w{3} \d{4}-[^\]]{,30}\]|"
    r"<([a-zA-Z]+(?:[-_][a-zA-Z]+)+|INSTRUCTIONS|skill|image)\b[^<>]*>.*?(?:</\1>|\Z))",
    re.DOTALL,
)
_OPENINGS = (
    "# AGENTS.md instructions",
    "Caveat: The messages below",
    "[Request interrupted",
    "[OpenClaw heartbeat",
    "[Subagent Context]",
    "This session is being continued",
)
_AFTER_EDITOR_CONTEXT = re.compile(r"^## My request(?: for Codex)?:", re.MULTILINE)
_COMMAND = re.compile(r"<command-(?:name|args)>([^<]*)")


def typed_in(text: str) -> str:
    text, at = _AFTER_EDITOR_CONTEXT.split(text)[-1], 0
    while match := _WRAPPED.match(text, at):
        at = match.end()
    rest = text[at:].strip()
    return "" if rest.startswith(_OPENINGS) or rest in ("Warmup", "quota") else rest


def given_name(lines: list[bytes]) -> str:
    """The latest that a user has given a session of pi's."""
    named = (glance(line) for line in reversed(lines) if line.startswith(b'{"type":"session_info"'))
    return next(filter(None, (as_text(each.get("name")).strip() for each in named)), "")


def first_prompt(messages: Iterable[Message]) -> str:
    """Failing that, a subagent's task, or a slash command with no arguments."""
    task = command = ""
    for message in messages:
        if message.role == "user":
            words = " ".join(_COMMAND.findall(message.text)).split()
            typed = typed_in(message.text) or (" ".join(words) if len(words) > 1 else "")
            if typed and not message.is_aside:
                return typed
            task, command = task or typed, command or "".join(words)
    return task or command

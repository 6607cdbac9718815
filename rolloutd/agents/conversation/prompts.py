"""Tells what a person typed from what the agent put into the conversation in their name."""

import re
from collections.abc import Iterable, Iterator
from itertools import tee

from rolloutd.agents.conversation.messages import Message

# Agents wrap what they add in tags such as <system-reminder>, which HTML does not have. OpenClaw starts a
# prompt with the time.
_WRAPPED = re.compile(
    r"\s*(?:\[image\]|\[\w{3} \d{4}-[^\]]{,30}\]|"
    r"<([a-zA-Z]+(?:[-_][a-zA-Z]+)+|INSTRUCTIONS|skill|image)\b[^<>]*>.*?(?:</\1>|\Z))",
    re.DOTALL,
)
_OPENINGS = (
    "# AGENTS.md instructions",
    "Caveat: The messages below",
    "Commands are in the form `/",
    "Unknown skill: ",
    "Unknown slash command: ",
    "[Request interrupted",
    "[OpenClaw heartbeat",
    "[Subagent Context]",
    "This session is being continued",
    "Another language model started to solve this problem",
)
_AFTER_EDITOR_CONTEXT = re.compile(r"^## My request(?: for Codex)?:", re.MULTILINE)
_COMMAND = re.compile(r"<command-(?:name|args)>(.*?)</command-", re.DOTALL)
_SLASH_COMMAND = re.compile(r"/[\w:-]+(?=\s|$)")
_SHELL = re.compile(
    r"\s*<(?:bash-input|user_shell_command>\s*<command)>\s*(.*?)\s*</(?:bash-input|command)>", re.DOTALL
)
# A prompt that is only one of these says nothing about its session.
_SMALL_TALK = re.compile(
    r"(?i)\W*((hi|hello|hey)( there)?|你好|test|stop|logout|"
    r"ok(ay)?|yes|y|no|go|continue|resume|exit|quit|q|clear|ls|\w)?\W*"
)


def typed_in(text: str) -> str:
    """Return the part of a user's message that they typed: a prompt, a slash command or a shell command."""
    if shell := _SHELL.match(text):
        return f"!{shell[1]}"
    prompt, at = _AFTER_EDITOR_CONTEXT.split(text)[-1], 0
    while match := _WRAPPED.match(prompt, at):
        at = match.end()
    rest = prompt[at:].strip()
    if rest.startswith(_OPENINGS) or rest in ("Warmup", "quota"):
        return ""
    return rest or " ".join(_COMMAND.findall(text)).strip()


def real_prompts(messages: Iterable[Message]) -> Iterator[str]:
    """Yield what the user asked of the model, without greetings and commands that never reached it."""
    command = ""
    for message in (each for each in messages if not each.is_aside):
        if message.role == "assistant" and command and (message.tool_calls or any(message.tokens or ())):
            yield command
            command = ""
        elif message.role == "user" and (typed := typed_in(message.text)):
            command = typed if _SLASH_COMMAND.match(typed) else ""
            if not (command or typed.startswith("!") or _SMALL_TALK.fullmatch(typed)):
                yield typed


def first_prompt(messages: Iterable[Message]) -> str:
    """Return the user's first real words, or failing that whatever was typed first, or a subagent's task.

    A single word, or a command with no arguments, says little, so it yields to any later prompt.
    """
    (first_pass, seen), word = tee(messages), ""
    for prompt in real_prompts(first_pass):
        if not re.fullmatch(r"[!-~]+", prompt):
            return prompt
        word = word or prompt
    typed = (
        typed_in(each.text) for each in sorted(seen, key=lambda each: each.is_aside) if each.role == "user"
    )
    return word or next(filter(None, typed), "")

"""The secrets in what a user has pasted or saved: one a line, but a private key is one."""

import re

from rolloutd.errors import UsageError
from rolloutd.redaction.masks import SHORTEST
from rolloutd.redaction.redactor import Redactor

LONGEST, MOST = 16_384, 1000
MOST_BYTES = 1 << 20

_BLOCK = r"-----BEGIN [^\n]*-----\n.*?\n-----END [^\n]*-----"
_BODY_LINE = re.compile(r"^[A-Za-z0-9+/=]{16,}$", re.MULTILINE)


def is_inside_a_block(text: str) -> bool:
    return text.count("-----BEGIN ") > text.count("-----END ")


def secrets_in(data: bytes, where: str) -> list[str]:
    """An error never quotes one."""
    if len(data) > MOST_BYTES:
        raise UsageError(f"{where}: this is over 1 MiB. Give only the secrets, one a line.")
    try:
        text = "\n".join(line.strip() for line in re.split("\r\n?|\n", data.decode("utf-8-sig")))
    except UnicodeDecodeError as error:
        raise UsageError(f"{where}: byte {error.start} is not UTF-8. Save it as UTF-8.") from None
    if is_inside_a_block(text):
        raise UsageError(f"{where}: a key has its BEGIN line, but no END line. Give all of it.")
    found = list(re.finditer(f"{_BLOCK}|[^\n]+", text, re.DOTALL))
    if not found:
        raise UsageError(f"{where}: the secret is empty. Give one a line.")
    if len(found) > MOST:
        raise UsageError(f"{where}: it has over {MOST:,} secrets. Give fewer at a time.")
    for each in found:
        if reason := why_unfit(each[0]):
            line = text.count("\n", 0, each.start()) + 1
            raise UsageError(f"{where}: the secret on line {line} {reason}.")
    return list(dict.fromkeys(each[0] for each in found))


def why_unfit(secret: str) -> str:
    if len(secret) < SHORTEST:
        return f"is shorter than {SHORTEST} characters, so other text would match it too. Give more of it"
    if len(secret) > LONGEST:
        return f"is longer than {LONGEST:,} characters. Give it in shorter lines"
    redactor = Redactor([secret])
    if redactor.applied_to(secret) == secret:
        return "reads like one that is redacted already, or is all quotes and backslashes. Check it"
    return ""


def redactor_for(secrets: list[str]) -> Redactor:
    """A tool may print a key with its lines numbered or indented, so each of those counts on its own too."""
    lines = (line for each in secrets if "\n" in each for line in _BODY_LINE.findall(each))
    return Redactor(list(dict.fromkeys([*secrets, *lines])))

"""Finds likely secrets with Kingfisher's rules.

Only Kingfisher's `Scanner` is used, which is offline: checking a key takes a `Validator`, and none is made. A
hit may be overwritten everywhere and for good, so a doubtful one is dropped.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from rolloutd.errors import MissingExtraError

if TYPE_CHECKING:
    from kingfisher_sdk import Finding


_SHORTEST = 8
_LONGEST_PEM = 8192
_WINDOW = 65_536
_ESCAPE = re.compile(rb'(\\(?:\\{0,7}(?:[nrt"/]|u[0-9a-fA-F]{4})|\\))')
_PIECE = re.compile(rb"(?s).{1,65536}\\{0,8}[^\\]{0,5}")  # never ends inside an escape
_FULL_STOP = re.compile(rb'\.(?=[\s"])')
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")
_PUNCTUATION = b",()[]{}<>&|*!?#" + bytes(range(128, 256))
_TO_SPACES = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))

# These rules find what is public, or a whole document or URL around a secret.
_UNWANTED_RULE = re.compile(r"-id$|-pub(lic)?-|^gcp-(service|application)-|^mongodb-connection-")
_PASSWORD_RULES = ("generic-credential-uri", "curl-auth-user")
_PLACEHOLDER = re.compile(
    r"[a-z_.-]+|[A-Z_.-]+|[A-Z][a-z]+|\$\w+|[$%]?[{(<\[].*|.*(\$[{(]|\.\.\.|\*\*\*).*"
    r"|(?i:.*(password|example|changeme|your[_-]|xxxx).*)"
)
# The library has no rule for these, and Claude Code's users are the likeliest to have pasted one.
_CLAUDE_LOGIN = re.compile(rb"sk-ant-o[ar]t\d\d-[\w-]{60,}")
_AWS_LABEL = re.compile(rb"(?i)aws.?secret|secret.?access.?key")
_PEM = re.compile(r"(?s)-----BEGIN[ A-Z0-9]+PRIVATE KEY[ A-Z]*-----((?:(?!-----).)+)-{5,6}END[ A-Z0-9]+-----")
_PEM_BODY = re.compile(r"(?:\s*[A-Z][\w-]+: .*\n)*[A-Za-z0-9+/=\s]+")
_GUTTER = re.compile(r"(?m)^(?: *\d+(?:→|\t|[:|])[ \t]*|[ \t]+|-)")

_KINDS = {
    "aws-access-token": "AWS key id",
    "curl-auth-header": "Authorization header",
    "curl-auth-user": "Password in a command",
    "gcp-api-key": "Google API key",
    "generic-credential-uri": "Password in a URL",
}
_SPELLINGS = {
    each.lower(): each
    for each in ("API", "AWS", "DeepSeek", "GitHub", "GitLab", "JWT", "OAuth", "OpenAI", "PyPI", "URL", "npm")
} | {"huggingface": "Hugging Face", "pat": "token"}


class Likely(NamedTuple):
    kind: str
    value: str

    @property
    def masked(self) -> str:
        """Return a form of the secret that is safe to show.

        A long key shows only its ends, which is enough for its owner to recognise it. A value of under 32
        characters, as most passwords are, shows nothing.
        """
        return f"{self.value[:6]}…{self.value[-3:]}" if len(self.value) >= 32 else "…"


class Detector:
    def __init__(self) -> None:
        try:
            from kingfisher_sdk import Rules, Scanner
        except ImportError as error:
            raise MissingExtraError("Finding secrets", "secrets") from error
        # Compiling the rules takes seconds, so the library keeps them in the user's cache folder.
        # A key decoded from Base64 is not in the log as such, so it could not be overwritten.
        self._scan = Scanner(Rules(confidence="medium"), base64=False).scan

    def find(self, data: bytes) -> Iterator[Likely]:
        """Yield the likely secrets in `data`, which may be whole lines of a log, plain text or any bytes."""
        for window in _windows(_readable(data)):
            yield from self._find_in(window)

    def _find_in(self, text: bytes) -> Iterator[Likely]:
        yield from (Likely("Claude OAuth token", each.decode()) for each in _CLAUDE_LOGIN.findall(text))
        found = self._scan(text)
        # Most rules want a space or a quote after the key, which a sentence or a link does not give.
        spaced = _FULL_STOP.sub(b" ", text.translate(_TO_SPACES))
        starts = {_start(each) for each in found if _is_token(each)}
        found += [each for each in self._scan(spaced) if _is_token(each) and _start(each) not in starts]
        kinds: dict[str, str] = {}
        # A token that is also a URL's password goes by the token's name.
        for finding in sorted(found, key=lambda each: not _is_token(each)):
            for value in _values(finding, text):
                if len(value) >= _SHORTEST and "REDACTED" not in value and "\ufffd" not in value:
                    kinds.setdefault(value, _kind(finding))
        yield from (Likely(kind, value) for value, kind in kinds.items())


def _windows(text: bytes) -> Iterator[bytes]:
    """Yield the text in overlapping runs of whole lines, to be scanned one at a time.

    The time that the curl rules take grows with the square of their hits in one scan.
    """
    start = 0
    while (end := text.find(b"\n", start + _WINDOW)) >= 0:
        yield text[start : end + 1]
        start = text.find(b"\n", end - _LONGEST_PEM)
    yield text[start:]


def _readable(data: bytes) -> bytes:
    """Return the data as the scanner should see it, with JSON's escapes undone to any usual depth.

    Parsing each line would be slower, and would fail on a torn one.
    """
    if b"\\" in data:
        # This is done in pieces, since a list of every escape in a few MiB can take hundreds of MiB.
        data = b"".join(_unescaped(piece[0]) for piece in _PIECE.finditer(data))
    if b"\x1b" in data:
        data = _COLOUR.sub(b" ", data)
    # The scanner takes NULs or a leading byte order mark for UTF-16, and would then see no key.
    return b"\n" + data.replace(b"\0", b" ") + b"\n"


def _unescaped(piece: bytes) -> bytes:
    parts = _ESCAPE.split(piece)
    parts[1::2] = map(_character, parts[1::2])
    return b"".join(parts)


@lru_cache(maxsize=4096)
def _character(escape: bytes) -> bytes:
    character: str = json.loads(b'"\\%b"' % (escape.lstrip(b"\\") or b"\\"))
    # Half a surrogate pair stays invalid, so a value with one is dropped rather than misreported.
    return character.encode(errors="surrogatepass")


def _rule(finding: "Finding") -> str:
    return finding.rule_id.removeprefix("betterleaks.").rstrip(".0123456789")


def _start(finding: "Finding") -> int:
    return finding.location["start_offset"]


def _is_token(finding: "Finding") -> bool:
    """Return whether the finding's rule knows the secret's shape, so that punctuation is no part of it."""
    return _rule(finding) not in (*_PASSWORD_RULES, "curl-auth-header", "private-key")


def _values(finding: "Finding", text: bytes) -> list[str]:
    rule, value, start = _rule(finding), finding.secret, _start(finding)
    if rule == "private-key":
        # The rule takes anything between two markers: other messages, and even the start of a real key.
        near = text[start : finding.location["end_offset"] + _LONGEST_PEM].decode(errors="replace")
        return [each for pem in _PEM.finditer(near) for each in _private_key(pem)]
    if rule == "aws-secret-access-key":
        # The library hides this rule, since it takes any 40 characters that follow "key".
        return [value] if _AWS_LABEL.search(text, max(start - 40, 0), start) else []
    if not finding.visible or _UNWANTED_RULE.search(rule):
        return []
    if rule == "curl-auth-user":
        value = value.partition(":")[2].strip("'\"")
    if not _is_token(finding) and _PLACEHOLDER.fullmatch(value):
        return []
    return [] if re.search(r"""[\s"']""", value) else [value]


def _private_key(pem: re.Match[str]) -> list[str]:
    body = _GUTTER.sub("", pem[1])
    if not _PEM_BODY.fullmatch(body) or not re.search(r"[A-Za-z0-9+/]{60}", body):
        return []
    if body == pem[1]:
        return [pem[0]]
    # With line numbers or an indent the key is nowhere in one piece, but each of its lines is.
    return [line.strip() for line in body.splitlines() if ":" not in line]


def _kind(finding: "Finding") -> str:
    if not finding.rule_id.startswith("betterleaks."):
        return finding.rule_name
    # These rules' names are whole sentences.
    rule = _rule(finding)
    first, *rest = rule.split("-")
    words = [_SPELLINGS.get(first, first.capitalize()), *(_SPELLINGS.get(each, each) for each in rest)]
    return _KINDS.get(rule, " ".join(words))

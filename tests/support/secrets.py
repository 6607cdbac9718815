"""Made-up secrets, the ways in which logs spell them, and a search that owes nothing to rolloutd's own."""

import json
import re
import subprocess
from pathlib import Path

from tests.support.acts import cli

SECRET = "hunter2-Zq8vN3xKp7Lw0Rt5"
AWKWARD = 'na/me"<Zq8vN3xKp7Lw0Rt5>\\é😀&x'
_BODY = "Zq8vN3xKp7Lw0Rt5AAAAbbbbCCCCdddd\nEEEEffffGGGG/hhh+IIIIjjjj\nxy=="
KEY = f"-----BEGIN TEST KEY-----\n{_BODY}\n-----END TEST KEY-----"
TOKEN = (
    "sk-ant-api03-" + "Zq8vN3xKp7Lw0Rt5Bm2Hy6Uc9Dj4Fs1Ge" * 2 + "Zq8vN3xKp7Lw0Rt5Bm2Hy6Uc9Dj" + "AA"
)  # The detector knows it.
CORE = b"Zq8vN3xKp7Lw0Rt5"  # which they all hold

ESCAPINGS = {
    "JavaScript": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "Python": lambda text: json.dumps(text)[1:-1],
    "Go": lambda text: re.sub(
        "[<>&]", lambda m: f"\\u{ord(m[0]):04x}", json.dumps(text, ensure_ascii=False)[1:-1]
    ),
    "PHP": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "every character": lambda text: "\\u" + text.encode("utf-16-be").hex(" ", 2).upper().replace(" ", "\\u"),
}


def spelled(secret, escapings):
    """As it stands in a line, under so many levels of JSON."""
    for name in escapings:
        secret = ESCAPINGS[name](secret)
    return secret.encode()


def redact(secret, *arguments, expect=0):
    return cli("redact", "--secrets-from", "-", "--yes", *arguments, input=secret, expect=expect)


def _unescaped(data):
    for _ in range(4):
        data = re.sub(rb"\\+u00([2-7][0-9a-fA-F])", lambda match: bytes([int(match[1], 16)]), data)
    return data


def files_that_hold(core=CORE, under=()):
    """Raw, and as stock zstd decompresses them. It also looks in lower case, as an index has its words."""
    found = []
    for path in (each for top in (Path.home(), *under) for each in top.rglob("*") if each.is_file()):
        data = path.read_bytes()
        if b"\x28\xb5\x2f\xfd" in data[:4]:
            data += subprocess.run(["zstd", "-dcq", "--long=31", path], capture_output=True).stdout
        if core.lower() in _unescaped(data).lower():
            found.append(path)
    return found

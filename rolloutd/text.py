"""Makes text from logs and file names safe to show, so that a terminal takes none of it for a command."""

import json
import os
import re
import shlex
import time
from pathlib import Path

# C0 and C1 controls, line separators, bidirectional overrides, and undecodable bytes (as surrogates).
_BEYOND_ASCII = "\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE = f"[\x00-\x1f{_BEYOND_ASCII}]"
_UNSAFE_IN_PARAGRAPHS = f"[\x00-\x08\x0b-\x1f{_BEYOND_ASCII}]"
_UNSAFE_IN_JSON = f"[{_BEYOND_ASCII}]"


def _escape(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def printable(value: object) -> str:
    """Return the value as one line of text, with every control character escaped."""
    text = str(value)
    return text if text.isprintable() else re.sub(_UNSAFE, _escape, text)


def printable_lines(text: str) -> str:
    """Return the text with every control character escaped, except for newlines and tabs."""
    return re.sub(_UNSAFE_IN_PARAGRAPHS, _escape, text)


def to_json(value: object, indent: int | None = None) -> str:
    """Encode a value as JSON that is valid UTF-8 and safe in a terminal, whatever its strings hold."""
    dumped = json.dumps(value, ensure_ascii=False, indent=indent, default=str)
    return re.sub(_UNSAFE_IN_JSON, lambda match: f"\\u{ord(match[0]):04x}", dumped)


def shorten(text: str, width: int) -> str:
    """Collapse white space and cut to `width` characters."""
    flat = " ".join(text[: width * 8].split())
    return flat if len(flat) <= width else flat[: width - 1] + "…"


def plural(count: int, noun: str) -> str:
    """Return the count followed by the noun in the right number, such as "1 log" or "1,200 logs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: list[str]) -> str:
    """Join names as a sentence would: "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def short_path(path: Path | str) -> str:
    """Return the path with `~` in place of the home folder.

    A listing calls this for every row, so it compares strings, which is quicker than comparing paths.
    """
    text, home = str(Path(path) if isinstance(path, str) else path), str(Path(os.path.expanduser("~")))
    return f"~{text.removeprefix(home)}" if text.startswith(f"{home}/") else text


def quoted(path: Path) -> str:
    """Return the path in a form that can be pasted into a shell, with `~` if it needs no quotes."""
    short = short_path(path)
    rest = short.removeprefix("~")
    return short if shlex.quote(rest) == rest else shlex.quote(str(path))


def shell_word(text: str) -> str:
    """Quote the text as one shell word, on one line.

    Text with a control character is written in the $'…' form of bash and zsh.
    """
    if printable(text) == text:
        return shlex.quote(text)
    return (
        "$'"
        + "".join(
            chr(each) if chr(each).isalnum() and each < 128 else f"\\x{each:02x}"
            for each in os.fsencode(text)
        )
        + "'"
    )


def local_time(moment: float) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
    except (OverflowError, OSError, ValueError):
        return "?"


def project_name(folder: str) -> str:
    """Return a short name for a project's folder, which may be a path of Windows or an agent's worktree."""
    project = re.sub(r"/\.\w+/worktrees/.*", "", folder.replace("\\", "/"))
    return shorten(project.rstrip("/").rpartition("/")[2], 14) or "-"

"""Text from logs and file names, as a terminal is given it."""

import sys
import unicodedata
from pathlib import Path

import pytest

from rolloutd.text import printable, quoted, short_path


def test_every_control_and_override_is_escaped_and_nothing_else():
    overrides = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
    for character in map(chr, range(sys.maxunicode + 1)):
        is_unsafe = unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") or character in overrides
        assert (printable(character) != character) == is_unsafe, hex(ord(character))


@pytest.mark.parametrize(
    ("home", "path", "shown"),
    [
        ("/home/a", "/home/a/logs/x.jsonl", "~/logs/x.jsonl"),
        ("/home/a/", "/home/a/logs/", "~/logs"),
        ("/home/a", "/home/a", "/home/a"),
        ("/home/a", "/home/ab/logs", "/home/ab/logs"),
        ("/home/b/../a", "/home/b/../a/logs", "~/logs"),
        ("/", "/var/logs", "/var/logs"),
    ],
)
def test_only_what_lies_in_the_home_gets_a_tilde(monkeypatch, home, path, shown):
    monkeypatch.setenv("HOME", home)
    assert short_path(path) == short_path(Path(path)) == shown


def test_a_path_that_needs_quotes_gets_no_tilde(monkeypatch):
    monkeypatch.setenv("HOME", "/home/a")
    assert quoted(Path("/home/a/logs")) == "~/logs"
    assert quoted(Path("/home/a/my logs")) == "'/home/a/my logs'"

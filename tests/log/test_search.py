import json
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rolloutd.catalog.paths import log_at
from rolloutd.search import matches as searching
from rolloutd.search.matches import Pattern, search
from tests.support import acts
from tests.support.logs import noise, workload, write_log


def hits(source, *arguments, **options):
    with log_at(source).history() as history:
        return [hit[:4] for hit in search(history, Pattern(*arguments, **options), set())]


def test_text_that_straddles_two_pieces_is_found(tmp_path):
    first, gap, last = (noise(seed, 40_000).encode() for seed in range(3))
    lines = [
        first + b"NEE" + gap + b"DLE" + last,
        first + b"NEEDLE" + last,
        first + b"NEEDLE" + last + b"NEE",
        first + b"NEEDLE" + last + b"NEEDLE",
    ]
    write_log(tmp_path / "log.jsonl", [line + b"\n" for line in lines])
    acts.rotate_fully(acts.session_for(tmp_path / "log.jsonl"))
    assert [line for line, *_ in hits(tmp_path / "log.jsonl", "NEEDLE")] == [2, 4]


def test_text_that_straddles_two_records_is_found(tmp_path):
    source = tmp_path / "log.jsonl"
    write_log(source, b"one\ntwo NEE")
    acts.tail(acts.session_for(source), to_end=True)
    write_log(source, b"one\ntwo NEEDLE\n")
    assert hits(source, "NEEDLE") == hits(source, "NE+DLE") == [(2, "two ", "NEEDLE", "")]


def test_skipping_what_was_copied_finds_what_a_full_search_finds(tmp_path):
    lines = workload("zcode-messy", 20)
    raw, archived = (Path(tempfile.mkdtemp(dir=tmp_path), "model-io-a.jsonl") for _ in range(2))
    text = write_log(raw, lines).decode()
    write_log(archived, lines)
    acts.rotate_fully(acts.session_for(archived))

    @settings(max_examples=25)
    @given(st.integers(0, len(text) - 30), st.integers(5, 25), st.booleans())
    def check(start, length, ignore_case):
        needle = text[start : start + length].split("\n")[0] or "usage"
        found = hits(archived, needle, fixed=True, ignore_case=ignore_case)
        assert found and found == hits(raw, needle, fixed=True, ignore_case=ignore_case)

    check()


SAID = [
    "ECONNRESET",
    "econnre\u017fet",
    "\u212aelvin KELVIN",
    'say "hi"\tthere',
    "C:\\new\\n",
    "a<b&c",
    "数据库 迁移",
    "ÉTÉ été",
]
EXPRESSIONS = [
    "[A-Z]+NRESET",
    "ECONN(RESET|REFUSED)",
    "(?i:econn)RESET",
    "(?i)econnreset",
    "reset|kelvin.",
    "(nothing)?hi",
    "(nothing){0,2}there",
    "nothing|.vin",
    "(?!nothing)été",
    r"\\\\new",
    r"数据.\s迁",
    r"u6570\\",
    "(?x) E CONN # note",
    r'hi\\"',
]


@pytest.mark.parametrize("ignore_case", [False, True])
def test_clues_never_hide_a_match(tmp_path, monkeypatch, ignore_case):
    source, lines = tmp_path / "log.jsonl", []
    encoded = [
        json.dumps({"t": each}, ensure_ascii=ascii_only) for each in SAID for ascii_only in (False, True)
    ]
    for line in [*map(str.encode, encoded), b'{"t": "a\\u003cb\\u0026c"}', b"caf\xe9 au lait"]:
        lines.append(line + b"\n")
        write_log(source, lines)
        acts.tail(acts.session_for(source), to_end=True)  # a record for each
    patterns = [*((each, False) for each in EXPRESSIONS), *((each, True) for each in [*SAID, "au lait"])]

    def everything():
        return [hits(source, each, fixed=fixed, ignore_case=ignore_case) for each, fixed in patterns]

    found = everything()
    for expression, each in zip(EXPRESSIONS, found, strict=False):
        flags = re.IGNORECASE if ignore_case else 0
        assert bool(each) == any(re.search(expression, text, flags) for text in [*SAID, "a<b&c"]), expression
    assert all(found[len(EXPRESSIONS) :])
    monkeypatch.setattr(searching, "clue_to_text", lambda *_: None)
    monkeypatch.setattr(searching, "clue_to_expression", lambda *_: None)
    assert found == everything()


def test_a_record_that_ends_or_starts_inside_a_line_is_never_passed_over(tmp_path):
    source, data = tmp_path / "log.jsonl", b""
    for more in (b"one\n", b"two\\n", b"NEEDLE\n", b"three NEE", b"DLE\n"):
        write_log(source, data := data + more)
        acts.tail(acts.session_for(source), to_end=True)
    assert hits(source, "NEEDLE") == [(2, "two\\n", "NEEDLE", ""), (3, "three ", "NEEDLE", "")]

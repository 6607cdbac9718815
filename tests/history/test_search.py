import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from rolloutd.history.search import Pattern, search
from rolloutd.stores import log_for
from tests.support import acts
from tests.support.logs import noise, workload, write_log


def hits(source, *arguments, **options):
    with log_for(source).history() as history:
        return list(search(history, Pattern(*arguments, **options), set()))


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
    assert [hit.line for hit in hits(tmp_path / "log.jsonl", "NEEDLE")] == [2, 4]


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

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rolloutd.actions.secrets import redactor_for, secrets_in, why_unfit
from rolloutd.archive.patching import patched
from rolloutd.errors import UsageError
from rolloutd.log import redactor as module
from rolloutd.log.redactor import Redactor
from tests.support.secrets import AWKWARD, CORE, ESCAPINGS, KEY, SECRET, spelled

texts = st.text(st.sampled_from('abnu0"\\/\n\té😀<'), max_size=6)


def redacted(data, *secrets):
    return patched(data, redactor_for(list(secrets)).patches_in([data]))


@given(texts, texts, texts, texts, st.lists(st.sampled_from(list(ESCAPINGS)), min_size=1, max_size=3))
def test_at_every_depth_the_json_stays_valid_and_only_the_secret_changes(
    before, start, end, after, escapings
):
    escapings[1:] = [each for each in escapings[1:] if each != "every character"]
    secret = start + CORE.decode() + end
    line = spelled(before + secret + after, escapings)
    result = redacted(line, secret)
    assert len(result) == len(line)
    text = result.decode()
    for _ in escapings:
        text = json.loads(f'"{text}"')
    assert text.startswith(before) and text.endswith(after)
    assert set(text[len(before) : len(text) - len(after)]) <= set('REDACT*"\\/\n\tbnu0')
    assert CORE.decode()[4:] not in text and redacted(result, secret) == result


def test_what_it_writes():
    assert redacted(b'{"a":"key=%b;"}' % SECRET.encode(), SECRET) == b'{"a":"key=REDACTED****************;"}'


@pytest.mark.parametrize("line", [rb'"x\nonsense-word"', rb'"\u00e9abcdefgh"'])
def test_a_secret_that_is_found_inside_an_escape_leaves_that_alone(line):
    result = redacted(line, "nonsense-word", "e9abcdefgh")
    assert json.loads(result)[0] == json.loads(line)[0] and b"sense" not in result and b"cdef" not in result


def test_secrets_that_overlap_or_hold_each_other_all_go():
    assert set(redacted(b"-abcdefghijklmnop-", "abcdefghij", "ghijklmnop", "bcdefghi")[1:-1]) <= set(
        b"REDACT*"
    )


@pytest.mark.parametrize("size", [1, 7, 1000, 5000])
def test_it_finds_the_same_wherever_the_stream_is_cut(monkeypatch, size):
    monkeypatch.setattr(module, "_SEARCHED_AT_ONCE", 1)
    data = b"".join(b"." * (n % 97) + spelled(AWKWARD, [name]) for n in range(300) for name in ESCAPINGS)
    redactor = Redactor([AWKWARD])
    patches = redactor.patches_in(data[at : at + size] for at in range(0, len(data), size))
    assert patches == redactor.patches_in([data]) and len(patches) == 1500


def test_a_key_goes_with_either_line_end_and_with_its_lines_numbered():
    numbered = "".join(f"{n}\t{line}\n" for n, line in enumerate(KEY.splitlines()))
    for text in (KEY, KEY.replace("\n", "\r\n"), numbered):
        for data in (text.encode(), json.dumps(text).encode()):
            result = redacted(data, KEY)
            assert CORE not in result and b"IIII" not in result and result.count(b"\n") == data.count(b"\n")


@pytest.mark.parametrize("saved", ["{}\n\n{}", "\ufeff{}\r\n{}\r\n", "  {} \r{}\t\n\n"])
def test_a_file_as_people_save_it(saved):
    text = saved.format(SECRET, KEY.replace("\n", "\r\n" if "\r" in saved else "\n"))
    assert secrets_in(text.encode(), "f") == [SECRET, KEY]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "is empty"),
        (b"long enough\nabc4567", "line 2 is shorter than 8"),
        (b"x" * 20_000, "longer than"),
        (b"x\n" * 600_000, "over 1 MiB"),
        (SECRET.encode("utf-16"), "not UTF-8"),
        (KEY[:60].encode(), "no END line"),
        (b"REDACTED****", "redacted already"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_refused(data, cause):
    with pytest.raises(UsageError, match=cause) as caught:
        secrets_in(data, "f")
    assert "abc4567" not in str(caught.value) and not why_unfit(SECRET)

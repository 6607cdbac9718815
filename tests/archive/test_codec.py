import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rolloutd.archive import frames, record
from rolloutd.archive.diff import count_newlines, diff, split_lines
from rolloutd.archive.encoder import Encoder
from rolloutd.archive.reader import fold
from tests.support.logs import noise, workload

blocks = st.builds(lambda seed, size: noise(seed, size).encode(), st.integers(0, 5), st.integers(0, 30_000))
fragments = st.one_of(blocks, st.binary(max_size=30), st.just("汉字🙂".encode() * 90), st.just(b"\0" * 5000))


@st.composite
def related_lines(draw):
    """Each line is the one before, or an earlier one, with pieces added, dropped or moved."""
    versions = [draw(st.lists(fragments, max_size=6))]
    for _ in range(draw(st.integers(0, 8))):
        parts = list(draw(st.sampled_from(versions[-3:])))
        at = draw(st.integers(0, len(parts)))
        parts[at : at + draw(st.integers(0, 1))] = draw(st.lists(fragments, max_size=2))
        versions.append(draw(st.permutations(parts)) if draw(st.integers(0, 5)) == 0 else parts)
    return b"\n".join(b"".join(parts) for parts in versions) + draw(st.sampled_from([b"", b"\n", b"\r\n"]))


def encode(lines):
    encoded = Encoder().encode(lines)
    return [record.parse(each.encoded, number) for number, each in enumerate(encoded)]


@settings(max_examples=150)
@given(related_lines())
def test_any_bytes_come_back_in_order_and_by_folding(data):
    records = encode(split_lines([data], 50_000))
    expanded = []
    for each in records:
        expanded.append(
            record.checked(each, record.expand(each, b"" if each.base is None else expanded[each.base]))
        )
        assert fold(each, records.__getitem__) == expanded[-1]
    assert b"".join(expanded) == data
    assert sum(each.lines for each in records) == data.count(b"\n")


@given(
    st.lists(st.binary(max_size=40) | st.just(b"a\n\n") | st.just("汉字".encode() * 9)), st.integers(8, 50)
)
def test_pieces_add_up_and_keep_within_the_limit(chunks, limit):
    pieces = list(split_lines(chunks, limit))
    assert b"".join(pieces) == b"".join(chunks)
    assert sum(map(count_newlines, chunks)) == b"".join(chunks).count(b"\n")
    assert all(0 < len(piece) <= limit and b"\n" not in piece[:-1] for piece in pieces)
    assert all(piece.endswith(b"\n") or len(piece) >= limit - 3 for piece in pieces[:-1])


def test_the_diff_finds_insertions_deletions_and_moves():
    a, b, c, new = (noise(seed, 40_000).encode() for seed in range(4))
    for line, novel in ((b"x" + a + new + b + c, len(new)), (b"x" + a + c, 0), (c + a + b, 0)):
        copies = diff(line, a + b + c)
        assert all(line[at : at + n] == (a + b + c)[start : start + n] for at, start, n in copies)
        assert len(line) - sum(copy.length for copy in copies) <= novel + 1


def test_interleaved_threads_each_find_their_own_base():
    threads = [noise(seed, 100_000).encode() for seed in range(5)]
    lines = [b"%d" % turn + thread + b"more" * turn + b"\n" for turn in range(6) for thread in threads]
    assert sum(len(each.text) for each in encode(lines)) < 5 * 100_000 + 2000


def test_a_growing_string_is_carried_from_line_to_line():
    lines = workload("magic-agent", 3000)
    assert sum(len(each.text) for each in encode(lines)) < sum(map(len, lines)) / 4


def test_a_chain_restarts_before_it_outweighs_its_line():
    lines = [noise(0, 40_000).encode() + noise(n, 10_000).encode() + b"\n" for n in range(1, 60)]
    weights = []
    for each in encode(lines):
        weights.append(0 if each.base is None else weights[each.base] + len(each.text))
    assert 50_000 < max(weights) <= 2 * 50_001 + 10_001


def test_a_growing_string_is_noticed_after_many_lines_without_one():
    plain = [noise(n, 2000).encode() + b"\n" for n in range(200)]
    growing = [b'%d "%b"}\n' % (n, noise(0, 20_000).encode()[: 2000 + 50 * n]) for n in range(300)]
    assert sum(len(each.text) for each in encode(plain + growing)) < sum(map(len, plain + growing[:30]))


@settings(max_examples=200)
@given(st.lists(st.binary(max_size=40), max_size=3), st.text('ab汉🙂\\"', min_size=1, max_size=9), st.data())
def test_growing_strings_come_back_whatever_stands_around_them(starts, piece, data):
    text, lines = noise(1, 1100).encode(), []
    for _ in range(8):
        text = (data.draw(st.sampled_from([b"", b"", piece.encode()])) + text) + piece.encode()
        lines.append(data.draw(st.sampled_from([*starts, b""])).replace(b"\n", b"") + text + b'"}\n')
    (run,) = encode(lines)
    assert run.carry and record.expand(run) == b"".join(lines) and record.gives(run, b"", b"".join(lines))


@settings(max_examples=1000)
@given(
    st.lists(st.sampled_from([b"a\n", b"abb\n", b"aaaa\n", b"\n", b"b"]), min_size=2, max_size=5).map(
        b"".join
    ),
    st.lists(st.tuples(st.integers(0, 2), *[st.integers(-1, 4)] * 3), min_size=1, max_size=3),
    st.integers(0, 99),
)
def test_a_run_is_said_to_give_only_what_it_expands_to(text, carries, at):
    run = record.Record(0, 1000, 0, 0, None, [], [number for each in carries for number in each], text)
    try:
        expanded = record.expand(run)
    except record.BadRecordError:
        assert not record.gives(run, b"", text)
        return
    at %= len(expanded)
    before, after = expanded[:at], expanded[at + 1 :]
    others = [before + each + after for each in (b"", b"a", b"b", b"\n", b"aa", b"ab")]
    for data in (text, before, expanded + b"a", *others):
        assert data == expanded or not record.gives(run, b"", data)


@pytest.mark.parametrize("filler", [b"\0", b"\xff\0", b"\1aaaaaaaa"])
def test_control_characters_never_swell_a_record(filler):
    data = b"a" * 300_000 + filler * 3_000_000
    data = data[: record.MAX_SIZE]
    encoded = record.encode_run(data, 0, 0, data)
    assert len(encoded) < 1.4 * len(data) and record.parse(encoded, 0).text == data


def test_a_frames_opening_is_its_first_whole_records_unless_it_is_damaged():
    frame, records = frames.Frame(), [noise(n, 100_000).encode() + b"\n" for n in range(30)]
    for each in records:
        frame.add(each)
    block = frame.finish()
    label, compressed = frames.parse_label(block[: frames.LABEL_SIZE]), block[frames.LABEL_SIZE :]
    opening = frames.opening(label, compressed)
    assert 0 < len(opening) < 20 and opening == records[: len(opening)]
    assert frames.opening(label, compressed[:-1] + bytes([compressed[-1] ^ 1])) == []

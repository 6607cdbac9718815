"""Whatever happens to an archive's bytes, no reader returns wrong ones silently."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rolloutd
from rolloutd.archive import record
from rolloutd.archive.state import Position, State
from rolloutd.archive.state_record import encode_state
from rolloutd.catalog.paths import log_at
from rolloutd.errors import DamagedError, UnknownVersionError
from rolloutd.heartbeat import no_heartbeat
from rolloutd.log.reading.verify import verify
from tests.support import acts
from tests.support.acts import archive_of, cli, cli_json, history
from tests.support.daemon import configure
from tests.support.damage import without_parity
from tests.support.forgery import forge
from tests.support.logs import append, conversation, noise, snapshot, workload, write_log

LINES = [b"%d %b\n" % (n, b"the same old thing " * (40 + n)) for n in range(4)]
DATA = b"".join(LINES)


def good_part(source):
    """What a reader gets, and the error that ends it."""
    chunks = []
    try:
        with log_at(source).history() as opened:
            chunks.extend(opened.chunks())
    except (DamagedError, UnknownVersionError) as error:
        return b"".join(chunks), error
    return b"".join(chunks), None


@pytest.mark.long
@pytest.mark.parametrize("sealed", [pytest.param(False, marks=pytest.mark.long), True])
def test_every_truncation_and_a_flip_in_every_byte_is_caught(tmp_path, sealed):
    session = acts.session_for(tmp_path / "log.jsonl")
    source, archive = session.names.source, session.names.archive
    for line in LINES:
        append(source, line)
        acts.tail(session)
    acts.rotate_fully(session)
    if sealed:
        acts.seal_archive(session)
        without_parity(tmp_path)
    whole, lengths = archive.read_bytes(), set()
    flips = (whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in range(len(whole)))
    for damaged in (*(whole[:size] for size in range(len(whole))), *flips):
        archive.write_bytes(damaged)
        good, error = good_part(source)
        assert error and DATA.startswith(good)
        verdict = verify(log_at(source), no_heartbeat)
        assert not verdict.ok
        if isinstance(error, DamagedError):
            assert error.line == verdict.first_bad_line == good.count(b"\n") + 1
        lengths.add(len(good))
    assert len(DATA) in lengths and (sealed or len(lengths) == len(LINES) + 1)


@pytest.fixture
def damaged(folder):
    source = folder / "model-io-a.jsonl"
    write_log(source, workload("zcode", 60))
    configure({"profile": "zcode", "parity": False})
    cli("compact")
    data = bytearray(archive_of(source).read_bytes())
    data[len(data) * 9 // 10] ^= 4
    archive_of(source).write_bytes(data)
    return source


def test_a_sealed_frame_still_gives_the_lines_before_its_damage(folder, damaged):
    lines, before = workload("zcode", 60), snapshot(folder)
    bad = cli_json("verify", expect=1)["sessions"][0]["first_bad_line"]
    result = cli("cat", damaged, expect=1)
    assert (
        1 < bad <= 60
        and f"line {bad} " in result.stderr
        and result.stdout_bytes == b"".join(lines[: bad - 1])
    )
    assert cli("cat", damaged, "--lines", 2).stdout_bytes == lines[1]
    for command in (["tail", damaged], ["restore", damaged], ["show", damaged]):
        cli(*command, expect=1)
    with rolloutd.open(damaged) as log:
        for _ in range(2):
            with pytest.raises(DamagedError):
                list(log)
    assert snapshot(folder) == before
    append(damaged, b"".join(lines))
    cli("compact", damaged, expect=1)
    assert damaged.read_bytes() == before[damaged][0] + b"".join(lines)


def test_repair_keeps_the_damaged_file_the_good_lines_and_the_source(folder, damaged):
    (good, _), broken, lean = good_part(damaged), archive_of(damaged).read_bytes(), damaged.read_bytes()
    cli("repair", damaged)
    cli("compact")
    cli("verify")
    assert history(damaged) == good + lean and "not damaged" in cli("repair", damaged).stdout
    assert archive_of(damaged).with_suffix(".zst.damaged-1").read_bytes() == broken


def test_repair_doubles_nothing_where_the_source_still_has_it_all(folder):
    source = folder / "model-io-a.jsonl"
    data = write_log(source, workload("zcode", 60))
    acts.tail(acts.session_for(source))
    with archive_of(source).open("r+b") as file:
        file.seek(60_000)
        file.write(b"rot")
    assert "No line is lost" in cli("repair", source).stdout and history(source) == data


@pytest.mark.parametrize(
    "tear", [lambda data: data[:-300], lambda data: data + b"\0" * 99, lambda data: data + data[92:200]]
)
def test_a_torn_tail_is_cut_off_only_where_the_source_holds_its_lines(folder, tear):
    lines = conversation(12)
    for name in ("held", "gone"):
        session = acts.session_for(folder / f"model-io-{name}.jsonl")
        source, archive = session.names.source, session.names.archive
        for part in (lines[:6], lines[6:]):
            append(source, b"".join(part))
            acts.tail(session)
        archive.write_bytes(torn := tear(archive.read_bytes()))
        if name == "held":
            assert history(source) == b"".join(lines)
            cli("compact", source)
            assert (
                history(source) == b"".join(lines)
                and cli_json("verify", source)["sessions"][0]["notes"] == []
            )
        elif not torn.endswith(b"\0"):
            source.write_bytes(b"the agent started anew\n")
            cli("compact", source, expect=1)
            assert archive.read_bytes() == torn and good_part(source)[0].startswith(b"".join(lines[:6]))


numbers = st.sampled_from([0, 1, 2, 3, 9, 10, -1, -5, 8 << 20, 10**7, 10**19, 10**400])
recipes = st.one_of(
    st.just({}),
    st.fixed_dictionaries({"base": numbers, "copies": st.lists(numbers, max_size=7)}),
    st.fixed_dictionaries({"carry": st.lists(numbers, max_size=9)}),
)
texts = st.dictionaries(
    st.sampled_from(["text", "latin1", "base64"]),
    st.sampled_from(["", "a\nb\nc\n", "汉", "123456789\n", [[[]]]]),
    min_size=1,
    max_size=1,
)


@settings(max_examples=400)
@given(st.lists(st.tuples(numbers, numbers, recipes, texts), min_size=1, max_size=3))
def test_forged_records_are_refused(tmp_path, forged):
    first = record.encode_run(b"123456789\n", 0, 1, b"123456789\n")
    records = [
        {"size": size, "lines": lines, "sum": "0" * 16, **recipe, **text}
        for size, lines, recipe, text in forged
    ]
    forge(
        tmp_path / "log",
        [first, *(json.dumps(each, separators=(",", ":")).encode() + b"\n" for each in records)],
    )
    good, error = good_part(tmp_path / "log")
    assert good == b"123456789\n" and error.line == 2
    for number in (3, -1):
        with pytest.raises(DamagedError):
            rolloutd.line(tmp_path / "log", number)


@pytest.mark.long
@settings(max_examples=200)
@given(st.data())
def test_a_forged_state_never_crashes_a_command_or_points_outside(tmp_path, monkeypatch, data):
    source, bystander = tmp_path / "log.jsonl", tmp_path / "bystander"
    source.write_bytes(b"123456789\n")
    bystander.write_bytes(noise(1, 10).encode())
    state = json.loads(encode_state(State(end=Position(1, 1, 10))))["state"]
    swap = {
        "name": "bystander",
        "done": True,
        "cursor": state["source"],
        "sum": 0,
        "restores": False,
        "verified": [],
    }
    wild = st.sampled_from(
        [None, -1, 0, 5, 1 << 61, "zz", "2e2e2f78", [], [5, 5, 5], [[0, 9]], [[0, 1, 1, 1]], {}, swap, True]
    )
    for place in (state, state["source"]):
        place.update(data.draw(st.dictionaries(st.sampled_from(sorted(place)), wild, max_size=1)))
    with monkeypatch.context() as patch, suppress(ValueError):
        patch.setattr(
            "rolloutd.archive.writer.encode_state", lambda _: json.dumps({"state": state}).encode() + b"\n"
        )
        forge(source, [record.encode_run(b"123456789\n", 0, 1, b"123456789\n")])
    for command in (["cat"], ["tail"], ["ls"], ["verify"], ["compact", "--profile", "generic"]):
        assert cli(*command, source, expect=None).exit_code in (0, 1, 3)
    assert bystander.read_bytes() == noise(1, 10).encode()


def test_repair_changes_nothing_else_where_only_the_header_was_hit(folder):
    source = folder / "model-io-a.jsonl"
    data = write_log(source, conversation(20))
    cli("compact")
    without_parity(folder)
    with archive_of(source).open("r+b") as file:
        file.seek(60)
        file.write(b"rot")
    assert "No line is lost" in cli("repair", source).stdout
    cli("restore", source)
    assert source.read_bytes() == history(source) == data

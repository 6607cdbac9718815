import hashlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rolloutd.archive import frames
from rolloutd.archive.reader import Archive
from rolloutd.archive.state_record import encode_state
from rolloutd.platform import disk
from tests.support import acts
from tests.support.acts import archive_of, cli, history
from tests.support.logs import append, conversation, noise, snapshot, workload, write_log

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures"
RELEASED = [
    (version, name, digest)
    for version in ("format-1", "format-2")
    for name, digest in json.loads((FIXTURES / version / "histories.json").read_text()).items()
]


def unpacked(archive):
    if shutil.which("zstd"):
        return subprocess.run(["zstd", "-dc", archive], capture_output=True, check=True).stdout
    return frames.zstd.decompress(archive.read_bytes())


def recover(tmp_path, source):
    script = re.search(r"```python\n(.*?)```", (ROOT / "docs/format.md").read_text(), re.DOTALL)[1]
    (tmp_path / "recover.py").write_text(script)
    records = b"".join(map(unpacked, [*sorted(tmp_path.glob(f"*/{source.name}.part-*")), archive_of(source)]))
    command = [sys.executable, "-I", "-S", tmp_path / "recover.py", source]
    return subprocess.run(command, input=records, capture_output=True, check=True).stdout


def test_stock_zstd_and_the_documented_script_give_the_history(tmp_path):
    session = acts.session_for(tmp_path / "log.jsonl")
    parts = [
        b"".join(workload("zcode-messy", 20)),
        b"".join(workload("magic-agent", 500)),
        b"\xff\xfe not UTF-8\r\n\n" + "\u2028 \x85".encode() + b"\n",
        b"\0" * 9000 + b"\nunfinished",
    ]
    for part in parts:
        append(session.names.source, part)
        acts.tail(session, to_end=True)
    acts.rotate_fully(session)
    append(session.names.source, b" and not archived yet\n")
    records = [json.loads(line) for line in unpacked(session.names.archive).split(b"\n")[:-1]]
    assert records[0] == {"rolloutd": "archive", "version": 1}
    assert {"text", "latin1", "base64", "carry", "copies", "state"} <= {
        key for each in records for key in each
    }
    assert recover(tmp_path, session.names.source) == b"".join(parts) + b" and not archived yet\n"


@pytest.mark.parametrize(("version", "name", "digest"), RELEASED)
def test_stored_archives_stay_readable_and_writable(tmp_path, version, name, digest):
    source = shutil.copytree(FIXTURES / version, tmp_path / "copy") / name
    before = history(source)
    assert hashlib.sha256(before).hexdigest() == digest
    assert name == "mid-rotation.jsonl" or recover(tmp_path, source) == before
    append(source, b'{"more":true}\n')
    cli("compact", source, "--idle-after", "0s")
    cli("verify", source)
    assert history(source) == before + b'{"more":true}\n'


def of_another_layout(version):
    first = b'{"rolloutd":"archive","version":%d}\n{}\n' % version
    return lambda source: archive_of(source).write_bytes(frames.zstd.compress(first))


def with_state_from_a_later_release(source, change):
    state = json.loads(encode_state(acts.state_of(source)))
    change(state["state"])
    with_frame(source, frames.STATE, json.dumps(state).encode() + b"\n")


def with_frame(source, kind, record):
    frame = frames.Frame(kind)
    frame.add(record)
    append(archive_of(source), frame.finish())


TOO_NEW = {
    "version 2": of_another_layout(2),
    "version 3": of_another_layout(3),
    "feature teleport": lambda source: with_state_from_a_later_release(
        source, lambda state: state.update(requires=["teleport"], end="elsewhere")
    ),
    "kind 9": lambda source: with_frame(source, 9, b"{}\n"),
}


def test_keys_that_a_later_release_wrote_are_kept(folder):
    source, lines = folder / "model-io-a.jsonl", conversation(20)
    write_log(source, lines[:10])
    acts.tail(acts.session_for(source))
    with_state_from_a_later_release(
        source, lambda state: (state.update(colour={"a": [1]}), state["source"].update(shade=2))
    )
    append(source, b"".join(lines[10:]))
    acts.tail(acts.session_for(source))
    assert last_state(source)["source"]["shade"] == 2
    cli("compact", source)
    assert last_state(source)["colour"] == {"a": [1]} and last_state(source)["sealed"]
    assert history(source) == b"".join(lines)


def last_state(source):
    return json.loads(unpacked(archive_of(source)).splitlines()[-1])["state"]


@pytest.mark.parametrize("what", TOO_NEW)
def test_what_this_release_does_not_know_is_refused_and_left_untouched(folder, what):
    source = folder / "model-io-a.jsonl"
    write_log(source, conversation(5))
    acts.tail(acts.session_for(source))
    TOO_NEW[what](source)
    before = snapshot(folder)
    for command in ("cat", "compact", "verify", "restore", "repair"):
        assert what in cli(command, source, expect=1).stderr
    cli("prune", folder, "--max-size", "1B", "--keep-last", 0, "--yes", expect=3)
    assert snapshot(folder) == before


def frame_count(path):
    with disk.open_file(path) as file:
        return len(Archive(file).blocks())


def test_sealing_joins_the_live_frames_and_changes_no_byte(folder):
    source, lines = folder / "model-io-a.jsonl", workload("zcode-messy", 20)
    for line in lines:
        append(source, line)
        acts.tail(acts.session_for(source))  # a restart before each line
    live = archive_of(source).stat().st_size
    assert frame_count(archive_of(source)) == 20 and live < sum(map(len, lines)) / 15
    acts.seal_archive(acts.session_for(source))
    assert frame_count(archive_of(source)) == 1 and archive_of(source).stat().st_size < live
    assert history(source) == b"".join(lines)


def test_chains_and_line_numbers_cross_frames(folder, monkeypatch):
    monkeypatch.setattr(frames, "FRAME_TARGET", 30_000)
    source, lines = folder / "model-io-a.jsonl", workload("zcode-messy", 20)
    write_log(source, lines)
    cli("compact", source)
    assert frame_count(archive_of(source)) > 3
    assert [cli("cat", source, "--lines", n).stdout_bytes for n in range(1, 21)] == list(lines)


def test_a_line_longer_than_a_record_is_still_a_delta(tmp_path):
    source, long = tmp_path / "log.jsonl", noise(1, 9 << 20).encode()
    data = write_log(source, [b"%d" % n + long + b"tail" * n + b"\n" for n in range(3)])
    acts.tail(acts.session_for(source))
    assert archive_of(source).stat().st_size < 0.6 * len(long)
    assert history(source) == data
    assert cli("cat", source, "--lines", 2).stdout_bytes == data.splitlines(keepends=True)[1]

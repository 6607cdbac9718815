"""Files as they really turn up: each is exact, and still shrinks where its lines are readable."""

import json
import os
import resource
import shutil
import sys

import pytest

from rolloutd.archive import frames
from tests.support import acts
from tests.support.acts import archive_of, cli, cli_json, history
from tests.support.forgery import forge
from tests.support.logs import (
    conversation,
    entries,
    message,
    noise,
    request,
    snapshot,
    temporaries,
    write_log,
)

LINES = conversation(30)


def with_first_message(content):
    return [request(n, [{"role": "user", "content": content}, *map(message, range(n))]) for n in range(30)]


ODD_LOGS = {
    "lone surrogates": with_first_message("half an emoji \ud83d"),
    "huge integers": [
        line.replace(b'"usage":{', b'"usage":{"n":123456789012345678901234567890,')
        for line in with_first_message([10**40])
    ],
    "keys named messages": with_first_message([{"type": "tool_use", "input": {"messages": [message(0)]}}]),
    "a BOM": [b"\xef\xbb\xbf" + LINES[0], *LINES[1:]],
    "CRLF": [line[:-1] + b"\r\n" for line in LINES],
    "spaced JSON": [json.dumps(json.loads(line)).encode() + b"\n" for line in LINES],
    "a torn line": [*LINES[:9], LINES[9][:500] + LINES[10], *LINES[11:]],
    "NULs": [*LINES[:9], b"\0" * 9000 + LINES[9], *LINES[10:]],
    "invalid UTF-8": [*LINES[:9], LINES[9].replace(b"answer", b"\xff\xfe"), *LINES[10:]],
    "blank and foreign lines": [
        b"\n",
        b"[1]\n",
        *LINES[:9],
        b"\n",
        b"hello\n",
        b'{"request":1}\n',
        *LINES[9:],
    ],
    "no final newline": [*LINES[:-1], LINES[-1][:-1]],
    "deep nesting": [
        *LINES[:9],
        b'{"request":{"messages":%b}}\n' % (b"[" * 100_000 + b"]" * 100_000),
        *conversation(50, 9),
    ],
    "nesting near the parsers' limits": [
        *LINES,
        *(b'{"request":{"messages":%b}}\n' % (b"[" * n + b"]" * n) for n in (250, 299, 600, 990, 1030)),
    ],
}


def response_of(line):
    try:
        return json.loads(line)["response"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


@pytest.mark.parametrize("kind", ODD_LOGS)
def test_odd_content(folder, kind):
    source = folder / "model-io-a.jsonl"
    data = write_log(source, ODD_LOGS[kind])
    cli("compact")
    lean = source.read_bytes()
    assert cli("cat", source).stdout_bytes == data and len(lean) < len(data) / 2
    assert list(map(response_of, lean.split(b"\n"))) == list(map(response_of, data.split(b"\n")))
    assert lean.count(b"\r\n") == data.count(b"\r\n")
    assert "answer 20" in cli("show", source).stdout and "answer 20" in cli("grep", "answer 20").stdout
    assert cli_json("ls")["sessions"][0]["lines"] == len(ODD_LOGS[kind])


NAMES = ["with spaces", "会话", "new\nline", "-dash", "*?[x]", "x" * 240, "会" * 80]


@pytest.mark.parametrize(
    "name",
    [*NAMES, *[os.fsdecode(b"caf\xe9")] * (sys.platform == "linux")],
    ids=range(8) if sys.platform == "linux" else None,
)
def test_odd_names(folder, name):
    source = folder / f"model-io-{name}.jsonl"
    data = write_log(source, LINES)
    cli("compact")
    cli("pin", source)
    assert source.stat().st_size < len(data) / 2 and cli("cat", archive_of(source)).stdout_bytes == data
    source.unlink()
    assert [(each["path"], each["pinned"]) for each in cli_json("ls")["sessions"]] == [(str(source), True)]
    assert len(cli("ls").stdout.splitlines()) == 3
    cli("restore", archive_of(source))
    assert source.read_bytes() == data
    cli("compact", source)
    cli("unpin", source)
    cli("prune", "--max-size", "1B", "--keep-last", 0, "--yes")
    assert sorted(each.name for each in entries(folder)) == [".rolloutd.deleted", ".rolloutd.lock"]


def test_links_and_fifos_are_left_alone_and_named(folder, tmp_path):
    target = tmp_path / "target.jsonl"
    data = write_log(target, LINES)
    (folder / "model-io-soft.jsonl").symlink_to(target)
    (folder / "model-io-hard.jsonl").hardlink_to(target)
    (folder / "model-io-folder.jsonl").mkdir()
    os.mkfifo(folder / "model-io-pipe.jsonl")
    write_log(folder / "model-io-trap.jsonl", data)
    archive_of(folder / "model-io-trap.jsonl").parent.mkdir()
    archive_of(folder / "model-io-trap.jsonl").symlink_to(target)
    before = snapshot(folder)
    errors = cli("compact", expect=1).stderr
    assert all(cause in errors for cause in ("symbolic link", "hard links", "not a regular file"))
    cli("prune", "--max-size", "1B", "--keep-last", 0, "--yes", expect=3)
    cli("scan")
    assert snapshot(folder) == before and target.read_bytes() == data
    assert cli("cat", folder / "model-io-soft.jsonl").stdout_bytes == data


@pytest.mark.parametrize("mid_rotation", [False, True])
def test_a_copied_folder_carries_on(folder, tmp_path, mid_rotation):
    session = acts.session_for(folder / "model-io-a.jsonl")
    data = write_log(session.names.source, LINES)
    acts.exchange(session) if mid_rotation else cli("compact")
    copy = (
        shutil.copytree(folder.parent, tmp_path / "copy", copy_function=shutil.copy)
        / "rollout/model-io-a.jsonl"
    )
    cli("compact", copy)
    assert history(copy) == data and acts.state_of(copy).generation == 1 and temporaries(copy.parent) == []


def under_a_memory_cap(*arguments, **options):
    cap = 256 << 20
    return acts.process(
        *arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)), **options
    )


@pytest.mark.long
def test_a_line_larger_than_memory_is_archived_and_kept(folder):
    source, block = folder / "model-io-a.jsonl", noise(1, 1 << 20).encode()
    with source.open("wb") as file:
        file.writelines([b'{"a":"', *[block] * 300, b'"}\n', *LINES])
    result = under_a_memory_cap("compact", source)
    assert result.returncode == 0, result.stderr
    assert b"31 lines" in under_a_memory_cap("verify", source).stdout
    assert under_a_memory_cap("cat", source, "--lines", "2:").stdout == b"".join(LINES)
    assert b"answer 29" in under_a_memory_cap("show", source).stdout
    source.unlink()


def test_a_frame_that_unpacks_to_gigabytes_is_refused(tmp_path, monkeypatch):
    compressor = frames.zstd.ZstdCompressor(1)
    bomb = b"".join(compressor.compress(bytes(16 << 20)) for _ in range(64)) + compressor.flush()
    real = frames.zstd.compress
    monkeypatch.setattr(
        frames.zstd, "compress", lambda data, options: bomb if data == b"bomb\n" else real(data)
    )
    forge(tmp_path / "log", [b"bomb\n"])
    result = under_a_memory_cap("cat", tmp_path / "log")
    assert result.returncode == 1 and b"damaged from line 1" in result.stderr

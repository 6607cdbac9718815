"""Logs to test with."""

import json
import os
import random
import time
from functools import cache

from rolloutd.jsonline import COUNTS
from rolloutd.stores.beside.read import usual_archive_folder
from tests.support.workloads import generate

DAY = 86400
LOCK_AND_RECORD = {".rolloutd.lock", ".rolloutd.deleted"}


@cache
def workload(name, lines, seed=1, **shape):
    return tuple(generate(name, lines, seed, **shape))


# These are all that `rm` leaves of a session.
RECORDS = {".rolloutd.deleted", "rolloutd-record.jsonl", "record.lock", "handled"}


def compact_json(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def noise(seed, size):
    """Text that neither repeats nor compresses much."""
    return random.Random(seed).randbytes(size // 2).hex()


def chained_lines():
    """Each copies from the one before, so chains cross every boundary between an archive's parts."""
    shared = noise(0, 34_000)
    return [compact_json(message(n, 9000) | {"shared": shared}) + b"\n" for n in range(1, 121)]


def message(number, size=300):
    return {
        "role": "assistant" if number % 2 else "user",
        "content": f"message {number} {noise(number, size)}",
    }


def request(number, messages, *, started=None, source="main_turn", described=None, **body):
    """A small ZCode line."""
    record = {
        "completedAt": f"2026-10-01T09:00:00.{number:06}Z",
        "requestId": f"request-{number:06}",
        "request": {
            "body": {"system": "Be brief. " * 20, "messages": messages, "tools": [{"name": "Read"}], **body},
            "messages": messages,
            "sdkMessages": messages,
            **(described or {}),
        },
        "response": {"text": f"answer {number}", "usage": {"inputTokens": number}},
        "sessionId": "sess_test",
        "querySource": source,
        "startedAt": f"2026-10-01T09:00:00.{number if started is None else started:06}Z",
        "type": "model_io",
    }
    return compact_json(record) + b"\n"


def conversation(count, first=0):
    return [request(number, [message(each) for each in range(number + 1)]) for number in range(first, count)]


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


def age(path, seconds):
    moment = time.time() - seconds
    os.utime(path, (moment, moment))


def write_log(path, lines, idle_for=2 * 3600):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = lines if isinstance(lines, bytes) else b"".join(lines)
    path.write_bytes(data)
    age(path, idle_for)
    return data


def entries(folder, pattern="*"):
    """What matches in a folder of logs, and in the folder of its archives where ZCode's has one."""
    return sorted(path for each in {folder, usual_archive_folder(folder)} for path in each.glob(pattern))


def agents_files(folder):
    """Every file under a folder, except those of token counts."""
    return {
        path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and COUNTS not in str(path)
    }


def snapshot(folder):
    """Every file's bytes and mtime, to show that nothing changed."""
    files = (path for path in entries(folder, "**/*") if path.is_file() and path.name != ".rolloutd.lock")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def temporaries(folder):
    names = (path.name for path in entries(folder))
    ours = (name for name in names if name.startswith(".rolloutd-") or name.endswith(".deleting"))
    return sorted(name for name in ours if not name.endswith(".parity"))


def reset_as_zcode(path, line):
    """Overwrites the log with this line, as ZCode does once it is too large. Returns the line as written."""
    mark = {
        "maxFileBytes": 64 << 20,
        "previousFileBytes": path.stat().st_size,
        "reason": "session_file_size_limit",
    }
    written = line[:-2] + b',"modelIOReset":%b}\n' % compact_json(mark)
    path.write_bytes(written)
    return written

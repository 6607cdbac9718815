"""Writers. Every line is a function of its session and its number, so any history can be checked."""

import fcntl
import json
import random
import time
from collections import Counter
from contextlib import nullcontext

from rolloutd.catalog.paths import log_at
from rolloutd.zstd import zstd
from tests.support.agent_homes import claude_says, codex_line, jsonl
from tests.support.logs import message, request

LINES_A_SESSION = 60


def line(session, number):
    first = number - number % 20  # the conversation is rewritten now and then
    return request(number, [message(1000 * session + each, 200) for each in range(first, number + 1)])


def expected(session, count, trimmed=0):
    return b"".join(line(session, number) for number in range(trimmed, count))


def assert_prefix(session, data, trimmed):
    assert expected(session, trimmed + data.count(b"\n") + 1, trimmed).startswith(data), session


def read(path):
    """Its history, and how many lines were trimmed before that."""
    with log_at(path).history() as opened:
        return b"".join(opened.chunks()), opened.first.lines


def path_of(folder, session):
    return folder / f"model-io-{session}.jsonl"


def write(folder, slots, seed, stop, never_closes):
    """An agent with several sessions going. It leaves a count of each one's lines."""
    rng = random.Random(seed)
    counts, going = dict.fromkeys(range(slots), 0), list(range(slots))
    descriptors = {}
    while not stop.is_set():
        session = going.pop(0)
        lines = [line(session, counts[session] + each) for each in range(rng.randint(1, 3))]
        counts[session] += len(lines)
        data = b"".join(lines)
        cuts = sorted(rng.sample(range(len(data)), rng.choice([0, 0, 1, 30])))
        pieces = [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        holds = rng.random() < 0.3
        if never_closes and session not in descriptors:
            descriptors[session] = path_of(folder, session).open(rng.choice(["ab", "wb"]), buffering=0)
        for group in [pieces] if holds else [[piece] for piece in pieces]:
            kept = descriptors.get(session)
            with nullcontext(kept) if kept else path_of(folder, session).open("ab", buffering=0) as file:
                for piece in group:
                    file.write(piece)
                    time.sleep(0.002 * holds)
            time.sleep(0.003)
        if counts[session] >= LINES_A_SESSION:
            if session in descriptors:
                descriptors.pop(session).close()
            session = len(counts)
            counts[session] = 0
        going.append(session)
        time.sleep(rng.uniform(0, 2 / slots))
    (folder.parent / "counts.json").write_text(json.dumps(counts))


def turns(session, first, stop):
    return jsonl(
        *(claude_says("user", f"turn {n} of {session}", f"{session}-{n}") for n in range(first, stop))
    )


def write_as_claude_code(folder, sessions, seed, stop):
    """It opens, appends and closes, with pauses about as long as it takes to free a session."""
    rng, counts = random.Random(seed), Counter()
    while not stop.wait(rng.uniform(0, 10 / sessions)):
        session, more = rng.randrange(sessions), rng.randint(1, 3)
        with (folder / f"{session}.jsonl").open("ab") as file:
            file.write(turns(session, counts[session], counts[session] + more))
        counts[session] += more
    (folder.parent / "counts.json").write_text(json.dumps(counts))


def rollout_of(folder, thread):
    return folder / f"rollout-{thread}.jsonl"


def rollout_with(thread, count):
    return jsonl(codex_line("session_meta", id=str(thread), cli_version="0.177.3")) + expected(thread, count)


def write_as_codex(folder, threads, seed, stop):
    """It takes Codex's locks, and expands a compressed rollout in order to append to it."""
    rng, counts, locks = (
        random.Random(seed),
        dict.fromkeys(range(threads), 0),
        folder.parent / "thread-writer-locks",
    )
    locks.mkdir(exist_ok=True)
    for thread in counts:
        rollout_of(folder, thread).write_bytes(rollout_with(thread, 0))
    while not stop.wait(rng.uniform(0, 0.5)):
        path = rollout_of(folder, thread := rng.randrange(threads))
        with (locks / f"{thread}.lock").open("w") as own:
            with (locks / ".coordination.lock").open("w") as shared:
                fcntl.flock(shared, fcntl.LOCK_EX)
                fcntl.flock(own, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not path.exists():
                packed, expanded = path.with_suffix(".jsonl.zst"), path.with_suffix(".tmp")
                expanded.write_bytes(zstd.decompress(packed.read_bytes()))
                expanded.rename(path)
                packed.unlink()
            with path.open("ab") as file:
                file.write(line(thread, counts[thread]))
            counts[thread] += 1
    (folder.parent / "counts.json").write_text(json.dumps(counts))

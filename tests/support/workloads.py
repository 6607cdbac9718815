"""Generates agent logs in the shapes and sizes that users report, for the tests and the benchmarks."""

import itertools
import json
from collections.abc import Callable, Iterator
from functools import partial

from rolloutd.synthetic import Prose, dumps, stamp, zcode


def interleaved(prose: Prose, lines: int, conversations: int = 16, opening: int = 100) -> Iterator[str]:
    """A gateway's trace: each line is the whole of one conversation, chosen at random."""
    system = " ".join(prose.text(1000) for _ in range(30))
    said: dict[str, list[str]] = {prose.id(): [] for _ in range(conversations)}
    for number in range(lines):
        name = prose.rng.choice(list(said))
        for _ in range(1 if said[name] else opening + 1):
            said[name].append(dumps({"role": "user", "content": prose.text(3000)}))
        head = dumps({"ts": stamp(number), "seq": number, "sessionId": name, "system": system})
        yield f'{head[:-1]},"messages":[{",".join(said[name])}]}}'


def re_appended(prose: Prose, lines: int, stretch: int = 2000) -> Iterator[str]:
    """A transcript that is written out again, whole, after each `stretch` of new lines."""
    distinct: list[str] = []
    place, round_ends = 0, stretch
    for _ in range(lines):
        if place == round_ends:
            place, round_ends = 0, round_ends + stretch
        if place == len(distinct):
            content: object = prose.text(2500)
            if place % 400 == 399:
                content = [{"type": "image", "source": {"data": prose.picture(400_000)}}]
            ids = {"parent": prose.id(), "type": "user", "uuid": prose.id()}
            distinct.append(dumps({**ids, "message": {"role": "user", "content": content}}))
        yield distinct[place]
        place += 1


def compactions(prose: Prose, lines: int) -> Iterator[str]:
    """A Codex rollout. Each compaction holds every message of the user's again, with its picture."""
    prompts: list[object] = []
    for number in range(lines):
        kind = "response_item"
        payload: object = {"type": "function_call_output", "call_id": prose.id(), "output": prose.text(3000)}
        if number == 0:
            kind, payload = "session_meta", {"id": prose.id(), "cli_version": "0.177.3"}
        elif number % 200 == 0:
            kind, payload = "compacted", {"replacement_history": prompts}
        elif number % 200 == 1:
            text = {"type": "input_text", "text": prose.text(500)}
            image = {"type": "input_image", "image_url": "data:image/png;base64," + prose.picture(400_000)}
            prompts.append(payload := {"type": "message", "role": "user", "content": [text, image]})
        yield dumps({"timestamp": stamp(number), "type": kind, "payload": payload})


def magic_agent(prose: Prose, lines: int) -> Iterator[str]:
    rng = prose.rng
    session, seq = prose.id(), 0

    def event(kind: str, text: str, **more: object) -> str:
        nonlocal seq
        seq += 1
        line = dumps(
            {
                "seq": seq,
                "at": stamp(seq * 0.04 + rng.random() / 50),
                "kind": kind,
                "text": text,
                "session_id": session,
                **more,
            }
        )
        return line.replace("<", "\\u003c").replace(">", "\\u003e")  # as Go's encoder writes them

    def events() -> Iterator[str]:
        while True:
            yield event("user", prose.text(200))
            for _ in range(rng.randint(1, 6)):
                native = f"{rng.getrandbits(96):024x}"
                fragments = min(5799, round(rng.lognormvariate(3.7, 1.25)) + 1)
                for kind, lane, count in (
                    ("thinking", "think_msg", fragments),
                    ("text", "msg", rng.randint(1, 30)),
                ):
                    snapshot = ""
                    for revision in range(1, count + 1):
                        piece = prose.text(85)
                        snapshot += piece
                        yield event(
                            kind,
                            piece,
                            item_id=f"claude_{lane}_{native}",
                            item_revision=revision,
                            status="running",
                            snapshot=snapshot,
                        )
                yield event(
                    "tool_use", prose.text(100), name="Bash", id=f"toolu_{native}", tool_kind="command"
                )
                yield event("tool_result", prose.text(900), id=f"toolu_{native}")
            yield event("turn_end", "")

    return itertools.islice(events(), lines)


def results_with(picture: str) -> list[dict[str, object]]:
    """How its own tools, a host tool and an MCP tool return a picture."""
    image = {"data": picture, "mimeType": "image/png", "type": "image"}
    shown = [{"text": "Read image file", "type": "text"}, image]
    as_text = [{"text": json.dumps({"content": [image]}, indent=2), "type": "text"}]
    return [
        {"content": shown, "details": {}},
        {"content": shown, "details": {"images": [{"data": picture, "mimeType": "image/png"}]}},
        {"content": as_text, "details": {"content": [image]}},
    ]


def pi_desktop(prose: Prose, lines: int) -> Iterator[str]:
    rng = prose.rng
    yield dumps({"type": "session", "createdAt": stamp(0), "schema": 1, "sessionId": prose.id()})
    pictures: list[str] = []
    for n in range(lines):
        role = ("user", "assistant", "tool")[n % 3]
        block: dict[str, object] = {"type": "text", "text": prose.text(2000)}
        if n % 303 == 150:
            seen_before = pictures and rng.random() < 0.25
            pictures.append(
                rng.choice(pictures) if seen_before else prose.picture(rng.randrange(10**6, 2 * 10**6))
            )
            result = results_with(pictures[-1])[len(pictures) % 3]
            role = "tool"
            block = {
                "callId": f"call_{n}",
                "name": "Read",
                "result": result,
                "text": dumps(result),
                "type": "tool_call",
            }
        about = {"createdAt": stamp(n * 3), "id": prose.id(), "meta": {"review": {"state": "pending"}}}
        yield dumps({"type": "message", "blocks": [block], **about, "role": role})


WORKLOADS: dict[str, tuple[Callable[..., Iterator[str]], int]] = {
    "zcode": (zcode, 615),
    "zcode-messy": (partial(zcode, messy=True), 900),
    "zcode-bounded": (partial(zcode, bounded=True), 615),
    "magic-agent": (magic_agent, 186_000),
    "pi-desktop": (pi_desktop, 15_786),
    "interleaved": (interleaved, 900),
    "re-appended": (re_appended, 72_000),
    "compactions": (compactions, 6001),
}


def generate(name: str, lines: int | None = None, seed: int = 1, **shape: int) -> Iterator[bytes]:
    """Yield the workload's lines, each with its newline. `shape` goes to its function."""
    make, usual = WORKLOADS[name]
    for line in make(Prose(seed), lines or usual, **shape):
        yield line.encode() + b"\n"

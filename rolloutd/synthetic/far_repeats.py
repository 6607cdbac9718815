"""Logs in which what a line repeats lies far back."""

from collections.abc import Iterator

from rolloutd.synthetic.prose import Prose, dumps, stamp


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

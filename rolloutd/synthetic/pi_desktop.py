"""A PI-Desktop transcript with screenshots."""

import json
from collections.abc import Iterator

from rolloutd.synthetic.prose import Prose, dumps, stamp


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

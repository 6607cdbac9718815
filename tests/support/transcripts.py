"""A small PI-Desktop transcript with images."""

import base64
import json
import random

from tests.support.logs import compact_json

PICTURES = [random.Random(seed).randbytes(90_000) for seed in range(2)]


def image(number, **more):
    return {
        "type": "image",
        "data": base64.b64encode(PICTURES[number]).decode(),
        "mimeType": "image/png",
        **more,
    }


def tool_result(*content):
    return {
        "type": "message",
        "role": "tool",
        "blocks": [{"type": "tool_call", "result": {"content": list(content)}}],
        "state": "pending",
    }


TRANSCRIPT = [
    b'{"type":"session","sessionId":"s"}\n',
    compact_json(tool_result({"type": "text", "text": "a { 汉 }"}, image(0), image(1, meta={"alt": "{"})))
    + b"\n",
    json.dumps(tool_result(image(0))).encode() + b"\r\n",
    b"not json \xff\n",
]

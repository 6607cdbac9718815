"""Generates a ZCode request log and a few Claude Code conversations for the demo."""

import base64
import itertools
import json
import random
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

EPOCH = datetime(2026, 10, 1, 9, tzinfo=UTC)
CONVERSATIONS = {
    "3f2a61c0-5b1e-4c7a-9d42-0a8e7f3b6c15": (
        "Swiss invoices must be rounded to five centimes",
        "I round the total once, after tax, so that the invoice lines still add up.",
    ),
    "9c1e07d4-2f68-4b3d-8e51-6d4c2a90b7f3": (
        "The login test fails now and then",
        "The session cookie expires between two requests. I gave the test a fixed clock.",
    ),
    "b87d45aa-c903-4e12-a6f7-31e5d8c40b29": (
        "Send each invoice as a PDF",
        "The mailer now attaches one, and retries if the printer service is down.",
    ),
}


def dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def stamp(seconds: float) -> str:
    """Return the ISO 8601 timestamp of the moment that lies this many seconds after EPOCH."""
    moment = EPOCH + timedelta(seconds=seconds)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Prose:
    """A seeded source of text and identifiers."""

    def __init__(self, seed: int) -> None:
        self.rng = rng = random.Random(seed)
        latin = ["".join(rng.choices("etaoinshrdlucmfwypgb", k=rng.randint(2, 9))) for _ in range(3000)]
        han = ["".join(chr(0x4E00 + rng.randrange(900)) for _ in range(2)) for _ in range(500)]
        words = latin + han
        rng.shuffle(words)
        words = ["=", "\n", "\n    ", '"', "(", ")", "<a>", "\\", "✓", "🙂", *words]
        weights = list(itertools.accumulate(1 / (rank + 4) for rank in range(len(words))))
        self.phrases = [
            " ".join(rng.choices(words, cum_weights=weights, k=rng.randint(1, 3))) for _ in range(40000)
        ]
        self.weights = list(itertools.accumulate(1 / (rank + 20) for rank in range(len(self.phrases))))

    def text(self, mean_bytes: float) -> str:
        count = max(1, round(self.rng.expovariate(13 / mean_bytes)))
        return " ".join(self.rng.choices(self.phrases, cum_weights=self.weights, k=count))

    def id(self) -> str:
        return str(uuid.UUID(int=self.rng.getrandbits(128), version=4))

    def picture(self, size: int) -> str:
        """Return a fake PNG of about `size` bytes, as base64. It is noise, which compresses as badly."""
        return base64.b64encode(b"\x89PNG\r\n\x1a\n" + self.rng.randbytes(size)).decode()


class Conversation:
    """One made-up conversation, held in the three forms that a line of ZCode's log carries."""

    def __init__(self, prose: Prose, system_bytes: int, tool_count: int) -> None:
        self.prose = prose
        self.system = "".join(prose.text(system_bytes / 40) for _ in range(40))
        self.tool_names = [f"Tool{n}" for n in range(tool_count)]
        self.tools = dumps(
            [
                {
                    "name": name,
                    "description": prose.text(1500),
                    "input_schema": {
                        "type": "object",
                        "properties": {"path": {"type": "string", "description": prose.text(200)}},
                    },
                }
                for name in self.tool_names
            ]
        )
        self.wire: list[str] = []
        self.canonical: list[str] = []
        self.sdk: list[str] = []

    def user(self, text: str) -> None:
        self.wire.append(dumps({"role": "user", "content": [{"type": "text", "text": text}]}))
        self.canonical.append(dumps({"role": "user", "content": text}))
        self.sdk.append(dumps({"role": "user", "content": [{"type": "text", "text": text}]}))

    def tool_round(self, thinking: str, call: dict[str, object], result: str) -> None:
        cid, name, args = call["id"], call["name"], call["input"]
        self.wire += [
            dumps(
                {
                    "role": "assistant",
                    "content": [{"type": "thinking", "thinking": thinking}, {"type": "tool_use", **call}],
                }
            ),
            dumps(
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": cid, "content": result}]}
            ),
        ]
        self.canonical += [
            dumps(
                {
                    "role": "assistant",
                    "content": [{"type": "reasoning", "text": thinking}],
                    "toolCalls": [call],
                }
            ),
            dumps({"role": "tool", "content": result, "toolCallId": cid, "toolName": name, "isError": False}),
        ]
        self.sdk += [
            dumps(
                {
                    "role": "assistant",
                    "content": [
                        {"type": "reasoning", "text": thinking},
                        {"type": "tool-call", "toolCallId": cid, "toolName": name, "input": args},
                    ],
                }
            ),
            dumps(
                {
                    "role": "tool",
                    "content": [
                        {
                            "type": "tool-result",
                            "toolCallId": cid,
                            "toolName": name,
                            "output": {"type": "text", "value": result},
                        }
                    ],
                }
            ),
        ]

    def drop(self, start: int, stop: int) -> None:
        for form in (self.wire, self.canonical, self.sdk):
            del form[start:stop]

    def request(self, bounded: bool) -> str:
        """Return the JSON of a request, which holds the whole history three times over.

        If `bounded`, it holds only the last 64 messages, once.
        """
        body = f'"model":"glm-5","max_tokens":32000,"system":[{dumps({"type": "text", "text": self.system})}]'
        rest = (
            f'"tools":{self.tools},"stream":true}},"headers":{{"x-client":"zcode"}},"maxOutputTokens":32000'
        )
        names = f'"toolNames":{dumps(self.tool_names)}'
        if bounded:
            offset = max(0, len(self.canonical) - 64)
            window = marked(self.canonical[offset:], 1, '"cacheControl":{"type":"ephemeral"}')
            return (
                f'{{"body":{{{body},{rest},"messages":[{window}],{names},"messageCount":{len(self.canonical)},'
                f'"messagesKind":"{"tail" if offset else "full"}","messageOffset":{offset}}}'
            )
        wire = marked(self.wire, 3, '"cache_control":{"type":"ephemeral"}')
        canonical = marked(self.canonical, 1, '"cacheControl":{"type":"ephemeral"}')
        sdk = marked(self.sdk, 1, '"providerOptions":{"anthropic":{"cacheControl":{"type":"ephemeral"}}}')
        lists = f'"messages":[{canonical}],"sdkMessages":[{sdk}]'
        return f'{{"body":{{{body},"messages":[{wire}],{rest},{lists},{names}}}'


def marked(messages: list[str], depth: int, marker: str) -> str:
    """Join messages, with the prompt-cache marker that moves to the newest one on every request."""
    last = messages[-1]
    return ",".join([*messages[:-1], f"{last[:-depth]},{marker}{last[-depth:]}"])


def zcode(prose: Prose, lines: int, messy: bool = False, bounded: bool = False) -> Iterator[str]:
    """Yield the lines of a made-up ZCode request log, without their newlines.

    `messy` mixes in failures, side conversations and edits to the history. `bounded` limits each request to
    its last 64 messages.
    """
    rng = prose.rng
    session, trace, turn = f"sess_{prose.id()}", prose.id(), prose.id()
    main = Conversation(prose, 24000, 40)
    side = Conversation(prose, 6000, 8)
    main.user(prose.text(2000))
    side.user(prose.text(1000))
    for n in range(lines):
        talk, source, failed = main, "main_turn", False
        if messy:
            roll = rng.random()
            failed = roll > 0.97
            if roll < 0.04:
                talk, source = Conversation(prose, 400, 0), "session_title"
                talk.user(prose.text(300))
            elif roll < 0.20:
                talk, source = side, "subagent"
            elif roll < 0.24:
                main.system = f"{stamp(n * 20)} {main.system}"
            elif roll < 0.28 and len(main.wire) > 40:
                start = rng.randrange(1, len(main.wire) - 20)
                main.drop(start, start + 2)
            if n == lines * 3 // 4:
                main.drop(0, -12)
                main.user(prose.text(9000))
        thinking = prose.text(450)
        call: dict[str, object] = {
            "id": f"call_{rng.getrandbits(96):024x}",
            "name": rng.choice(main.tool_names),
            "input": {"path": prose.text(150)},
        }
        tokens = sum(map(len, talk.wire)) // 4
        head = {
            "completedAt": stamp(n * 20 + 9 + rng.random()),
            "durationMs": rng.randrange(900, 19000),
            **({"error": {"name": "APICallError", "message": "rate limited"}} if failed else {}),
            "requestId": prose.id(),
            "attempt": 1,
            "model": {"modelId": "glm-5", "providerId": "builtin:example"},
        }
        response = {
            "finishReason": "tool-calls",
            "modelId": "glm-5",
            "reasoningText": thinking,
            "responseId": f"msg_{rng.getrandbits(96):024x}",
            "text": "",
            "toolCalls": [call],
            "usage": {
                "inputTokens": tokens,
                "outputTokens": len(thinking) // 4,
                "cacheReadTokens": tokens // 64 * 60,
            },
        }
        tail = {
            **({} if failed else {"response": response}),
            "sessionId": session,
            "querySource": source,
            "startedAt": stamp(n * 20 + rng.random()),
            "traceId": trace,
            "turnId": turn,
            "type": "model_io",
        }
        yield f'{dumps(head)[:-1]},"request":{talk.request(bounded)},{dumps(tail)[1:]}'
        if not failed:
            talk.tool_round(thinking, call, prose.text(1750))
        if n % 25 == 24:
            turn = prose.id()
            main.user(prose.text(1500))


def transcript(session: str, project: Path) -> bytes:
    """Return one of the CONVERSATIONS as a Claude Code transcript."""
    lines, parent = [], None
    for number, (role, text) in enumerate(zip(("user", "assistant"), CONVERSATIONS[session], strict=True)):
        about = {"parentUuid": parent, "cwd": str(project), "sessionId": session, "timestamp": stamp(number)}
        parent = f"{session[:-1]}{number}"
        lines.append(about | {"type": role, "uuid": parent, "message": {"role": role, "content": text}})
    return "".join(f"{dumps(each)}\n" for each in lines).encode()

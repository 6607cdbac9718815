"""magic-agent's events, each with the snapshot that old versions wrote."""

import itertools
from collections.abc import Iterator

from rolloutd.synthetic.prose import Prose, dumps, stamp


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

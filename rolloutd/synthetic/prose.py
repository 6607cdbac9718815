"""Made-up text: words drawn from a Zipf distribution, which zstd shrinks about fourfold."""

import base64
import itertools
import json
import random
import uuid
from datetime import UTC, datetime, timedelta

EPOCH = datetime(2026, 10, 1, 9, tzinfo=UTC)


def dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def stamp(seconds: float) -> str:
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
        """As base64. Noise compresses as badly as a PNG does."""
        return base64.b64encode(b"\x89PNG\r\n\x1a\n" + self.rng.randbytes(size)).decode()

"""What a response cost, whichever provider's format its usage comes in. No I/O."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from rolloutd.jsonline import as_dict

if TYPE_CHECKING:
    from rolloutd.conversation.messages import Message


class Tokens(NamedTuple):
    input: int = 0  # uncached
    output: int = 0  # with reasoning
    cache_read: int = 0
    cache_write: int = 0

    @classmethod
    def total_of(cls, several: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*several, strict=True)))


class Response(NamedTuple):
    time: str
    model: str
    tokens: Tokens


class Responses:
    """Each response once, by its id or else its number. A log may hold one again, with more of its tokens."""

    def __init__(self) -> None:
        self.each: dict[str | int, Response] = {}

    def add(self, message: "Message") -> None:
        if message.tokens and any(message.tokens):
            key = message.response or len(self.each)
            if key not in self.each or sum(message.tokens) > sum(self.each[key].tokens):
                self.each[key] = Response(message.time, message.model, message.tokens)

    @property
    def total(self) -> Tokens:
        return Tokens.total_of(each.tokens for each in self.each.values())


def count_in(usage: dict[str, Any], *keys: str) -> int:
    for key in keys:
        if type(count := usage.get(key)) is int and 0 <= count < 1 << 62:
            return count
    return 0


def tokens_in(usage: dict[str, Any], *, input_has_cached: bool = False) -> Tokens:
    """OpenAI's formats count cached tokens in the input too. Anthropic's and pi's do not."""
    details = as_dict(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    within = count_in(details, "cached_tokens") or count_in(usage, "cached_input_tokens", "cachedInputTokens")
    read = within or count_in(usage, "cache_read_input_tokens", "cacheReadTokens", "cacheRead")
    written = count_in(
        usage, "cache_creation_input_tokens", "cache_write_input_tokens", "cacheWriteTokens", "cacheWrite"
    )
    fresh = count_in(usage, "input_tokens", "prompt_tokens", "inputTokens", "input")
    if (input_has_cached or within or "prompt_tokens" in usage) and fresh >= read + written:
        fresh -= read + written
    output = count_in(usage, "output_tokens", "completion_tokens", "outputTokens", "output")
    return Tokens(fresh, output, read, written)

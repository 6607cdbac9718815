"""Says what a response cost, whichever provider's format its usage comes in."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from rolloutd.jsonline import as_dict


class Tokens(NamedTuple):
    """The numbers of tokens that one or more responses used. No token is counted in two of the fields."""

    input: int = 0  # This leaves out cached tokens.
    output: int = 0  # This includes reasoning.
    cache_read: int = 0
    cache_write: int = 0

    @classmethod
    def total_of(cls, several: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*several, strict=True)))


def count_in(usage: dict[str, Any], *keys: str) -> int:
    """Return the first valid token count that `usage` has under one of these keys, or 0."""
    for key in keys:
        if type(count := usage.get(key)) is int and 0 <= count < 1 << 62:
            return count
    return 0


def tokens_in(usage: dict[str, Any], *, input_has_cached: bool = False) -> Tokens:
    """Return the token counts in a usage record of any provider's format.

    OpenAI's formats count cached tokens in the input too, so those are taken out of it. Anthropic's and pi's
    formats do not. `input_has_cached` says that the input includes them, where the keys do not show it.
    """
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

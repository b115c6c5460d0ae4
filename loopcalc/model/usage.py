"""What the keys of a usage record mean, whoever wrote them. Every log format and the pilot ask here."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

TIERS = ("batch", "flex", "priority", "fast")
"""The service tiers that have rates of their own."""

_HOLDER = re.compile(r".*(?:usage_?(details|metadata|object|values)?|token_count)\.", re.IGNORECASE)
_FILLER = {"token", "tokens", "count", "num", "n", "details", "detail", "raw"}
_INPUT, _OUTPUT = {"input", "prompt", "in"}, {"output", "completion", "candidates", "response", "generated", "out"}
_NO_TOKENS = {"cost", "price", "usd", "time", "duration", "latency", "ms", "max", "limit", "budget", "ratio", "unit"}
_NO_TOKENS |= {"byok", "is", "geo", "miss", "no", "per"}
_MODALITIES = {"text", "audio", "image", "video", "document", "prediction", "tool"}
# Anthropic's and Bedrock's names, which go with an input that leaves the cache out.
_BESIDE_INPUT = re.compile(r"cache_?(read|creation|write)_?input_?tokens", re.IGNORECASE)


class Meaning(NamedTuple):
    kind: str
    """``input``, ``output``, ``total``, ``cache_read``, ``cache_write``, ``cache_write_5m``, ``cache_write_1h`` or
    ``reasoning``; ``input_part`` or ``output_part`` for the likes of audio; ``tier``; ``ignore``; or ``unknown``."""
    bucket: bool = False
    """Whether its place or its name suggests that it is counted apart from input and output, not inside them."""
    inclusive: bool = False
    """Of an input or output: whether its API always counts the cache or the reasoning inside it, as OpenAI's does."""
    tier: str | None = None
    in_total_twice: bool = False
    """Langfuse adds up all its keys for a total, even a dotted detail that another key includes."""
    audio: bool = False
    """Audio costs many times what text does, so its tokens leave a call unpriced."""


def _words(key: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", re.sub(r"([a-z])([A-Z])", r"\1_\2", key).lower())) - _FILLER


def _kind(words: set[str], is_detail: bool) -> str:
    side = "input" if words & _INPUT else "output" if words & _OUTPUT else None
    if words in ({"service", "tier"}, {"speed"}):
        return "tier"
    if words & _NO_TOKENS or words == {"requests"}:
        return "ignore"
    if words & {"1h", "5m"}:
        return "cache_write_1h" if "1h" in words else "cache_write_5m"
    if words & {"cache", "cached"}:
        return "cache_write" if words & {"write", "writes", "creation", "created"} else "cache_read"
    if words & {"reasoning", "thinking", "thought", "thoughts"}:
        return "reasoning"
    if is_detail and (side or words & _MODALITIES):
        return "ignore"
    if side:
        return side if words <= {*_INPUT, *_OUTPUT, "total", "uncached"} else f"{side}_part"
    return "total" if words == {"total"} else "unknown"


@lru_cache(maxsize=4096)
def meaning(*path: str) -> Meaning:
    """Of a key, given with the keys of the objects that hold it."""
    whole = ".".join(path)
    holder = _HOLDER.match(whole)
    own = whole[holder.end() :] if holder else whole
    words, is_detail = _words(own), "." in own
    in_langfuse = bool(holder and (holder[1] or "").lower() == "details")
    return Meaning(
        kind=_kind(words, is_detail),
        bucket=not is_detail if in_langfuse else bool(_BESIDE_INPUT.fullmatch(own)) and "gen_ai" not in whole,
        inclusive=bool(words & {"prompt", "completion"}) or "gen_ai" in whole,
        tier=next((tier for tier in TIERS if tier in words), None),
        in_total_twice=in_langfuse and "." in path[-1] and is_detail,
        audio="audio" in words and not words & _NO_TOKENS,
    )


def leaves(usage: Mapping[str, Any], *above: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each value of a nested record, with its path. Lists only break a count down, and are passed over."""
    for key, value in usage.items():
        if isinstance(value, Mapping):
            yield from leaves(value, *above, key)
        elif not isinstance(value, list):
            yield (*above, key), value


class Usage(NamedTuple):
    """One call's counts, with the cache inside the input and the reasoning inside the output."""

    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    cache_write_1h_tokens: int
    service_tier: str | None
    unknown_keys: tuple[str, ...]

    @classmethod
    def of(cls, usage: Mapping[str, Any]) -> Usage:
        """From an SDK's own record, whose names tell what is counted apart."""
        given = [(meaning(*path), path[-1], value) for path, value in leaves(usage)]
        counts = [(key, name, int(value)) for key, name, value in given if type(value) in (int, float)]

        def count(*kinds: str, only: str = "kind") -> int | None:
            return max((value for key, _, value in counts if key.kind in kinds and getattr(key, only)), default=None)

        input, output, read, hour = count("input"), count("output"), count("cache_read"), count("cache_write_1h") or 0
        write = max(count("cache_write") or 0, (count("cache_write_5m") or 0) + hour) or count("cache_write")
        named_apart = count("cache_read", "cache_write", only="bucket") and count("input", only="inclusive") is None
        if input is not None:
            input += (read or 0) + (write or 0) if named_apart else 0
            input += sum(value for key, _, value in counts if key.kind == "input_part")
            output = output if output is None else max(output, (count("total") or 0) - input)
        tiers = [value if key.kind == "tier" else value and key.tier for key, _, value in given]
        unknown = tuple(name for key, name, value in counts if (key.kind == "unknown" or key.audio) and value)
        return cls(input, output, read, write, hour, next((tier for tier in tiers if tier in TIERS), None), unknown)

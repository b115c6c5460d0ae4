"""What a call costs: genai-prices, offline, under the user's own rates."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from loopcalc.model.runs import Floats
from loopcalc.notes import Kind, Note

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

DAY_S = 86_400
WELL_KNOWN = ("openai", "anthropic", "google", "mistral", "deepseek", "x-ai", "cohere")

# What may stand round a listed name without making it another model: a date, a release tag, a region.
_RELEASE = r"(?:[-@:.]?(?:\d{2,}+|latest|preview|exp|v\d(?::\d)?))*"
_REGION = r"(?:(?:us|eu|apac|au|jp|global)\.)?(?:anthropic\.)?"
_BEDROCK = re.compile(r"(?:[a-z]+\.)?(?:anthropic|amazon|meta|mistral|deepseek|openai|qwen)\.[a-z]")
_SNAPSHOT = re.compile(r"[-@](?:20\d\d-?\d\d-?\d\d|latest)$")


class Rate(NamedTuple):
    """USD per million tokens, for a call with more than ``above_tokens`` of input."""

    above_tokens: float
    input_mtok: float
    output_mtok: float
    cache_read_mtok: float
    cache_write_mtok: float
    cache_write_1h_mtok: float
    reasoning_mtok: float
    call_usd: float


def rate(above_tokens: float = 0, **given: float | None) -> Rate:
    """A kind of token without a price of its own is charged as the kind that it is a part of."""

    def first(*names: str) -> float:
        return next((price for name in names if (price := given.get(name)) is not None), 0.0)

    return Rate(
        above_tokens,
        first("input_mtok"),
        first("output_mtok"),
        first("cache_read_mtok", "input_mtok"),
        first("cache_write_mtok", "input_mtok"),
        first("cache_write_1h_mtok", "cache_write_mtok", "input_mtok"),
        first("output_reasoning_mtok", "output_mtok"),
        first("requests_kcount") / 1000,
    )


def charge(rate: Rate, input: Any, output: Any, read: Any, write: Any, write_1h: Any, reasoning: Any) -> Any:
    """The cost of a call, from arrays or SQL expressions alike.

    Input includes cache reads and writes, writes include one-hour writes, output includes reasoning.
    """
    return (
        (input - read - write) * rate.input_mtok
        + read * rate.cache_read_mtok
        + (write - write_1h) * rate.cache_write_mtok
        + write_1h * rate.cache_write_1h_mtok
        + (output - reasoning) * rate.output_mtok
        + reasoning * rate.reasoning_mtok
    ) / 1e6 + rate.call_usd


class OwnPrice(NamedTuple):
    """A row of the user's price file."""

    model: str
    rate: Rate
    from_date: date = date.min
    batch: bool = False


class Tariff(NamedTuple):
    """A model's rates at one moment, by rising ``above_tokens``."""

    name: str
    rates: tuple[Rate, ...]
    own: bool


@dataclass(frozen=True)
class Prices:
    """Prices by model and date. ``Prices()`` is genai-prices alone; ``own`` rows come before it."""

    own: tuple[OwnPrice, ...] = ()
    file_name: str = "your prices"

    @property
    def version(self) -> Note:
        return Note(Kind.PRICE_LISTS, own=self.file_name if self.own else None, library=_library())

    def cost(
        self,
        model: str,
        input_tokens: ArrayLike,
        output_tokens: ArrayLike,
        *,
        cache_read_tokens: ArrayLike = 0,
        cache_write_tokens: ArrayLike = 0,
        cache_write_1h_tokens: ArrayLike = 0,
        reasoning_tokens: ArrayLike = 0,
        when: datetime | None = None,
        batch: bool = False,
    ) -> Floats | None:
        """USD for each call, or None if the model has no trustworthy price.

        Input includes cached tokens and output includes reasoning. A long-context rate applies to the
        whole of a call whose input is above its threshold. Without ``when`` the price is today's at noon UTC.
        """
        tariff = self.tariff(model, when, batch)
        if tariff is None:
            return None
        counts = input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cache_write_1h_tokens
        tokens = [np.asarray(count, dtype=np.float64) for count in (*counts, reasoning_tokens)]
        cost = charge(tariff.rates[0], *tokens)
        for tier in tariff.rates[1:]:
            cost = np.where(tokens[0] > tier.above_tokens, charge(tier, *tokens), cost)
        return np.asarray(cost, dtype=np.float64)

    def source(self, model: str, when: datetime | None = None) -> Note:
        """The rate that ``cost`` applies and where it comes from, for the user to read."""
        tariff = self.tariff(model, when)
        if tariff is None:
            return Note(Kind.NOT_LISTED, model=model, lists=self.version)
        base, *tiers = tariff.rates
        above, source = tiers[0].above_tokens if tiers else None, self.file_name if tariff.own else _library()
        rates = {"input": base.input_mtok, "output": base.output_mtok}
        return Note(Kind.RATE, model=tariff.name, **rates, above=above, source=source, day=_utc(when).date())

    def models(self) -> list[str]:
        """The user's models, then the text models of well-known providers."""
        listed = (model.id for name in WELL_KNOWN for model in _providers()[name].models if not model.deprecated)
        priced = (name for name in listed if (found := self.tariff(name)) and found.rates[0].output_mtok)
        return list(dict.fromkeys([*(price.model for price in self.own), *priced]))

    def tariff(self, model: str, when: datetime | None = None, batch: bool = False) -> Tariff | None:
        return _tariff(self, model.strip().lower(), _utc(when), batch)

    def steady_s(self, model: str) -> int:
        """The price changes only at multiples of this many seconds: a day, or less with off-peak rates."""
        found = _listed(model.strip().lower())
        periods = found[1].prices if found and isinstance(found[1].prices, list) else []
        edges = [getattr(period.constraint, end, None) for period in periods for end in ("start_time", "end_time")]
        moments = (datetime.combine(date(2000, 1, 1), edge, edge.tzinfo or UTC) for edge in edges if edge)
        return math.gcd(DAY_S, *(int(moment.timestamp()) for moment in moments))


def _utc(when: datetime | None) -> datetime:
    if when is None:
        return datetime.combine(datetime.now(UTC), time(12), UTC)
    return when.astimezone(UTC) if when.tzinfo else when.replace(tzinfo=UTC)


@cache
def _library() -> str:
    from importlib.metadata import version

    return f"genai-prices {version('genai-prices')}"


@cache
def _providers() -> "dict[str, Provider]":
    from genai_prices.data import providers

    return {provider.id: provider for provider in providers}


@lru_cache(maxsize=4096)
def _tariff(prices: Prices, model: str, when: datetime, batch: bool) -> Tariff | None:
    rows = [row for row in _own_rows(prices, model) if row.from_date <= when.date()]
    rows = [row for row in rows if batch and row.batch] or [row for row in rows if not row.batch]
    if rows:
        latest = max(row.from_date for row in rows)
        return Tariff(rows[0].model, tuple(sorted(row.rate for row in rows if row.from_date == latest)), True)
    if not (found := _listed(model)):
        return None
    provider, info = found
    # A reseller that lists no price of its own does not get the maker's batch discount.
    context = {"processing": "batch"} if batch and any(info is own for own in provider.models) else None
    listed = {name: price for name, price in vars(info.get_prices(when, context)).items() if price is not None}
    starts = {0, *(tier.start for price in listed.values() for tier in getattr(price, "tiers", ()))}
    rates = tuple(
        rate(start, **{name: _above(price, start) for name, price in listed.items()}) for start in sorted(starts)
    )
    return Tariff(f"{provider.id} {info.id}", rates, False) if rates[0].input_mtok else None


def _above(price: Any, start: int) -> float:
    tiers = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= start]
    return float(tiers[-1] if tiers else getattr(price, "base", price))


@lru_cache(maxsize=4096)
def _own_rows(prices: Prices, model: str) -> list[OwnPrice]:
    """The rows under this name, else under it without its provider, else without its snapshot date.

    A snapshot that genai-prices lists as a model apart is not covered by the undated name.
    """

    def named(name: str) -> list[OwnPrice]:
        return [row for row in prices.own if row.model.lower() == name]

    for name in (model, model.partition("/")[2], model.rpartition("/")[2]):
        if rows := named(name):
            return rows
        if rows := named(undated := _SNAPSHOT.sub("", name)):
            snapshot, family = _listed(name), _listed(undated)
            if not snapshot or not family or snapshot[1] is family[1]:
                return rows
    return []


@lru_cache(maxsize=4096)
def _listed(model: str) -> "tuple[Provider, ModelInfo] | None":
    """The entry of genai-prices that is this very model, which may be written ``provider/model``."""
    from genai_prices.data_snapshot import find_provider_by_id

    providers = list(_providers().values())
    name = model.removeprefix("models/")
    prefix, *rest = re.split("[/:]", name, maxsplit=1)
    provider: Provider | None
    if _BEDROCK.match(name):
        provider = _providers()["aws"]
    elif rest and (provider := find_provider_by_id(providers, prefix)):
        name = rest[0]
    else:
        maker = name.removeprefix("ft:")
        provider = next((one for one in providers if one.model_match and one.model_match.is_match(maker)), None)
    info = provider.find_model(name, all_providers=providers) if provider else None
    if provider is None or info is None:
        return None
    spellings = name, re.sub(r"-(20\d\d)(\d\d)(\d\d)", r"-\1-\2-\3", name)
    close = name == info.id.lower() or name.startswith("ft:") or any(_close(info.match, spellings))
    return (provider, info) if close else None


def _close(clause: Any, spellings: tuple[str, ...]) -> Iterator[bool]:
    """Whether each rule matches more than a fragment: ``deepseek-r1-distill`` is not ``deepseek-r1``."""
    for rule, value in vars(clause).items():
        if rule in ("or_", "and_"):
            for inner in value:
                yield from _close(inner, spellings)
        else:
            pattern = value if rule == "regex" else re.escape(value.lower())
            whole = f"{_REGION}(?:{pattern}){_RELEASE}"
            yield any(re.fullmatch(whole, spelling) for spelling in spellings)

"""What a call costs: genai-prices, offline, under the user's own rates."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from difflib import SequenceMatcher
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy import genai_prices
lazy from genai_prices import Usage, calc_price
lazy from genai_prices.data_snapshot import get_snapshot
lazy from genai_prices.types import PriceCalculation, Provider

from loopcalc.model.runs import Floats
from loopcalc.notes import Kind, Note

DAY_S = 86_400
WELL_KNOWN = ("openai", "anthropic", "google", "mistral", "deepseek", "x-ai", "cohere")

# What may stand round a listed name without making it another model: a date, a release tag, a region.
_RELEASE = r"(?:[-@:.]?(?:\d{2,}+|latest|preview|exp|v\d(?::\d)?))*"
_REGION = r"(?:(?:us|eu|apac|au|jp|global)\.)?(?:anthropic\.)?"
_BEDROCK = re.compile(r"(?:[a-z]+\.)?(?:anthropic|amazon|meta|mistral|deepseek|openai|qwen)\.[a-z]")
SNAPSHOT = re.compile(r"[-@](?:20\d\d-?\d\d-?\d\d|latest)$")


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
    tier: str | None = None
    blank: tuple[str, ...] = ()
    """The rates that the row leaves empty."""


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
    unread: tuple[str, ...] = ()
    """The file's other columns."""

    @property
    def version(self) -> Note:
        return Note(Kind.PRICE_LISTS, own=self.file_name if self.own else None, library=_library(), day=_data_date())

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
        service_tier: str | None = None,
    ) -> Floats | None:
        """USD for each call, or None if the model has no trustworthy price.

        Input includes cached tokens and output includes reasoning. A long-context rate applies to the
        whole of a call whose input is above its threshold. Without ``when`` the price is today's at noon UTC.
        """
        tariff = self.tariff(model, when, "batch" if batch else service_tier)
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
        above, source = tiers[0].above_tokens if tiers else None, self.file_name if tariff.own else Prices().version
        rates = {"input": base.input_mtok, "output": base.output_mtok}
        return Note(Kind.RATE, model=tariff.name, **rates, above=above, source=source, day=utc(when).date())

    def models(self) -> list[str]:
        """The user's models, then the text models of well-known providers."""
        listed = (
            model.id for one in _providers() if one.id in WELL_KNOWN for model in one.models if not model.deprecated
        )
        priced = (name for name in listed if (found := self.tariff(name)) and found.rates[0].output_mtok)
        return list(dict.fromkeys([*(price.model for price in self.own), *priced]))

    def tariff(self, model: str, when: datetime | None = None, tier: str | None = None) -> Tariff | None:
        return _tariff(self, model.strip().lower(), utc(when), tier)

    def near_misses(self, model: str) -> list[str]:
        """The user's rows that do not apply to this model, though their names are nearly its own."""

        def bare(name: str) -> str:
            return re.sub(r"[\W_]", "", SNAPSHOT.sub("", name.lower().rpartition("/")[2]))

        def is_near(name: str) -> bool:
            misspelt = SequenceMatcher(None, bare(name), bare(model)).ratio() > 0.9 and not _listed(name.lower())
            return bare(name) == bare(model) or misspelt

        names = () if _own_rows(self, model.strip().lower()) else dict.fromkeys(row.model for row in self.own)
        return list(filter(is_near, names))

    def steady_s(self, model: str) -> int:
        """The price changes only at multiples of this many seconds: a day, or less with off-peak rates."""
        found = _listed(model.strip().lower())
        periods = found.model.prices if found and isinstance(found.model.prices, list) else []
        edges = [getattr(period.constraint, end, None) for period in periods for end in ("start_time", "end_time")]
        moments = (datetime.combine(date(2000, 1, 1), edge, edge.tzinfo or UTC) for edge in edges if edge)
        return math.gcd(DAY_S, *(int(moment.timestamp()) for moment in moments))


def utc(when: datetime | None) -> datetime:
    if when is None:
        return datetime.combine(datetime.now(UTC), time(12), UTC)
    return when.astimezone(UTC) if when.tzinfo else when.replace(tzinfo=UTC)


@cache
def _library() -> str:
    return f"genai-prices {genai_prices.__version__}"


def _providers() -> list[Provider]:
    return get_snapshot().providers


@cache
def _data_date() -> date | None:
    """genai-prices does not date its data, so this is the date in the name of its newest model."""
    names = " ".join(str(model.match) for provider in _providers() for model in provider.models)
    days = re.findall(r"(20\d\d)-?(0[1-9]|1[0-2])-?(0[1-9]|[12]\d|3[01])\b", names)
    return max((day for each in days if (day := _day(*map(int, each))) <= date.today()), default=None)


def _day(year: int, month: int, day: int) -> date:
    return date(year, month, 1) + timedelta(day - 1)


@lru_cache(maxsize=4096)
def _tariff(prices: Prices, model: str, when: datetime, tier: str | None) -> Tariff | None:
    """The user's rows, with the discounts of genai-prices for the cache and the tiers that they leave out."""
    listed = _listed_tariff(model, when, tier)
    own = [row for row in _own_rows(prices, model) if row.from_date <= when.date() and row.tier in (tier, None)]
    if not own:
        return listed
    rows = [row for row in own if row.tier == tier] or own
    if rows[0].tier != tier and not listed and tier != "batch":
        return None
    latest, like = max(row.from_date for row in rows), _listed_tariff(model, when, rows[0].tier)
    rates = (
        _in_proportion(row, like.rates[0], listed.rates[0]) if like and listed else row.rate
        for row in rows
        if row.from_date == latest
    )
    return Tariff(rows[0].model, tuple(sorted(rates)), True)


def _in_proportion(row: OwnPrice, like: Rate, wanted: Rate) -> Rate:
    """The row stands to the result as the list's rate ``like`` it stands to the list's ``wanted`` one."""
    own, old, new = (each._asdict() for each in (row.rate, like, wanted))
    bases = {name: "input_mtok" if name in row.blank else name for name in own if name.endswith("_mtok")}
    return row.rate._replace(**{name: own[base] * (new[name] / old[base]) for name, base in bases.items() if old[base]})


@lru_cache(maxsize=4096)
def _listed_tariff(model: str, when: datetime, tier: str | None) -> Tariff | None:
    """A batch call without a rate of its own pays the usual one. Any other tier may be dearer, and is then unknown."""
    if not (found := _listed(model, when, tier)):
        return None
    listed = {name: price for name, price in vars(found.model_price).items() if price is not None}
    starts = {0, *(step.start for price in listed.values() for step in getattr(price, "tiers", ()))}
    rates = tuple(
        rate(start, **{name: _above(price, start) for name, price in listed.items()}) for start in sorted(starts)
    )
    tariff = Tariff(f"{found.provider.id} {found.model.id}", rates, False)
    unlisted_tier = tier not in (None, "batch") and tariff == _listed_tariff(model, when, None)
    return tariff if rates[0].input_mtok and not unlisted_tier else None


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
        if rows := named(undated := SNAPSHOT.sub("", name)):
            snapshot, family = _listed(name), _listed(undated)
            if not snapshot or not family or snapshot.model is family.model:
                return rows
    return []


@lru_cache(maxsize=4096)
def _listed(model: str, when: datetime | None = None, tier: str | None = None) -> PriceCalculation | None:
    """The entry of genai-prices that is this very model, which may be written ``provider/model``."""
    if " " in model:
        # As people write it: Claude Sonnet 4.5.
        dashed = "-".join(model.split())
        return _listed(dashed, when, tier) or _listed(dashed.replace(".", "-"), when, tier)
    name = model.removeprefix("models/")
    prefix, *rest = re.split("[/:]", name, maxsplit=1)
    maker = "aws" if _BEDROCK.match(name) else "openai" if prefix == "ft" else None
    sellers = [(prefix, rest[0]), (None, name)] if rest and not maker else [(maker, name)]
    sellers += [(maker, name) for maker in WELL_KNOWN if "embed" in name]
    # Each provider has its own word for a tier.
    context = tier and dict.fromkeys(("processing", "service_tier", "speed"), tier)
    for provider, name in sellers:
        with suppress(LookupError):
            found = calc_price(
                Usage(), name, provider_id=provider, genai_request_timestamp=when, price_context=context or None
            )
            spellings = name, re.sub(r"-(20\d\d)(\d\d)(\d\d)", r"-\1-\2-\3", name)
            if name == found.model.id.lower() or name.startswith("ft:") or any(_close(found.model.match, spellings)):
                return found
    return None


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

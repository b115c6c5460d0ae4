"""What the sheet says that an attempt costs: in dollars, or priced from models and tokens."""

import math
import re
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from loopcalc.model import agent
from loopcalc.model.latency import normals
from loopcalc.model.prices import Prices, utc
from loopcalc.model.runs import Cells, Floats
from loopcalc.model.task import Task
from loopcalc.notes import Kind, Note

VARIANT = re.compile(r"\d\S* +(mini|nano|pro|flash|lite|turbo|codex|instruct|preview|haiku|sonnet|opus)( |$)")
"""As in "GPT-4o mini", where a space is a part of one model's name."""


@dataclass(frozen=True, eq=False)
class Calls:
    """The model calls of one stage of an attempt: one, or one for each of an agent's turns."""

    model: str
    input_tokens: Floats
    output_tokens: float
    cached_share: float
    batch: bool


@dataclass(frozen=True)
class Pricing:
    """A price list on a day; None is today."""

    prices: Prices
    when: datetime | None = None

    @property
    def day(self) -> datetime:
        return utc(self.when)

    def cost(self, model: str, tokens_in: Cells, tokens_out: Cells, cached: Cells, batch: bool) -> Cells:
        usd = self.prices.cost(model, tokens_in, tokens_out, cache_read_tokens=cached, when=self.when, batch=batch)
        return math.nan if usd is None else usd

    def running_cost(self, calls: Calls) -> Floats:
        """The cost so far after each call."""
        cached = calls.input_tokens * calls.cached_share
        usd = self.cost(calls.model, calls.input_tokens, calls.output_tokens, cached, calls.batch)
        return np.broadcast_to(usd, calls.input_tokens.shape).cumsum()

    def note(self, model: str) -> Note:
        if self.prices.tariff(model, self.when) is None:
            return Note(Kind.NO_PRICE, model=model)
        return Note(Kind.PRICED_AS, source=self.prices.source(model, self.when))


def generation_models(task: Task) -> list[str]:
    """A model for each attempt; the last one serves the rest. Spaces part ids, but not "Claude Sonnet 4.5"."""
    names = (task.swap_model or task.generation_model or "").strip()
    ids = all(re.fullmatch(r"[a-z][^A-Z>,;]*|\w+[-/][^>,;]+", word) for word in names.split())
    ids = ids and not VARIANT.search(names)
    return [name for name in re.split(r"\s+" if ids else r"\s*(?:-?>|[,;])\s*", names) if name]


def generation_calls(task: Task, attempt: int) -> Calls | None:
    """The calls of this attempt, counted from 0; None where the sheet gives dollars or too little."""
    in_dollars = task.generation_cost_usd is not None and task.swap_model is None
    most = task.max_turns if agent.is_agent(task) else 1
    tokens_in, tokens_out = task.generation_input_tokens, task.generation_output_tokens
    if in_dollars or most is None or tokens_in is None or tokens_out is None or not (models := generation_models(task)):
        return None
    context = tokens_in + attempt * task.context_growth_tokens + np.arange(most) * task.turn_growth_tokens
    return Calls(
        models[min(attempt, len(models) - 1)],
        context,
        tokens_out + task.generation_reasoning_tokens,
        task.cached_share,
        task.batch,
    )


def evaluation_calls(task: Task) -> Calls | None:
    tokens_in, tokens_out = task.evaluation_input_tokens, task.evaluation_output_tokens
    if task.evaluation_cost_usd is not None or not task.evaluation_model or tokens_in is None or tokens_out is None:
        return None
    return Calls(
        task.evaluation_model, np.array([tokens_in]), tokens_out + task.evaluation_reasoning_tokens, 0.0, task.batch
    )


def generation_usd(task: Task, attempt: int, pricing: Pricing) -> Floats:
    """The attempt's cost after each turn: a single value unless it is an agent's, priced from tokens."""
    if calls := generation_calls(task, attempt):
        return pricing.running_cost(calls)
    unknown = task.generation_cost_usd is None or task.swap_model is not None
    return np.array([math.nan if unknown else task.generation_cost_usd])


def turn_weights(task: Task) -> Floats:
    """For each turn, the share of generations that take it."""
    used = agent.turns_used(task, agent.turns_needed(task, normals(2**15, 0))) if agent.is_agent(task) else None
    if used is None:
        return np.ones(task.max_turns or 1)
    ended_before = np.bincount(used, minlength=(task.max_turns or 1) + 1).cumsum()[:-1]
    return np.asarray(1 - ended_before / len(used))


def evaluation_usd(task: Task, pricing: Pricing) -> float:
    if calls := evaluation_calls(task):
        return float(pricing.running_cost(calls)[0])
    return math.nan if task.evaluation_cost_usd is None else task.evaluation_cost_usd


def price_notes(task: Task, pricing: Pricing) -> list[Note]:
    stages = [generation_calls(task, attempt) for attempt in range(min(task.cap, len(generation_models(task))))]
    models = dict.fromkeys(calls.model for calls in [*stages, evaluation_calls(task)] if calls)
    notes = [pricing.note(model) for model in models] + [Note(Kind.SWAP_AT_EQUAL_QUALITY)] * bool(task.swap_model)
    if not any(stages) and (task.context_growth_tokens or task.turn_growth_tokens or task.cached_share or task.batch):
        notes.append(Note(Kind.TOKEN_COLUMNS_UNUSED))
    return notes

"""Why a month's cost differs from its plan.

A bill is volume x attempts reached x tokens x prices, less caching, summed over attempts and stages.
Each cause is given its mean effect over every order in which the causes could have changed (its
Shapley value). A cost per attempt that lacks tokens on either side cannot be split: it is ``unexplained``.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
lazy import pandas as pd

from loopcalc.model import costs
from loopcalc.model.costs import Pricing
from loopcalc.model.exits import AttemptOutcome
from loopcalc.model.runs import STAGES, Cells, Floats
from loopcalc.planning.loop import Loop

CAUSES = ("volume", "attempts", "tokens", "price", "caching", "unexplained")


@dataclass(frozen=True, eq=False)
class Makeup:
    """A bill by cause. Arrays are indexed by attempt, then stage, then the parts named."""

    volume: float
    attempts: Floats
    tokens: Floats
    """Input and output, for one attempt."""
    price: Floats
    """USD a token: fresh input, cache reads, cache writes, output."""
    caching: Floats
    """The shares of input read from the cache and written to it."""
    unexplained: Floats
    """USD for one attempt, beside what its tokens account for."""

    def each_usd(self) -> Floats:
        read, write = self.caching[..., 0], self.caching[..., 1]
        fresh_usd, read_usd, write_usd, output_usd = np.moveaxis(self.price, -1, 0)
        input_usd = (1 - read - write) * fresh_usd + read * read_usd + write * write_usd
        return np.asarray(self.tokens[..., 0] * input_usd + self.tokens[..., 1] * output_usd + self.unexplained)

    def usd(self) -> float:
        return self.volume * float(self.attempts @ self.each_usd().sum(axis=1))


def _rates(pricing: Pricing, model: str, batch: bool = False) -> Floats | None:
    tariff = pricing.prices.tariff(model, pricing.when, "batch" if batch else None)
    if tariff is None:
        return None
    rate = tariff.rates[0]
    return np.asarray(np.array([rate.input_mtok, rate.cache_read_mtok, rate.cache_write_mtok, rate.output_mtok]) / 1e6)


def _scaled_to(makeup: Makeup, cell: tuple[int, int], usd: float) -> None:
    """Tiers, discounts and a logged cost that differs from the list all count as price."""
    if listed := makeup.each_usd()[cell]:
        makeup.price[cell] *= usd / listed
    else:
        makeup.unexplained[cell] = usd


def _generation_usd(step: AttemptOutcome) -> Cells:
    """Nothing from a cache, and less where a clock stopped an agent."""
    return np.minimum(step.attempt.stages["generation"].usd, step.cost_usd)


def planned(loop: Loop, share: float, length: int) -> Makeup:
    """The sheet's own expectation for this share of a month, described for this many attempts."""
    task, pricing, outcome, looped = loop.task, loop.evidence.pricing, loop.outcome, loop.table.looped_share
    started = [share * looped for share in outcome.shares("started")]
    all_usd = outcome.by_attempt(lambda step: step.mean_cost_usd)
    generation_usd = outcome.by_attempt(lambda step: step.mean(step.started, _generation_usd(step)))
    reached = np.pad(started, (0, length - len(started))) / (looped or 1)
    shapes = ((length, 2, 2), (length, 2, 4), (length, 2, 2), (length, 2))
    makeup = Makeup(loop.billing.runs * share * looped, reached, *map(np.zeros, shapes))
    evaluation = costs.evaluation_usd(task, pricing) if task.evaluate != "never" else 0.0
    weights = costs.turn_weights(task)
    for k in range(length):
        running = costs.generation_usd(task, k, pricing)
        usd = [float(np.diff(running, prepend=0) @ weights[: len(running)]) * task.price_factor, evaluation]
        if k < len(started) and started[k] > 1e-12:
            usd = [generation_usd[k] / started[k], (all_usd[k] - generation_usd[k]) / started[k]]
        for stage, calls in enumerate((costs.generation_calls(task, k), costs.evaluation_calls(task))):
            if calls and (rates := _rates(pricing, calls.model, calls.batch)) is not None:
                made = weights if stage == 0 else np.array([usd[1] / evaluation if evaluation else 1.0])
                makeup.tokens[k, stage] = calls.input_tokens @ made, calls.output_tokens * made.sum()
                makeup.price[k, stage], makeup.caching[k, stage, 0] = rates, calls.cached_share
            _scaled_to(makeup, (k, stage), 0.0 if math.isnan(usd[stage]) else usd[stage])
    return makeup


def actual(plan: Makeup, cells: pd.DataFrame, attempts: pd.DataFrame, pricing: Pricing) -> Makeup:
    """The month's calls of one task. Whatever the month does not show stays as planned."""
    if len(cells) and not len(attempts):
        return plan
    made = np.bincount(attempts["attempt"] - 1, attempts["made"], len(plan.attempts))
    items = float(attempts["items"][attempts["attempt"] == 1].sum())
    copies = (array.copy() for array in (plan.tokens, plan.price, plan.caching, plan.unexplained))
    makeup = Makeup(items, made / items if items else plan.attempts, *copies)
    sums = np.zeros((*plan.unexplained.shape, 7))
    prices = np.zeros_like(plan.price)
    for row in cells[cells["attempt"] > 0].to_dict("records"):
        cell = row["attempt"] - 1, STAGES.index(row["stage"])
        sums[cell] += [row[name] for name in ("input", "output", "read", "write", "usd", "unpriced", "uncounted")]
        rates = _rates(pricing, row["model"]) if isinstance(row["model"], str) else None
        prices[cell] += (plan.price[cell] if rates is None else rates) * ([row["input"]] * 3 + [row["output"]])
    for cell in itertools.product(np.flatnonzero(made).tolist(), (0, 1)):
        tokens_in, tokens_out, read, write, usd, unpriced, uncounted = sums[cell] / made[cell[0]]
        if not plan.tokens[cell].any() or unpriced or uncounted:
            makeup.unexplained[cell] += usd - plan.each_usd()[cell]
            continue
        makeup.tokens[cell] = tokens_in, tokens_out
        if tokens_in:
            makeup.caching[cell] = read / tokens_in, write / tokens_in
        weights = np.array([tokens_in] * 3 + [tokens_out]) * made[cell[0]]
        makeup.price[cell] = np.divide(prices[cell], weights, out=plan.price[cell].copy(), where=weights > 0)
        _scaled_to(makeup, cell, usd)
    return makeup


def shapley(plan: Makeup, outcome: Makeup) -> dict[str, float]:
    bills = {
        changed: Makeup(
            *(getattr(outcome if on else plan, cause) for cause, on in zip(CAUSES, changed, strict=True))
        ).usd()
        for changed in itertools.product((False, True), repeat=len(CAUSES))
    }
    return {
        cause: math.fsum(
            (bills[(*changed[:at], True, *changed[at + 1 :])] - bill)
            / len(CAUSES)
            / math.comb(len(CAUSES) - 1, sum(changed))
            for changed, bill in bills.items()
            if not changed[at]
        )
        for at, cause in enumerate(CAUSES)
    }


def causes(sheet: Loop, share: float, cells: pd.DataFrame, attempts: pd.DataFrame, spent: float) -> dict[str, float]:
    """They add up to the difference from this share of a month's plan: what they leave of it is ``unexplained``."""
    plan = sheet.billing.on("expected") * share
    makeup = planned(sheet, share, max([sheet.task.cap, *attempts["attempt"]]))
    parts = shapley(makeup, actual(makeup, cells, attempts, sheet.evidence.pricing))
    if sheet.billing.bypass_usd and sheet.task.admit_share < 1:
        parts["bypass"] = makeup.usd() - plan
    parts["unexplained"] += spent - plan - math.fsum(parts.values())
    return {cause: round(usd, 10) + 0.0 for cause, usd in parts.items()}

"""What will it cost, and how long will it take? Always beside the ceiling and a single call."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from loopcalc import words
from loopcalc.analysis import ranges
from loopcalc.analysis.estimate import Estimate, middle
from loopcalc.analysis.gates import clock_notes
from loopcalc.analysis.noise import DRAWS
from loopcalc.analysis.result import Latency, Range, Result, Results, product, ratio, sum_known, tidy, unlisted
from loopcalc.model.agent import is_agent
from loopcalc.model.attempts import EXITS, Floats
from loopcalc.model.case import Case
from loopcalc.model.runs import SMALL_ROWS, optional, spread, total

NOTHING = 0.0005
"""A gain below this share of runs rounds to 0.0 points."""


@dataclass(frozen=True)
class Bill:
    expected: float | None = None
    p05: float | None = None
    p95: float | None = None

    @classmethod
    def of(cls, expected: float | None, draws: Floats | None) -> "Bill":
        if expected is None or draws is None:
            return cls()
        low, high = middle(draws)
        return cls(expected, tidy(min(low, expected)), tidy(max(high, expected)))


@dataclass(frozen=True)
class Lap:
    """What one attempt buys and costs. Shares are of all runs, but for ``pass_rate``."""

    attempt: int
    reached: float
    ended: float
    pass_rate: float | None
    passed: float | None
    wrong_accepted: float | None
    monthly_cost_usd: float | None
    cost_per_pass_usd: float | None
    extrapolated: bool
    exits: dict[str, float | None]


@dataclass(frozen=True)
class SingleCall:
    """One generation, delivered unchecked. ``pass_rate`` is the share that would have passed."""

    cost_per_run_usd: float | None
    monthly_cost_usd: float | None
    latency_p95_ms: float | None
    pass_rate: float | None
    correct_rate: float | None
    cost_per_correct_usd: float | None


@dataclass(frozen=True)
class Forecast(Result):
    task: str
    max_attempts: int | None
    mean_attempts: float | None
    pass_rate: float | None
    correct_rate: float | None
    correct_rate_bounds: dict[str, float] | None
    """Where the judge's error rates cannot explain later passes. ``correct_rate`` is then the low end."""
    wrong_rate: float | None
    cost_per_run_usd: float | None
    cost_per_passed_usd: float | None
    cost_per_correct_usd: float | None
    latency_ms: Latency
    exits: dict[str, float | None]
    monthly_cost_usd: Bill
    passed_per_month: float | None
    correct_per_month: float | None
    monthly_budget_usd: float | None
    chance_over_budget: float | None
    ranges: dict[str, Range]
    max_latency_ms: float | None
    max_monthly_cost_usd: float | None
    single_call: SingleCall
    person_cost_usd: float | None
    to_people_per_month: float | None
    hand_over_day: int | None
    attempts: tuple[Lap, ...]
    advice: str | None
    extrapolated: bool
    runs: int | None
    sources: dict[str, str]
    notes: tuple[str, ...]
    own_columns: dict[str, str]
    bill_draws: Floats | None = unlisted()
    wait_curve: Callable[[], tuple[Floats, Floats]] = unlisted()
    """Waits, and the share of runs that have ended by each. Worked out only when a picture asks."""
    tolerated_latency_ms: float | None = unlisted()


@dataclass(frozen=True)
class Total:
    monthly_cost_usd: Bill
    """Of the summed bill, with tasks taken as independent. Unknown if any task's is."""
    monthly_budget_usd: float | None
    chance_over_budget: float | None
    max_monthly_cost_usd: float | None


@dataclass(frozen=True)
class Forecasts(Results[Forecast]):
    total: Total


def _chance_over(draws: Floats | None, budget: float | None) -> float | None:
    return None if draws is None or budget is None else float((draws > budget * (1 + 1e-12)).mean())


def total_of(forecasts: Sequence[Forecast], budget: float | None = None) -> Total:
    rng = np.random.default_rng(0)
    expected = sum_known([each.monthly_cost_usd.expected for each in forecasts])
    ordered = sorted(forecasts, key=lambda each: each.task)
    drawn = [rng.permutation(each.bill_draws) for each in ordered if each.bill_draws is not None]
    draws = None if expected is None else sum(drawn, np.zeros(DRAWS))
    budget = sum_known([each.monthly_budget_usd for each in forecasts]) if budget is None else budget
    ceiling = sum_known([each.max_monthly_cost_usd for each in forecasts])
    return Total(Bill.of(expected, draws), budget, _chance_over(draws, budget), ceiling)


def _laps(estimate: Estimate) -> tuple[Lap, ...]:
    if not estimate.predictable:
        return ()
    each = estimate.outcome.by_attempt
    reached = [*each(lambda step: step.shares["started"]), 0.0]
    finished = each(lambda step: step.shares["started"] - step.shares["interrupted"])
    passed = each(lambda step: step.shares["passed"] if estimate.judged else math.nan)
    right = each(lambda step: math.nan if estimate.contradiction else step.right)
    usd = each(lambda step: step.mean_cost_usd)
    filled = each(lambda step: step.mean(step.started, step.attempt.extrapolated))
    return tuple(
        Lap(
            attempt=k + 1,
            reached=reached[k],
            ended=max(reached[k] - reached[k + 1], 0.0),
            pass_rate=ratio(optional(passed[k]), finished[k]),
            passed=optional(passed[k]),
            wrong_accepted=optional(passed[k] - right[k]),
            monthly_cost_usd=optional(usd[k] * estimate.runs_per_month),
            cost_per_pass_usd=ratio(optional(usd[k]), optional(passed[k])),
            extrapolated=filled[k] > 0,
            exits={
                name: share if estimate.judged else None for name, share in estimate.outcome.exits_by_attempt[k].items()
            },
        )
        for k in range(len(usd))
    )


def _advice(laps: tuple[Lap, ...]) -> str | None:
    if len(laps) < 2 or laps[0].passed is None:
        return None
    gains = np.cumsum([lap.passed or 0 for lap in reversed(laps)])[::-1]
    idle = next((k for k in range(1, len(laps)) if gains[k] < NOTHING), None)
    price = sum_known([lap.monthly_cost_usd for lap in laps[idle or 1 :]])
    costing = f", for {words.usd(price)} a month" if price is not None else ""
    if idle is None:
        return f"Retries lift the pass rate from {words.percent(laps[0].passed)} to {words.percent(gains[0])}{costing}."
    if idle == 1:
        return f"The loop buys nothing: retries add no passes to the first attempt's{costing}."
    which = f"Attempt {idle + 1} buys" if idle + 1 == len(laps) else f"Attempts {idle + 1} to {len(laps)} buy"
    return f"{which} nothing{costing}: cap {idle} passes as many."


def advice_on(estimate: Estimate) -> str | None:
    """What the retries buy, in a sentence."""
    return _advice(_laps(estimate))


def _single_call(estimate: Estimate) -> SingleCall:
    opening, task = estimate.table.parts[0].attempts[0], estimate.task
    passes = opening.passes if estimate.table.pass_source != "unknown" else 0.0
    right = total(
        np.where(passes > 0, passes * opening.right_if_passed, 0)[()]
        + np.where(passes < 1, (1 - passes) * opening.right_if_failed, 0)[()],
        opening.rows,
    )
    usd, unblocked = optional(total(opening.generation_usd, opening.rows) / opening.rows), 1.0
    if estimate.case.logged is None:
        unblocked -= task.wait_rate
    correct = None if estimate.contradiction else optional(unblocked * right / opening.rows)
    p95 = (
        np.quantile(spread(opening.generation_ms, 1), 0.95)
        if is_agent(task)
        else estimate.table.bounds[0].generation_ms
    )
    return SingleCall(
        cost_per_run_usd=usd,
        monthly_cost_usd=product(usd, task.monthly_volume),
        latency_p95_ms=optional(float(p95)),
        pass_rate=unblocked * total(passes, opening.rows) / opening.rows
        if estimate.table.pass_source != "unknown"
        else None,
        correct_rate=correct,
        cost_per_correct_usd=ratio(usd, correct),
    )


def _notes(estimate: Estimate, sources: dict[str, str]) -> tuple[str, ...]:
    notes = [*estimate.notes, *clock_notes(estimate)]
    if not estimate.predictable and not estimate.clock_bites_unseen:
        lacks = "pass_rates, pilot counts or a log" if estimate.task.max_attempts else "max_attempts or a risk"
        notes.append(f"The forecast needs {lacks}.")
    if guessed := [name.replace("_", " ") for name, source in sources.items() if source == "assumed"]:
        notes.append(f"Guessed: {words.listed(guessed)}. The ranges do not cover guesses being wrong.")
    if estimate.contradiction:
        notes.append(f"Correctness is unknown: {estimate.contradiction}")
    return tuple(notes)


def _exits(estimate: Estimate) -> dict[str, float | None]:
    if not estimate.judged:
        return dict.fromkeys(EXITS)
    return {**estimate.outcome.exits, **({"time_budget": None} if estimate.clock_unseen else {})}


def _wait_curve(case: Case) -> tuple[Floats, Floats]:
    estimate = Estimate.of(case, SMALL_ROWS)
    waits = np.linspace(0, estimate.wait_ms(0.998) * 1.01 or 1, 160)
    return waits, estimate.outcome.wait.share_within(waits)


def forecast(estimate: Estimate) -> Forecast:
    task, table, outcome = estimate.task, estimate.table, estimate.outcome
    passed, correct, usd = map(optional, (estimate.pass_rate, estimate.correct_rate, estimate.cost_per_run))
    expected, runs = optional(estimate.bill("expected")), optional(estimate.runs_per_month)
    draws = None if expected is None else estimate.bill_draws(task.admit_share)
    p95 = optional(estimate.wait_p95_ms)
    doubtful = correct is not None and outcome.doubtful > 0
    to_people = product(runs, optional(1 - estimate.pass_rate)) if task.on_unpassed == "person" else 0.0
    handed = product(task.monthly_volume, task.admit_share, optional(1 - estimate.served_share))
    sources: dict[str, str] = {
        "pass_rates": table.pass_source,
        "times": table.time_source,
        "costs": table.cost_source,
    }
    laps = _laps(estimate)
    return Forecast(
        task=task.task,
        max_attempts=task.max_attempts,
        mean_attempts=outcome.mean_attempts if estimate.predictable else None,
        pass_rate=passed,
        correct_rate=correct,
        correct_rate_bounds={"low": correct, "high": correct + outcome.doubtful}
        if doubtful and correct is not None
        else None,
        wrong_rate=optional(estimate.wrong_rate),
        cost_per_run_usd=usd,
        cost_per_passed_usd=ratio(usd, passed),
        cost_per_correct_usd=ratio(usd, correct),
        latency_ms=Latency(
            None if p95 is None else outcome.wait.mean,
            optional(estimate.wait_ms(0.5)),
            p95,
            optional(estimate.wait_ms(0.99)),
        ),
        exits=_exits(estimate),
        monthly_cost_usd=Bill.of(expected, draws),
        passed_per_month=product(runs, passed),
        correct_per_month=product(runs, correct),
        monthly_budget_usd=task.monthly_budget_usd,
        chance_over_budget=_chance_over(draws, task.monthly_budget_usd),
        ranges={
            "pass_rate": ranges.pass_rate(estimate),
            "cost_per_run_usd": ranges.cost_per_run(estimate),
            "latency_p95_ms": ranges.latency_p95(estimate),
        },
        max_latency_ms=optional(estimate.ceiling_ms),
        max_monthly_cost_usd=optional(estimate.bill("ceiling")),
        single_call=_single_call(estimate),
        person_cost_usd=task.person_cost_usd,
        to_people_per_month=sum_known([to_people, handed]),
        hand_over_day=estimate.hand_over_day,
        attempts=laps,
        advice=_advice(laps),
        extrapolated=estimate.judged and outcome.extrapolated,
        runs=round(estimate.runs) if estimate.runs else None,
        sources=sources,
        notes=_notes(estimate, sources),
        own_columns=dict(task.own_columns),
        bill_draws=draws,
        wait_curve=partial(_wait_curve, estimate.case),
        tolerated_latency_ms=task.tolerated_latency_ms,
    )

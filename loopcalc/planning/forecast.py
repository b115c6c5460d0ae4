"""What will it cost, and how long will it take? Always beside the ceiling and a single call."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from loopcalc.model.agent import is_agent
from loopcalc.model.evidence import Evidence
from loopcalc.model.exits import EXITS
from loopcalc.model.runs import SMALL_ROWS, Floats, known, mean, spread
from loopcalc.model.task import Task
from loopcalc.notes import Kind, Note
from loopcalc.planning.burst import Burst
from loopcalc.planning.gates import burst_on_basis, ceiling_ms, lacks_for_bill, lacks_for_wait
from loopcalc.planning.loop import Loop
from loopcalc.planning.sampling import DRAWS, middle
from loopcalc.planning.verdict import clock_notes
from loopcalc.results import Latency, Range, Result, Results, product, ratio, sum_known, tidy, unlisted, via

NOTHING = 0.0005
"""A gain below this share of runs rounds to 0.0 points."""


class Bill(Result):
    expected: float | None = None
    p05: float | None = None
    p95: float | None = None

    @classmethod
    def of(cls, expected: float | None, draws: Floats | None) -> Bill:
        if expected is None or draws is None:
            return cls()
        low, high = middle(draws)
        return cls(expected, tidy(min(low, expected)), tidy(max(high, expected)))


class AttemptForecast(Result):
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


class SingleCall(Result):
    """One generation, delivered unchecked. ``pass_rate`` is the share that would have passed."""

    cost_per_run_usd: float | None
    monthly_cost_usd: float | None
    latency_p95_ms: float | None
    pass_rate: float | None
    correct_rate: float | None
    cost_per_correct_usd: float | None = via(lambda self: ratio(self.cost_per_run_usd, self.correct_rate))


class Forecast(Result):
    task: str = via("inputs.task")
    max_attempts: int | None = via("inputs.max_attempts")
    mean_attempts: float | None
    pass_rate: float | None
    correct_rate: float | None
    correct_rate_bounds: dict[str, float] | None
    """Where the judge's error rates cannot explain later passes. ``correct_rate`` is then the low end."""
    wrong_rate: float | None
    cost_per_run_usd: float | None
    cost_per_passed_usd: float | None = via(lambda self: ratio(self.cost_per_run_usd, self.pass_rate))
    cost_per_correct_usd: float | None = via(lambda self: ratio(self.cost_per_run_usd, self.correct_rate))
    latency_ms: Latency
    exits: dict[str, float | None]
    monthly_cost_usd: Bill
    passed_per_month: float | None
    correct_per_month: float | None
    monthly_budget_usd: float | None = via("inputs.monthly_budget_usd")
    chance_over_budget: float | None = via(lambda self: chance_over(self.bill_draws, self.monthly_budget_usd))
    ranges: dict[str, Range]
    max_latency_ms: float | None
    max_monthly_cost_usd: float | None
    burst: Burst | None
    single_call: SingleCall
    person_cost_usd: float | None = via("inputs.person_cost_usd")
    to_people_per_month: float | None
    hand_over_day: int | None
    chance_of_hand_over: float | None
    attempts: tuple[AttemptForecast, ...]
    advice: Note | None = via(lambda self: advice(self.attempts))
    extrapolated: bool
    runs: int | None
    sources: dict[str, str]
    notes: tuple[Note, ...]
    warnings: tuple[Note, ...]
    """Those of the notes that are doubts about the data."""
    own_columns: dict[str, str] = via(lambda self: dict(self.inputs.own_columns))
    inputs: Task = unlisted()
    evidence: Evidence = unlisted()
    table_rows: int | None = unlisted()
    runs_per_month: float | None = unlisted()
    bill_draws: Floats | None = unlisted()

    def wait_curve(self) -> tuple[Floats, Floats]:
        """Waits, and the share of runs that have ended by each."""
        outcome = Loop.of(self.inputs, self.evidence, self.table_rows).outcome
        waits = np.linspace(0, outcome.wait_ms(0.998) * 1.01 or 1, 160)
        return waits, outcome.wait.share_within(waits)


class Total(Result):
    monthly_cost_usd: Bill
    """Of the summed bill, with tasks taken as independent. Unknown if any task's is."""
    known_cost_usd: Bill
    """The same without the ``unknown_tasks``."""
    unknown_tasks: tuple[str, ...]
    monthly_budget_usd: float | None
    chance_over_budget: float | None
    max_monthly_cost_usd: float | None


class Forecasts(Results[Forecast]):
    total: Total


def chance_over(draws: Floats | None, budget: float | None) -> float | None:
    return None if draws is None or budget is None else float((draws > budget * (1 + 1e-12)).mean())


class Billed(Protocol):
    @property
    def task(self) -> str: ...
    @property
    def monthly_cost_usd(self) -> Bill: ...
    @property
    def monthly_budget_usd(self) -> float | None: ...
    @property
    def max_monthly_cost_usd(self) -> float | None: ...
    @property
    def bill_draws(self) -> Floats | None: ...


def total_of(forecasts: Sequence[Billed], budget: float | None = None) -> Total:
    rng = np.random.default_rng(0)
    unknown = tuple(each.task for each in forecasts if each.bill_draws is None)
    ordered = sorted(forecasts, key=lambda each: each.task)
    draws = sum((rng.permutation(each.bill_draws) for each in ordered if each.bill_draws is not None), np.zeros(DRAWS))
    known_part = Bill.of(math.fsum(each.monthly_cost_usd.expected or 0 for each in forecasts), draws)
    budget = sum_known([each.monthly_budget_usd for each in forecasts]) if budget is None else budget
    return Total(
        monthly_cost_usd=Bill() if unknown else known_part,
        known_cost_usd=Bill() if unknown and len(unknown) == len(forecasts) else known_part,
        unknown_tasks=unknown,
        monthly_budget_usd=budget,
        chance_over_budget=None if unknown else chance_over(draws, budget),
        max_monthly_cost_usd=sum_known([each.max_monthly_cost_usd for each in forecasts]),
    )


def attempts_of(loop: Loop) -> tuple[AttemptForecast, ...]:
    outcome = loop.outcome
    if not outcome.predictable:
        return ()
    reached, interrupted = [*outcome.shares("started"), 0.0], outcome.shares("interrupted")
    passed = outcome.by_attempt(lambda step: step.shares["passed"] if outcome.judged else math.nan)
    right = outcome.by_attempt(lambda step: math.nan if outcome.contradiction else step.right)
    usd = outcome.by_attempt(lambda step: step.mean_cost_usd)
    extrapolated = outcome.by_attempt(lambda step: step.extrapolated)
    return tuple(
        AttemptForecast(
            attempt=k + 1,
            reached=reached[k],
            ended=max(reached[k] - reached[k + 1], 0.0),
            pass_rate=ratio(passed[k], reached[k] - interrupted[k]),
            passed=passed[k],
            wrong_accepted=passed[k] - right[k],
            monthly_cost_usd=usd[k] * loop.billing.runs,
            cost_per_pass_usd=ratio(usd[k], passed[k]),
            extrapolated=extrapolated[k] > 0,
            exits={name: share if outcome.judged else None for name, share in exits.items()},
        )
        for k, exits in enumerate(outcome.exits_by_attempt)
    )


def advice(attempts: Sequence[AttemptForecast]) -> Note | None:
    """What the retries buy."""
    if len(attempts) < 2 or attempts[0].passed is None:
        return None
    passes_from = np.cumsum([each.passed or 0 for each in reversed(attempts)])[::-1]
    enough = next((k for k in range(1, len(attempts)) if passes_from[k] < NOTHING), None)
    usd = sum_known([each.monthly_cost_usd for each in attempts[enough or 1 :]])
    if enough is None:
        return Note(Kind.RETRIES_LIFT, before=attempts[0].passed, after=passes_from[0], usd=usd)
    kind = Kind.IDLE_LOOP if enough == 1 else Kind.IDLE_ATTEMPT if enough + 1 == len(attempts) else Kind.IDLE_ATTEMPTS
    return Note(kind, cap=enough, first=enough + 1, last=len(attempts), usd=usd)


def _single_call(loop: Loop) -> SingleCall:
    if loop.task.samples_per_attempt > 1:
        loop = loop.what_if(SMALL_ROWS, samples_per_attempt=1, max_attempts=1)
    task, opening, rated = loop.task, loop.table.parts[0].attempts[0], loop.table.sources.pass_rates != "unknown"
    generation, opening = opening.stages["generation"], opening if rated else opening.passing(0.0)
    usd, passed, correct = map(mean, (generation.usd, opening.passes, opening.right()))
    unblocked = 1 - task.wait_rate if loop.evidence.logged is None else 1.0
    p95 = np.quantile(spread(generation.ms, 1), 0.95) if is_agent(task) else loop.table.bounds[0]["generation"].ms
    return SingleCall(
        cost_per_run_usd=usd,
        monthly_cost_usd=product(usd, task.monthly_volume),
        latency_p95_ms=float(p95),
        pass_rate=unblocked * passed if rated else None,
        correct_rate=None if loop.outcome.contradiction else unblocked * correct,
    )


def _notes(loop: Loop) -> tuple[Note, ...]:
    notes, outcome = [*loop.notes, *clock_notes(loop)], loop.outcome
    unrated = [Note(Kind.ANY_RATES)] * (loop.table.sources.pass_rates == "unknown" and not outcome.predictable)
    if math.isnan(loop.billing.on("expected")) and (needs := [*lacks_for_bill(loop), *unrated]):
        notes.append(Note(Kind.UNKNOWN_FIGURE, figure="bill", columns=needs))
    times = (
        dict.fromkeys([*lacks_for_wait(loop, "p50"), *lacks_for_wait(loop, "p95"), *unrated])
        if math.isnan(outcome.wait_p95_ms)
        else ()
    )
    if times:
        notes.append(Note(Kind.UNKNOWN_FIGURE, figure="wait", columns=list(times)))
    if guessed := [name for name, source in loop.table.sources._asdict().items() if source == "assumed"]:
        factor = loop.task.guess_factor
        notes.append(Note(Kind.GUESSED if factor > 1 else Kind.GUESSES_AS_EXACT, inputs=guessed, factor=factor))
    if outcome.contradiction:
        notes.append(Note(Kind.CORRECTNESS_UNKNOWN, why=outcome.contradiction))
    return tuple(notes)


def forecast(loop: Loop) -> Forecast:
    outcome, billing, table = loop.outcome, loop.billing, loop.table
    expected, p95, correct = billing.on("expected"), outcome.wait_p95_ms, outcome.correct_rate
    draws = None if math.isnan(expected) else billing.draws()
    doubtful = outcome.doubtful_rate
    exits = {name: outcome.exit_share(name) if outcome.judged else None for name in EXITS}
    if outcome.clock and table.sources.times == "unknown":
        exits["time_budget"] = None
    return Forecast(
        mean_attempts=sum(outcome.shares("started")) if outcome.predictable else None,
        pass_rate=outcome.pass_rate,
        correct_rate=correct,
        correct_rate_bounds={"low": correct, "high": correct + doubtful} if doubtful and known(correct) else None,
        wrong_rate=outcome.wrong_rate,
        cost_per_run_usd=outcome.cost_usd,
        latency_ms=Latency(outcome.wait.mean, outcome.wait_ms(0.5), p95, outcome.wait_ms(0.99))
        if known(p95)
        else Latency(),
        exits=exits,
        monthly_cost_usd=Bill.of(expected, draws),
        passed_per_month=billing.results(correct=False),
        correct_per_month=billing.results(correct=True),
        ranges={
            "pass_rate": loop.uncertainty.pass_rate(billing.runs),
            "cost_per_run_usd": loop.uncertainty.cost_per_run(billing.runs),
            "latency_p95_ms": loop.uncertainty.latency_p95(billing.runs),
        },
        max_latency_ms=ceiling_ms(loop),
        max_monthly_cost_usd=billing.on("ceiling"),
        burst=burst_on_basis(loop),
        single_call=_single_call(loop),
        to_people_per_month=billing.to_people,
        hand_over_day=billing.hand_over_day,
        chance_of_hand_over=billing.chance_of_hand_over,
        attempts=attempts_of(loop),
        extrapolated=outcome.extrapolated,
        runs=round(table.measured_runs) if table.measured_runs else None,
        sources=table.sources._asdict(),
        notes=_notes(loop),
        warnings=loop.warnings,
        inputs=loop.task,
        evidence=loop.evidence,
        table_rows=loop.rows,
        runs_per_month=billing.runs,
        bill_draws=draws,
    )

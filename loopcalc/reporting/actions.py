"""What to change: each cause of a task's higher spend, unused budget, the plan's savings and the audit's findings."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from loopcalc.logs.ledger import Ledger
from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.runs import Bools, Floats, mean
from loopcalc.model.steady import LOOKED_BACK, steady_from
from loopcalc.notes import Kind, Note
from loopcalc.planning.sampling import BEYOND_NOISE, WITHIN
from loopcalc.reporting.task_month import TaskMonth
from loopcalc.results import Result, unlisted

SMALLEST_USD, SMALLEST_SHARE = 0.005, 0.02
CAUSES = {"attempts": ("attempts",), "tokens": ("tokens",), "price": ("price", "caching", "unexplained")}


class Action(Result):
    task: str
    source: str
    usd: float | None
    """The money at stake in a month."""
    saves_usd: float | None
    """Next month, if it is done. Unknown for an audit's finding, and 0 for a move of budget."""
    action: Note
    cuts_quality: bool = unlisted()


def _of_runs(logged: LoggedRuns) -> dict[str, Floats]:
    """For each run, the figures that multiply to its cost. A price is of a token, or else of a first attempt."""
    first = logged.attempt == 1
    tokens = (logged.input_tokens + logged.output_tokens)[first]
    known = np.isfinite(tokens).all() and tokens.all()
    price = logged.stages.usd[first] / (tokens if known else 1)
    return {"attempts": np.bincount(logged.run).astype(float), "tokens": tokens, "price": price}


def _facts(logged: LoggedRuns, runs: Bools) -> dict[str, Any]:
    first = logged.where(runs[logged.run] & (logged.attempt == 1))
    models = np.bincount(first.model + 1)
    return {
        "attempts": float(np.bincount(logged.run)[runs].mean()),
        "passed": mean(np.fmax.reduceat(logged.passed, np.flatnonzero(logged.attempt == 1))[runs]),
        "tokens": mean(first.input_tokens + first.output_tokens),
        "usd": mean(first.stages.usd),
        "model": (None, *logged.model_names)[int(models.argmax())],
    }


def _incident(cause: str, was: dict[str, Any], now: dict[str, Any], since: Note) -> Note:
    figures = {f"old_{name}": value for name, value in was.items()} | now | {"since": since}
    swapped = was["model"] and now["model"] and was["model"] != now["model"]
    price = Kind.DEARER_MODEL if swapped else Kind.DEARER_CALLS
    return Note({"attempts": Kind.MORE_TRIES, "tokens": Kind.LONGER_CALLS, "price": price}[cause], **figures)


def _incidents(month: TaskMonth, ledger: Ledger) -> Iterator[Action]:
    """A figure that rose on some day is set against the days before, and any other against the plan."""
    logged, ahead = month.history, month.next_month_cost_usd.expected
    if logged is None or not month.runs or not ahead:
        return
    day, days = ledger.day_of(logged.started_s[logged.attempt == 1]), len(ledger.seen)
    this_month, costs = day >= ledger.month.start, np.bincount(logged.run, logged.stages.usd)
    noise = BEYOND_NOISE * costs[this_month].std() * math.sqrt(month.runs)
    for cause, values in _of_runs(logged).items():
        known = np.isfinite(values)
        runs = np.bincount(day[known], minlength=days)
        start = steady_from(np.bincount(day[known], values[known], days) / np.maximum(runs, 1), runs.astype(float))
        over = sum((month.variance_usd or {}).get(name, 0) for name in CAUSES[cause])
        after = known & (day >= (start or 0))
        before = known & ~after & (day >= days - LOOKED_BACK)
        if start is not None and mean(values[after]) > mean(values[before]):
            saves = ahead * (1 - mean(values[before]) / mean(values[after]))
            since = Note(Kind.SINCE, day=ledger.day(start))
            note = _incident(cause, _facts(logged, before), _facts(logged, after), since)
        elif start is None and over > noise and month.actual_cost_usd:
            saves = ahead * over / month.actual_cost_usd
            note = _incident(cause, month.as_planned, _facts(logged, this_month), Note(Kind.AGAINST_PLAN))
        else:
            continue
        if saves > max(SMALLEST_USD, SMALLEST_SHARE * ahead):
            yield Action(month.task, cause, saves, saves, note, False)


def _moves(months: Sequence[TaskMonth], others_usd: float) -> Iterator[Action]:
    """Budget is unused if it lies above the top of its task's range, and other spend does not need it."""
    known = [
        each for each in months if each.monthly_budget_usd is not None and each.next_month_cost_usd.p95 is not None
    ]
    budgets = {each.task: each.monthly_budget_usd or 0 for each in known}
    spare = {each.task: budgets[each.task] - (each.next_month_cost_usd.p95 or 0) for each in known}
    free = sum(budgets[each.task] - (each.next_month_cost_usd.expected or 0) for each in known) - others_usd
    for month in known:
        own, expected = budgets[month.task], month.next_month_cost_usd.expected or 0
        short, givers = math.ceil(100 * (expected - own)) / 100, []
        if short <= 0 or free < 0 or short > sum(usd for usd in spare.values() if usd > 0):
            continue
        left = short
        for giver in sorted(spare, key=lambda name: -spare[name]):
            if (usd := min(math.floor(100 * spare[giver]) / 100, left)) >= SMALLEST_USD:
                givers.append(Note(Kind.GIVER, task=giver, old=budgets[giver], new=budgets[giver] - usd))
                budgets[giver], spare[giver], left = budgets[giver] - usd, spare[giver] - usd, left - usd
        figures = {"runs": month.runs, "planned": month.planned_runs, "old": own, "new": own + short}
        note = Note(Kind.MOVE_BUDGET, givers=givers, since=month.outlook.since, **figures)
        yield Action(month.task, "budget", short, 0.0, note, False)


def _planned(month: TaskMonth) -> Iterator[Action]:
    if (best := month.best) is None or month.measured is None:
        return
    today, after, ahead = (
        best.today_monthly_cost_usd,
        best.monthly_cost_usd.expected,
        month.next_month_cost_usd.expected,
    )
    if best.admit_share == 0:
        yield Action(month.task, "plan", None, None, best.reason, True)
    elif best.chosen and best.today and today and ahead and after is not None and after < (1 - SMALLEST_SHARE) * today:
        old, share = month.measured[0], best.admit_share or 0
        new = best.chosen.settings | {"admit_share": share}
        was = {name: best.today.settings.get(name, getattr(old, name)) for name in new}
        quality, saves = best.chosen.quality * share, ahead * (1 - after / today)
        figures = {"quality": quality, "counted": best.quality, "today": best.today.quality}
        note = Note(Kind.CHANGE_EXITS, changes=(was, new), unsure=best.extrapolated, **figures)
        yield from [Action(month.task, "plan", saves, saves, note, quality < best.today.quality - WITHIN)] * (
            saves > SMALLEST_USD
        )


def actions(months: Sequence[TaskMonth], ledger: Ledger, others_usd: float, found: Sequence[Action]) -> list[Action]:
    """By the money at stake. What gives up quality comes last, and not at all where unused budget would do."""
    moves = list(_moves(months, others_usd))
    helped = {each.task for each in moves}
    planned = [each for month in months for each in _planned(month)]
    kept = [each for each in planned if not (each.cuts_quality and each.usd and each.task in helped)]
    every = [*(each for month in months for each in _incidents(month, ledger)), *moves, *kept, *found]
    return sorted(every, key=lambda each: (each.cuts_quality, each.usd is None, -(each.usd or 0)))


def saved_by(done: Sequence[Action], months: Sequence[TaskMonth]) -> float:
    """Next month's saving from them all. One task's actions each take their share of what the others leave."""
    saved = 0.0
    for month in months:
        if ahead := month.next_month_cost_usd.expected:
            saved += ahead * (
                1 - math.prod(1 - (each.saves_usd or 0) / ahead for each in done if each.task == month.task)
            )
    return saved

"""What to change: each cause of a task's higher spend, unused budget, the plan's savings and the audit's findings."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from loopcalc.logs.ledger import Ledger
from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.runs import Bools, Floats, mean, or_nan
from loopcalc.model.steady import LOOKED_BACK, steady_from
from loopcalc.notes import Kind, Note
from loopcalc.planning.sampling import BEYOND_NOISE, WITHIN
from loopcalc.reporting.task_month import TaskMonth
from loopcalc.results import Result, ratio, unlisted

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


def _is_list_price(spent: Floats, repriced: Floats, before: Bools, after: Bools) -> bool:
    """Whether most of a rise in price is gone once all runs have the same day's prices."""
    return mean(repriced[after]) - mean(repriced[before]) < (mean(spent[after]) - mean(spent[before])) / 2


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
            if cause == "price" and _is_list_price(
                values, _of_runs(logged.priced_on(ledger.period.end))[cause], before, after
            ):
                note = Note(Kind.DEARER_PRICES, **note.values)
        elif start is None and over > noise and month.actual_cost_usd:
            saves = ahead * over / month.actual_cost_usd
            note = _incident(cause, month.as_planned, _facts(logged, this_month), Note(Kind.AGAINST_PLAN))
        else:
            continue
        if saves > max(SMALLEST_USD, SMALLEST_SHARE * ahead):
            # Behind a spending cap, cheaper runs serve more items for the same money.
            no_saving = month.outlook.capped_on or note.kind is Kind.DEARER_PRICES
            yield Action(month.task, cause, saves, 0.0 if no_saving else saves, note, False)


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


def _planned(month: TaskMonth, over_budget: bool) -> Iterator[Action]:
    """Quality is given up for the budget's sake only if the task would be ``over_budget`` without that."""
    if (best := month.best) is None or month.measured is None:
        return
    if best.admit_share == 0:
        yield Action(month.task, "plan", None, None, best.reason, True)
        return
    today, chosen, cautions = best.today, best.chosen, {each.kind: each for each in best.cautions}
    left = or_nan(ratio(best.monthly_cost_usd.expected, best.today_monthly_cost_usd))
    saves = (month.next_month_cost_usd.expected or 0) * (1 - left)
    if not (today and chosen and left < 1 - SMALLEST_SHARE and saves > SMALLEST_USD):
        return
    new = chosen.settings | {"admit_share": best.admit_share}
    was = {name: today.settings.get(name, getattr(month.measured[0], name)) for name in new}
    quality = chosen.quality * (best.admit_share or 0)
    cuts_quality = quality < today.quality - WITHIN
    if cuts_quality and today.fits_latency and not (today.fits_budget or over_budget):
        return
    if Kind.PEOPLE_COST_MORE in cautions:
        instead = cautions[Kind.PEOPLE_COST_MORE]
        yield Action(month.task, "budget", instead.values["saved"], 0.0, instead, False)
        return
    least = best.planned.min_pass_rate if Kind.MINIMUM_NOT_REACHED in cautions else None
    figures = {"quality": quality, "counted": best.quality, "today": today.quality, "least": least}
    note = Note(Kind.CHANGE_EXITS, changes=(was, new), unsure=best.extrapolated, **figures)
    yield Action(month.task, "plan", saves, saves, note, cuts_quality)


def actions(months: Sequence[TaskMonth], ledger: Ledger, others_usd: float, found: Sequence[Action]) -> list[Action]:
    """By the money at stake. What gives up quality comes last, and not at all where other actions would do."""
    incidents, moves = [each for month in months for each in _incidents(month, ledger)], [*_moves(months, others_usd)]
    helped = {each.task for each in moves}
    planned: list[Action] = []
    for month in months:
        ahead = or_nan(month.next_month_cost_usd.expected) - saved_by(incidents, [month])
        planned += _planned(month, month.task not in helped and ahead > or_nan(month.monthly_budget_usd))
    every = [*incidents, *moves, *planned, *found]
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

"""Next month's bill for some of the spend: its latest steady daily rate, at next month's prices."""

import math
from collections.abc import Collection, Sequence
from datetime import date
from itertools import pairwise

import numpy as np

from loopcalc.logs.ledger import Days, Ledger
from loopcalc.model.runs import Floats, Ints
from loopcalc.model.steady import steady_from
from loopcalc.notes import Doubt
from loopcalc.planning.forecast import Bill, chance_over
from loopcalc.planning.sampling import scores
from loopcalc.planning.uncertainty import doubted_costs
from loopcalc.results import Result, unlisted, via

USUAL_DRIFT, WIDEST = 0.15, 1.2
"""As standard deviations of a logarithm. The first counts as one more month's change."""
MIN_RUNS, MIN_ACTIVE = 20, 1 / 3
"""An earlier month with fewer runs, or with runs on under this share of as many days as this one, was a trial."""
BURST_DAYS = 7
"""Daily spend that varies more than a count of runs would is taken to come in bursts this long."""
UNLESS_IT_PASSES = -0.67
"""The normal score below which a quarter of the draws lie."""
DEAR = 5
"""A day or two that cost this many times as much as any other of their month are a job of their own."""
MAX_UNPRICED = 0.05
"""Up to this share of the calls may lack a price, and is taken at the others' mean."""


class Outlook(Result):
    task: str
    monthly_budget_usd: float | None
    monthly_cost_usd: Bill
    chance_over_budget: float | None = via(lambda self: chance_over(self.bill_draws, self.monthly_budget_usd))
    max_monthly_cost_usd: float | None
    since: date | None = unlisted()
    """The day on which its daily spend last changed."""
    capped_on: date | None = unlisted()
    """The day on which it reached its spending cap and stopped."""
    one_off_days: tuple[date, ...] = unlisted()
    """Left out of its rate."""
    bill_draws: Floats | None = unlisted()


def _drift(days: Days, seen: Floats, start: int | None, ledger: Ledger) -> float:
    """The variance of the logarithm of a month's daily spend, from that of the month before.

    A change that was dated to the day ``start``, while the number of runs held steady, is no drift.
    """
    rates, usual = [], None
    for month in reversed(ledger.months.values()):
        days_seen, active = seen[month].sum(), (days.runs[month] > 0).sum()
        usual = usual or active / max(days_seen, 1)
        usd, runs = (each[month][seen[month] > 0].sum() for each in (days.usd, days.runs))
        if runs < MIN_RUNS or active < MIN_ACTIVE * usual * days_seen or not usd:
            break
        rates.append((month, np.log([usd / days_seen, runs / days_seen])))
    changes = []
    for (this, later), (last, earlier) in pairwise(rates):
        in_usd, in_runs = abs(later - earlier)
        dated = last.start < (start or 0) < this.stop and in_runs < 2 * USUAL_DRIFT
        changes.append(in_runs if dated else in_usd)
    return float(np.mean(np.square([USUAL_DRIFT, *changes])))


def _jobs(daily: Floats, seen: Floats, ledger: Ledger) -> tuple[Ints, Ints]:
    """The very dear days of a job that ran once, and those of one that ran in both of the last two months."""
    *_, last, this = ledger.months.values()
    before, dear = (
        month.start + np.flatnonzero(daily[month] > DEAR * np.sort(daily[month])[-3]) for month in (last, this)
    )
    none = dear[:0]
    # It takes a whole month before to tell. Two dear days at the log's end may be a launch.
    if seen[last].mean() < 0.9 or not daily[last].any():
        return none, none
    if 0.5 * daily[before].sum() < daily[dear].sum() < 2 * daily[before].sum():
        return none, np.concatenate([before, dear])
    launched = np.isin(np.flatnonzero(seen)[-2:], dear).all()
    return none if launched else dear[daily[dear] > DEAR * daily[: this.start].max()], none


def _recurs(daily: Floats, start: int, ledger: Ledger) -> bool:
    """Whether the month before took the same step from the same level, as a job that runs once a month does."""
    *_, last, this = ledger.months.values()
    days = this.stop - start
    if days >= min(len(daily[last]), len(daily[this])) or ledger.seen[last].mean() < 0.9:
        return False
    then, now = (np.array([daily[month][:-days].mean(), daily[month][-days:].mean()]) for month in (last, this))
    return bool(abs(then - now).max() < abs(now[1] - now[0]) / 2)


def reaches(spent: float, limit: float) -> bool:
    """Whether a spending cap may have stopped a task that spent this much."""
    return 0 < 0.98 * limit <= spent


def outlook(
    name: str,
    logged: Collection[str],
    ledger: Ledger,
    budget: float | None,
    capped: bool = False,
    doubts: Sequence[Doubt] = (),
) -> Outlook:
    """For the calls of these tasks. A ``capped`` one stops at its budget, so its silence after that is no stop."""
    days, seen, ahead = ledger.next_prices.days(logged), ledger.seen.copy(), ledger.period.shifted(1).days
    limit = budget if capped and budget is not None else math.inf
    capped_on = None
    if reaches(spent := ledger.days(logged).usd[ledger.month].sum(), limit):
        last = int(np.flatnonzero(days.calls)[-1])
        capped_on, limit = (ledger.day(last), limit) if spent <= 1.02 * limit else (None, math.inf)
        # Its last day was cut short, and counts only if there is no other.
        seen[last + (not seen[ledger.month.start : last].any()) :] = 0
    daily = np.divide(days.usd, seen, out=np.zeros(len(seen)), where=seen > 0)
    like_this_month = np.average(daily[ledger.month], weights=seen[ledger.month]) * ahead
    one_offs, each_month = _jobs(daily, seen, ledger)
    seen[one_offs] = 0
    with_jobs = seen.copy()
    seen[each_month] = 0
    job = each_month[each_month >= ledger.month.start]
    # Roots, because busy days vary more than quiet ones.
    start = steady_from(np.sqrt(daily), seen)
    monthly = start is not None and _recurs(daily, start, ledger)
    start = None if monthly else start
    # At most a month of it, so that slow growth is not averaged away.
    stretch = np.flatnonzero(seen * (np.arange(len(seen)) >= (start or 0)))[-ledger.period.days :]
    since, unpriced = start and ledger.day(start), days.unpriced[stretch].sum() / max(days.calls[stretch].sum(), 1)
    if unpriced > MAX_UNPRICED:
        return Outlook(name, budget, Bill(), None, since or None, capped_on, (), None)
    rate = float(np.average(daily[stretch], weights=seen[stretch]))
    usual = np.full(7, rate)
    if not monthly and np.bincount(stretch % 7, minlength=7).min() >= 2:
        usual = np.bincount(stretch % 7, days.usd[stretch]) / np.bincount(stretch % 7, seen[stretch])
    expected = float(usual[(len(seen) + np.arange(ahead)) % 7].sum() + (daily[job] - rate).sum()) / (1 - unpriced)
    scatter = np.mean((daily[stretch] - usual[stretch % 7]) ** 2) / rate**2 if rate else 0.0
    counted = len(stretch) / max(days.runs[stretch].sum() + days.runs[job].sum(), 1)
    luck = (counted + BURST_DAYS * max(scatter - counted, 0)) * (1 / seen[stretch].sum() + 1 / ahead)
    sigma = min(math.sqrt(math.log1p(luck) + _drift(days, with_jobs, start, ledger)), WIDEST)
    # A change of the last few days may be a job that comes again, and then next month is like this one.
    may_recur = len(one_offs) > 0 or (start is not None and len(stretch) < 7)
    level = np.where((scores(6) < UNLESS_IT_PASSES) & may_recur, like_this_month, expected)
    draws = np.minimum(level * doubted_costs(doubts) * np.exp(sigma * scores(5) - sigma**2 / 2), limit)
    bill, left_out = Bill.of(min(expected, limit), draws), tuple(map(ledger.day, one_offs.tolist()))
    return Outlook(name, budget, bill, None, since or None, capped_on, left_out, draws)

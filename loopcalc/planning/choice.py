"""The best policy for one task within its own budget, or why there is none."""

from collections.abc import Sequence
from typing import NamedTuple

from loopcalc.notes import Kind, Note
from loopcalc.planning.gates import Gates, deterministic, evaluability, lacks_for_bill
from loopcalc.planning.policy import Policy, Search, plainness
from loopcalc.planning.sampling import SAME_COST, WITHIN, wilson

MAX_UNSEEN_LOSS = 0.03
MIN_RUNS_AFFECTED = 6


class Choice(NamedTuple):
    reason: Note
    admitted: float | None = 0.0
    policy: Policy | None = None
    budget_usd: float | None = None
    """Its part of a shared budget."""


def no_policy(search: Search, shared: bool) -> Choice | None:
    """Why no policy can be chosen for the task, if that is so."""
    today = search.today
    for gate in (deterministic(today.task), evaluability(today)):
        if gate.status == "fail":
            return Choice(Note(Kind.NO_LOOP, gate=gate.gate, instead=gate.way_out))
    if not search.task.admit_share:
        return Choice(Note(Kind.NONE_ADMITTED))
    for gate in Gates.of(today) if shared else ():
        # A task has no budget of its own here, so only a missing price counts against its cost gate.
        if gate.status == "unknown" and (gate.gate != "cost" or today.table.unpriced):
            detail = Note(Kind.NEEDS, columns=lacks_for_bill(today)) if gate.gate == "cost" else gate.detail
            return Choice(Note(Kind.GATE_UNKNOWN, gate=gate.gate, detail=detail))
    if not search.policies or (shared and search.task.monthly_volume is None):
        needs = lacks_for_bill(today) + [Note(Kind.ANY_RATES)] * (today.table.sources.pass_rates == "unknown")
        return Choice(Note(Kind.TOO_LITTLE_KNOWN, columns=needs or ["p50 times"]), 0.0 if shared else None)
    if not any(policy.allowed for policy in search.policies):
        return Choice(Note(Kind.TOO_SLOW, wrong=any(policy.fits_latency for policy in search.policies)))
    return None


def _served(search: Search, policy: Policy) -> float:
    """The share of the items that the task's budget pays for under this policy."""
    if policy.fits_budget or search.task.must_serve:
        return float(policy.fits_budget)
    return max((search.task.monthly_budget_usd or 0) - search.idle_usd, 0) / max(
        (policy.bill_usd or 0) - search.idle_usd, 1e-12
    )


def _beyond_noise(search: Search, policies: Sequence[Policy]) -> list[Policy]:
    """Without the changes of cap that too few measured runs speak for, where today's cap would do."""
    runs, cap = search.today.table.measured_runs, search.task.cap

    def others(policy: Policy) -> str:
        return str(policy.settings | {"max_attempts": None})

    staying = {others(each): each for each in policies if each.settings["max_attempts"] == cap and each.fits}

    def is_shown(policy: Policy) -> bool:
        stay, own_cap = staying.get(others(policy)), policy.settings["max_attempts"]
        if not runs or not stay or own_cap == cap or policy.extrapolated:
            return True
        if own_cap > cap:
            return (policy.quality - stay.quality) * runs >= MIN_RUNS_AFFECTED
        cut_short = search.today.outcome.shares("started")[own_cap:][:1]
        lost = max(stay.quality - policy.quality, 0)
        # The sheet accepts a loss if it prices results, or names the pass rate that is enough.
        accepted = search.valued or policy.reaches(search.task.min_pass_rate)
        return sum(cut_short) * runs >= MIN_RUNS_AFFECTED and (accepted or wilson(lost, runs)[1] <= MAX_UNSEEN_LOSS)

    return list(filter(is_shown, policies))


def _good_enough(search: Search, policies: Sequence[Policy]) -> tuple[Policy, ...]:
    """The cheapest policy that reaches ``min_pass_rate`` or is within a point of the most results, and the best one."""

    def results(policy: Policy) -> float:
        return round(policy.quality * _served(search, policy), 9)

    def cost(policy: Policy) -> float:
        """With the people who take what does not pass, and the worth of the results that it falls short by."""
        people = (1 - (policy.pass_rate or 0)) * search.unpassed_usd
        forgone = 0 if reach else (results(best) - results(policy)) * (search.task.worth_usd or 0)
        return (policy.cost_per_run_usd + people) * _served(search, policy) + forgone

    best = min(policies, key=lambda policy: (-results(policy), plainness(policy)))
    reach = [each for each in policies if each.fits and each.reaches(search.task.min_pass_rate)]
    near = reach or [policy for policy in policies if results(policy) >= results(best) - WITHIN - 1e-12]
    least = min(map(cost, near)) * (1 + SAME_COST)
    cheap = [policy for policy in near if cost(policy) <= least]
    as_today = [policy for policy in cheap if policy.fits and not policy.changes]
    return min(as_today or cheap, key=lambda policy: (-results(policy), plainness(policy))), best


def _most_valuable(search: Search, policies: Sequence[Policy]) -> tuple[Policy, ...]:
    """The policy with the highest net value, or a plainer one within a thousandth of it. People take what is left."""

    def value(policy: Policy) -> float:
        served = _served(search, policy)
        return served * (policy.net_value_usd or 0) - (1 - served) * (search.task.person_cost_usd or 0)

    most = max(map(value, policies))
    near = [policy for policy in policies if value(policy) >= most - abs(most) / 1000]
    return (min(near, key=lambda policy: (policy.changes, -value(policy), plainness(policy))),)


def own_best(search: Search) -> Choice:
    """The best policy within the task's own limits."""

    def choose(policies: list[Policy]) -> tuple[Policy, ...]:
        open_to_it = [each for each in _beyond_noise(search, policies) if each.allowed and _served(search, each)]
        if search.ladders and search.ladders.best and not search.valued:
            # Where it fits, the ladder is the one whose choice was cross-validated, and only its exits are open.
            models = search.models(search.with_models(search.ladders.best[0]))
            open_to_it = [each for each in open_to_it if each.models == models and each.fits] or open_to_it
        elif search.valued:
            open_to_it = [each for each in open_to_it if each.reaches(search.task.min_pass_rate)] or open_to_it
        return (_most_valuable if search.valued else _good_enough)(search, open_to_it) if open_to_it else ()

    if not (chosen := search.settle(choose)):
        whole = min((each.bill_usd or 0 for each in search.policies if each.allowed), default=0)
        needed = whole if search.task.must_serve else search.idle_usd
        return Choice(Note(Kind.CANNOT_SERVE_ALL, usd=needed) if needed else Note(Kind.NO_BUDGET))
    policy, best, figures = chosen[0], chosen[-1].quality, {"counted": search.counted, "quality": chosen[0].quality}
    if not policy.fits_budget:
        admitted, _ = search.share_within(policy, search.task.monthly_budget_usd or 0)
        return Choice(Note(Kind.PART_SERVED, exits=policy.settings, **figures), admitted, policy if admitted else None)
    nearly = chosen[-1].fits_budget and policy.quality < best - 5e-4
    kind = Kind.BEST_LADDER if search.ladders else Kind.NEARLY_BEST if nearly else Kind.BEST
    kind = Kind.MOST_VALUABLE if search.valued else Kind.REACHES_MINIMUM if search.task.min_pass_rate else kind
    figures["extrapolated"] = bool(search.ladders and search.ladders.beyond_the_log)
    reason = Note(kind, exits=policy.settings, value=policy.net_value_usd, best=best, **figures)
    return Choice(reason, search.task.admit_share, policy)

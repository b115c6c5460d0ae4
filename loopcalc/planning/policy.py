"""The policies that a task could run under, with only those changes that beat their noise."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from loopcalc.model.evidence import Evidence
from loopcalc.model.outcome import Outcome
from loopcalc.model.runs import QUICK_ROWS, SMALL_ROWS, Floats, Sample, or_nan
from loopcalc.model.task import Basis, Task
from loopcalc.planning import gates
from loopcalc.planning.ladders import Ladder, Ladders, Optimism, comparable
from loopcalc.planning.loop import Loop
from loopcalc.planning.sampling import beyond_noise
from loopcalc.planning.ways_out import can_batch
from loopcalc.results import Result, tidy, unlisted

POLICIES = 200
MIN_CLOCKS, QUICK_CLOCKS = 12, 3
EVERY_CAP_TO = 10
"""Past this cap, a quick search tries only its multiples, and on fewer rows."""
THRESHOLDS = 6
SHARE_STEPS = 10**6
MIN_WORTH_USD = 1e-9
SMALL_TABLE_ERROR = 0.05
TRUTH_NEEDED = 0.9
"""Thresholds are searched only where at least this share of the attempts was checked against the truth."""

type Settings = dict[str, Any]


class Policy(Result):
    settings: Settings
    models: tuple[str, ...] | None
    cost_per_run_usd: float
    quality: float
    """The share of runs with a correct result, or a passed one where the judge's error is unknown."""
    pass_rate: float | None
    wrong_rate: float | None
    latency_p95_ms: float | None
    net_value_usd: float | None
    """Of one run."""
    bill_usd: float | None
    """What the budget has to pay for."""
    fits_latency: bool
    fits_budget: bool
    adds_wrong: bool
    """Whether it delivers more wrong answers than today, and they have no price."""
    extrapolated: bool
    changes: int = unlisted()
    """How many of its settings differ from today's."""
    exact: bool = unlisted()
    """False while the figures come from the search's small table."""
    gate_usd: float | None = unlisted()
    """The bill that the cost gate would test, once the figures are exact."""

    @property
    def allowed(self) -> bool:
        return self.fits_latency and not self.adds_wrong

    @property
    def fits(self) -> bool:
        return self.allowed and self.fits_budget

    def reaches(self, min_pass_rate: float | None) -> bool:
        """False where the sheet names no such rate."""
        return min_pass_rate is not None and (self.pass_rate or 0) >= min_pass_rate - 1e-9


@dataclass(frozen=True, eq=False)
class Search:
    """Policies are screened on a small table; ``check`` works the chosen ones out on the full one."""

    sheet: Task
    """With its blank exits filled in, so that a risk profile sets none again."""
    task: Task
    """The same with as many items as may be admitted, and no spending cap."""
    evidence: Evidence
    top_cap: int
    quick: bool = False
    """For a slider on the move: fewer caps and clocks, and no full table."""

    @classmethod
    def of(cls, task: Task, evidence: Evidence, max_attempts: int | None, shared: bool, quick: bool = False) -> Search:
        """Under a shared budget a task has none of its own."""
        sheet = evidence.with_exits(task)[0]
        highest = task.replace(max_attempts=max_attempts).cap if max_attempts else task.search_max_attempts
        sheet = sheet if sheet.max_attempts else sheet.replace(max_attempts=highest)
        most = sheet.admit_share if sheet.search_admit_share is None else sheet.search_admit_share
        budget = None if shared else sheet.monthly_budget_usd
        searched = sheet.replace(monthly_budget_usd=budget, hand_over_at_budget=None, admit_share=most)
        top_cap = highest if max_attempts and highest else max(highest or 1, sheet.cap)
        return cls(sheet, searched, evidence, top_cap, quick)

    @property
    def rows(self) -> int | None:
        quick_rows = QUICK_ROWS if self.top_cap <= EVERY_CAP_TO else QUICK_ROWS // 4
        return quick_rows if self.quick else None

    @property
    def today(self) -> Loop:
        return self.loop({})

    @cached_property
    def counted(self) -> str:
        """Which results count: the correct ones, or the passed ones where the judge's error is unknown."""
        return "passed" if math.isnan(self.today.outcome.correct_rate) else "correct"

    @cached_property
    def idle_usd(self) -> float:
        return self.today.billing.idle_usd

    @cached_property
    def basis(self) -> Basis:
        """Of the bill that is funded: the expected one, behind a spending cap, unless the user rules that out."""
        ruled_out = (self.sheet.basis or self.sheet.must_serve) and not self.sheet.hand_over_at_budget
        return self.today.billing.basis if ruled_out else "expected"

    @property
    def valued(self) -> bool:
        return None not in (self.task.worth_usd, self.task.person_cost_usd, self.task.wrong_cost_usd)

    @cached_property
    def worth_usd(self) -> float:
        """Of one result. Where the sheet gives none, it is what a result costs under today's exits."""
        if self.task.worth_usd is not None:
            return self.task.worth_usd
        outcome = self.loop({"max_attempts": self.task.search_max_attempts or self.task.cap}).outcome
        results = outcome.correct_rate if self.counted == "correct" else outcome.pass_rate
        return max(outcome.cost_usd / results, MIN_WORTH_USD) if results > 0 else MIN_WORTH_USD

    @cached_property
    def exits(self) -> Settings:
        """Today's."""
        return {name: getattr(self.task, name) for name in ("min_gain", "min_score", "max_attempts", "time_budget_ms")}

    @cached_property
    def ladders(self) -> Ladders | None:
        """Where enough inputs were given to several models."""
        paired = self.evidence.paired
        able = paired and len(comparable(paired)) > 1 and self.today.outcome.judged and self.task.evaluate == "inline"
        return (
            Ladders(self.today, paired, self.top_cap, self.counted == "correct", self.valued)
            if paired and able
            else None
        )

    def with_models(self, ladder: Ladder) -> Settings:
        names = self.evidence.paired.models if self.evidence.paired else ()
        return {"swap_model": " > ".join(names[each] for each in ladder), "max_attempts": len(ladder)}

    def models(self, settings: Settings) -> tuple[str, ...] | None:
        """The model of each attempt, where the log has several to choose from."""
        paired, task = self.evidence.paired, self.task.what_if(**settings)
        if not (paired and self.ladders):
            return None
        own = self.evidence.ladder(task) or [0]
        return tuple(paired.models[own[min(k, len(own) - 1)]] for k in range(task.cap))

    def optimism(self, settings: Settings) -> Optimism:
        """What is to be taken off the figures of models that were chosen on these very inputs."""
        if "swap_model" not in settings or not (self.ladders and self.ladders.best):
            return Optimism()
        same = self.models(settings) == self.models({"max_attempts": settings["max_attempts"]})
        return Optimism() if same else self.ladders.best[1]

    def most_wrong(self, rough: Loop | None = None) -> float:
        """The share of runs that may deliver a wrong answer, on the full table or beside today's ``rough`` loop."""
        if self.valued or self.counted == "passed":
            return math.inf
        saved = (self.task.search_wrong_rate or 0) * (1 + SMALL_TABLE_ERROR * bool(rough))
        return max((rough or self.today).outcome.wrong_rate, saved)

    @property
    def unpassed_usd(self) -> float:
        """What people cost for an item that does not pass, where it goes to them."""
        return (self.task.person_cost_usd or 0) * (self.task.on_unpassed == "person")

    def value_usd(self, policy: Policy) -> float:
        """What a run adds before its bill, against none: its result, and the person whom it spares."""
        if self.valued:
            return (policy.net_value_usd or 0) + policy.cost_per_run_usd + (self.task.person_cost_usd or 0)
        return policy.quality * self.worth_usd + (policy.pass_rate or 0) * self.unpassed_usd

    def loses_to_people(self, policy: Policy) -> bool:
        """Whether everything has a price, and a run does not earn its bill."""
        return self.valued and self.value_usd(policy) <= policy.cost_per_run_usd

    @property
    def people_are_better(self) -> bool:
        return self.valued and all(
            self.loses_to_people(each) for each in self.policies if each.allowed and each.quality
        )

    def loop(self, settings: Settings) -> Loop:
        cap, clock = settings.get("max_attempts"), settings.get("time_budget_ms")
        same_runs = settings == self.exits | {"max_attempts": cap, "time_budget_ms": clock}
        if self.quick and same_runs and cap and cap <= self.task.cap:
            return self.today.clocked(clock).capped(cap)
        return Loop.of(self.task.what_if(**settings), self.evidence, self.rows)

    def share_within(self, policy: Policy, money: float) -> tuple[float, float]:
        """The largest share of the items that this money admits under the policy, and its bill."""
        billing = self.loop(policy.settings).billing
        factor = self.optimism(policy.settings).cost_factor
        share = max(billing.most_admitted(tidy(money / factor), SHARE_STEPS, self.basis), 0) / SHARE_STEPS
        return share, billing.on(self.basis, share) * factor

    def policy(
        self, loop: Loop, settings: Settings, rough: Loop | None = None, bill: float | None = None
    ) -> Policy | None:
        """None if its cost or its quality is unknown. While screening, ``rough`` is today's loop on the small table."""
        task, outcome, correct = loop.task, loop.outcome, self.counted == "correct"
        quality, wrong = (outcome.correct_rate, outcome.wrong_rate) if correct else (outcome.pass_rate, 0.0)
        if math.isnan(quality + outcome.cost_usd):
            return None
        optimism = self.optimism(settings)
        quality, usd = max(quality - optimism.right, 0.0), outcome.cost_usd * optimism.cost_factor
        bill = (loop.billing.on(self.basis) if bill is None else bill) * optimism.cost_factor
        lost = (1 - quality - wrong) * or_nan(task.person_cost_usd) + wrong * or_nan(task.wrong_cost_usd)
        return Policy(
            settings=settings,
            models=self.models(settings),
            cost_per_run_usd=usd,
            quality=quality,
            pass_rate=max(outcome.pass_rate - optimism.passed, 0.0) if outcome.judged else None,
            wrong_rate=wrong if correct else None,
            latency_p95_ms=outcome.wait_p95_ms,
            net_value_usd=quality * or_nan(task.worth_usd) - lost - usd,
            bill_usd=bill,
            fits_latency=not gates.wait_on_basis(loop)[0] > or_nan(task.tolerated_latency_ms),
            fits_budget=not bill > or_nan(task.monthly_budget_usd),
            adds_wrong=wrong > self.most_wrong(rough) + 1e-9,
            extrapolated=outcome.extrapolated,
            changes=sum(value != getattr(self.task, name) for name, value in settings.items()),
            exact=rough is None,
            gate_usd=None if rough else loop.billing.on(),
        )

    def _variants(self) -> list[Settings]:
        """What may change besides the cap and the clock, today's first."""
        logged, task = self.evidence.logged, self.task
        gains, scores = [task.min_gain], [task.min_score]
        if logged is not None and np.isfinite(logged.score).any():
            steps = np.diff(logged.score)[(logged.attempt[1:] > 1) & (logged.passed[1:] != 1)]
            gains += [None, *_spaced(steps, 0.9)]
            if np.isfinite(logged.correct[np.isfinite(logged.score)]).mean() >= TRUTH_NEEDED:
                scores += _spaced(logged.score, 1.0)
        pairs = itertools.product(dict.fromkeys(gains), dict.fromkeys(scores))
        variants: list[Settings] = [{"min_gain": gain, "min_score": score} for gain, score in pairs]
        if (task.tolerated_latency_ms or 0) > task.batch_wait_p50_ms and can_batch(self.today):
            variants.append(variants[0] | {"batch": True})
        if task.on_unpassed == "deliver_last" and self.counted == "correct" and task.evaluate == "inline":
            # Stopping sooner delivers more unpassed answers, unless those are held back.
            variants.append(variants[0] | {"on_unpassed": "discard"})
        # A plan that dropped the evaluator may take it back.
        if task.evaluate == "never" and task.search_max_attempts:
            variants.append(variants[0] | {"evaluate": "inline"})
        return variants

    def _clocks(self, top: Loop, count: int) -> list[float | None]:
        """Today's first. On guessed times a clock is set only to meet the tolerated wait, and as late as can be."""
        task, times = top.task, top.table.sources.times
        if times == "unknown":
            return [self.task.time_budget_ms]
        clocks = [self.task.time_budget_ms, None, self.task.search_time_budget_ms]
        too_slow = gates.latency(top).status == "fail"
        clocks += [gates.clock_that_fits(top), task.tolerated_latency_ms] if too_slow else []
        uncertain = too_slow and task.time_budget_mode != "interrupt" and top.billing.basis != "ceiling"
        if times == "measured" or task.guess_factor == 1 or uncertain:
            opening, most = top.table.bounds[0].ms, top.outcome.wait_ms(0.999)
            least = opening if task.time_budget_mode == "interrupt" else opening / 3
            clocks += [float(f"{clock:.3g}") for clock in np.geomspace(least, most, count)] if 0 < least < most else []
        return list(dict.fromkeys(clock or None for clock in clocks))

    def _caps(self, top: Loop) -> Iterator[Loop]:
        """The loop under each cap, until no run goes on."""
        for cap in range(1, top.task.cap + 1):
            if self.quick and cap > EVERY_CAP_TO and cap % EVERY_CAP_TO and cap != self.task.cap:
                continue
            yield (loop := top.capped(cap))
            if cap >= self.task.cap and not any(steps[-1].shares["continued"] for steps in loop.outcome.parts):
                return

    def _screened(self) -> Iterator[Policy | None]:
        task, sample, variants = self.task, self.evidence.thinned(SMALL_ROWS), self._variants()
        rows, gate = self.rows or SMALL_ROWS, gates.evaluability(self.today).status
        today = Loop.of(task, sample, rows)
        count = max(POLICIES // self.top_cap // len(variants), MIN_CLOCKS // min(len(variants), 2))
        plain: dict[int, tuple[Policy, Floats]] = {}
        for variant in variants:
            longest = {"max_attempts": self.top_cap} | variant | {"time_budget_ms": None}
            top = Loop.of(task.what_if(**longest), sample, rows)
            if variant["min_score"] != task.min_score and gates.evaluability(top).status not in (gate, "pass"):
                continue
            margins: dict[int, float] = {}
            for clock in self._clocks(top, QUICK_CLOCKS if self.quick else count):
                for loop in self._caps(top.clocked(clock)):
                    cap, bill = loop.task.cap, None
                    if self.basis == "p95" and (expected := loop.billing.on("expected")):
                        # Resampling is slow, so a cap's first policy lends its margin to the other clocks.
                        margins[cap] = margins.get(cap) or loop.billing.on("p95") / expected
                        bill = expected * margins[cap]
                    figures = self._by_input(loop.outcome, loop.table.sample) if loop.table.sample else None
                    if figures is not None and cap in plain:
                        base, its_figures = plain[cap]
                        if base.allowed and not beyond_noise(figures - its_figures):
                            continue
                    policy = self.policy(loop, {**variant, "max_attempts": cap, "time_budget_ms": clock}, today, bill)
                    if policy and figures is not None:
                        plain.setdefault(cap, (policy, figures))
                    yield policy
        for ladder in self.ladders.shortlist() if self.ladders else ():
            settings = self.exits | self.with_models(ladder)
            loop = Loop.of(task.what_if(**settings), sample, rows)
            if gates.latency(loop).status == "fail" and (clock := gates.clock_that_fits(loop)):
                settings, loop = settings | {"time_budget_ms": clock}, loop.clocked(clock)
            if gates.evaluability(loop).status in (gate, "pass"):
                yield self.policy(loop, settings, today)
        # Dropping the evaluator delivers wrong answers, so the sheet has to accept those or put a price on them.
        accepted = self.valued or task.on_unpassed == "deliver_last"
        if accepted and self.counted == "correct" and task.evaluate == "inline" and self.today.outcome.judged:
            unchecked = {"max_attempts": 1, "time_budget_ms": None, "evaluate": "never"}
            yield self.policy(Loop.of(task.what_if(**unchecked), sample, rows), unchecked, today)

    def _by_input(self, outcome: Outcome, sample: Sample) -> Floats:
        """For each logged input: what its runs save, yield and spare in wrong answers, so that more is better."""
        passed = right = outcome.per_row(lambda step, _: step.passed)
        if self.counted == "correct":
            right = outcome.per_row(lambda step, _: step.passed * step.attempt.right_if_passed)
        figures = -outcome.per_row(lambda step, _: step.started * step.cost_usd), right, (right - passed) * self.valued
        return np.array([np.bincount(sample.clusters, sample.by_run(each)) for each in figures])

    @cached_property
    def policies(self) -> list[Policy]:
        """Empty if the task's pass rates or costs are unknown."""
        return list(filter(None, self._screened())) if self.policy(self.today, {}, bill=0.0) else []

    def settle(self, choose: Callable[[list[Policy]], Sequence[Policy]]) -> Sequence[Policy]:
        """Choose, check the chosen on the full table, and choose again until they all hold."""
        chosen = choose(self.policies)
        while not (self.quick or all(policy.exact for policy in chosen)):
            self.check(chosen)
            chosen = choose(self.policies)
        return chosen

    def check(self, chosen: Sequence[Policy]) -> None:
        rough = {id(policy) for policy in chosen if not policy.exact}
        checked = (
            self.policy(self.loop(each.settings), each.settings) if id(each) in rough else each
            for each in self.policies
        )
        self.policies[:] = filter(None, list(checked))


def _spaced(values: Any, top: float) -> list[float]:
    values = np.round(values[np.isfinite(values)], 6)
    if len(distinct := np.unique(values)) <= 2 * THRESHOLDS:
        return [float(value) for value in distinct]
    return [float(f"{value:.3g}") for value in np.quantile(values, np.linspace(0.1, min(top, 0.95), THRESHOLDS))]


def plainness(policy: Policy) -> tuple[float, ...]:
    """Of two policies with the same figures, the one with fewer changes, fewer attempts and a later clock."""
    return policy.changes, policy.settings["max_attempts"], -(policy.settings["time_budget_ms"] or math.inf)


def frontier(
    policies: Sequence[Policy],
    cost: Callable[[Policy], float],
    gain: Callable[[Policy], float] = attrgetter("quality"),
) -> list[Policy]:
    """The policies whose gain no cheaper one matches, from the cheapest up."""
    kept: list[Policy] = []
    for policy in sorted(policies, key=lambda each: (round(cost(each), 12), -round(gain(each), 9), plainness(each))):
        if not kept or gain(policy) > gain(kept[-1]) + 1e-9:
            kept.append(policy)
    return kept

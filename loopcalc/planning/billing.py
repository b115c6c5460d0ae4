"""What a month of runs is billed: expected, at its ceiling, and at the top of its range. NaN is unknown."""

import bisect
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loopcalc.model.latency import Z95
from loopcalc.model.outcome import Outcome
from loopcalc.model.runs import Cells, Floats, mean, or_nan, spread
from loopcalc.model.task import Basis, Task
from loopcalc.model.volume import DAYS_IN_MONTH
from loopcalc.planning.sampling import DRAWS, middle, scores
from loopcalc.planning.uncertainty import Uncertainty
from loopcalc.results import product, tidy


@dataclass(frozen=True, eq=False)
class Billing:
    task: Task
    uncertainty: Uncertainty

    @property
    def outcome(self) -> Outcome:
        return self.uncertainty.outcome

    @property
    def basis(self) -> Basis:
        """The basis asked for, or the default one; the ceiling where attempts are not known."""
        outcome = self.outcome
        beyond_the_log = not outcome.judged and self.task.cap > len(outcome.table.parts[0].attempts)
        if not outcome.predictable or beyond_the_log:
            return "ceiling"
        return self.task.basis or ("ceiling" if outcome.table.measured_runs is None else "p95")

    @cached_property
    def bypass_usd(self) -> float:
        """For an item outside the loop. One that a screen lets by gets one answer, unless the sheet gives a cost."""
        if self.task.screened_rates and "bypass_cost_usd" not in self.task.model_fields_set:
            return mean(self.outcome.table.parts[0].attempts[0].stages["generation"].usd)
        return self.task.bypass_cost_usd

    @property
    def idle_usd(self) -> float:
        """The bill if no item enters the loop."""
        return (self.task.monthly_volume or 0) * self.bypass_usd

    def _uncapped(self, volume: Cells, admitted: float, per_run: Cells) -> Cells:
        return volume * (admitted * (per_run if admitted else 0.0) + (1 - admitted) * self.bypass_usd)

    @property
    def _hand_over_usd(self) -> float:
        budget = self.task.monthly_budget_usd
        return budget if self.task.hand_over_at_budget and budget is not None else math.inf

    def on(self, basis: Basis | None = None, admitted: float | None = None) -> float:
        """The bill when this share of the volume enters the loop; by default, on the task's own basis and share."""
        basis, admitted = basis or self.basis, self.task.admit_share if admitted is None else admitted
        per_run = self.outcome.ceiling_usd if basis == "ceiling" else self.outcome.cost_usd
        bill = min(float(self._uncapped(or_nan(self.task.monthly_volume), admitted, per_run)), self._hand_over_usd)
        if basis == "p95" and not math.isnan(bill):
            bill = max(bill, middle(self.draws(admitted))[1])
            # The ceiling takes guessed costs at their word, and counting a pilot's passes must not make a gate harder.
            if self.outcome.table.sources.costs == "assumed" and not (
                self.task.monthly_volume_p05 or self.task.monthly_volume_p95
            ):
                bill = min(bill, self.on("ceiling", admitted))
        return tidy(bill)

    def draws(self, admitted: float | None = None, luck_only: bool = False) -> Floats:
        """Bills that the month may have. With ``luck_only``, the mean cost of a run is taken as known."""
        task, admitted = self.task, self.task.admit_share if admitted is None else admitted
        centre = or_nan(task.monthly_volume)
        ends = filter(None, (task.monthly_volume_p05, task.monthly_volume_p95))
        sigmas = [abs(math.log(end / centre)) / Z95 for end in ends if centre > 0]
        volume = centre * np.exp(np.where(scores(5) < 0, sigmas[0], sigmas[-1]) * scores(5)) if sigmas else centre
        per_run = self.uncertainty.mean_costs(volume * admitted, luck_only)
        return spread(np.minimum(self._uncapped(volume, admitted, per_run), self._hand_over_usd), DRAWS)

    def most_admitted(self, budget: float, parts: float, basis: Basis | None = None) -> int:
        """How many of so many equal parts of the volume fit the budget; -1 if even bypassing all is too dear.

        It is a search, because a p95 bill is not in proportion to the share.
        """
        counts = range(int(tidy(parts * self.task.admit_share)) + 1)
        return bisect.bisect(counts, budget, key=lambda count: self.on(basis, count / parts)) - 1

    @cached_property
    def served_share(self) -> float:
        """The share of the month before an expected bill reaches the budget and people take over."""
        volume, limit = or_nan(self.task.monthly_volume), self._hand_over_usd
        bill = tidy(float(self._uncapped(volume, self.task.admit_share, self.outcome.cost_usd)))
        return 1.0 if limit == math.inf or bill <= limit else limit / bill

    @property
    def hand_over_day(self) -> int | None:
        return max(math.ceil(self.served_share * DAYS_IN_MONTH), 1) if self.served_share < 1 else None

    @property
    def chance_of_hand_over(self) -> float:
        """That a month reaches the spending cap; NaN without one."""
        unknown = self._hand_over_usd == math.inf or math.isnan(self.on("expected"))
        return math.nan if unknown else float((self.draws() >= self._hand_over_usd).mean())

    @property
    def runs(self) -> float:
        return or_nan(self.task.monthly_volume) * self.task.admit_share * self.served_share

    @property
    def to_people(self) -> float:
        """The items that come after the budget is spent, and those that end unpassed and go to a person."""
        unpassed = self.runs * (1 - self.outcome.pass_rate) if self.task.on_unpassed == "person" else 0.0
        return unpassed + or_nan(self.task.monthly_volume) * self.task.admit_share * (1 - self.served_share)

    def more_for_people(self, before: Billing) -> dict[str, float | None]:
        """The items that go to people now and did not before, if any, and what those cost."""
        more = self.to_people - before.to_people
        if self.task.on_unpassed == "person" and not (self.task.screened_rates or self.bypass_usd):
            more += or_nan(self.task.monthly_volume) * (before.task.admit_share - self.task.admit_share)
        people = more if more >= 1 else None
        return {"people": people, "people_usd": product(people, self.task.person_cost_usd)}

    @property
    def _let_by(self) -> float:
        """The items that a screen gives one unchecked answer."""
        share = (1 - self.task.admit_share) * bool(self.task.screened_rates)
        return or_nan(self.task.monthly_volume) * share * self.served_share

    def results(self, correct: bool) -> float:
        """A month's correct results, or its passed ones."""
        rate = self.outcome.correct_rate if correct else self.outcome.pass_rate
        return self.runs * rate + self._let_by * self.outcome.table.bypassed[correct]

    def wrong(self, known: bool) -> float:
        """A month's wrong answers or, where that is not ``known``, those delivered though they would not pass."""
        outcome = self.outcome
        rate = outcome.wrong_rate if known else outcome.delivers_last * (1 - outcome.pass_rate)
        return self.runs * rate + self._let_by * (1 - outcome.table.bypassed[known])

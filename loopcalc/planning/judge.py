"""Can the evaluator be trusted? Agreement, kappa and error rates, each with a 90% interval."""

import itertools
import math
from functools import lru_cache
from typing import Literal

import numpy as np

from loopcalc.model.judge import JudgeError, Labels
from loopcalc.model.latency import Z95
from loopcalc.model.runs import Floats
from loopcalc.notes import Kind, Note
from loopcalc.planning.sampling import DRAWS, middle, wilson
from loopcalc.results import Range, Result, via

MIN_TO_CONDEMN = 10
WEAK_KAPPA = 0.3
ANSWERS = {"pass": Kind.JUDGE_PASSES, "fail": Kind.JUDGE_FAILS, "unknown": Kind.JUDGE_UNKNOWN}


class Judgement(Result):
    task: str | None
    labels: int
    raters: tuple[str, ...]
    """Whose votes the agreement and kappa compare: the evaluator and the person, else all evaluators."""
    agreement: float | None
    kappa: float | None
    """Cohen's for two raters, and its mean over pairs (Conger's) for more."""
    false_pass_rate: float | None
    false_fail_rate: float | None
    right_share_of_passed: float | None
    agreement_among_all: float | None
    intervals: dict[str, Range]
    better_than_chance: bool | None
    """None where the labels cannot tell."""
    passed_only: bool
    notes: tuple[Note, ...]
    min_agreement: float = 0.8
    verdict: str = via(lambda self: self.status(self.min_agreement))
    """That of the evaluability gate: ``pass``, ``fail`` or ``unknown``."""
    answer: Note = via(
        lambda self: Note(
            ANSWERS[self.verdict], why=self.detail(self.min_agreement), more=self.unsettled(self.min_agreement)
        )
    )

    def status(self, minimum: float) -> Literal["pass", "fail", "unknown"]:
        low, high = self.intervals["agreement"].ends
        if self.better_than_chance is False or high < minimum:
            return "fail"
        return "pass" if self.better_than_chance and low >= minimum else "unknown"

    def detail(self, minimum: float) -> Note:
        low, high = self.intervals["agreement"].ends
        flags = {"chance": self.better_than_chance is False, "unsure": self.status(minimum) == "unknown"}
        return Note(
            Kind.AGREEMENT, value=self.agreement, limit=minimum, labels=self.labels, low=low, high=high, **flags
        )

    def unsettled(self, minimum: float) -> Note | None:
        if self.status(minimum) != "unknown":
            return None
        more = self.labels_to_settle(minimum)
        return Note(Kind.MORE_LABELS, labels=more) if more else Note(Kind.MORE_VARIED_LABELS)

    def labels_to_settle(self, minimum: float) -> int | None:
        """How many more labels like these would take both intervals clear of their limits."""
        if self.agreement is None or self.agreement == minimum or not self.kappa or self.kappa < 0:
            return None
        for_agreement = Z95**2 * minimum * (1 - minimum) / (self.agreement - minimum) ** 2
        for_kappa = self.labels * (1 - (self.intervals["kappa"].p05 or 0) / self.kappa) ** 2
        return max(math.ceil(max(for_agreement, for_kappa)) - self.labels, 1)


def _pair_cells(votes: Floats) -> tuple[Floats, Floats]:
    """How often each pattern of votes occurs, and which 2 x 2 cell it fills for each pair of raters."""
    keys = np.nan_to_num(votes, nan=2) @ 3.0 ** np.arange(votes.shape[1])[::-1]
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    patterns = np.nan_to_num(votes[first], nan=9)
    codes = np.array([2 * one + other for one, other in itertools.combinations(patterns.T, 2)])
    return counts.astype(float), (codes.T[:, :, None] == np.arange(4)).astype(float)


def _agreement_and_kappa(cells: Floats) -> tuple[Floats, Floats]:
    """From counts shaped (..., pairs, 4); pairs weigh by the answers that both rated."""
    rated = cells.sum(axis=-1)
    with np.errstate(invalid="ignore", divide="ignore"):
        one, other = (cells[..., 2] + cells[..., 3]) / rated, (cells[..., 1] + cells[..., 3]) / rated
        chance = np.nansum(rated * (one * other + (1 - one) * (1 - other)), axis=-1) / rated.sum(axis=-1)
        agreement = (cells[..., 0] + cells[..., 3]).sum(axis=-1) / rated.sum(axis=-1)
        return agreement, np.round((agreement - chance) / (1 - chance), 12)


def _interval(share: float, labels: int) -> Range:
    return Range() if math.isnan(share) else Range(*wilson(share, labels))


@lru_cache(maxsize=1024)
def judge(labels: Labels) -> Judgement:
    good_passed, bad_passed, good_failed, bad_failed = counts = labels.counts()
    against_people = any(counts)
    compared = [0, 1] if against_people else [0, *range(2, len(labels.raters))]
    votes = labels.votes[:, compared if len(compared) > 1 else [0, 1]]
    rated = int((np.isfinite(votes).sum(axis=1) > 1).sum())
    patterns, cells = _pair_cells(votes)
    agreement, kappa = map(float, _agreement_and_kappa(np.tensordot(patterns, cells, 1)))
    rng = np.random.default_rng(0)
    drawn = np.tensordot(rng.gamma(patterns, size=(DRAWS, len(patterns))), cells, 1)
    low, high = middle(_agreement_and_kappa(drawn + rng.gamma(0.5, size=drawn.shape))[1])
    low, high = min(low, kappa), max(high, kappa)

    error = JudgeError.measured(labels)
    passed_only = against_people and not good_failed + bad_failed
    one_truth = against_people and not (good_passed + good_failed and bad_passed + bad_failed)
    notes = []
    better: bool | None = None
    if one_truth:
        notes.append(Note(Kind.ONE_TRUTH))
    elif rated >= MIN_TO_CONDEMN and (kappa <= 0 or (low <= 0 and high < WEAK_KAPPA)):
        better = False
    elif low > 0:
        better = True
    if passed_only:
        notes.append(Note(Kind.PASSED_EVERYTHING, right=error.right_share))
    if not against_people:
        notes.append(Note(Kind.NO_PEOPLE))
    among_all = (
        _agreement_and_kappa(np.tensordot(*_pair_cells(labels.votes), 1))[0] if len(labels.raters) > 2 else math.nan
    )
    return Judgement(
        task=labels.task,
        labels=rated,
        raters=tuple(labels.raters[column] for column in compared),
        agreement=agreement,
        kappa=kappa,
        false_pass_rate=error.false_pass,
        false_fail_rate=error.false_fail,
        right_share_of_passed=error.right_share,
        agreement_among_all=float(among_all),
        intervals={
            "agreement": _interval(agreement, rated),
            "kappa": Range() if math.isnan(kappa) else Range(low, high),
            "false_pass_rate": _interval(error.false_pass, bad_passed + bad_failed),
            "false_fail_rate": _interval(error.false_fail, good_passed + good_failed),
            "right_share_of_passed": _interval(error.right_share, good_passed + bad_passed),
        },
        better_than_chance=better,
        passed_only=passed_only,
        notes=tuple(notes),
    )

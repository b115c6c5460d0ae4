"""Labels, and what an evaluator's error rates say about the answers that it passes."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from loopcalc.model.runs import Floats
from loopcalc.notes import Kind, Note


@dataclass(frozen=True, eq=False)
class Labels:
    """One task's labels: a row per answer, a column per rater; 1 pass, 0 fail, NaN not rated.

    The first column is the evaluator's and the second the person's.
    """

    task: str | None
    raters: tuple[str, ...]
    votes: Floats
    unrounded: tuple[float, ...] | None = None
    """The ``counts`` of weighted labels, which the votes only come near."""

    @classmethod
    @lru_cache(maxsize=64)
    def counted(cls, counts: tuple[int, ...]) -> Labels:
        """With these ``counts``."""
        votes = np.repeat([[1.0, 1.0], [1.0, 0.0], [0.0, 1.0], [0.0, 0.0]], counts, axis=0)
        return cls(None, ("passed", "correct"), votes)

    def counts(self) -> tuple[int, int, int, int]:
        """Good answers passed, bad ones passed, good ones failed, bad ones failed."""
        judge, person = self.votes[:, 0], self.votes[:, 1]
        good_passed, bad_passed, good_failed, bad_failed = (
            int(((judge == verdict) & (person == truth)).sum()) for verdict in (1, 0) for truth in (1, 0)
        )
        return good_passed, bad_passed, good_failed, bad_failed

    def in_mix(self, passing: float) -> Labels:
        """Weighted to an evaluator that passes this share of all answers, in as many votes as the rarer kind allows."""
        by_verdict, mix = np.reshape(self.counts(), (2, 2)), np.array([passing, 1 - passing])
        sizes = by_verdict.sum(axis=1)
        weighted = by_verdict * (mix / sizes * (sizes / mix).min())[:, None]
        counts = np.maximum(weighted.round(), by_verdict == by_verdict.max(axis=1, keepdims=True)).astype(int)
        return replace(Labels.counted(tuple(counts.ravel().tolist())), unrounded=tuple(weighted.ravel().tolist()))


@dataclass(frozen=True)
class JudgeError:
    """What is known of an evaluator's mistakes; NaN is unknown."""

    false_pass: float = math.nan
    false_fail: float = math.nan
    right_share: float = math.nan
    """Of the passed answers, those that are good: all that labels on passed answers alone can give."""

    @classmethod
    def measured(cls, labels: Labels) -> JudgeError:
        good_passed, bad_passed, good_failed, bad_failed = labels.unrounded or labels.counts()
        right = _share(good_passed, bad_passed)
        if not good_failed + bad_failed:
            return cls(right_share=right)
        return cls(_share(bad_passed, bad_failed), _share(good_failed, good_passed), right)

    def contradiction(self, first_rate: float) -> Note | None:
        """Why no mix of good and bad answers gives this pass rate, if that is so."""
        if first_rate < self.false_pass - 1e-12:
            return Note(Kind.TOO_FEW_PASS, rate=first_rate, error=self.false_pass)
        if first_rate > 1 - self.false_fail + 1e-12:
            return Note(Kind.TOO_MANY_PASS, rate=first_rate, error=self.false_fail)
        return None

    def right_if(self, pass_rate: float) -> tuple[float, float]:
        """The chance that a passed answer is good, and that a failed one is."""
        power = 1 - self.false_pass - self.false_fail
        if not power > 0:
            return (1.0 if self.false_pass == 0 else self.right_share), math.nan
        good = min(max((pass_rate - self.false_pass) / power, 0.0), 1.0)
        passed = _share(good * (1 - self.false_fail), (1 - good) * self.false_pass)
        failed = _share(good * self.false_fail, (1 - good) * (1 - self.false_pass))
        return (1.0 if math.isnan(passed) else passed), (0.0 if math.isnan(failed) else failed)


def _share(these: float, others: float) -> float:
    return these / (these + others) if these + others else math.nan

"""How to read a task's verdicts: in the way that agrees with what its loop did.

An attempt that was retried had failed, and a run that stopped before the cap with no other reason had passed.
"""

from typing import Any

import numpy as np

from loopcalc.errors import InputError
from loopcalc.logs.database import Database
from loopcalc.logs.log import Reading
from loopcalc.model.runs import Bools, Floats
from loopcalc.notes import Kind, Note

NEEDED = {"all": 1.0, "majority": 0.5 + 1e-9, "any": 1e-9}
"""The share of an attempt's votes that passes it. Where the retries cannot tell, the first is taken."""
SCORES = {"all": "score", "majority": "middle_score", "any": "best_score"}
MAX_DISAGREEMENT = 0.25
MIN_RUNS = 5
RAISES = 0.2
"""A loop gives up with an error if more than this share of its runs at the cap have one."""


def read(db: Database, task: str, own: dict[str, Any], votes: str | None) -> Reading:
    """Set ``passed`` and ``score`` among one task's columns, from the share of each attempt's votes that is yes."""
    attempt, share = own["attempt"], own["yes"]
    last = np.append(attempt[1:] == 1, True)
    stopped = last & (attempt < attempt.max()) & (own["stop"] <= 0) | (own["stop"] == 0)
    split, spread = (share > 0) & (share < 1), own["score"] < own["best_score"]
    rule = votes or "all"
    if split.any():
        rule = votes or _by_votes(task, share[split], ~last[split], stopped[split])
    elif spread.any() and np.isnan(share).all():
        rule = votes or min(SCORES, key=lambda each: _overlap(own[SCORES[each]], ~last, stopped))
    db.doubt(int((split | spread).sum()), Kind.SEVERAL_VERDICTS, task, rule=rule, told=bool(votes or not last.all()))
    passed = np.where(np.isnan(share), np.nan, share >= NEEDED[rule])
    of_run = _is_outcome_of_run(passed, attempt, last)
    db.doubt(of_run, Kind.OUTCOME_ON_EVERY_ROW, task)
    blank = np.isnan(passed)
    if blank.any() and not blank.all():
        # Some loops log only their passes, or only their failures.
        judged = (
            last & blank & np.isnan(own["score"]) & (own["stop"] < 0) & (own["evaluated"] | ~own["evaluated"].any())
        )
        if not (passed == 0).any():
            failed = judged & (attempt == attempt.max()) & ((blank & ~last).any() | last.all())
            passed[failed] = 0
            db.doubt(int(failed.sum()), Kind.BLANK_IS_FAILURE, task)
        elif not (passed == 1).any() and not last.all() and judged.sum() >= MIN_RUNS:
            passed[judged] = 1
            db.doubt(int(judged.sum()), Kind.BLANK_IS_PASS, task)
        db.assume((blank & ~last).any(), Kind.RETRIED_HAD_FAILED)
    if blank.all() and stopped.any() and not last.all() and (own["stop"] < 0).all() and not own["in_stages"].any():
        passed, blank = _from_retries(db, task, own, last), ~last
    if not blank.all():
        passed[~last & (blank | of_run)] = 0
    own |= {"passed": passed, "score": own[SCORES[rule]]}
    return Reading(NEEDED[rule], of_run)


def _from_retries(db: Database, task: str, own: dict[str, Any], last: Bools) -> Floats:
    """The verdicts of a loop that logs none. At the cap only an error tells, if the loop gives up with one."""
    error, at_cap = own["error"] & last, own["attempt"] == own["attempt"].max()
    raises = error[at_cap].mean() > max(RAISES, 3 * error[last & ~at_cap].mean())
    passed: Floats = np.where(error | ~last, 0.0, np.where(at_cap & ~raises, np.nan, 1.0))
    unknown = int(np.isnan(passed).sum()) or None
    db.doubt(True, Kind.VERDICTS_FROM_RETRIES, task, cap=own["attempt"].max(), unknown=unknown, raises=bool(raises))
    return passed


def _by_votes(task: str, share: Floats, retried: Bools, stopped: Bools) -> str:
    wrong = {rule: int(np.where(share >= needed, retried, stopped).sum()) for rule, needed in NEEDED.items()}
    rule, telling = min(wrong, key=wrong.__getitem__), int((retried | stopped).sum())
    if wrong[rule] >= MIN_RUNS and wrong[rule] > MAX_DISAGREEMENT * telling:
        raise InputError(Note(Kind.NO_READING_FITS, task=task, wrong=wrong[rule], attempts=telling))
    return rule


def _overlap(scores: Floats, retried: Bools, stopped: Bools) -> int:
    """How many attempts the best threshold on these scores would still get wrong."""
    low, high = (np.sort(scores[side & np.isfinite(scores)]) for side in (retried, stopped))
    thresholds = np.append(high, np.inf)
    return int((len(low) - np.searchsorted(low, thresholds) + np.searchsorted(high, thresholds)).min())


def _is_outcome_of_run(passed: Floats, attempt: Any, last: Bools) -> bool:
    """Whether runs that passed were retried, a varying number of times, though no verdict ever changes within a run."""
    if (passed[~last] == 1).sum() < MIN_RUNS:
        return False
    changes = (passed[1:] + passed[:-1] == 1) & ~last[:-1]
    return not changes.any() and len(np.unique(attempt[last & (passed == 1)])) > 1

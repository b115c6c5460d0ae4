"""Several models that ran on the same inputs, and the replay of a ladder: a model for each attempt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from loopcalc.model.exits import passes
from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.prices import SNAPSHOT
from loopcalc.model.runs import Ints, Stage, spread
from loopcalc.model.task import name_key

ONE_MODEL = 0.9
"""At least this share of the runs has to stay on one model. Otherwise the log is of a ladder itself."""
MIN_SHARED = 30


@dataclass(frozen=True, eq=False)
class Paired:
    logged: LoggedRuns
    models: tuple[str, ...]
    """From the one with the most runs; of equals, from the one that passes most."""
    starts: Ints
    """By model and row, where that run begins in ``logged``, or -1. A row is an input, or a repeat of it."""
    lengths: Ints

    @classmethod
    def of(cls, logged: LoggedRuns) -> Paired | None:
        """None unless most of some model's inputs were also given to another."""
        if len(logged.model_names) < 2 or logged.input.max() + 1 == logged.runs:
            return None
        first = np.flatnonzero(logged.attempt == 1)
        steady = np.minimum.reduceat(logged.model, first) == np.maximum.reduceat(logged.model, first)
        runs = np.flatnonzero(steady & (logged.model[first] >= 0))
        if len(runs) < ONE_MODEL * len(first):
            return None
        model, input = logged.model[first[runs]], logged.input[first[runs]]
        order = np.lexsort((input, model))
        runs, model, input = runs[order], model[order], input[order]
        key = model * (input.max() + 1) + input
        repeat = np.arange(len(key)) - np.searchsorted(key, key)
        _, row = np.unique(input * (repeat.max() + 1) + repeat, return_inverse=True)
        shared = np.bincount(model, np.bincount(row)[row] > 1, len(logged.model_names))
        made = np.bincount(model, minlength=len(shared))
        if not (shared > made / 2).any():
            return None
        passed = np.bincount(model, np.fmax.reduceat(logged.passed, first)[runs] == 1, len(made)) / np.maximum(made, 1)
        ranked = [int(each) for each in np.lexsort((-passed, -(made / made.max()).round(1))) if shared[each]]
        starts, lengths = np.full((len(made), row.max() + 1), -1), np.zeros((len(made), row.max() + 1), np.int64)
        starts[model, row], lengths[model, row] = first[runs], np.bincount(logged.run)[runs]
        return cls(logged, tuple(logged.model_names[each] for each in ranked), starts[ranked], lengths[ranked])

    def numbers(self, names: Sequence[str]) -> list[int] | None:
        """Each model's place in ``models``; None unless all are there and share an input."""
        known = {name_key(SNAPSHOT.sub("", name)): at for at, name in reversed(list(enumerate(self.models)))}
        known |= {name_key(name): at for at, name in enumerate(self.models)}
        numbers = [known[key] for key in map(name_key, names) if key in known]
        return numbers if numbers and len(numbers) == len(names) and len(self.rows(numbers)) else None

    def rows(self, numbers: Sequence[int]) -> Ints:
        """Those that all these models ran on."""
        return np.flatnonzero((self.starts[list(numbers)] >= 0).all(axis=0))

    def at(self, model: int, rows: Ints, attempt: int) -> Ints:
        """Where this attempt, from 0, stands in ``logged``. Past a run's end, its last attempt stands in."""
        return np.asarray(self.starts[model, rows] + np.minimum(attempt, self.lengths[model, rows] - 1))

    def own_runs(self, model: int) -> LoggedRuns:
        starts = np.zeros(len(self.logged.run), dtype=bool)
        starts[self.starts[model, self.rows([model])]] = True
        return self.logged.where(starts[self.logged.attempt == 1][self.logged.run])

    def replay(self, ladder: Sequence[int], cap: int, min_score: float | None, day: datetime) -> LoggedRuns:
        """Each input goes up the ladder until a model's own attempt passes. Each model starts afresh."""
        logged, rows = self.logged.priced_on(day), self.rows(ladder)
        passed = spread(passes(logged.passed, logged.score, min_score), len(logged.run)) == 1
        steps = [ladder[min(k, len(ladder) - 1)] for k in range(cap)]
        at, going = np.full((len(rows), cap), -1), np.ones(len(rows), dtype=bool)
        for k, model in enumerate(steps):
            own = steps[:k].count(model)
            # Where the log ends a run unpassed and no other model follows, the forecast goes on from there.
            going &= (own < self.lengths[model, rows]) | (set(steps[k:]) != {model})
            at[going, k] = self.at(model, rows, own)[going]
            going &= ~passed[at[:, k]]
        attempt = np.nonzero(at >= 0)[1] + 1
        taken = logged.where(at[at >= 0])
        return replace(
            taken,
            attempt=attempt,
            run=np.cumsum(attempt == 1) - 1,
            stop=np.full(len(attempt), -1),
            overhead=Stage(*(column * (attempt == 1) for column in taken.overhead)),
            repriced=None,
        )

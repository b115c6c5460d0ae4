"""One task's logged attempts as arrays: what a log hands to the forecast."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

EXITS = ("quality", "no_progress", "cap", "time_budget")


@dataclass(frozen=True, eq=False)
class Attempts:
    """An element per attempt, sorted by run and then attempt; NaN is unknown.

    The runs of one ``item_id`` are joined into one run, in time order. Runs are numbered from 0 in
    the order of their ids, so the order of a file's rows changes nothing. Attempts after a pass
    are kept, because a stricter ``min_score`` needs them.
    """

    run: Ints
    attempt: Ints
    """From 1, without gaps."""
    input: Ints
    """Shared by runs with one ``input_id``; a run without one has a number of its own."""
    started_s: Floats
    """When the run began, in seconds since 1970 UTC."""
    generation_ms: Floats
    """Where the log has times, from the end of the attempt before, so gaps are counted."""
    evaluation_ms: Floats
    """The rest of the attempt's time; 0 without an evaluation row."""
    generation_usd: Floats
    evaluation_usd: Floats
    """0 without an evaluation row. Both costs are NaN if any of the stage's calls is unpriced."""
    evaluated: Bools
    """Whether the attempt has an evaluation row that carries a time, tokens or a cost."""
    turns: Floats
    """Generation calls that did not fail. The three token counts are summed over these."""
    input_tokens: Floats
    output_tokens: Floats
    cache_read_tokens: Floats
    models: Ints
    """Shared by attempts that have the same generation model and the same evaluation model."""
    passed: Floats
    score: Floats
    correct: Floats
    stop: Ints
    """On a run's last attempt, the index in ``EXITS`` of its logged stop reason; otherwise -1."""

    def where(self, keep: Bools) -> Self:
        """The chosen attempts, with their runs numbered from 0 again."""
        columns = {field.name: getattr(self, field.name)[keep] for field in fields(self)}
        columns["run"] = np.cumsum(columns["attempt"] == 1) - 1
        return type(self)(**columns)

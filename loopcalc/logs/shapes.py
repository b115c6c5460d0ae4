"""Finds a loop from the shape of its spans, where nothing says which is an attempt or an evaluator.

A retry repeats a step, some runs need none, and its input is no shorter than the first attempt's. So an agent's
turns round its tools, calls side by side, a fixed chain of prompts and a pass over a document's pages are no retries.
"""

from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np

from loopcalc.logs.database import Database, literals
from loopcalc.logs.log import UNNAMED
from loopcalc.model.runs import Bools, Floats, Ints
from loopcalc.notes import Kind

MIN_RUNS = 5
MAX_TASKS = 1000
MIN_FIRST_TIME = 0.1
"""At least this share of a loop's runs makes one attempt."""
USUALLY = 0.85
SHORTER = 0.9


@dataclass(frozen=True, eq=False)
class _Calls:
    """One task's model calls, by run and then by time."""

    run: Ints
    start: Floats
    end: Floats
    tools: Ints
    """How many tools the trace has started by then."""
    input_tokens: Floats
    asks_for_tool: Floats
    """1, 0, or NaN where no finish reason is logged."""
    failed: Bools

    def moves(self, step: Ints) -> Bools:
        """The calls that begin something, and do not just carry on from the one before."""
        same = np.append(False, (self.run[1:] == self.run[:-1]) & (step[1:] == step[:-1]))
        stretch = np.cumsum(~same) - 1
        answers_in_words = self.asks_for_tool[np.append(~same[1:], True)][stretch] == 0
        after_tool = (self.tools > np.roll(self.tools, 1)) | ((np.roll(self.asks_for_tool, 1) == 1) & answers_in_words)
        carries_on = after_tool | (self.start < np.roll(self.end, 1)) | np.roll(self.failed, 1)
        return np.asarray(~(same & carries_on))

    def loop(self, step: Ints) -> tuple[Bools, list[int]] | None:
        """The calls that open an attempt, and the steps of an attempt in their order."""
        moves, runs = self.moves(step), self.run[-1] + 1
        place = np.cumsum(moves)
        place = place - place[np.searchsorted(self.run, self.run)]
        common = np.flatnonzero(np.bincount(step[moves]) >= runs / 2)
        counts = {int(each): np.bincount(self.run[moves & (step == each)], minlength=runs) for each in common}
        first_place = {each: place[step == each].mean() for each in counts}
        repeated = [
            each for each, count in counts.items() if (count == 1).mean() >= MIN_FIRST_TIME and (count > 1).sum() > 1
        ]
        if not repeated:
            return None
        opening, *others = sorted(repeated, key=first_place.__getitem__)
        followers = [each for each in others if (counts[each] == counts[opening]).mean() >= USUALLY]
        opens = np.flatnonzero(moves & (step == opening))
        retries = np.flatnonzero(np.append(False, np.diff(self.run[opens]) == 0))
        first = opens[np.searchsorted(self.run[opens], self.run[opens[retries]])]
        no_shorter = ~(self.input_tokens[opens[retries]] < SHORTER * self.input_tokens[first])
        at_once: Bools = place[opens[retries]] == place[opens[retries - 1]] + 1
        if no_shorter.mean() < USUALLY or not (followers or at_once.mean() >= USUALLY):
            return None
        return moves & (step == opening), [opening, *followers]

    def attempts(self, opens: Bools, in_loop: Bools) -> Ints:
        """0 for the calls before the loop and after it."""
        starts = np.searchsorted(self.run, self.run)
        count: Ints = np.cumsum(opens)
        seen: Ints = np.cumsum(in_loop) - in_loop
        ends = np.searchsorted(self.run, self.run, side="right") - 1
        number: Ints = count - (count - opens)[starts]
        # A run that never reached the loop's step is one attempt.
        return np.asarray(np.where(number[ends] == 0, 1, number * ((seen + in_loop)[ends] > seen)))


def find_loops(db: Database) -> None:
    """Number the attempts of named tasks that have no attempt, evaluator or verdict on any call."""
    tasks = db.rows(f"""
        SELECT task FROM traced WHERE stage <> 'overhead' AND task <> '{UNNAMED}' GROUP BY task
        HAVING count(attempt) = 0 AND NOT bool_or(stage = 'evaluation' OR summed OR passed NOTNULL AND NOT is_top)
            AND count(started_at) FILTER (is_call) = count(*) FILTER (is_call) AND count(*) FILTER (is_call) > 0
            AND count(DISTINCT run_id) >= {MIN_RUNS}
        ORDER BY count(*) DESC, task LIMIT {MAX_TASKS}""")
    if not tasks:
        return
    names = literals(task for (task,) in tasks)
    db.run(f"""CREATE TABLE steps AS SELECT *, row_number() OVER (ORDER BY task, step, model) - 1 AS number FROM (
        SELECT DISTINCT task, step, coalesce(model, '') AS model FROM traced WHERE is_call AND task IN ({names}))""")
    steps = db.rows("SELECT task, step, model FROM steps ORDER BY number")
    columns = db.arrays("""
        SELECT position, steps.number, hash(run_id) AS run, hash(steps.task) AS task, failed,
            coalesce(count, 0) AS tools, epoch(calls.started_at) AS start, coalesce(epoch(ended_at), 'nan') AS end,
            coalesce(input_tokens::DOUBLE, 'nan') AS input_tokens,
            coalesce(asks_for_tool::DOUBLE, 'nan') AS asks_for_tool
        FROM (SELECT rowid AS position, * FROM traced WHERE is_call AND stage <> 'overhead') calls
        JOIN steps ON steps.task = calls.task AND steps.step = calls.step AND steps.model = coalesce(calls.model, '')
        ASOF LEFT JOIN (
            SELECT *, count(*) OVER (PARTITION BY trace ORDER BY started_at) AS count FROM tools
        ) tools ON tools.trace = calls.trace AND calls.started_at >= tools.started_at
        ORDER BY steps.task, run_id, calls.started_at, span""")
    position, number, task = map(columns.pop, ("position", "number", "task"))
    attempt, judges = np.ones(len(task), np.int64), np.zeros(len(task), bool)
    bounds = [*np.flatnonzero(np.append(True, task[1:] != task[:-1])), len(task)]
    for part in starmap(slice, pairwise(bounds)):
        own = {name: column[part] for name, column in columns.items()}
        own["run"] = np.cumsum(np.append(False, own["run"][1:] != own["run"][:-1]))
        attempt[part], judges[part] = _numbered(db, _Calls(**own), number[part], steps)
    db.connection.register("found", {"position": position, "number": attempt, "judges": judges})
    db.run("""
        UPDATE traced SET attempt = nullif(number, 0),
            stage = CASE WHEN number = 0 THEN 'overhead' WHEN judges THEN 'evaluation' ELSE stage END
        FROM found WHERE traced.rowid = position;
        DROP TABLE steps""")
    db.connection.unregister("found")


def _numbered(db: Database, calls: _Calls, number: Ints, steps: list[tuple[str, str, str]]) -> tuple[Ints, Bools]:
    """Each call's attempt, and whether it judges. Steps are told apart by name or, failing that, by model too."""
    seen = np.unique(number)
    task, local = steps[seen[0]][0], np.searchsorted(seen, number)
    paths = [steps[each][1].split(" > ") for each in seen]
    shared = set.intersection(*map(set, paths))
    by_name = [
        " > ".join([*(part for part in path[:-1] if part not in shared), path[-1]]) or "a call" for path in paths
    ]
    by_model = [f"{name} ({steps[each][2]})" for name, each in zip(by_name, seen, strict=True)]
    for labels in (by_name, by_model):
        names, step = np.unique(labels, return_inverse=True)
        if found := calls.loop(step := step[local]):
            opens, (opening, *followers) = found
            judge = followers[-1] if followers else None
            db.doubt(True, Kind.LOOP_FOUND, task, step=names[opening], judge=None if judge is None else names[judge])
            return calls.attempts(opens, np.isin(step, [opening, *followers])), step == judge
    several = len(calls.run) > calls.run[-1] + 1
    last = steps[number[-1]]
    name = by_name[local[-1]].split(" > ")[0] if len(set(by_name)) > 1 else None
    model = last[2] if len({steps[each][2] for each in seen}) > 1 else None
    db.doubt(several, Kind.NO_LOOP_FOUND, task, steps=by_model, name=name, model=model)
    return np.ones(len(number), np.int64), np.zeros(len(number), bool)

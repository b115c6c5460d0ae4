"""A tab for each question: the inputs that move its answer, and the answer as blocks."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from loopcalc import api
from loopcalc.display.blocks import Block, Bullets, Text, grid
from loopcalc.display.html import SIGNS
from loopcalc.display.pages import choices, evidence, outlook, verdicts
from loopcalc.formatting import listed, usd
from loopcalc.logs.log import Log
from loopcalc.model.evidence import Evidence
from loopcalc.model.guessed import rows_for
from loopcalc.model.runs import QUICK_ROWS
from loopcalc.model.task import Task
from loopcalc.panels.state import State
from loopcalc.panels.widgets import LATER, Action, Part
from loopcalc.planning import plan, ways_out
from loopcalc.planning.compare import Design, design
from loopcalc.planning.forecast import Forecast, forecast
from loopcalc.planning.judge import judge
from loopcalc.planning.loop import Loop
from loopcalc.planning.sensitivity import GATE_BILL, GATE_WAIT, quick_tornado, sensitivity
from loopcalc.planning.verdict import region

MAX_ROWS, MAX_DESIGNS = 100, 30
LIVE_DESIGNS = 10
"""A browser lays longer tables out too slowly to follow a slider."""
LIVE_CELLS = 2**18
USUAL_BUDGET = 100.0
type Answer = Iterator[Part]


class Tab(NamedTuple):
    title: str
    answer: Callable[[State], Iterable[Part]]
    columns: tuple[str, ...] = ()


def _page(state: State, size: int) -> tuple[slice, Text]:
    """The tasks around the chosen one, and a line that says so unless they are all."""
    start, count = state.sheet.at // size * size, len(state.tasks)
    which = (
        f"Tasks {start + 1:,} to {min(start + size, count):,} of {count:,}. Choose another task to see those near it."
    )
    return slice(start, start + size), Text(which if count > size else "", "note")


def _tasks(state: State) -> Answer:
    rows, which = _page(state, MAX_ROWS)
    yield from (which, verdicts.matrix([*map(state.verdict, range(len(state.tasks))[rows])]), verdicts.KEY)


def _map(state: State) -> Block:
    return verdicts.region(region(*state.chosen, (state.sheet.saved[state.sheet.at] or state.task).monthly_volume))


def _gates(state: State) -> Answer:
    yield _map(state)
    found = state.verdict(state.sheet.at)
    yield from (Bullets(verdicts.reasons(found)), Bullets(found.notes, "note"))


def _of_forecast(state: State, page: Callable[[Forecast], list[Block]]) -> Answer:
    """A long loop follows a slider on a small table, and on the full one once that rests."""
    task, own = state.chosen
    coarse = state.moving and own.logged is None and task.cap * rows_for(task) > LIVE_CELLS
    yield from page(forecast(Loop.of(task, own, QUICK_ROWS if coarse else None)))
    yield from [LATER] * coarse


def _judge(state: State) -> Answer:
    yield from _of_forecast(state, outlook.correctness)
    if labels := state.chosen[1].labels:
        yield from evidence.judgements([judge(labels)])


def _what_matters(state: State) -> Answer:
    pictures = outlook.tornadoes(quick_tornado(*state.chosen, figure) for figure in (GATE_BILL, GATE_WAIT))
    yield from (next(pictures), LATER)
    yield from pictures
    found = sensitivity(*state.chosen)
    yield from (Text(found.answer), Bullets(found.undecided), *outlook.swings(found))


def _advice(state: State) -> Answer:
    best = plan.advised(*state.chosen, quick=state.moving)
    pictures = choices.frontier(best)
    yield from (*choices.advice(best), *pictures[:1], LATER, *pictures[1:], *choices.ladders(best))
    before, after = (state.chosen[1].with_exits(task)[0] for task in (state.task, best.planned))
    if vars(before) != vars(after):
        yield Action("Apply this advice", lambda: [best.planned], advised=True)


def _ways_out(state: State) -> Answer:
    yield _map(state)
    yield Bullets(verdicts.reasons(state.verdict(state.sheet.at)))
    yield LATER
    ways = ways_out.rescues(Loop.of(*state.chosen))
    yield grid(ways, choices.RESCUES) if ways else Text("Ways out are for a task that is too slow or too dear.", "note")
    for way in ways:
        label = (
            f"{SIGNS['pass' if way.passes else 'fail' if way.failed_gates else 'unknown']} {way.rescue.capitalize()}"
        )
        yield Action(label, partial(lambda settings: [state.task.replace(**settings)], way.settings))


def shared_usd(state: State) -> float:
    """The budget that was set, or else the sum of the tasks' own."""
    if state.budget is not None:
        return state.budget
    return round(sum(task.monthly_budget_usd or 0 for task in state.tasks), 2) or USUAL_BUDGET


def _budget(state: State) -> Answer:
    (inputs, policies), budget = state.shared_budget(), shared_usd(state)
    yield from (choices.curve(policies.share(budget, quick=True)), LATER)
    shared = policies.share(budget)
    expected = usd(sum(each.run_usd for each in shared.funded))
    yield from (Text(f"The runs are expected to cost {expected} of that."), *choices.budget(shared)[1:])
    funded = {each.task for each in shared.funded}
    explained = funded | policies.left_out.keys()
    outbid = listed((task.task for task in state.tasks if task.task not in explained), 10)
    yield Text(f"No money goes to {outbid}, since other tasks give more for it." * bool(outbid))
    yield Bullets([f"{task}: {why}" for task, why in policies.left_out.items()][:MAX_ROWS], "note")
    yield grid(shared.funded[:MAX_ROWS], choices.FUNDED)
    yield Text(f"These are the first {MAX_ROWS} of {len(funded):,} funded tasks." * (len(funded) > MAX_ROWS), "note")
    yield Action(f"Apply the plan for {usd(budget)}", lambda: plan.plan(inputs, budget, None, False).sheet, True)


@lru_cache(maxsize=4 * MAX_DESIGNS)
def _design(task: Task, evidence: Evidence) -> Design:
    return design(Loop.of(task, evidence))


def _designs(state: State) -> Answer:
    rows, which = _page(state, MAX_DESIGNS)
    found = [_design(*each) for each in state.inputs[rows]]
    picture, *tables = choices.designs(found)
    yield from (which, picture, *[LATER] * (len(found) > LIVE_DESIGNS), *tables)


_observed: Callable[[Log], list[Block]] = lru_cache(maxsize=1)(lambda log: evidence.observation(api.observe(log)))


def _log(state: State) -> Answer:
    if log := state.files.log:
        yield from (*_observed(log), *evidence.audits(api.audit(log, state.tasks)))
    else:
        yield Text("No log is open. Open one, and what it measures replaces the guesses on every tab.")


LIMITS = ("monthly_volume", "monthly_budget_usd", "tolerated_latency_ms", "max_attempts")
P95S, P50S = ("generation_p95_ms", "evaluation_p95_ms"), ("generation_p50_ms", "evaluation_p50_ms")
COSTS = ("generation_cost_usd", "evaluation_cost_usd")
GATES = (*LIMITS, "deterministic_alternative", "evaluator_agreement", *P95S, *COSTS)
LOOP = ("monthly_volume", "max_attempts", "pass_rates")
TOKENS = ("generation_model", "generation_input_tokens", "generation_output_tokens", "swap_model")
EXITS = ("time_budget_ms", "time_budget_mode", "stall_rate", "min_score", "min_gain", "risk")
JUDGE = ("false_pass_rate", "false_fail_rate", "max_attempts", "pass_rates", "on_unpassed", "person_cost_usd")
AIMS = ("min_pass_rate", "worth_usd", "person_cost_usd", "wrong_cost_usd", "pass_rates", "basis")
AGENT = ("turns_p50", "turns_p95", "max_turns", "turn_growth_tokens", "cached_share", "wait_rate", "waiting_state")
BUDGET = Tab("Budget", _budget)
TABS = {
    "tasks": Tab("All tasks", _tasks, GATES),
    "gates": Tab("Gates", _gates, GATES),
    "forecast": Tab(
        "Forecast", partial(_of_forecast, page=outlook.one_forecast), (*LOOP, *P50S, *P95S, *COSTS, *TOKENS)
    ),
    "exits": Tab("Exits", partial(_of_forecast, page=outlook.exits), (*LOOP[1:], *EXITS)),
    "judge": Tab("Judge", _judge, JUDGE),
    "sensitivity": Tab("What matters", _what_matters, (*LOOP, "time_budget_ms", *P95S, *COSTS, "shared_slowness")),
    "policy": Tab("Advice", _advice, (*LIMITS, *AIMS)),
    "rescues": Tab("Ways out", _ways_out, tuple(column for way in ways_out.WAYS_OUT for column in way.columns)),
    "budget": BUDGET,
    "compare": Tab("Designs", _designs, (*LOOP[1:], *AGENT, "person_cost_usd")),
    "log": Tab("Log", _log),
}

"""What matters: how far each input moves the bill and the wait, and where it flips the verdict."""

import math
from collections.abc import Iterable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

from loopcalc.model.evidence import Evidence
from loopcalc.model.latency import Z95
from loopcalc.model.runs import SMALL_ROWS, STAGES, optional
from loopcalc.model.task import COLUMNS, LIMITS, Task
from loopcalc.notes import Kind, Note
from loopcalc.planning.gates import BY_NAME, Gate, evaluability, last_passing, margin, wait_on_basis
from loopcalc.planning.loop import LIMIT_COLUMNS, Loop
from loopcalc.planning.uncertainty import GUESS_RUNS
from loopcalc.planning.verdict import Verdict, verdict
from loopcalc.results import Result

SWING = 0.25
MAX_RUNS = 2**14
SHARED_SLOWNESS = 0.8
WIDEST = 1000
"""A flip is looked for between a thousandth and a thousand times today's value."""
GUESSED_COLUMNS = (
    *("generation_p95_ms", "evaluation_p95_ms", "generation_cost_usd", "evaluation_cost_usd"),
    *(f"{stage}_{side}_tokens" for stage in STAGES for side in ("input", "output", "reasoning")),
    *("overhead_cost_usd", "overhead_p95_ms", "burst_items"),
    *("context_growth_tokens", "turn_p95_ms", "tool_p95_ms", "turn_growth_tokens", "wait_p95_ms"),
    *("cached_share", "turns_p95", "wait_rate", "pass_rates", "stall_rate"),
)
WHOLE_COLUMNS = ("max_attempts", "max_turns")
OTHER_COLUMNS = ("monthly_volume", "max_attempts", "max_turns", "time_budget_ms", "admit_share", "bypass_cost_usd")
GATE_BILL, GATE_WAIT = "bill_on_basis_usd", "wait_on_basis_ms"
NOISE = "sampling noise"
type Ends = tuple[float | None, ...]


def _reach(ends: Ends) -> float:
    down, up = ends
    return 0.0 if down is None or up is None else round(abs(up - down), 9)


class Tornado(NamedTuple):
    figure: str
    basis: str
    today: float | None
    bars: list[tuple[str, Any]]
    """Each input that moves the figure, with the figure at its two ends. The widest comes first."""

    @classmethod
    def of(cls, figure: str, basis: str, today: float | None, ends: dict[str, Ends]) -> Tornado:
        moving = (bar for bar in ends.items() if _reach(bar[1]))
        return cls(figure, basis, today, sorted(moving, key=lambda bar: -_reach(bar[1])))


class Swing(Result):
    """One input, moved down and up with the others held."""

    input: str
    value: float | None
    tried: tuple[float | None, ...]
    monthly_cost_usd: tuple[float | None, ...]
    latency_p95_ms: tuple[float | None, ...]
    bill_on_basis_usd: tuple[float | None, ...]
    wait_on_basis_ms: tuple[float | None, ...]
    """These two are what the gates test."""
    flips_at: float | None
    """The last value that passes the gates. For ``pass_rates``, the first rate, with the others in step."""

    def reach(self, figure: str) -> float:
        return _reach(getattr(self, figure))

    @property
    def reaches(self) -> tuple[float, float]:
        return self.reach(GATE_BILL), self.reach(GATE_WAIT)

    @property
    def matters(self) -> bool:
        moves = any(self.reaches) or self.reach("monthly_cost_usd") > 0
        return moves or self.flips_at is not None or self.input == "shared_slowness"

    @property
    def distance(self) -> float:
        """From a guess to its flip, in the guess's own standard errors. Infinite for what is no guess."""
        if self.flips_at is None or not self.value or self.input not in (*GUESSED_COLUMNS, "evaluator_agreement"):
            return math.inf
        if COLUMNS[self.input].startswith("share"):
            return abs(self.flips_at - self.value) / math.sqrt(max(self.value * (1 - self.value), 0.05) / GUESS_RUNS)
        return abs(math.log(max(self.flips_at, 1e-300) / self.value)) * Z95 / math.log(1.5)


class Sensitivity(Result):
    ROWS = "swings"

    task: str
    verdict: str
    answer: Note
    basis: str
    monthly_cost_usd: float | None
    latency_p95_ms: float | None
    bill_on_basis_usd: float | None
    wait_on_basis_ms: float | None
    swings: tuple[Swing, ...]
    undecided: tuple[Note, ...]
    warnings: tuple[Note, ...]

    def tornado(self, figure: str) -> Tornado:
        ends = {swing.input: getattr(swing, figure) for swing in self.swings}
        return Tornado.of(figure, self.basis, getattr(self, figure), ends)


def value_of(task: Task, column: str) -> float | None:
    value: float | tuple[float, ...] | None = getattr(task, column)
    return value[0] if isinstance(value, tuple) else value


def moved(task: Task, column: str, value: float) -> dict[str, Any]:
    """The changes that set an input. Its p50, or the rest of its list or range, keeps in proportion."""
    factor = value / (value_of(task, column) or math.inf)
    if COLUMNS[column] == "share list":
        return {column: (value, *(round(min(rate * factor, 1.0), 3) for rate in getattr(task, column)[1:]))}
    partners: tuple[str, ...] = ("monthly_volume_p05", "monthly_volume_p95") if column == "monthly_volume" else ()
    partners += (column.replace("p95", "p50"),) * ("p95" in column)
    least = {"turns_p50": 1, "monthly_volume_p05": 1e-9}
    scaled = {name: max(was * factor, least.get(name, 0)) for name in partners if (was := getattr(task, name))}
    return {**scaled, column: value}


def _span(column: str, value: float) -> tuple[float, float]:
    if COLUMNS[column].startswith("share"):
        return 0.0, 1.0
    return (1, LIMITS[column]) if column in LIMITS else (value / WIDEST, min(value * WIDEST, 1e11))


def _flip(loop: Loop, column: str, today: float, failing: tuple[str, ...]) -> float | None:
    """The value of one input at which the verdict turns. ``failing`` has the gates that fail today."""

    @cache
    def gate_at(name: str, value: float, rows: int | None) -> Gate:
        return BY_NAME[name](loop_at(value, rows))

    @lru_cache(maxsize=1)
    def loop_at(value: float, rows: int | None) -> Loop:
        return loop.what_if(rows, True, **moved(loop.task, column, value))

    def margin_at(names: Iterable[str], value: float, rows: int | None = SMALL_ROWS) -> float:
        return margin([gate_at(name, value, rows) for name in names], if_unknown=1.0)

    low, high = _span(column, today)
    if column in WHOLE_COLUMNS:
        high = min(high, max(4 * today, 20))
    whole = column in WHOLE_COLUMNS or (column == "monthly_volume" and today >= 100)
    for end in (round(each) if whole else each for each in (low, high)):
        # Only the gates that turn are followed, since their margins are often straight lines.
        turning = failing or [name for name in BY_NAME if margin_at([name], end) < 0]
        if turning and (not failing or margin_at(failing, end) >= 0):
            found = last_passing(
                partial(margin_at, turning), today, end, whole, lambda at: margin_at(BY_NAME, at, None) >= 0
            )
            if found is not None and margin_at(BY_NAME, found, None) >= 0:
                return found
    return None


def measured_columns(loop: Loop) -> set[str]:
    """The sheet's guesses that move nothing, because the log or the labels have measured them."""
    logged, sources = loop.evidence.logged, loop.table.sources
    columns = {"pass_rates"} if sources.pass_rates == "measured" else set()
    for stage in () if logged is None else STAGES if logged.evaluated.any() else ["generation"]:
        if sources.times == "measured":
            columns |= {f"{stage}_p50_ms", f"{stage}_p95_ms"}
        if sources.costs == "measured":
            columns |= {f"{stage}_{name}" for name in ("cost_usd", "model", "input_tokens", "output_tokens")}
    columns |= {"evaluator_agreement"} if evaluability(loop).basis == "measured" else set()
    return columns | ({"false_pass_rate", "false_fail_rate"} if loop.evidence.labels else set())


def _inputs(loop: Loop, *further: str) -> list[str]:
    sources, unmoved = loop.table.sources, measured_columns(loop)
    factors = ("price_factor", "time_factor") if "measured" in (sources.times, sources.costs) else ()
    columns = (*OTHER_COLUMNS, *GUESSED_COLUMNS, *factors, *further)
    given = [column for column in columns if value_of(loop.task, column) and column not in unmoved]
    return given + ["shared_slowness"] * (sources.times == "assumed")


def _tried(task: Task, column: str) -> tuple[float, float]:
    today = value_of(task, column) or 0.0
    if column == "shared_slowness":
        return 0.0, max(SHARED_SLOWNESS, today)
    low, high = _span(column, today)
    step = max(round(today * SWING), 1) if column in WHOLE_COLUMNS else today * SWING
    return max(today - step, low), min(today + step, high)


def _on_basis(loop: Loop, figure: str) -> float | None:
    return optional(loop.billing.on() if figure == GATE_BILL else wait_on_basis(loop)[0])


def _swing(loop: Loop, column: str, failing: tuple[str, ...]) -> Swing:
    today, tried, same_wait = value_of(loop.task, column) or 0.0, _tried(loop.task, column), COLUMNS[column] == "usd"
    ends = [loop.what_if(None, same_wait, **moved(loop.task, column, value)) for value in tried]
    bills = tuple(optional(end.billing.on("expected")) for end in ends)
    waits = tuple(optional((loop if same_wait else end).outcome.wait_p95_ms) for end in ends)
    tested_bills, tested_waits = (tuple(_on_basis(end, figure) for end in ends) for figure in (GATE_BILL, GATE_WAIT))
    return Swing(column, today, tried, bills, waits, tested_bills, tested_waits, _flip(loop, column, today, failing))


def _noise_in(loop: Loop, figure: str) -> Ends:
    """How far the figure may be off because only so many runs were measured."""
    if not loop.table.measured_runs:
        return None, None
    bill, runs = loop.billing.on("expected"), loop.billing.runs
    if figure == GATE_WAIT:
        return tuple(map(optional, loop.uncertainty.latency_p95(runs).ends))
    ends = loop.uncertainty.cost_per_run(runs).ends
    return tuple(optional(bill + (usd - loop.outcome.cost_usd) * runs) for usd in ends)


def _noise(loop: Loop) -> list[Swing]:
    ends = _noise_in(loop, GATE_BILL), _noise_in(loop, GATE_WAIT)
    noise = Swing(NOISE, None, (None, None), *ends, *ends, None)
    return [noise] if any(noise.reaches) else []


def _cannot_move(loop: Loop, column: str, figure: str) -> bool:
    if figure == GATE_WAIT:
        return COLUMNS[column] == "usd" or column == "price_factor"
    if loop.billing.basis == "ceiling" and column in ("pass_rates", "stall_rate") and not loop.task.precheck_share:
        return True
    return not loop.task.time_budget_ms and (COLUMNS[column] == "ms" or column in ("time_factor", "shared_slowness"))


def quick_tornado(task: Task, evidence: Evidence, figure: str) -> Tornado:
    """For sliders: on a small table, and with only the inputs that can move the figure."""
    loop = Loop.of(task, evidence.thinned(MAX_RUNS), SMALL_ROWS, gates_only=True)

    def at(column: str, value: float) -> Loop:
        if column == "max_attempts" and value <= loop.task.cap:
            return loop.capped(int(value))
        return loop.what_if(SMALL_ROWS, True, **moved(loop.task, column, value))

    ends = {NOISE: _noise_in(loop, figure)}
    for column in (column for column in _inputs(loop) if not _cannot_move(loop, column, figure)):
        ends[column] = tuple(_on_basis(at(column, value), figure) for value in _tried(loop.task, column))
    return Tornado.of(figure, loop.billing.basis, _on_basis(loop, figure), ends)


def sensitivity(task: Task, evidence: Evidence) -> Sensitivity:
    loop = Loop.of(task, evidence.thinned(MAX_RUNS))
    found = verdict(loop)
    swings = [_swing(loop, column, found.failed_gates) for column in _inputs(loop, *LIMIT_COLUMNS)]
    swings = [swing for swing in swings if swing.matters] + _noise(loop)
    undecided = tuple(Note(Kind.OF_GATE, gate=gate.gate, note=gate.undecided) for gate in found.gates if gate.undecided)
    swings.sort(key=lambda swing: (swing.distance, *(-reach for reach in swing.reaches)))
    return Sensitivity(
        task=task.task,
        verdict=found.verdict,
        answer=_answer(found, swings),
        basis=found.basis,
        monthly_cost_usd=loop.billing.on("expected"),
        latency_p95_ms=loop.outcome.wait_p95_ms,
        bill_on_basis_usd=loop.billing.on(),
        wait_on_basis_ms=wait_on_basis(loop)[0],
        swings=tuple(swings),
        undecided=undecided,
        warnings=loop.warnings,
    )


def _answer(found: Verdict, swings: list[Swing]) -> Note:
    """The guess that is nearest to flipping the verdict or, failing that, the volume."""
    flipping = (each for each in swings if each.distance < math.inf or each.input == "monthly_volume")
    if not (nearest := next((each for each in flipping if each.flips_at is not None), None)):
        return Note(Kind.NO_GUESS_FLIPS, gates=found.failed_gates or None)
    kind = Kind.WOULD_PASS_AT if found.failed_gates else Kind.HOLDS_UP_TO
    return Note(kind, input=nearest.input, value=nearest.value, flip=nearest.flips_at, basis=found.basis)

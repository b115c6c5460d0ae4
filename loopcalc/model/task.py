"""A task: one row of the sheet. Its fields are the sheet's columns, and None is unknown."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from loopcalc.errors import InputError, explained
from loopcalc.formatting import unescape_formula
from loopcalc.model.judge import JudgeError
from loopcalc.model.runs import or_nan
from loopcalc.notes import Kind, Note

Basis = Literal["ceiling", "p95", "expected"]
ClockMode = Literal["interrupt", "between_attempts"]
Risk = Literal["critical", "standard", "low"]

MAX_ATTEMPTS = 100
MAX_CANDIDATES = 500
LARGEST = 1e12
LIMITS = {
    "max_attempts": MAX_ATTEMPTS,
    "search_max_attempts": MAX_ATTEMPTS,
    "samples_per_attempt": MAX_ATTEMPTS,
    "concurrency": 1_000_000,
    "guess_factor": 100,
    "max_turns": 1_000,
    "max_runs": 1_000,
    "turns_p50": 1_000,
    "turns_p95": 10_000,
}
POSITIVE = ("time_budget_ms", "time_factor", "monthly_volume_p05", "tokens_per_minute", "requests_per_minute")
AT_LEAST = {
    **{
        f"{stage}_p95_ms": f"{stage}_p50_ms"
        for stage in ("generation", "evaluation", "turn", "tool", "wait", "batch_wait", "overhead")
    },
    "turns_p95": "turns_p50",
    "monthly_volume": "monthly_volume_p05",
    "monthly_volume_p95": "monthly_volume",
}


def _column(kind: str, default: object = None) -> Any:
    return Field(default, json_schema_extra={"kind": kind})


class Task(BaseModel):
    """A candidate for a loop. Values that do not fit, alone or together, raise ``InputError``.

    Parameters
    ----------
    **columns
        The sheet's columns, which ``docs/columns.md`` explains. Only ``task``, the name, is required.

    Examples
    --------
    >>> task = loopcalc.Task(task="headlines", max_attempts=3, pass_rates=(0.6, 0.4))
    >>> task.replace(max_attempts=2)
    Task(task='headlines', pass_rates=(0.6, 0.4), max_attempts=2)
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    task: str = _column("text", ...)
    deterministic_alternative: bool | None = _column("flag")
    evaluator_agreement: float | None = _column("share")
    min_agreement: float = _column("share", 0.8)
    tolerated_latency_ms: float | None = _column("ms")
    monthly_budget_usd: float | None = _column("usd")
    monthly_volume_p05: float | None = _column("count")
    monthly_volume: float | None = _column("count")
    monthly_volume_p95: float | None = _column("count")
    basis: Basis | None = _column("choice")
    guess_factor: float = _column("factor", 1.5)

    generation_p50_ms: float | None = _column("ms")
    generation_p95_ms: float | None = _column("ms")
    evaluation_p50_ms: float | None = _column("ms")
    evaluation_p95_ms: float | None = _column("ms")
    shared_slowness: float = _column("share", 0.0)
    generation_cost_usd: float | None = _column("usd")
    evaluation_cost_usd: float | None = _column("usd")
    generation_model: str | None = _column("text")
    generation_input_tokens: float | None = _column("count")
    generation_output_tokens: float | None = _column("count")
    generation_reasoning_tokens: float = _column("count", 0.0)
    evaluation_model: str | None = _column("text")
    evaluation_input_tokens: float | None = _column("count")
    evaluation_output_tokens: float | None = _column("count")
    evaluation_reasoning_tokens: float = _column("count", 0.0)
    context_growth_tokens: float = _column("count", 0.0)
    cached_share: float = _column("share", 0.0)
    samples_per_attempt: int = _column("count", 1)
    overhead_cost_usd: float = _column("usd", 0.0)
    overhead_p50_ms: float | None = _column("ms")
    overhead_p95_ms: float | None = _column("ms")

    burst_items: float | None = _column("count")
    tokens_per_minute: float | None = _column("count")
    requests_per_minute: float | None = _column("count")
    concurrency: int | None = _column("count")

    pass_rates: tuple[float, ...] | None = _column("share list")
    passed_on_attempt: tuple[int, ...] | None = _column("count list")
    never_passed: int | None = _column("count")
    false_pass_rate: float | None = _column("share")
    false_fail_rate: float | None = _column("share")

    risk: Risk | None = _column("choice")
    max_attempts: int | None = _column("count")
    time_budget_ms: float | None = _column("ms")
    time_budget_mode: ClockMode = _column("choice", "interrupt")
    stall_rate: float = _column("share", 0.0)
    min_score: float | None = _column("number")
    min_gain: float | None = _column("number")
    on_unpassed: Literal["discard", "deliver_last", "person"] = _column("choice", "discard")

    admit_share: float = _column("share", 1.0)
    admitted_pass_rates: tuple[float, ...] | None = _column("share list")
    bypass_cost_usd: float = _column("usd", 0.0)
    precheck_share: float = _column("share", 0.0)
    cache_hit_share: float = _column("share", 0.0)
    evaluate: Literal["inline", "offline", "never"] = _column("choice", "inline")
    swap_model: str | None = _column("text")
    batch: bool = _column("flag", False)
    batch_wait_p50_ms: float = _column("ms", 3_600_000.0)
    batch_wait_p95_ms: float = _column("ms", 86_400_000.0)
    price_factor: float = _column("factor", 1.0)
    time_factor: float = _column("factor", 1.0)
    hand_over_at_budget: bool = _column("flag", False)

    min_pass_rate: float | None = _column("share")
    worth_usd: float | None = _column("usd")
    person_cost_usd: float | None = _column("usd")
    wrong_cost_usd: float | None = _column("usd")
    must_serve: bool = _column("flag", False)
    search_max_attempts: int | None = _column("count")
    search_time_budget_ms: float | None = _column("ms")
    search_admit_share: float | None = _column("share")
    search_wrong_rate: float | None = _column("share")

    turns_p50: float | None = _column("count")
    turns_p95: float | None = _column("count")
    max_turns: int | None = _column("count")
    turn_p50_ms: float | None = _column("ms")
    turn_p95_ms: float | None = _column("ms")
    tool_p50_ms: float | None = _column("ms")
    tool_p95_ms: float | None = _column("ms")
    turn_growth_tokens: float = _column("count", 0.0)
    max_runs: int | None = _column("count")
    wait_rate: float = _column("share", 0.0)
    waiting_state: bool = _column("flag", True)
    wait_p50_ms: float | None = _column("ms")
    wait_p95_ms: float | None = _column("ms")

    own_columns: tuple[tuple[str, str], ...] = ()
    """The user's own columns, carried along untouched."""

    def __init__(self, /, **columns: Any) -> None:
        given = {name: value for name, value in columns.items() if value is not None}
        try:
            super().__init__(**given)
        except ValidationError as error:
            faults = explained(error, COLUMNS)
            # So that every fault is named at once, the other values are checked without these.
            rest = {name: value for name, value in given.items() if name not in dict(faults)}
            super().__init__(**{"task": "?"} | rest)
            faults = sorted(faults + _faults(self), key=lambda fault: [*COLUMNS, fault[0]].index(fault[0]))
        else:
            faults = _faults(self) or _conflicts(self)
        if faults:
            raise TaskError(columns.get("task"), faults)

    @property
    def cap(self) -> int:
        """The attempts that its table of runs holds."""
        return self.max_attempts or 1

    @property
    def judge_error(self) -> JudgeError:
        return JudgeError(or_nan(self.false_pass_rate), or_nan(self.false_fail_rate))

    @property
    def screened_rates(self) -> tuple[float, ...] | None:
        """The admitted items' own pass rates, where only the likely failures enter the loop."""
        return self.admitted_pass_rates if self.admit_share < 1 else None

    def given(self) -> dict[str, Any]:
        """The fields that were filled in, in the sheet's order."""
        filled = self.model_fields_set
        return {name: value for name, value in vars(self).items() if name in filled and value is not None}

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed; None empties one."""
        return type(self)(**self.given() | changes)

    def what_if(self, **changes: Any) -> Self:
        """As ``replace``, but unchecked: for the many variants that a search tries and never saves."""
        return self.model_copy(update=changes)

    def __repr__(self) -> str:
        return f"Task({', '.join(f'{name}={value!r}' for name, value in self.given().items())})"

    __str__ = __repr__


COLUMNS: dict[str, str] = {
    name: str(field.json_schema_extra["kind"])
    for name, field in Task.model_fields.items()
    if isinstance(field.json_schema_extra, dict)
}
"""Each column of the sheet, and the kind of value that it holds."""


class TaskError(InputError):
    """``faults`` has each column that is wrong, and why."""

    def __init__(self, task: object, faults: list[tuple[str, str]]) -> None:
        self.faults = faults
        super().__init__(*(f"{task or 'Task'}, {column}: {why}" for column, why in faults))


def _faults(task: Task) -> list[tuple[str, str]]:
    """Values that are out of range, or out of order."""
    given, faults = task.given(), {}
    for name, value in given.items():
        if COLUMNS.get(name, "text") in ("text", "flag", "choice"):
            continue
        numbers = value if isinstance(value, tuple) else (value,)
        if not 1 <= len(numbers) <= MAX_ATTEMPTS:
            faults[name] = Note(Kind.LIST_LENGTH, most=MAX_ATTEMPTS)
        elif fault := next(filter(None, (_out_of_range(name, number) for number in numbers)), None):
            faults[name] = fault
        elif (lower := AT_LEAST.get(name)) in given and lower not in faults and value < given[lower]:
            faults[name] = Note(Kind.OUT_OF_ORDER, number=value, column=lower, least=given[lower])
    return list(faults.items())


def _out_of_range(name: str, number: float) -> Note | None:
    kind, most = COLUMNS[name], LIMITS.get(name, LARGEST)
    if not math.isfinite(number):
        return Note(Kind.NOT_A_NUMBER, number=str(number))
    if kind.startswith("share") and not 0 <= number <= 1:
        return Note(Kind.NOT_A_SHARE, number=number, share=number / 100, percent=1 < number <= 100)
    if name in LIMITS and number < 1:
        return Note(Kind.BELOW_ONE, number=number)
    if name in POSITIVE and number <= 0:
        return Note(Kind.NOT_POSITIVE, number=number)
    if kind != "number" and number < 0:
        return Note(Kind.NEGATIVE, number=number)
    return Note(Kind.PAST_LIMIT, number=number, most=most) if abs(number) > most else None


def _conflicts(task: Task) -> list[tuple[str, str]]:
    """Values that cannot hold together, or that a saved sheet could not hold."""
    faults = {
        "task": not task.task.strip() and Note(Kind.NO_NAME),
        "never_passed": task.passed_on_attempt and task.never_passed is None and Note(Kind.NEEDS_NEVER_PASSED),
        "passed_on_attempt": task.never_passed is not None and not task.passed_on_attempt and Note(Kind.NEEDS_PASSES),
        "pass_rates": task.pass_rates and task.judge_error.contradiction(task.pass_rates[0]),
        "samples_per_attempt": task.samples_per_attempt * task.cap > MAX_CANDIDATES
        and Note(Kind.TOO_MANY_CANDIDATES, most=MAX_CANDIDATES),
        "own_columns": any(name in COLUMNS for name, _ in task.own_columns) and Note(Kind.NOT_OWN_COLUMN),
    }
    return [(column, why) for column, why in faults.items() if why]


def name_key(name: str) -> str:
    """Task names match across files whatever their case, width and spacing."""
    return " ".join(unicodedata.normalize("NFKC", unescape_formula(name)).casefold().split())


def check_names(tasks: Iterable[Task]) -> None:
    """Refuse tasks that one sheet could not hold together."""
    seen: set[str] = set()
    for task in tasks:
        if name_key(task.task) in seen:
            raise TaskError(task.task, [("task", Note(Kind.NAME_TWICE))])
        seen.add(name_key(task.task))


def logged_names(tasks: Sequence[Task], names: Iterable[str]) -> list[str | None]:
    """What a log with these names calls each task."""
    exact = set(names)
    loose = {name_key(name): name for name in sorted(exact)}
    return [task.task if task.task in exact else loose.get(name_key(task.task)) for task in tasks]

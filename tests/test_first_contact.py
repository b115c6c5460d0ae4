"""From traces that were written with no thought of loopcalc to a plan."""

import json
import random
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest
from helpers import answer, command
from synthetic_logs import START, loop, otlp_batch, otlp_span, plain, seen, write

import loopcalc
from loopcalc import InputError, forecast

TRACES = Path(__file__).parent / "traces"


@pytest.mark.parametrize(
    ("name", "lengths", "passed", "usd"),
    [
        ("pydantic-ai-retries", (78, 10, 12), 0.92, (219_400 * 0.4 + 26_800 * 1.6) / 1e6),
        ("instructor-retries", (73, 11, 16), 0.88, (238_100 * 0.4 + 28_600 * 1.6) / 1e6),
        ("pydantic-ai-judge", (76, 15, 9), 0.99, 133 * (1500 * 2.4 + 300 * 8 + 12 * 1.6) / 1e6),
        ("langgraph", (24, 8, 8), 0.9, (104_186 * 0.4 + 23_574 * 1.6) / 1e6),
        ("openai-agents-judge", (13, 4, 3), 1.0, (1070 * 2 + 780 * 8 + 1730 * 0.4 + 1060 * 1.6) / 1e6),
        ("dspy-best-of-n", (14, 2, 4), 0.85, (4470 * 0.15 + 793 * 0.6) / 1e6),
    ],
)
def test_loops_inside_frameworks(name, lengths, passed, usd):
    """The lengths, passes and tokens are those that the stub of the model counted."""
    log = loopcalc.read_log(TRACES / f"{name}.jsonl.gz")
    (task,), (ahead,) = loopcalc.observe(log).tasks, forecast(log=log)
    assert task.attempt_runs == tuple(sum(lengths[k:]) for k in range(3))
    assert (task.cost_usd, ahead.cost_per_run_usd * task.runs) == pytest.approx((usd, usd))
    assert ahead.latency_ms.p95 == pytest.approx(task.latency_ms.p95, rel=0.1)
    bounds = task.pass_rate_bounds or {"low": task.pass_rate, "high": task.pass_rate}
    assert bounds["low"] - 1e-9 <= passed <= bounds["high"] + 1e-9
    assert ahead.ranges["pass_rate"].p05 <= passed <= ahead.ranges["pass_rate"].p95 + 1e-9
    assert "No verdict is logged" in "".join(ahead.notes)


def test_an_agents_tool_turns_are_no_retries():
    found = seen(TRACES / "pydantic-ai-tools.jsonl.gz")
    assert (found.tasks[0].mean_attempts, found.tasks[0].pass_rate) == (1, None)
    assert "No loop was found" in found.warnings[0]


def traces(tmp_path, calls_of, mapping=""):
    """Forty traces. A call is its span's name, model and input tokens, and may have a start and a finish reason."""
    draw, spans = random.Random(0), []
    for number in range(40):
        trace, began = f"{number + 1:x}", START + timedelta(hours=number)
        spans.append(otlp_span(trace, "ff", "", began, began + timedelta(seconds=30), {}, name="job"))
        for at, (name, model, tokens, *more) in enumerate(calls_of(draw)):
            own = {"gen_ai.request.model": model, "gen_ai.usage.input_tokens": tokens, "gen_ai.usage.output_tokens": 9}
            start, reason = more or (at, None)
            own |= {"llm.finish_reason": reason} if reason else {}
            times = began + timedelta(seconds=start), began + timedelta(seconds=start + 0.9)
            spans.append(otlp_span(trace, f"{at + 1:02}", "ff", *times, own, name=name))
    (tmp_path / "mapping.toml").write_text(mapping)
    return seen(write(tmp_path / "a.jsonl", [otlp_batch(spans)]), mapping=tmp_path / "mapping.toml")


def some(draw):
    return range(draw.choice([1, 1, 1, 2, 3]))


NO_LOOPS = {
    "a fixed chain": lambda draw: [("llm", "gpt-4o", 100 * k) for k in (1, 2, 3)],
    "an optional step": lambda draw: [("a", "gpt-4o", 100), ("b", "gpt-4o", 200)][: draw.choice([1, 2])],
    "pages of a document": lambda draw: [("llm", "gpt-4o", draw.randint(100, 3000)) for _ in some(draw)],
    "calls side by side": lambda draw: [("llm", "gpt-4o", 100, 0, None) for _ in some(draw)],
    "tools without spans": lambda draw: [("llm", "gpt-4o", 99, -k, "tool_calls" if k else "stop") for k in some(draw)],
    "a supervisor": lambda draw: (
        [("boss", "gpt-4o", 99)]
        + [call for _ in range(draw.choice([0, 1, 2])) for call in (("worker", "gpt-4o", 99), ("boss", "gpt-4o", 99))]
    ),
}


@pytest.mark.parametrize("shape", NO_LOOPS)
def test_shapes_that_are_no_loops(tmp_path, shape):
    assert traces(tmp_path, NO_LOOPS[shape]).tasks[0].mean_attempts == 1


def test_steps_round_a_loop_are_its_overhead(tmp_path):
    def calls(draw):
        attempts = [call for _ in some(draw) for call in (("write", "gpt-4o", 1000), ("look", "gpt-4o", 100))]
        return [("plan", "gpt-4o", 400), *attempts, ("send", "gpt-4o", 400)]

    found = traces(tmp_path, calls)
    (task,), each = found.tasks, 9 * 10e-6
    assert (task.overhead_per_run_usd, task.attempt_cost_usd[2]) == pytest.approx(
        (0.002 + 2 * each, 0.00275 + 2 * each)
    )
    assert "each repeat of write is taken to be a retry, and look its evaluator" in found.warnings[0]


def test_the_suggested_mapping_names_the_judge_by_its_model(tmp_path):
    def calls(draw):
        return [("llm", "gpt-4o", 1000), ("llm", "gpt-4o-mini-2024-07-18", 100)] * draw.choice([2, 3])

    assert '[models] evaluation = "gpt-4o-mini-2024-07-18"' in traces(tmp_path, calls).warnings[0]
    assert 2 < traces(tmp_path, calls, '[models]\nevaluation = "gpt-4o-mini"').tasks[0].mean_attempts < 3


@pytest.mark.parametrize("name", ["calls.jsonl", "calls.csv"])
@pytest.mark.parametrize(
    "row",
    [
        {"timestamp": "2026-11-01T09:00:00Z", "model": "gpt-4o", "prompt_tokens": 2000, "completion_tokens": 100},
        {"created": 1793523601, "model": "gpt-4o", "usage": {"prompt_tokens": 2000, "completion_tokens": 100}},
        {"Time": "1 Nov 2026 09:00", "Model": "x", "Cost": "$0.006"},
    ],
)
def test_a_home_made_log_gives_its_money_and_says_what_it_lacks(tmp_path, name, row):
    path = write(tmp_path / name, [row] * 4)
    found = seen(path)
    assert (found.totals.calls, found.totals.cost_usd, found.tasks) == (4, pytest.approx(0.024), ())
    assert "calls but no runs" in "".join(found.warnings)
    with pytest.raises(InputError, match="Add task and run_id"):
        forecast(log=path)


def test_a_days_total_is_no_long_context_call(tmp_path):
    row = {"date": "2026-11-01", "model": "claude-sonnet-4-5", "input_tokens": 8e9, "output_tokens": 500_000}
    assert seen(write(tmp_path / "a.csv", [row])).totals.cost_usd == 24_007.5
    one_call = row | {"date": "2026-11-01 09:14:02", "input_tokens": 300_000, "output_tokens": 0}
    assert seen(write(tmp_path / "a.csv", [one_call])).totals.cost_usd == 1.8


def month():
    rows = pd.DataFrame(plain(loop(600)))
    days = pd.to_timedelta(rows["run_id"].map(lambda id: int(id, 16) // 2 % 30), "D")
    return rows.assign(**{name: pd.to_datetime(rows[name]) + days for name in ("started_at", "ended_at")})


def test_a_drafted_sheet_forecasts_as_its_log_does(tmp_path):
    month().to_csv(log := tmp_path / "log.csv", index=False)
    assert command("observe", log, "--save", tmp_path / "tasks.csv").returncode == 0
    assert command("observe", log, "--save", tmp_path / "tasks.csv").returncode == 2
    sheet = pd.read_csv(tmp_path / "tasks.csv")
    assert sheet[["monthly_volume", "max_attempts", "generation_model"]].to_numpy().tolist() == [[300, 3, "gpt-4o"]] * 2
    assert sheet[["tolerated_latency_ms", "monthly_budget_usd", "evaluator_agreement"]].isna().all(axis=None)
    for guessed, measured in zip(forecast(tmp_path / "tasks.csv"), forecast(log=log), strict=True):
        assert guessed.monthly_cost_usd.expected == pytest.approx(measured.monthly_cost_usd.expected, rel=0.03)
        assert guessed.pass_rate == pytest.approx(measured.pass_rate, abs=0.002)
    assert answer("plan", "--log", log)["tasks"][0]["answer"].startswith("Keep cap 3: $")


def test_a_volume_from_one_day_cannot_pass_the_cost_gate():
    task = loopcalc.Task(task="reply", monthly_budget_usd=10)
    assert loopcalc.gates(task, month()).gates.cost.status == "pass"
    assert loopcalc.gates(task, pd.DataFrame(plain(loop(20)))).gates.cost.status == "unknown"


def test_a_months_report_from_an_export_alone(tmp_path):
    done = command("report", "--log", TRACES / "pydantic-ai-retries.jsonl.gz", "--month", "2027-01", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    found = json.loads((tmp_path / "reports/2027-01/report.json").read_text())
    (task,) = found["tasks"]
    assert (found["total"]["actual_cost_usd"], task["mean_attempts"]) == pytest.approx((0.13064, 1.34))
    assert found["total"]["next_month"]["monthly_cost_usd"]["expected"] > 0
    assert "cap 3" in task["advice"]
    assert "Cap 3 " in (tmp_path / "reports/2027-01/report.html").read_text()

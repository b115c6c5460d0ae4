import json
import random

import pandas as pd
import pytest
from synthetic_logs import loop, plain, seen


def runs(*verdicts, **columns):
    """A log with a run for each string, such as ``FP``: failed, then passed. ``?`` has no verdict."""
    rows = [
        {"task": "a", "run_id": run, "attempt": attempt, "passed": {"P": "yes", "F": "no"}.get(verdict)}
        for run, text in enumerate(verdicts)
        for attempt, verdict in enumerate(text, 1)
    ]
    return pd.DataFrame(rows).assign(**columns)


def test_humaneval_against_its_published_figures(shared):
    tasks = {task.task: task for task in seen(shared / "logs" / "humaneval-strategies.csv").tasks}
    published = {
        "single": (0.896, 1.93),
        "retry": (0.92, 2.51),
        "warming": (0.932, 2.45),
        "escalation": (0.85, 0.27),
    }
    assert {
        name: (round(task.final_correct_rate, 3), round(task.cost_usd / 5, 2)) for name, task in tasks.items()
    } == published
    assert {task.runs for task in tasks.values()} == {820}
    assert (tasks["retry"].passes, tasks["retry"].verdicts) == ((749, 16, 7, 2, 0), (820, 71, 55, 48, 46))
    assert round(tasks["retry"].latency_ms.p95, -2) == 61_600
    assert (tasks["single"].pass_rate, tasks["single"].pass_rates, tasks["single"].unfinished_runs) == (
        None,
        None,
        0,
    )


def test_self_repair_against_its_published_figures(shared):
    tasks = seen(shared / "logs" / "self-repair.csv").tasks
    table = pd.DataFrame(
        (attempt, passes, verdicts, count, count * tokens)
        for task in tasks
        for attempt, (passes, verdicts, count, tokens) in enumerate(
            zip(task.passes, task.verdicts, task.attempt_runs, task.attempt_input_tokens, strict=True)
        )
    ).groupby(0).sum()  # fmt: skip
    assert len(tasks) == 14
    assert (100 * table[1] / table[2]).round().tolist() == [71, 42, 18, 13, 4]
    assert (table[4] / table[3]).round().tolist() == [118, 359, 608, 845, 1095]


def test_swe_bench_against_its_published_figures(shared):
    (task,) = seen(shared / "logs" / "swe-bench-aider.csv").tasks
    assert (task.runs, task.passed_runs, task.correct_runs, task.unfinished_runs) == (300, 214, 70, 8)
    assert (round(task.cost_usd, 2), task.latency_ms.p95, task.input_tokens) == (908.83, None, None)


def test_figures_against_a_plain_count():
    made = [run for run in loop(60) if run[0].task == "reply"]
    (task,) = seen(pd.DataFrame(plain(made))).tasks
    waits = sorted((run[-1].end - run[0].start).total_seconds() * 1000 for run in made)
    passed = sum(run[-1].passed for run in made) / 30
    assert task.exits == pytest.approx({"quality": passed, "no_progress": 0, "cap": 1 - passed, "time_budget": 0})
    assert task.mean_attempts == sum(map(len, made)) / 60
    assert task.latency_ms.p50 == pytest.approx((waits[14] + waits[15]) / 2)
    assert task.output_tokens == sum(call.output_tokens for run in made for call in run)
    assert task.cost_per_run_usd == pytest.approx(task.cost_usd / 30)


def test_pass_rates_count_runs_with_a_verdict_or_a_retry_and_no_earlier_pass():
    (task,) = seen(runs("PF", "FP", "FF", "?P", "F?")).tasks
    assert (task.passes, task.verdicts, task.unfinished_runs) == ((1, 2), (5, 3), 1)


def test_runs_cut_off_at_random_leave_the_pass_rate_as_it_was():
    """Half pass each of three attempts, so 87.5% pass. Without the cut runs 93% would; counting them, 69%."""
    draw, made = random.Random(4), []
    for _ in range(6000):
        text = "".join(draw.choice("PF") for _ in range(3))
        made.append(text[: 1 if draw.random() < 0.5 else text.find("P") + 1 or 3])
    (task,) = seen(runs(*made)).tasks
    assert task.pass_rate == pytest.approx(0.875, abs=0.015)
    assert task.unfinished_runs == made.count("F")


def test_one_run_past_the_cap_does_not_make_the_others_unfinished():
    (task,) = seen(runs(*["FF"] * 19, "FFFP")).tasks
    assert (task.pass_rate, task.unfinished_runs) == (pytest.approx(0.05), 0)


def test_a_logged_reason_finishes_a_run():
    (task,) = seen(runs("F", "?", "FF", "P", stop_reason=["no progress", "timeout", None, None, None])).tasks
    assert task.exits == dict.fromkeys(["quality", "no_progress", "cap", "time_budget"], 0.25)


def test_a_one_row_log_is_null_where_unknown():
    observed = seen(runs("?"))
    result = json.loads(json.dumps(observed.to_dict(), allow_nan=False))
    unknown = (
        "pass_rate",
        "pass_rates",
        "final_correct_rate",
        "cost_usd",
        "exits",
        "input_tokens",
    )
    assert [result["tasks"][0][key] for key in unknown] == [None] * len(unknown)
    assert set(result["tasks"][0]["latency_ms"].values()) == {None}
    assert (result["totals"]["cost_usd"], result["totals"]["unpriced_calls"]) == (None, 1)
    assert observed.to_frame()[["task", "runs"]].to_numpy().tolist() == [["a", 1]]

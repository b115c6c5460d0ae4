"""Files that have the same run ids: copies of one another, or different calls."""

import random
from datetime import timedelta

import pandas as pd
import pytest
from synthetic_logs import START, otlp_batch, otlp_span, write

import loopcalc


def day(seed, runs=80, varied=True):
    """A script's log, whose ids start at 0 and whose runs follow one another."""
    draw, rows, at = random.Random(seed), [], START
    for run in range(runs):
        for attempt in (1, 2, 3):
            passed = draw.random() < 0.6
            for stage, verdict in (("generation", None), ("evaluation", passed)):
                ms = draw.randrange(300, 3000) if varied else 1000
                ids = {"task": "t", "run_id": run, "attempt": attempt, "stage": stage, "passed": verdict}
                usage = {"model": "gpt-4o", "input_tokens": 1000, "output_tokens": ms // 10}
                rows.append(ids | usage | {"started_at": at, "latency_ms": ms})
                at += timedelta(milliseconds=ms)
            if passed:
                break
    return pd.DataFrame(rows)


def untimed(log):
    return log.drop(columns=["started_at", "latency_ms"])


def counts(*logs):
    (task,) = loopcalc.observe(list(logs)).tasks
    return task.calls, task.runs, task.passed_runs


def together(*logs):
    return sum(map(len, logs)), sum(log["run_id"].nunique() for log in logs), sum(log["passed"].sum() for log in logs)


@pytest.mark.parametrize("varied", [True, False])
@pytest.mark.parametrize("further", ["cost_usd", "call_id", "score", "started_at", "latency_ms"])
def test_a_copy_without_times_adds_no_calls_though_it_has_a_further_column(further, varied):
    whole = day(1, varied=varied).assign(cost_usd=0.01, call_id=lambda log: log.index, score=0.5)
    log = untimed(day(1, varied=varied))
    assert counts(log[:200], log.assign(**{further: whole[further]})[100:]) == together(log)


def test_a_copy_without_times_or_tokens_is_known_by_its_durations():
    log = day(1).drop(columns=["started_at", "input_tokens", "output_tokens"])
    assert counts(log, log.assign(cost_usd=0.01)) == together(log)


@pytest.mark.parametrize("varied", [True, False])
@pytest.mark.parametrize("days", [2, 12])
def test_days_whose_ids_start_again_lose_no_row_that_is_equal_by_chance(days, varied):
    logs = [untimed(day(seed, varied=varied)) for seed in range(days)]
    assert counts(*logs) == together(*logs)
    assert counts(*logs, logs[0].copy()) == together(*logs)


def test_two_judges_files_hold_calls_of_their_own_even_where_they_agree():
    log = untimed(day(1))
    answers, first = (log[log["stage"] == stage] for stage in ("generation", "evaluation"))
    first = first.assign(input_tokens=1000 + first.index, output_tokens=1)
    lenient = first.assign(passed=first["passed"].astype(bool) | (first["run_id"] % 2 == 0))
    assert counts(answers, first, lenient) == (3 * len(answers), *together(log)[1:])


def test_a_copy_with_corrected_verdicts_is_still_a_copy():
    log = untimed(day(1))
    corrected = log.assign(passed=log["passed"].mask(log["passed"].eq(True) & (log["run_id"] % 4 == 0), False))
    generations = loopcalc.read_log([log, corrected]).query("FROM calls WHERE stage = 'generation'")
    assert len(generations) == len(log) / 2


@pytest.mark.parametrize("workers", [2, 4])
def test_workers_that_count_their_runs_at_the_same_time_have_runs_of_their_own(workers):
    logs = [day(seed) for seed in range(workers)]
    (task,) = loopcalc.observe(logs).tasks
    assert (task.calls, task.runs, task.passed_runs) == together(*logs)
    assert task.latency_ms.mean == pytest.approx(pd.concat(logs)["latency_ms"].sum() / task.runs)


def test_so_have_workers_that_write_traces(tmp_path):
    logs, spans = [day(seed) for seed in range(2)], []
    for worker, log in enumerate(logs, 1):
        for row in log.itertuples():
            labels = {name: getattr(row, name) for name in ("task", "run_id", "attempt", "stage", "passed")}
            usage = {"gen_ai.request.model": row.model, "gen_ai.usage.output_tokens": row.output_tokens}
            attributes = {name: value for name, value in (labels | usage).items() if value is not None}
            times = row.started_at, row.started_at + timedelta(milliseconds=row.latency_ms)
            spans.append(otlp_span(f"{worker}{row.run_id:031}", f"{row.Index + 1:016}", "", *times, attributes))
    assert counts(write(tmp_path / "spans.jsonl", [otlp_batch(spans)])) == together(*logs)


def test_candidates_that_several_machines_log_stay_in_their_run():
    log = day(1)
    second = log.assign(output_tokens=log["output_tokens"] + 1, passed=log["passed"].replace(True, False))
    rows = pd.concat([log, second], ignore_index=True).sample(frac=1, random_state=1)
    assert counts(*(rows[start::3] for start in range(3))) == (2 * len(log), *together(log)[1:])

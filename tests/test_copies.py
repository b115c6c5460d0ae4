"""Rows that have the same run ids: copies of one another, totals, or different calls and runs."""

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


def totals_of(log, figures, **more):
    how = {name: "min" if name == "started_at" else "sum" for name in figures}
    return log.groupby(["task", "run_id"], as_index=False).agg(how | {"attempt": "max"} | more)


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


def span_of(row, trace, parent="", **more):
    labels = {name: getattr(row, name) for name in ("task", "attempt", "stage", "passed")}
    usage = {"gen_ai.request.model": row.model, "gen_ai.usage.output_tokens": row.output_tokens}
    attributes = {name: value for name, value in (labels | usage | more).items() if value is not None}
    times = row.started_at, row.started_at + timedelta(milliseconds=row.latency_ms)
    return otlp_span(f"{trace:032}", f"{row.Index + 1:016}", parent, *times, attributes)


def test_so_have_workers_that_write_traces(tmp_path):
    logs, spans = [day(seed) for seed in range(2)], []
    for worker, log in enumerate(logs, 1):
        spans += [span_of(row, 1000 * worker + row.run_id, run_id=row.run_id) for row in log.itertuples()]
    assert counts(write(tmp_path / "spans.jsonl", [otlp_batch(spans)])) == together(*logs)


def test_candidates_that_several_machines_log_stay_in_their_run():
    log = day(1)
    second = log.assign(output_tokens=log["output_tokens"] + 1, passed=log["passed"].replace(True, False))
    rows = pd.concat([log, second], ignore_index=True).sample(frac=1, random_state=1)
    assert counts(*(rows[start::3] for start in range(3))) == (2 * len(log), *together(log)[1:])


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize("of_root", [{}, {"task": "t"}], ids=["items", "sections of one item"])
def test_a_batchs_trace_holds_a_run_for_each_item(tmp_path, at_once, of_root):
    log, spans = day(1), []
    if at_once:
        log["started_at"] -= log.groupby("run_id")["started_at"].transform("min") - START
    for run, rows in log.groupby("run_id"):
        trace, item, root = run // 10 + 1, f"a{run:015}", "b" * 16
        times = (
            rows["started_at"].min(),
            rows["started_at"].min() + timedelta(milliseconds=int(rows["latency_ms"].sum())),
        )
        spans += [otlp_span(f"{trace:032}", root, "", START, START + timedelta(hours=1), of_root)] * (run % 10 == 0)
        spans += [otlp_span(f"{trace:032}", item, root, *times, {"task": "t"})]
        spans += [span_of(row, trace, item) for row in rows.itertuples()]
    (task,) = loopcalc.observe(write(tmp_path / "spans.jsonl", [otlp_batch(spans)])).tasks
    if of_root:
        assert (task.calls, task.runs) == (len(log), 8)
    else:
        assert (task.calls, task.runs, task.passed_runs) == together(log)
        assert task.latency_ms.mean == pytest.approx(log["latency_ms"].sum() / 80)


def test_loops_that_follow_one_another_under_one_id_are_one_run_and_the_doubt_is_named():
    log = day(1)
    found = loopcalc.observe(log.assign(run_id=log["run_id"] // 2))
    assert (found.tasks[0].runs, "give each its own run_id" in found.warnings[0]) == (40, True)


@pytest.mark.parametrize("error", [None, "429"], ids=["between candidates", "after an error"])
def test_a_pause_within_the_first_attempt_starts_no_run(error):
    log = day(1)
    before = log[log["attempt"] == 1].assign(passed=lambda rows: rows["passed"].replace(True, False), error=error)
    seconds = before["run_id"].map(lambda run: 90 if error or run % 4 == 0 else 8)
    before["started_at"] -= pd.to_timedelta(seconds, "s")
    assert counts(pd.concat([before, log]))[1:] == together(log)[1:]


def test_candidates_that_are_judged_one_after_another_stay_in_their_run():
    log = day(1)
    log = log.assign(attempt=(log["attempt"] + 1) // 2)
    assert counts(log) == together(log)


@pytest.mark.parametrize(
    "figures", [["cost_usd"], ["input_tokens", "output_tokens"], ["started_at", "latency_ms"]], ids="+".join
)
@pytest.mark.parametrize("own_file", [False, True])
def test_a_row_that_sums_its_run_up_is_no_call(figures, own_file):
    log = day(1).assign(cost_usd=lambda log: log["output_tokens"] / 1e5)
    totals = totals_of(log, figures, passed="last")
    (task,) = loopcalc.observe([log, totals] if own_file else pd.concat([log, totals])).tasks
    assert (task.calls, task.runs, task.passed_runs) == together(log)
    assert (task.cost_usd, task.input_tokens) == (pytest.approx(log["cost_usd"].sum()), 1000 * len(log))
    assert task.latency_ms.mean == pytest.approx(log["latency_ms"].sum() / 80)


def test_a_tools_cost_on_a_row_of_its_own_is_no_total():
    log = day(1).assign(cost_usd=0.01)
    tools = log[["task", "run_id"]].drop_duplicates().assign(attempt=1, cost_usd=0.02)
    assert loopcalc.observe([log, tools]).totals.cost_usd == pytest.approx(0.01 * len(log) + 0.02 * 80)


def test_a_row_for_each_criterion_is_one_call_with_several_verdicts():
    log = day(1)
    others = log[log["stage"] == "evaluation"].assign(passed=True)
    assert counts(pd.concat([others, log, others])) == together(log)
    assert [
        round(each.higher) for each in loopcalc.read_log(pd.concat([others, log, others])).doubts if each.higher
    ] == [1]


def test_lines_that_were_sent_twice_here_and_there_count_once():
    log = day(1)
    assert counts(pd.concat([log, log.sample(70, random_state=1)])) == together(log)


def test_candidates_and_votes_that_are_timed_together_all_count():
    log = pd.concat([day(1)] * 2, ignore_index=True)
    log["output_tokens"] = (log.index + 1).where(log["stage"] == "generation", 1)
    assert counts(log)[0] == len(log)


@pytest.mark.parametrize("figures", [["input_tokens", "output_tokens"], ["started_at", "latency_ms"]], ids="+".join)
def test_a_total_that_has_its_runs_only_cost_hands_it_to_the_calls(figures):
    log = day(1).drop(columns="model")
    totals = totals_of(log, figures).assign(cost_usd=0.25)
    (task,) = loopcalc.observe([log, totals]).tasks
    assert (task.calls, task.unpriced_calls, task.input_tokens) == (len(log), 0, 1000 * len(log))
    assert (task.cost_usd, task.cost_per_run_usd) == pytest.approx((20, 0.25))

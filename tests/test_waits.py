"""A run's wait, and its money, from logs as programs really write them."""

import random
from dataclasses import replace
from datetime import timedelta
from itertools import combinations

import pandas as pd
import pytest
from helpers import bare, log_of
from synthetic_logs import START, langfuse, litellm, loop, otlp, otlp_batch, otlp_span, seen, write

import loopcalc
from loopcalc import forecast


def calls(side_by_side=1):
    """Sixty runs of one to three attempts, and the true wait of each."""
    draw, rows, waits = random.Random(0), [], []
    for run in range(60):
        at = began = START + timedelta(hours=run)
        for attempt in range(1, run % 3 + 2):
            for stage, usual, count in (("generation", 4000, side_by_side), ("evaluation", 700, 1)):
                took = [round(usual * draw.uniform(0.5, 1.5)) for _ in range(count)]
                ids = {"task": "base", "run_id": f"r{run}", "attempt": attempt, "stage": stage, "model": "gpt-4o"}
                ids |= {"passed": attempt == run % 3 + 1 if stage == "evaluation" else None, "started_at": at}
                rows += [ids | {"latency_ms": ms, "input_tokens": 1000, "output_tokens": ms // 10} for ms in took]
                at += timedelta(milliseconds=max(took))
        waits.append((at - began).total_seconds() * 1000)
    return pd.DataFrame(rows), pd.Series(waits)


def p95(log):
    return loopcalc.observe(log).tasks[0].latency_ms.p95


@pytest.mark.parametrize("side_by_side", [1, 3])
@pytest.mark.parametrize("after", [False, True])
def test_a_timestamp_is_the_start_or_the_end_whichever_fits(after, side_by_side):
    log, waits = calls(side_by_side)
    log["timestamp"] = log.pop("started_at") + int(after) * pd.to_timedelta(log["latency_ms"], "ms")
    assert p95(log) == pytest.approx(waits.quantile(0.95))
    assert ("taken as their end" in "".join(loopcalc.observe(log).assumptions)) == after


def test_a_timestamp_may_be_typed_day_first_or_be_the_users_own():
    log, _ = calls()
    typed = (log.pop("started_at") + timedelta(days=15)).dt.strftime("%d.%m.%Y %H:%M:%S")
    dated, own = (loopcalc.read_log(log.assign(timestamp=cells)) for cells in (typed, "batch 7"))
    assert (dated.end_s > 0, dated.warnings) == (True, ())
    assert own.warnings == ("These columns were not read: timestamp.",)


def test_an_error_without_a_duration_keeps_its_run_in_the_wait():
    log, waits = calls()
    first = log.groupby("run_id").head(1)[["task", "run_id", "attempt", "started_at"]]
    errors = first.assign(started_at=first["started_at"] - timedelta(seconds=8), error="429")
    assert p95(pd.concat([log, errors])) == pytest.approx(waits.quantile(0.95) + 8000)


def test_runs_of_unknown_wait_put_the_latency_gate_in_doubt():
    log = log_of(*([{"passed": 1, "latency_ms": None if run < 10 else 10 * run}] for run in range(100)), cost_usd=0.01)
    gates = (loopcalc.gates(bare(tolerated_latency_ms=ms), log).gates.latency for ms in (960, 1000))
    assert [gate.status for gate in gates] == ["unknown", "pass"]


def traces(path, steps_of, tail_s=0, background_s=None):
    """Each step is a name, the seconds that it takes, and a verdict."""
    spans = []
    for run in range(20):
        trace, root, at = f"{run + 1:032x}", f"{1:016x}", START + timedelta(hours=run)
        began = at
        for number, (name, seconds, passed) in enumerate(steps_of(run), 2):
            usage = {"gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 9, "gen_ai.usage.output_tokens": 9}
            usage |= {} if passed is None else {"passed": passed}
            start, at = at, at + timedelta(seconds=seconds)
            spans.append(otlp_span(trace, f"{number:016x}", root, start, at, usage, name=name))
        spans.append(otlp_span(trace, root, "", began, at + timedelta(seconds=tail_s), {}, name="base"))
        if background_s:
            later = at + timedelta(seconds=background_s)
            spans.append(otlp_span(trace, f"{99:016x}", root, later, later, {}, name="send_email"))
    return write(path, [otlp_batch(spans)])


def twice(run):
    return [("write", 4, None), ("judge", 1, False)] * (run % 2) + [("write", 4, None), ("judge", 1, True)]


def test_time_after_the_loop_is_overhead_and_background_work_is_no_wait(tmp_path):
    log = traces(tmp_path / "spans.jsonl", twice, tail_s=10, background_s=300)
    assert [forecast(bare(max_attempts=cap), log).latency_ms.p95 for cap in (1, 2)] == [15_000, 20_000]


def test_a_step_before_and_after_the_loop_is_no_further_attempt(tmp_path):
    def steps(run):
        return [("rewrite", 1, None), *[("write", 4, None), ("judge", 1, False)] * 2, ("rewrite", 1, None)]

    assert seen(traces(tmp_path / "spans.jsonl", steps)).tasks[0].attempt_runs == (20, 20)


@pytest.mark.parametrize("column", ["cost_usd", "call_id"])
def test_files_that_overlap_and_differ_by_a_column_hold_each_call_once(column):
    log, _ = calls()
    extra = {"cost_usd": (2500 + 10 * log["output_tokens"]) / 1e6, "call_id": log.index.astype(str)}[column]
    both = loopcalc.observe([log[:160], log.assign(**{column: extra})[100:]])
    assert (both.totals.calls, both.totals.cost_usd) == (240, pytest.approx(loopcalc.observe(log).totals.cost_usd))


@pytest.mark.parametrize("columns", [None, ["task", "run_id", "attempt", "passed"]], ids=["calls", "verdicts"])
def test_a_plain_log_beside_a_gateways_adds_no_calls(columns):
    log, waits = calls()
    gateway = gateway_of(log)
    gateway["started_at"] += timedelta(milliseconds=20)
    own = log if columns is None else log[log["stage"] == "evaluation"][columns]
    (task,) = loopcalc.observe([gateway, own]).tasks
    assert (task.calls, task.unpriced_calls, task.pass_rate) == (240, 0, 1)
    assert task.latency_ms.p95 == pytest.approx(waits.quantile(0.95))


@pytest.mark.parametrize("rounding", ["floor", "round"])
@pytest.mark.parametrize("unit", ["s", "min"])
@pytest.mark.parametrize("times", ["latency_ms", "ended_at"])
def test_a_copy_with_rounded_times_adds_no_calls_and_no_time(tmp_path, rounding, unit, times):
    log, waits = calls(side_by_side=2)
    if times == "ended_at":
        log["ended_at"] = log["started_at"] + pd.to_timedelta(log.pop("latency_ms"), "ms")
    rounded = {name: getattr(log[name].dt, rounding)(unit) for name in log if name.endswith("_at")}
    log.to_csv(tmp_path / "log.csv", index=False)
    log.assign(**rounded).to_csv(tmp_path / "copy.csv", index=False)
    (task,) = loopcalc.observe(tmp_path).tasks
    assert (task.calls, task.runs, task.latency_ms.mean) == (360, 60, pytest.approx(waits.mean()))


def as_spans(path, log, trace):
    """An instrumentor's spans, which know nothing of tasks and runs."""
    spans = []
    for number, row in enumerate(log.itertuples(), 1):
        start = row.started_at + timedelta(milliseconds=15)
        usage = {"gen_ai.usage.input_tokens": row.input_tokens, "gen_ai.usage.output_tokens": row.output_tokens}
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": row.model} | usage
        end = start + timedelta(milliseconds=row.latency_ms - 20)
        spans.append(otlp_span(f"{trace(number, row):032x}", f"{number:016x}", "", start, end, attributes))
    return write(path, [otlp_batch(spans)])


@pytest.mark.parametrize(
    "trace",
    [lambda number, row: number, lambda number, row: int(row.run_id[1:]) + 1, lambda number, row: 1],
    ids=["a trace for each call", "for each run", "one for all"],
)
def test_a_trace_that_names_no_run_adds_no_calls_to_a_plain_log(tmp_path, trace):
    log, waits = calls()
    found = loopcalc.observe([log, as_spans(tmp_path / "spans.jsonl", log, trace)])
    dollars = (2.5 * log["input_tokens"] + 10 * log["output_tokens"]).sum() / 1e6
    assert (found.totals.calls, found.totals.cost_usd) == (240, pytest.approx(dollars))
    assert [(task.runs, task.latency_ms.mean) for task in found] == [(60, pytest.approx(waits.mean()))]


def test_a_plain_log_without_times_adds_no_calls_to_a_gateways():
    log, _ = calls()
    gateway = gateway_of(log)
    assert loopcalc.observe([gateway, log.drop(columns="started_at")]).totals.calls == 240


def gateway_of(log):
    return log.drop(columns=["attempt", "passed"]).rename(columns={"input_tokens": "prompt_tokens"})


@pytest.mark.parametrize(
    "as_logged",
    [
        lambda log: log.assign(started_at=log["started_at"] + timedelta(hours=1)),
        lambda log: log.assign(started_at=log["started_at"] + pd.to_timedelta(log.pop("latency_ms"), "ms")),
        lambda log: log.drop(columns=["input_tokens", "output_tokens"]),
    ],
    ids=["in local time", "stamped at the end", "without tokens"],
)
def test_a_plain_log_that_differs_from_a_gateways_in_one_thing_adds_no_calls(as_logged):
    log, waits = calls()
    (task,) = loopcalc.observe([gateway_of(log).assign(trace_id=log["run_id"]), as_logged(log.copy())]).tasks
    assert (task.calls, task.input_tokens, task.latency_ms.mean) == (240, 240_000, pytest.approx(waits.mean()))


@pytest.mark.parametrize("pair", list(combinations(["langfuse", "otlp", "litellm"], 2)), ids="+".join)
def test_two_programs_traces_of_the_same_calls_count_them_once(tmp_path, pair):
    runs = loop()
    # Each program has ids of its own.
    renamed = [[replace(call, run_id=f"a{call.run_id[1:]}") for call in run] for run in runs]
    rows = {"langfuse": langfuse(runs)[0], "otlp": otlp(renamed), "litellm": litellm(runs)[0]}
    found = loopcalc.observe([write(tmp_path / f"{name}.jsonl", rows[name]) for name in pair]).totals
    made = [*each for each in runs]
    assert (found.calls, found.output_tokens) == (len(made), sum(call.output_tokens for call in made))


@pytest.mark.parametrize(("seed", "counted"), [(1, 600), (2, 1200)], ids=["the same calls", "another service"])
def test_busy_calls_of_one_size_are_told_apart_by_their_starts(tmp_path, seed, counted):
    def busy(seed):
        draw = random.Random(seed)
        starts = sorted(START + timedelta(seconds=round(draw.uniform(0, 600), 3)) for _ in range(600))
        same = {"task": "t", "attempt": 1, "model": "gpt-4o", "input_tokens": 900, "output_tokens": 1}
        return pd.DataFrame({"run_id": range(600), "started_at": starts, "latency_ms": 400} | same)

    spans = as_spans(tmp_path / "spans.jsonl", busy(seed), lambda number, row: number)
    assert loopcalc.observe([busy(1), spans]).totals.calls == counted


def test_a_copy_with_rounded_costs_adds_none_and_calls_with_ids_of_their_own_all_count():
    log, _ = calls()
    log["cost_usd"] = log["output_tokens"] / 70_001
    found = loopcalc.observe([log, log.round({"cost_usd": 4})]).totals
    assert (found.calls, found.cost_usd) == (240, pytest.approx(log["cost_usd"].sum(), rel=1e-8))
    assert loopcalc.observe([log.assign(call_id=log.index + first) for first in (0, 1000)]).totals.calls == 480


def test_a_log_alone_and_its_draft_keep_its_clock_and_its_least_gain(tmp_path):
    def attempt(score, ms=100, **cells):
        return {"score": score, "passed": score and int(score > 0.8), "latency_ms": ms, **cells}

    log = log_of(
        *[[attempt(0.9)]] * 10,
        *[[attempt(0.2), attempt(0.5), attempt(0.9)]] * 10,
        *[[attempt(0.2), attempt(0.3, stop_reason="no_progress")]] * 10,
        *[[attempt(0.2), attempt(None, 900, stop_reason="time_budget")]] * 10,
        cost_usd=0.01,
    )
    loopcalc.observe(log, save=tmp_path / "draft.csv")
    (task,) = loopcalc.read_tasks(tmp_path / "draft.csv")
    assert (task.time_budget_ms, task.time_budget_mode, task.min_gain) == (1000, "interrupt", 0.2)
    for found in (forecast(task, log), forecast(log=log)[0]):
        assert (found.pass_rate, found.cost_per_run_usd) == pytest.approx((0.5, 0.02))


def test_one_run_does_not_show_that_an_attempt_buys_nothing():
    low, better = ({"passed": 0, "score": score} for score in (0.1, 0.5))
    stopped = [low, low | {"stop_reason": "no_progress"}]
    log = log_of(*[[1]] * 40, *[[0, 1]] * 20, *[stopped] * 40, [low, better, 0], cost_usd=0.01)
    assert forecast(bare(max_attempts=3), log).attempts[2].passed > 0.01


def test_a_column_named_started_at_is_taken_at_its_word():
    log, _ = calls()
    log["started_at"] += pd.to_timedelta(log["latency_ms"], "ms")
    assert not any("taken as their end" in each for each in loopcalc.observe(log).assumptions)


def test_timeouts_that_no_clock_explains_stay_as_logged():
    slow, timed_out = {"passed": 0, "latency_ms": 7000}, {"latency_ms": 8000, "stop_reason": "timeout"}
    log = log_of(*[[slow, slow | {"passed": 1}]] * 30, *[[timed_out]] * 10, cost_usd=0.01)
    (found,) = forecast(log=log)
    assert (found.pass_rate, found.cost_per_run_usd, found.inputs.time_budget_ms) == (0.75, pytest.approx(0.0175), None)


@pytest.mark.parametrize("judged", [False, True])
def test_a_hedged_call_does_not_make_a_timestamp_an_end(judged):
    draw, rows, waits = random.Random(1), [], []
    for run in range(200):
        took = (
            [9000 + draw.randrange(20_000), 500 + draw.randrange(2000)] if run % 5 == 0 else [draw.randrange(900, 2500)]
        )
        for attempt, ms in enumerate(took, 1):
            at = START + timedelta(hours=run, seconds=3 * attempt, milliseconds=run)
            ids = {"task": "t", "run_id": run, "attempt": attempt, "cost_usd": 0.01}
            rows.append(ids | {"stage": "generation", "timestamp": at, "latency_ms": ms})
        if judged:
            rows.append(ids | {"stage": "evaluation", "timestamp": at + timedelta(milliseconds=ms), "latency_ms": 300})
        waits.append(took[0] + 300 * (judged and len(took) == 1))
    assert p95(pd.DataFrame(rows)) == pytest.approx(pd.Series(waits).quantile(0.95))


@pytest.mark.parametrize(("unit", "side_by_side", "within"), [("s", 1, 1e-9), ("min", 1, 1e-9), ("s", 3, 0.03)])
def test_rounded_starts_leave_the_wait_as_it_was(unit, side_by_side, within):
    log, waits = calls(side_by_side)
    later = log["run_id"].str[1:].astype(int) * timedelta(milliseconds=977)
    rounded = log.assign(started_at=(log["started_at"] + later).dt.floor(unit))
    assert p95(rounded) == pytest.approx(waits.quantile(0.95), rel=within)


def test_rows_that_are_stamped_as_their_run_is_saved_take_their_latencies():
    log, waits = calls()
    saved = log.pop("started_at").groupby(log["run_id"]).transform("max") + pd.to_timedelta(log.index, "ms")
    assert p95(log.assign(timestamp=saved)) == pytest.approx(waits.quantile(0.95))


@pytest.mark.parametrize("hours", [1, -5, 5.5])
def test_a_judge_in_another_time_zone_adds_no_wait(hours):
    log, waits = calls()
    log.loc[log["stage"] == "evaluation", "started_at"] += timedelta(hours=hours)
    assert p95(log) == pytest.approx(waits.quantile(0.95))
    assert "different time zones" in loopcalc.observe(log).warnings[0]


def test_a_guardrail_beside_the_generation_adds_no_wait():
    log, _ = calls()
    answers = log[log["stage"] == "generation"]
    starts = answers["started_at"].to_numpy() + timedelta(milliseconds=3)
    log.loc[log["stage"] == "evaluation", "started_at"] = starts
    ends = answers["started_at"] + pd.to_timedelta(answers["latency_ms"], "ms")
    waits = ends.groupby(answers["run_id"]).max() - answers.groupby("run_id")["started_at"].min()
    assert p95(log) == pytest.approx(1000 * waits.dt.total_seconds().quantile(0.95))

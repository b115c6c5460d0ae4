"""Runs that stop short of the cap, and scores that are not quite the loop's verdicts."""

import random
from datetime import timedelta

import pandas as pd
import pytest
from helpers import bare
from synthetic_logs import START, langfuse, loop, seen, write

import loopcalc
from loopcalc import forecast


def logged(stops, runs=400):
    """``stops`` gets the run, the attempt and a draw, and may give cells with which that attempt ends the run."""
    draw, rows = random.Random(3), []
    for run in range(runs):
        for attempt in range(1, 6):
            row = {"task": "base", "run_id": run, "attempt": attempt, "cost_usd": 0.01, "latency_ms": 900}
            row |= {"started_at": START + timedelta(hours=run, seconds=attempt), "passed": draw.random() < 0.4}
            cells = stops(run, attempt, draw)
            rows.append(row | (cells or {}))
            if rows[-1]["passed"] or cells is not None:
                break
    return pd.DataFrame(rows)


def when(chance, draw, **cells):
    return cells if draw.random() < chance else None


@pytest.mark.parametrize(
    ("stops", "said"),
    [
        (lambda run, attempt, draw: when(0.25, draw), "gave up"),
        (lambda run, attempt, draw: when(0.25, draw, score=draw.random(), stop_reason="escalated"), "gave up"),
        (lambda run, attempt, draw: when(0.1, draw, passed=None, error="400"), "gave up"),
        (lambda run, attempt, draw: {} if attempt == 2 and run % 3 else None, "gave up"),
        (lambda run, attempt, draw: {"passed": None} if run % 3 else None, "no verdict"),
    ],
    ids=["at random", "with scores", "on an error", "under a lower cap for some", "with a third judged"],
)
def test_a_forecast_leaves_runs_stopped_that_ended_long_before_the_log(stops, said):
    log = logged(stops)
    ends = log.groupby("run_id").tail(1)
    passed = ends["passed"].eq(True).mean() + (said == "no verdict") * ends["passed"].isna().mean()
    assert seen(log).tasks[0].pass_rate == pytest.approx(passed, abs=0.005)
    for found in (forecast(log=log)[0], forecast(bare(max_attempts=5), log)):
        assert found.pass_rate == pytest.approx(passed, abs=0.005)
        assert found.cost_per_run_usd == pytest.approx(0.01 * len(log) / 400, rel=0.005)
        assert said in "".join(found.warnings)


def test_without_times_they_go_on_and_the_range_reaches_down_to_the_spend():
    log = logged(lambda run, attempt, draw: when(0.25, draw)).drop(columns="started_at")
    found = forecast(bare(max_attempts=5, monthly_volume=400), log)
    assert found.monthly_cost_usd.p05 == pytest.approx(log["cost_usd"].sum(), rel=0.03)
    assert found.monthly_cost_usd.expected > 1.2 * log["cost_usd"].sum()
    assert "taken to be cut off" in "".join(found.warnings)


def test_runs_in_flight_at_the_logs_end_are_unfinished():
    log = logged(lambda run, attempt, draw: {"passed": False} if run >= 380 else None)
    log.loc[log["run_id"] >= 380, "started_at"] = START + timedelta(hours=380)
    assert seen(log).tasks[0].unfinished_runs == 20
    assert forecast(log=log)[0].inputs.max_attempts == 5


@pytest.mark.parametrize(
    "stops",
    [
        lambda run, attempt, draw: when(0.3, draw, passed=None, stage="generation"),
        lambda run, attempt, draw: {"passed": None} if attempt == (2 if run < 200 else 4) else None,
        lambda run, attempt, draw: (
            ({"passed": None} if run % 4 else {}) if run else {"passed": False} if attempt > 1 else None
        ),
    ],
    ids=["out of time before the judge", "never judged at a cap that was raised", "one shot with spot checks"],
)
def test_an_answer_without_a_verdict_is_no_pass_where_the_loop_may_have_had_to_stop(stops):
    answers = logged(stops)
    log = pd.concat([answers.drop(columns="passed"), answers.dropna(subset="passed").assign(stage="evaluation")])
    assert seen(log).tasks[0].passed_runs == answers["passed"].eq(True).sum()


@pytest.mark.parametrize("stage", ["generation", "evaluation"])
def test_an_outage_at_the_logs_end_is_no_change_of_model(stage):
    answers = logged(lambda run, attempt, draw: {"passed": False} if run >= 370 else None).assign(model="gpt-4o")
    log = pd.concat([answers.drop(columns="passed").assign(stage="generation"), answers.assign(stage="evaluation")])
    down = log["run_id"] >= 370
    log = log.assign(error=(down & (log["stage"] == stage)).map({True: "503", False: None}))
    (found,) = forecast(log=log[~(down & (log["stage"] == "evaluation") & (stage == "generation"))])
    assert found.pass_rate > 0.8


@pytest.mark.parametrize(("before", "since"), [(2, 5), (5, 2)])
def test_a_cap_that_was_changed_is_no_giving_up_and_the_forecast_takes_the_new_one(before, since):
    log = logged(lambda run, attempt, draw: {} if attempt == (before if run < 200 else since) else None)
    (found,) = forecast(log=log)
    assert (found.inputs.max_attempts, found.exits["no_progress"]) == (since, 0)
    assert found.pass_rate == pytest.approx(1 - 0.6**since, abs=0.05)


def test_one_stray_run_does_not_set_the_cap(tmp_path):
    log = logged(lambda run, attempt, draw: {} if attempt == 3 else None)
    stray = (
        logged(lambda run, attempt, draw: None, runs=400).groupby("run_id").filter(lambda run: len(run) == 5).tail(5)
    )
    log = pd.concat([log, stray.assign(run_id=-1)])
    loopcalc.observe(log, save=tmp_path / "draft.csv")
    assert loopcalc.read_tasks(tmp_path / "draft.csv")[0].max_attempts == 3
    assert forecast(log=log)[0].cost_per_run_usd == pytest.approx(0.01 * len(log) / 401, rel=0.005)


def test_a_sheet_that_leaves_out_the_logs_least_gain_is_told_of_it():
    log = logged(lambda run, attempt, draw: {} if attempt == 2 and run % 2 else None)
    log["score"] = (log["attempt"] / 10).where(log["run_id"] % 2 == 0, 0.1)
    assert "set it to 0.05" in "".join(forecast(bare(max_attempts=5), log).notes)
    kept = forecast(bare(max_attempts=5, min_gain=0.05), log)
    assert kept.cost_per_run_usd == pytest.approx(0.01 * len(log) / 400, rel=0.005)


def read_back(tmp_path, observations, scores):
    files = write(tmp_path / "observations.jsonl", observations), write(tmp_path / "scores.jsonl", scores)
    return {task.task: (task.passes, task.verdicts) for task in seen(list(files)).tasks}


def by_people(scores):
    return [
        each | {"id": f"p{each['id']}", "source": "ANNOTATION", "value": 0, "string_value": "False"}
        for each in scores[::2]
    ]


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    "as_scored",
    [
        lambda scores: [
            each | {"observation_id": None, "name": ("passed", "Passed")[at % 2]} for at, each in enumerate(scores)
        ],
        lambda scores: [each | {"observation_id": None, "timestamp": "2026-12-01 00:00:00"} for each in scores],
        lambda scores: [each | {"source": "API"} for each in scores] + by_people(scores),
        lambda scores: [
            each | {"name": "has_issues", "value": 1 - each["value"], "string_value": str(not each["value"])}
            for each in scores
        ],
    ],
    ids=["each on the trace", "sent together", "beside people's", "yes for a fault"],
)
def test_scores_give_each_attempt_its_own_verdict(tmp_path, as_scored, labelled):
    runs = loop(80)
    observations, scores = langfuse(runs, labelled)
    made = pd.DataFrame(vars(call) for run in runs for call in run).dropna(subset="passed")
    counted = made.groupby(["task", "attempt"])["passed"].agg(["sum", "size"])
    true = {task: (tuple(own["sum"]), tuple(own["size"])) for task, own in counted.groupby("task")}
    assert read_back(tmp_path, observations, as_scored(scores)) == true


def test_a_traces_scores_go_by_their_times_where_no_step_has_as_many_calls(tmp_path):
    observations, scores = langfuse(loop(80))
    true = read_back(tmp_path, observations, scores)
    renamed = [each | {"name": each["id"]} for each in observations]
    assert read_back(tmp_path, renamed, [each | {"observation_id": None} for each in scores]) == true

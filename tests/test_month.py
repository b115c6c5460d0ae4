import json

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, bare, log_of, random_runs

import loopcalc
from loopcalc import InputError, reporting
from loopcalc.reporting.drift import drift

PRICES = ROOT / "data" / "prices.csv"
PLAN = bare(
    "t",
    monthly_volume=120,
    monthly_budget_usd=2,
    max_attempts=2,
    pass_rates=(0.5, 0.5),
    generation_model="example-medium",
    generation_input_tokens=4000,
    generation_output_tokens=200,
    context_growth_tokens=1000,
    evaluation_cost_usd=0,
)
PLANNED = 120 * (0.010 + 0.5 * 0.012)


def month_log(runs=120, retries=2, size=1, model="example-medium", cached=0, days=30, start="2026-11-01", task="t"):
    """One run in every ``retries`` takes a second attempt."""
    rows = [
        {
            "task": task, "run_id": f"{start}-{run}", "attempt": attempt, "model": model, "latency_ms": 1000,
            "started_at": pd.Timestamp(start) + pd.Timedelta(days=run % days, hours=12, seconds=attempt),
            "input_tokens": (tokens := (3000 + 1000 * attempt) * size), "output_tokens": 200 * size,
            "cache_read_tokens": tokens * cached, "passed": int(attempt == 2 or run % retries > 0),
        }
        for run in range(runs)
        for attempt in ((1, 2) if run % retries == 0 else (1,))
    ]  # fmt: skip
    return pd.DataFrame(rows)


def month(log, tasks=(PLAN,), **options):
    return reporting.contents(tasks, log, prices=PRICES, **{"month": "2026-11"} | options).body


def causes(found):
    return {cause: usd for cause, usd in found.variance_usd.items() if abs(usd) > 1e-8}


@pytest.mark.parametrize(
    ("change", "cause", "usd"),
    [
        ({"runs": 180}, "volume", PLANNED / 2),
        ({"retries": 4}, "attempts", -30 * 0.012),
        ({"size": 2}, "tokens", PLANNED),
        ({"model": "example-large"}, "price", PLANNED * 1.5),
        ({"cached": 0.5}, "caching", -0.5 * (120 * 4000 + 60 * 5000) * 1.8e-6),
    ],
)
def test_one_cause_takes_the_whole_difference(change, cause, usd):
    (found,) = month(month_log(**change))
    assert (found.planned_cost_usd, found.actual_cost_usd) == pytest.approx((PLANNED, PLANNED + usd))
    assert causes(found) == pytest.approx({cause: usd})


def test_two_causes_share_their_interaction_equally():
    (found,) = month(month_log(runs=180, size=2))
    assert causes(found) == pytest.approx({"volume": PLANNED * (0.5 + 0.25), "tokens": PLANNED * (1 + 0.25)})


def test_a_plan_in_dollars_leaves_the_cost_of_an_attempt_unexplained():
    (found,) = month(month_log(runs=240).assign(cost_usd=0.03), [PLAN.replace(generation_cost_usd=0.01)])
    assert causes(found) == pytest.approx({"volume": 1.8 * 2, "unexplained": 1.8 * 3})


def test_the_parts_sum_to_the_difference_with_everything_changed():
    log = pd.concat(
        [month_log(173, 3, 3, "example-small", 0.2), month_log(7, task="stray"), month_log(9, task="vague")]
    )
    found = month(
        log,
        [
            PLAN.replace(admit_share=0.7, bypass_cost_usd=0.001, cache_hit_share=0.1),
            bare("vague"),
            PLAN.replace(task="absent", monthly_budget_usd=9),
        ],
    )
    for each in (found[0], found.total):
        assert sum(each.variance_usd.values()) == pytest.approx(each.actual_cost_usd - each.planned_cost_usd, abs=1e-9)
        assert each.variance_usd["unexplained"] == pytest.approx(0, abs=1e-8)
    assert (found[1].planned_cost_usd, found[1].variance_usd) == (None, None)
    assert (found[2].actual_cost_usd, found[2].over_budget) == (None, None)
    assert (found.total.variance_usd["missing"], found[2].next_month_cost_usd.expected) == pytest.approx(
        (-PLANNED, PLANNED)
    )
    assert found.trust.outside_tasks_usd == pytest.approx(7 * 0.010 + 4 * 0.012)
    assert round(sum(found.waterfall.values()), 2) == round(
        round(found.total.actual_cost_usd, 2) - round(found.total.planned_cost_usd, 2), 2
    )
    assert "out_of_scope" in [action.source for action in found.actions]


def test_a_part_month_is_prorated_and_projected():
    found = month(month_log(runs=40, days=10))
    assert (found.part_month, found.last_day) == (True, 10)
    assert (found[0].planned_cost_usd, found[0].projected_cost_usd) == pytest.approx((PLANNED / 3, PLANNED))
    assert found.daily_usd[10] is None
    assert found[0].next_month_cost_usd.expected == pytest.approx(PLANNED * 31 / 30)


def test_a_weekend_at_the_start_is_not_a_part_month():
    log = month_log()
    assert not month(log[log["started_at"].dt.day_of_week < 5]).part_month


@pytest.mark.parametrize(("zone", "october"), [("UTC", 1 + 2), ("Asia/Tokyo", 1), ("America/New_York", 1 + 2 + 4)])
def test_each_call_lands_in_exactly_one_month(zone, october):
    times = ["2026-10-31T14:59:59Z", "2026-10-31T23:59:59Z", "2026-11-01T00:00:00Z", "2026-11-01T04:00:00Z"]
    log = log_of([{"started_at": time, "cost_usd": 2**k, "passed": 0} for k, time in enumerate(times)], task="t")
    spent = [month(log, month=name, timezone=zone).total.actual_cost_usd for name in ("2026-10", "2026-11")]
    assert spent == [october, 15 - october]


def test_unpriced_calls_are_not_free():
    (found,) = month(month_log(model="nobody-lists-this"))
    assert (found.actual_cost_usd, found.variance_usd, found.over_budget, found.unpriced_calls) == (
        None,
        None,
        None,
        180,
    )
    whole = month(month_log(model="nobody-lists-this"), [PLAN, PLAN.replace(task="idle")])
    assert (whole.total.actual_cost_usd, whole.total.variance_usd) == (None, None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"month": "2026-07"}, "no calls in 2026-07: it runs from 2026-11-01 to 2026-11-30"),
        ({"month": "November"}, "YYYY-MM"),
        ({"timezone": "Asia/Tokio"}, "Did you mean Asia/Tokyo"),
        ({"previous": PRICES}, "not the report.json"),
        ({"invoice": -1}, "invoice"),
    ],
)
def test_errors_name_the_cause(options, message):
    with pytest.raises(InputError, match=message):
        month(month_log(), **options)


def test_a_log_without_times_is_an_error():
    with pytest.raises(InputError, match="no times"):
        month(log_of([1], cost_usd=1))


def test_steady_tasks_seldom_raise_an_alarm_and_a_real_change_does():
    def attempts(seed, rates):
        rng = np.random.default_rng(seed)
        log = loopcalc.read_log(
            pd.concat([log_of(*random_runs(rng, 80, rates), task=str(task)) for task in range(300)])
        )
        return [log.attempts(task) for task in log.tasks]

    before, steady, worse = attempts(1, [0.7, 0.4]), attempts(2, [0.7, 0.4]), attempts(3, [0.3, 0.1])
    assert sum(bool(drift(old, new, 30)) for old, new in zip(before, steady, strict=True)) <= 1  # in ten reports
    assert np.mean([bool(drift(old, new, 30)) for old, new in zip(before, worse, strict=True)]) > 0.95


def test_the_sample_months_tell_their_story(tmp_path):
    files = {"tasks": ROOT / "data/monthly/tasks.csv", "log": ROOT / "data/monthly/traces", "prices": PRICES}
    reporting.save_tables(reporting.contents(**files, month="2026-10"), tmp_path)
    found = reporting.contents(**files, month="2026-11", previous=tmp_path / "report.json", invoice=300).body
    biggest = [max(each.variance_usd, key=each.variance_usd.get) for each in found[:3]]
    assert biggest == ["volume", "attempts", "price"]
    assert [each.task for each in found if each.drift] == ["contract review"]
    assert (found.total.tasks_over_budget, found[0].verdict_changed, found[0].last_forecast.held) == (
        ("ticket triage",),
        True,
        False,
    )
    october = json.loads((tmp_path / "report.json").read_text())["total"]["actual_cost_usd"]
    assert found.earlier_months_usd["2026-10"] == pytest.approx(october)
    assert found.trust.invoice_gap_usd == pytest.approx(300 - sum(found.daily_usd))
    amounts = [action.usd for action in found.actions]
    assert amounts == sorted(amounts, reverse=True)
    with pytest.raises(InputError, match="Give the one for 2026-09"):
        reporting.contents(**files, month="2026-10", previous=tmp_path / "report.json")


def test_april_of_the_real_log(shared):
    tasks = [bare(name) for name in ("retry", "warming", "escalation", "single")]
    found = month(shared / "logs" / "humaneval-strategies.csv", tasks, month="2024-04")
    assert [round(each.actual_cost_usd, 2) for each in found] == [12.54, 12.24, 1.37, 9.65]
    assert (found.first_day, found.last_day) == (14, 21)


@pytest.mark.parametrize(("budget", "status", "over"), [(1, "fail", True), (2, "unknown", None), (3, "pass", False)])
def test_a_doubt_about_the_spend_that_could_turn_the_months_gate_makes_it_unknown(budget, status, over):
    """The log shows $1.92, and has 60 calls that timed out and may have been billed."""
    log = month_log()
    lost = log[:60].assign(input_tokens=None, output_tokens=None, cache_read_tokens=None, passed=None)
    lost = lost.assign(error="timeout", latency_ms=60_000)
    (found,) = month(pd.concat([log, lost]), [PLAN.replace(monthly_budget_usd=budget)]).tasks
    assert (found.as_run.gates.cost.status, found.over_budget) == (status, over)
    assert found.outlook.monthly_cost_usd.p95 > 1.1 * month(log).tasks[0].outlook.monthly_cost_usd.p95


@pytest.mark.parametrize(("row", "status"), [(0, "fail"), (200, "unknown")], ids=["last month", "this month"])
def test_a_wild_cost_puts_only_its_own_month_in_doubt(row, status):
    log = pd.concat([month_log(start="2026-10-01"), month_log()], ignore_index=True)
    log.loc[row, "cost_usd"] = 999
    (found,) = month(log, [PLAN.replace(monthly_budget_usd=1.5 if status == "fail" else 100)]).tasks
    assert found.as_run.gates.cost.status == status

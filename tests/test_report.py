"""Untidy months: next month's rate, the first screen, the actions, and sums that tie to the cent."""

import json
import re
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from helpers import BASE, ROOT, SAMPLE, bare, command, through_libreoffice

import loopcalc
from loopcalc import reporting
from loopcalc.display.blocks import Grid
from loopcalc.display.pages.report import section, whole
from loopcalc.display.terminal import as_text
from loopcalc.model.steady import steady_from

PRICES = ROOT / "data" / "prices.csv"
NOVEMBER = {"tasks": ROOT / "data/monthly/tasks.csv", "log": ROOT / "data/monthly/traces", "prices": PRICES}
TASK = BASE.replace(task="t", max_attempts=1, monthly_volume=720, monthly_budget_usd=10, evaluation_cost_usd=0)
DECEMBER = 31 * 24 * 0.01


def hourly(start="2026-11-01", end="2026-12-01", task="t", **columns):
    """A run of one call for a cent, every hour."""
    times = pd.date_range(start, end, freq="h", inclusive="left")
    rows = {"task": task, "run_id": times.astype(str), "attempt": 1, "started_at": times, "passed": 1, "cost_usd": 0.01}
    return pd.DataFrame(rows | columns)


def report(*logs, tasks=(TASK,), **options):
    return reporting.contents(tasks, pd.concat(logs), **{"month": "2026-11"} | options)


def first_screen(found):
    return as_text(section(found, "summary"))


@pytest.mark.parametrize(
    ("logs", "expected"),
    [
        ([hourly("2026-11-22")], DECEMBER),
        ([hourly(end="2026-11-09")], 0),
        ([hourly(end="2026-11-16"), hourly("2026-11-16", cost_usd=0.02)], 2 * DECEMBER),
        ([hourly("2026-09-03", "2026-09-03 02:00"), hourly("2026-10-09", "2026-10-09 01:00"), hourly()], DECEMBER),
    ],
    ids=["launched late", "stopped", "dearer", "trial"],
)
def test_next_month_takes_the_latest_steady_rate(logs, expected):
    found = report(*logs, hourly(task="stray")).body
    bill = found[0].next_month_cost_usd
    assert (bill.expected, found.total.next_month.monthly_cost_usd.expected) == pytest.approx(
        (expected, expected + DECEMBER)
    )
    assert bill.p95 <= 1.5 * expected


@pytest.mark.parametrize("days", [(1, 2, 3), (14, 15), (28, 29, 30)])
def test_a_job_that_runs_once_a_month_is_no_launch_and_no_stop(days):
    log = hourly("2026-09-01")
    found = report(log[log["started_at"].dt.day.isin(days)], log.assign(task="stray")).body[0]
    assert found.next_month_cost_usd.expected == pytest.approx(0.24 * len(days), rel=0.2)


def test_next_month_has_its_own_prices_and_weekdays(tmp_path):
    (tmp_path / "prices.csv").write_text("model,input_mtok,output_mtok,from_date\nours,10,0,\nours,30,0,2026-12-01")
    log = hourly(cost_usd=None, model="ours", input_tokens=1000, output_tokens=0)
    found = report(log[log["started_at"].dt.day_of_week < 5], prices=tmp_path / "prices.csv").body
    assert (found.missing_days, found.part_month) == ((), False)
    assert (found[0].actual_cost_usd, found[0].next_month_cost_usd.expected) == pytest.approx((21 * 0.24, 23 * 0.72))


def test_a_price_that_changes_next_month_is_named(tmp_path):
    log = hourly(cost_usd=None, model="ours", input_tokens=1000, output_tokens=0)
    for day, named in (("2026-12-01", True), ("2026-11-10", False), ("2027-02-01", False)):
        (tmp_path / "p.csv").write_text(f"model,input_mtok,output_mtok,from_date\nours,10,0,\nours,15,0,{day}")
        assert ("new prices: 50% higher for t" in first_screen(report(log, prices=tmp_path / "p.csv"))) == named


@pytest.mark.parametrize(("budget", "failed"), [(6, ["t"]), (8, [])])
def test_a_part_month_passes_the_check_only_if_its_projection_does(budget, failed):
    found = report(hourly(end="2026-11-11"), tasks=[TASK.replace(monthly_budget_usd=budget)])
    assert (found.body[0].projected_cost_usd, found.budget_check_failed) == (pytest.approx(7.2), failed)


def test_a_task_that_stopped_at_its_spending_cap_starts_again():
    capped = TASK.replace(monthly_budget_usd=2.4, hand_over_at_budget=True)
    found = report(hourly(end="2026-11-11"), hourly(task="stray"), tasks=[capped]).body
    assert found[0].next_month_cost_usd.expected == pytest.approx(2.4)


def test_missing_days_and_an_unfinished_one_are_no_savings():
    gap = report(hourly(end="2026-11-10"), hourly("2026-11-19"), tasks=[TASK.replace(monthly_budget_usd=6)])
    cut = report(hourly(end="2026-11-04 06:00"))
    for found in (gap, cut):
        total = found.body.total
        assert (total.projected_cost_usd, total.next_month.monthly_cost_usd.expected) == pytest.approx((7.2, DECEMBER))
        assert total.actual_cost_usd == pytest.approx(total.planned_cost_usd)
    assert "9 days from day 10 to day 18" in first_screen(gap) and gap.budget_check_failed == ["t"]
    assert "only a part of day 4" in first_screen(cut)


def test_all_spend_and_the_invoice_meet_the_budget():
    assert report(hourly(), invoice=7.3).budget_check_failed == []
    assert report(hourly(), hourly(task="stray")).budget_check_failed == ["all spend"]
    sampled = report(hourly(), invoice=21.6)
    assert sampled.budget_check_failed == ["the invoice"]
    assert "$11.60 over the budget. That is 200% more than the log" in first_screen(sampled)


def test_an_absent_task_is_missing_data_unless_it_was_rejected():
    found = report(hourly(), tasks=[TASK, TASK.replace(task="lost"), TASK.replace(task="no", evaluator_agreement=0.1)])
    assert "The log lacks lost." in first_screen(found) and found.budget_check_failed == ["lost"]
    assert (found.body[2].planned_cost_usd, found.body[2].next_month_cost_usd.expected) == (0, 0)


def test_noise_alone_seldom_starts_a_stretch_and_a_step_does():
    rng, weights = np.random.default_rng(0), np.ones(60)
    assert np.mean([steady_from(np.sqrt(rng.poisson(10, 60)), weights) is not None for _ in range(400)]) < 0.03
    steps = [steady_from(np.sqrt(rng.poisson([10] * 45 + [25] * 15)), weights) for _ in range(400)]
    assert np.mean([abs(day - 45) <= 1 for day in steps]) > 0.9


@pytest.fixture(scope="module")
def november():
    return reporting.contents(**NOVEMBER, month="2026-11")


def test_novembers_actions_follow_its_causes(november):
    tries, model, move = november.body.actions[:3]
    assert [(each.task, each.source) for each in (tries, model, move)] == [
        ("contract review", "attempts"),
        ("product descriptions", "price"),
        ("ticket triage", "budget"),
    ]
    assert "since 10 November" in model.action and "from example-large to example-medium" in model.action
    assert not any(each.cuts_quality for each in november.body.actions)
    total = november.body.total
    saved = total.next_month.monthly_cost_usd.expected - total.next_month_with_actions_usd
    assert saved == pytest.approx(sum(each.saves_usd or 0 for each in november.body.actions))
    assert not re.search(r"\b(cap|exits?|clock)\b", first_screen(november) + as_text(section(november, "actions")[:1]))


def test_an_actions_saving_is_what_the_change_cost():
    (action,) = report(hourly(end="2026-11-16"), hourly("2026-11-16", cost_usd=0.012)).body.actions
    assert (action.saves_usd, "since 16 November: from $0.01 to $0.012" in action.action) == (
        pytest.approx(0.2 * DECEMBER),
        True,
    )
    (always,) = report(hourly(cost_usd=0.012)).body.actions
    assert (always.saves_usd, "against the plan" in always.action) == (pytest.approx(0.2 * DECEMBER), True)


def amount(cell):
    found = re.search(r"(-?)\$([\d,.]+)", getattr(cell, "text", cell))
    return Decimal(found[1] + found[2].replace(",", "")) if found else 0


def assert_tables_tie(found):
    """Gives the number of totals that were checked."""
    checked = 0
    for table in (each for each in whole(found) if isinstance(each, Grid) and each.total and each.rows):
        for at, name in enumerate(table.columns):
            if name.startswith(">") and "range" not in name and "$" in table.total[at]:
                assert sum(amount(row[at]) for row in table.rows) == amount(table.total[at]), name
                checked += 1
        for row in [*table.rows, table.total] * (table.columns[-1] == ">difference"):
            across = amount(row[3]) - amount(row[2]) if table.columns[0] == "task" else sum(map(amount, row[1:-1]))
            assert not row[-1] or across == amount(row[-1])
    return checked


def untidy(seed):
    rng, tasks, logs = np.random.default_rng(seed), [], [hourly("2026-11-14", "2026-11-15", "stray", cost_usd=0.00333)]
    for number in range(rng.integers(1, 9)):
        kind, usd = (
            rng.choice(["plain", "plain", "absent", "unplanned", "unpriced", "some unpriced"]),
            rng.uniform(0.001, 0.02),
        )
        task = TASK.replace(task=f"t{number}", generation_cost_usd=usd, monthly_budget_usd=rng.uniform(1, 20))
        tasks.append(bare(task.task) if kind == "unplanned" else task)
        start, end = sorted(pd.Timestamp("2026-10-15") + pd.to_timedelta(rng.integers([0, 700], [600, 1200]), "h"))
        log = hourly(start, end, task.task, model="nobody-lists-this", input_tokens=10, output_tokens=1)
        log["cost_usd"] = rng.lognormal(np.log(usd), 0.5, len(log))
        log.loc[rng.random(len(log)) < {"unpriced": 1, "some unpriced": 0.02}.get(kind, 0), "cost_usd"] = None
        logs += [log[~log["started_at"].dt.day.isin(range(5, 5 + seed % 4))]] * (kind != "absent")
    return report(*logs, tasks=tasks)


@pytest.mark.parametrize("seed", range(14))
def test_every_table_and_csv_adds_up_and_agrees_with_the_json(seed, tmp_path):
    found = untidy(seed)
    assert assert_tables_tie(found) >= 2
    reporting.save_tables(found, tmp_path)
    facts = json.loads((tmp_path / "report.json").read_text())
    total, (tasks, daily) = (
        facts["total"],
        (pd.read_csv(tmp_path / f"report-{name}.csv") for name in ("tasks", "daily")),
    )
    sums = {name: total[name] or 0 for name in ("planned_cost_usd", "actual_cost_usd")}
    sums["next_month_cost_usd.expected"] = total["next_month"]["known_cost_usd"]["expected"]
    for column, usd in sums.items():
        assert tasks[column].sum() == pytest.approx(round(usd, 2), abs=1e-9), column
    assert daily["cost_usd"].sum() == pytest.approx(tasks["actual_cost_usd"].sum(), abs=1e-9)
    causes = tasks.filter(like="variance_usd.")
    assert causes.sum(axis=1).tolist() == pytest.approx(
        tasks["actual_cost_usd"].sub(tasks["planned_cost_usd"], fill_value=0).fillna(0).tolist()
    )
    for cause, usd in (total["variance_usd"] or {}).items():
        assert causes.get(f"variance_usd.{cause}", pd.Series()).sum() == pytest.approx(usd, abs=0.02 * len(tasks))
    for entry, row in zip(facts["tasks"], tasks.itertuples(), strict=False):
        assert np.nan_to_num(row.actual_cost_usd) == pytest.approx(entry["actual_cost_usd"] or 0, abs=0.01)


def test_novembers_csvs_add_up_in_libreoffice(november, tmp_path):
    assert assert_tables_tie(november) > 8
    reporting.save_tables(november, tmp_path)
    tasks, daily = (
        pd.read_excel(through_libreoffice(tmp_path / f"report-{name}.csv", "xlsx"), engine="calamine")
        for name in ("tasks", "daily")
    )
    assert (tasks["actual_cost_usd"].sum(), daily["cost_usd"].sum()) == pytest.approx((249.22, 249.22))
    assert "pass_rate from 0.878" in tasks["drift"][1]


def test_the_plan_report_is_decisions_with_a_linked_section_each():
    found = reporting.contents(SAMPLE)
    html = found._repr_html_()
    assert assert_tables_tie(found) == 2
    assert (
        re.findall(r'href="#(task-\d)"', html) == re.findall(r'id="(task-\d)"', html) == [f"task-{n}" for n in range(5)]
    )
    dropped = sum(each.admit_share == 0 for each in loopcalc.plan(SAMPLE))
    assert f"As recommended, which drops {dropped} of the 5 tasks" in first_screen(found)


def test_new_tables_leave_no_page_of_an_earlier_report(november, tmp_path):
    assert command("report", SAMPLE, "--out", tmp_path).returncode == 0
    (tmp_path / "notes.txt").write_text("mine")
    reporting.save_tables(november, tmp_path)
    tables = {f"report-{name}.csv" for name in ("tasks", "gates", "daily", "actions")}
    assert {each.name for each in tmp_path.iterdir()} == {"notes.txt", "report.json", *tables}


def on_real_months(shared):
    """Each forecast from November to March, and what the next month then cost."""
    log = loopcalc.read_log(shared / "months" / "one-developer.csv.gz")
    names = ("2024-11", "2024-12", "2025-01", "2025-02", "2025-03", "2025-04")
    totals = [reporting.contents(None, log, month=name).body.total for name in names]
    return [(now.next_month.monthly_cost_usd, then.actual_cost_usd) for now, then in pairwise(totals)]


def test_ranges_on_real_months_are_of_use(shared):
    found = on_real_months(shared)
    assert max(bill.p95 / bill.expected for bill, _ in found) <= 12
    assert sum(bill.p05 <= spent <= bill.p95 for bill, spent in found) >= 3


def test_a_dated_change_of_cost_is_not_counted_again_as_drift():
    found = report(hourly("2026-09-01", "2026-11-10"), hourly("2026-11-10", cost_usd=0.1)).body[0].next_month_cost_usd
    assert 0.8 * 10 * DECEMBER < found.p05 < found.p95 < 1.25 * 10 * DECEMBER


@pytest.mark.parametrize(("jobs", "expected"), [(["11-14"], 0), (["11-30"], 0), (["09-14", "10-14", "11-14"], 7.2)])
def test_one_very_dear_day_is_left_out_of_the_rate_unless_last_month_had_one(jobs, expected):
    dear = [hourly(f"2026-{day} 00:30", f"2026-{day} 23:59", cost_usd=0.3) for day in jobs]
    found = report(hourly("2026-09-01"), *dear)
    bill = found.body[0].next_month_cost_usd
    assert bill.expected == pytest.approx(DECEMBER + expected)
    assert bill.p05 > 0.7 * bill.expected and 2 * DECEMBER < bill.p95 < 2.6 * DECEMBER
    assert ("cost far more" in first_screen(found)) == (not expected)


def retried(start, end, usd):
    """Every other run passes only on its second attempt."""
    first = hourly(start, end, cost_usd=usd).assign(passed=lambda log: log.index % 2)
    return pd.concat([first, first[first["passed"] == 0].assign(attempt=2, passed=1)])


def test_quality_is_cut_only_if_the_other_actions_leave_it_over_budget():
    logs = retried("2026-10-01", "2026-11-05", 0.01), retried("2026-11-05", "2026-12-01", 0.02)
    task = TASK.replace(max_attempts=2, pass_rates=(0.5, 1))
    roomy, tight = (report(*logs, tasks=[task.replace(monthly_budget_usd=usd)]) for usd in (15, 10))
    assert [[each.source for each in found.body.actions] for found in (roomy, tight)] == [["price"], ["price", "plan"]]
    assert "gives up results of t" in first_screen(tight)


def test_a_cut_that_costs_more_in_people_is_not_advised():
    task = TASK.replace(max_attempts=2, pass_rates=(0.5, 1), on_unpassed="person", person_cost_usd=8, must_serve=True)
    (action,) = report(retried("2026-10-01", "2026-12-01", 0.01), tasks=[task]).body.actions
    assert (action.saves_usd, "Raise its budget" in action.action, "$2,976.00" in action.action) == (0, True, True)


def test_a_rise_in_the_list_price_is_no_saving_to_be_had(tmp_path):
    (tmp_path / "p.csv").write_text("model,input_mtok,output_mtok,from_date\nm,1,1,\nm,2,2,2026-11-16\n")
    log = hourly("2026-10-01", cost_usd=None, model="m", input_tokens=4000, output_tokens=1000)
    (action,) = report(log, prices=tmp_path / "p.csv").body.actions
    assert (action.saves_usd, "price has risen since 16 November" in action.action) == (0, True)


def test_calls_that_name_no_run_are_spend_and_no_items():
    calls = hourly(model="gpt-4o").drop(columns=["run_id", "attempt", "passed"])
    log = pd.concat([calls, calls.assign(cost_usd=0.002)])
    (found,) = report(log).body
    assert (found.runs, found.actual_cost_usd, found.variance_usd["volume"]) == (0, pytest.approx(720 * 0.012), 0)
    assert loopcalc.forecast(TASK, log).monthly_cost_usd.expected == pytest.approx(7.2)
    assert loopcalc.read_log(log).accounting.unfinished == 0


def test_a_log_that_names_no_task_keeps_the_plan_and_counts_next_month_once():
    log = hourly(model="gpt-4o").drop(columns=["task", "run_id", "attempt", "passed"])
    total = report(log, tasks=[TASK.replace(monthly_budget_usd=5)]).body.total
    assert (total.planned_cost_usd, total.next_month.monthly_cost_usd.expected) == pytest.approx((7.2, DECEMBER))


def test_a_volume_taken_from_a_growing_log_may_grow_again():
    steady = hourly("2026-10-02")
    growing = pd.concat([steady, hourly("2026-11-01 00:30")[::2]])
    calm, rising = (loopcalc.forecast(log=log)[0].monthly_cost_usd for log in (steady, growing))
    assert (calm.p95 / calm.expected, rising.p95 / rising.expected) == pytest.approx((1, 1.5), abs=0.03)


def test_a_stop_at_the_spending_cap_is_on_the_first_screen():
    task = TASK.replace(monthly_budget_usd=5.55, hand_over_at_budget=True)
    found = report(hourly()[:555], tasks=[task])
    assert (found.body.part_month, found.body[0].failed_gates) == (False, ())
    assert "t stopped at its spending cap on day 24" in first_screen(found)
    assert found.body[0].next_month_cost_usd.p05 > 5.4


def test_advice_is_sized_for_next_month():
    launch = [retried(f"2026-11-24 00:{minute}", "2026-12-01", 0.01) for minute in (10, 20, 30)]
    task = TASK.replace(max_attempts=2, pass_rates=(0.5, 1), monthly_budget_usd=30)
    total = report(retried("2026-10-01", "2026-12-01", 0.01), *launch, tasks=[task]).body.total
    assert total.actual_cost_usd < 30 < 40 < total.next_month.monthly_cost_usd.expected
    assert total.next_month_with_actions_usd == pytest.approx(30, rel=0.01)


def test_a_forecast_takes_the_volume_since_it_changed():
    log = pd.concat([hourly("2026-10-27"), hourly("2026-11-21 00:30")])
    assert loopcalc.forecast(log=log)[0].inputs.monthly_volume == 2 * 720

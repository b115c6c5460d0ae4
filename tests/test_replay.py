"""Forecasts from a log."""

import numpy as np
import pandas as pd
import pytest
from helpers import BASE, bare, log_of, random_runs

import loopcalc
from loopcalc import forecast, read_log


def replayed_by_hand(runs, cap, clock, mode):
    for run in runs:
        wait = cost = passed = 0
        for attempt in run[:cap]:
            wait, cost = wait + attempt["latency_ms"], cost + attempt["cost_usd"]
            if mode == "interrupt" and wait > clock:
                wait = clock
                break
            passed = attempt["passed"]
            if passed or wait >= clock:
                break
        yield wait, cost, passed


@pytest.mark.parametrize(
    ("cap", "clock", "mode"),
    [(4, 1e9, "interrupt"), (2, 1e9, "interrupt"), (4, 2500, "interrupt"), (3, 1500, "between_attempts")],
)
def test_a_replay_against_a_loop_over_the_runs(cap, clock, mode):
    runs = random_runs(np.random.default_rng(1), 300, [0.5, 0.3, 0.2, 0.2])
    wait, cost, passed = np.array(list(replayed_by_hand(runs, cap, clock, mode))).T
    found = forecast(bare(max_attempts=cap, time_budget_ms=clock, time_budget_mode=mode), log_of(*runs))
    assert (found.pass_rate, found.cost_per_run_usd) == pytest.approx((passed.mean(), cost.mean()))
    assert [found.latency_ms.p50, found.latency_ms.p95, found.latency_ms.p99] == pytest.approx(
        np.quantile(wait, [0.5, 0.95, 0.99])
    )
    assert not found.extrapolated


def test_row_order_changes_nothing():
    log = log_of(*random_runs(np.random.default_rng(2), 80, [0.5, 0.3]))
    task = bare(max_attempts=4, monthly_volume=500)
    assert forecast(task, log).to_dict() == forecast(task, log.sample(frac=1, random_state=0)).to_dict()


def test_attempts_after_a_pass_are_paid_for_but_are_no_attempts():
    found = forecast(bare(max_attempts=3), log_of([1, 0, 1], [0, 1], cost_usd=1))
    assert (found.mean_attempts, found.cost_per_run_usd, found.pass_rate) == (1.5, 2.5, 1)


def test_a_run_that_stopped_early_is_censored():
    found = forecast(bare(max_attempts=2), log_of([1], [0, 1], [0, 0], [0], cost_usd=1))
    assert found.pass_rate == pytest.approx(1 / 4 + 3 / 4 * 1 / 2)
    assert found.cost_per_run_usd == pytest.approx(1.75)
    assert found.extrapolated


def test_loosening_a_clock_gives_a_range_from_never_to_like_the_others():
    stopped = [{"passed": 0, "stop_reason": "time_budget", "latency_ms": 5000}]
    log = log_of(*[[1], [0, 1], [0, 0], stopped] * 500, latency_ms=1000, cost_usd=1)
    same = forecast(bare(max_attempts=2, time_budget_ms=5000), log)
    assert (same.exits["time_budget"], same.pass_rate, same.extrapolated) == (0.25, 0.5, False)
    loose = forecast(bare(max_attempts=2), log)
    assert loose.extrapolated
    assert loose.ranges["pass_rate"].p05 <= 0.5 < loose.pass_rate < 0.625 <= loose.ranges["pass_rate"].p95


def test_thresholds_are_replayed_from_scores():
    def scored(*scores):
        return [{"score": score, "passed": int(score >= 0.9)} for score in scores]

    log = log_of(scored(0.5, 0.6, 0.95), scored(0.7, 0.75, 0.8), scored(0.9), cost_usd=1)
    assert forecast(bare(max_attempts=3, min_score=0.7), log).mean_attempts == pytest.approx(5 / 3)
    gained = forecast(bare(max_attempts=3, min_gain=0.1), log)
    assert gained.exits == pytest.approx({"quality": 2 / 3, "no_progress": 1 / 3, "cap": 0, "time_budget": 0})
    assert not gained.extrapolated
    assert forecast(bare(max_attempts=3, min_score=0.93), log).extrapolated


def test_later_attempts_follow_the_trend():
    def run(*verdicts):
        return [
            {"passed": passed, "cost_usd": 1 + k, "latency_ms": 1000 + 500 * k} for k, passed in enumerate(verdicts)
        ]

    found = forecast(bare(max_attempts=4, monthly_volume=1), log_of(*[run(1), run(0, 1), run(0, 0), run(0, 0)] * 20))
    assert found.max_monthly_cost_usd == pytest.approx(1 + 2 + 3 + 4)
    assert found.latency_ms.p99 == pytest.approx(1000 + 1500 + 2000 + 2500)
    assert [lap.extrapolated for lap in found.attempts] == [False, False, True, True]


def test_the_sheet_supplies_what_the_log_lacks():
    found = forecast(
        BASE.replace(pass_rates=(0.1,)),
        log_of(*[[1]] * 30, *[[0, 1]] * 8, *[[0, 0, 1]] * 3, *[[0, 0, 0]] * 9),
    )
    assert found.sources == {"pass_rates": "measured", "times": "assumed", "costs": "assumed"}
    assert found.monthly_cost_usd.expected == pytest.approx(19.68)
    assert found.latency_ms.p95 == pytest.approx(3267, rel=0.01)


def test_an_unpriced_model_is_not_free():
    log = log_of(
        [{"passed": 1, "model": "gpt-4o"}],
        [{"passed": 1, "model": "nobody-lists-this"}],
        input_tokens=100,
        output_tokens=10,
        latency_ms=5,
    )
    task = bare(max_attempts=1, monthly_volume=10, monthly_budget_usd=100, tolerated_latency_ms=100)
    assert forecast(task, log).cost_per_run_usd is None
    assert loopcalc.gates(task, log).unknown_gates == ("cost",)
    guessed = task.replace(generation_cost_usd=0.001)
    assert forecast(guessed, log).cost_per_run_usd == pytest.approx((0.00035 + 0.001) / 2)
    assert loopcalc.gates(guessed, log).unknown_gates == ("cost",)


def test_a_log_of_times_alone_leaves_both_costs_to_the_sheet():
    log = pd.concat([log_of([1], [0, 1], stage=stage, latency_ms=100) for stage in ("generation", "evaluation")])
    found = forecast(BASE, log)
    assert (found.cost_per_run_usd, found.latency_ms.mean) == pytest.approx((1.5 * 0.012, 300))
    assert loopcalc.gates(BASE, log).verdict == "candidate"


def test_logged_tokens_can_be_priced_at_another_model(tmp_path):
    (tmp_path / "p.csv").write_text("model,input_mtok,output_mtok\nours,1,2\n")
    log = log_of([1], [0, 1], input_tokens=1000, output_tokens=100, cost_usd=9)
    assert forecast(
        bare(max_attempts=2, swap_model="ours"), log, prices=tmp_path / "p.csv"
    ).cost_per_run_usd == pytest.approx(1.5 * 0.0012)


def test_an_unfinished_attempts_cost_stays_under_the_ceiling():
    log = log_of([{"passed": 1, "cost_usd": 1}], [{"cost_usd": 9}])
    found = forecast(bare(max_attempts=1, monthly_volume=1), log)
    assert found.monthly_cost_usd.expected == found.max_monthly_cost_usd == 5


def test_a_one_row_log():
    found = forecast(bare(max_attempts=3, monthly_volume=100), log_of([1], cost_usd=0.01, latency_ms=700))
    assert (found.pass_rate, found.latency_ms.p95, found.monthly_cost_usd.expected) == (1, 700, 1)
    assert found.ranges["pass_rate"].p05 < 0.5
    assert found.monthly_cost_usd.p95 > 2


def dated(runs, start, **columns):
    log = log_of(*runs, **columns)
    log["started_at"] = pd.Timestamp(start) + pd.to_timedelta(
        log["run_id"].str[1:].astype(int) * 60 + log["attempt"] * 10, "s"
    )
    log["run_id"] += start
    return log


def test_after_a_change_of_model_only_the_runs_since_count():
    old, new = (
        dated([[1]] * 200, "2026-09-01", model="old", cost_usd=1),
        dated([[1]] * 30, "2026-09-20", model="new", cost_usd=3),
    )
    found = forecast(bare(max_attempts=1), pd.concat([old, new]))
    assert (found.runs, found.cost_per_run_usd) == (30, 3)
    assert "2026-09-20" in found.notes[0]
    mixed = old.assign(model=np.random.default_rng(0).choice(["old", "new"], 200))
    assert forecast(bare(max_attempts=1), mixed).runs == 200


def width(found):
    return found.monthly_cost_usd.p95 / found.monthly_cost_usd.p05 - 1


def test_drift_between_months_widens_the_range():
    def months(factors):
        logs = [dated(random_runs(np.random.default_rng(k), 600, [1]), f"2026-0{k + 1}-01") for k in range(3)]
        return pd.concat(
            [log.assign(cost_usd=log["cost_usd"] * factor) for log, factor in zip(logs, factors, strict=True)]
        )

    task = bare(max_attempts=1, monthly_volume=50_000)
    assert width(forecast(task, months([0.8, 1.2, 1]))) > 5 * width(forecast(task, months([1, 1, 1])))


def test_repeats_of_an_input_do_not_narrow_the_range():
    runs = random_runs(np.random.default_rng(3), 50, [0.5, 0.3])
    task, copies = bare(max_attempts=2, monthly_volume=1e6), log_of(*runs * 9)
    copies["input_id"] = copies["run_id"].str[1:].astype(int) % 50
    once = width(forecast(task, log_of(*runs)))
    assert width(forecast(task, copies)) == pytest.approx(once, rel=0.15)
    assert width(forecast(task, copies.drop(columns="input_id"))) == pytest.approx(once / 3, rel=0.2)


def test_volume_and_totals():
    exact = BASE.replace(guess_factor=1)
    uncertain = forecast(
        exact.replace(monthly_volume=1e6, monthly_volume_p05=5e5, monthly_volume_p95=1.5e6, monthly_budget_usd=29_520)
    )
    assert (uncertain.monthly_cost_usd.p05, uncertain.monthly_cost_usd.p95) == pytest.approx((9840, 29_520), rel=0.005)
    assert uncertain.chance_over_budget == pytest.approx(0.05, abs=0.005)
    # One run costs $0.012 times 1, 2 or 3 attempts, at chances of 0.6, 0.16 and 0.24.
    deviation = 0.012 * np.sqrt((0.6 + 0.16 * 4 + 0.24 * 9 - 1.64**2) * 9000)
    total = forecast([exact.replace(task=f"t{k}") for k in range(9)]).total.monthly_cost_usd
    assert total.p95 - total.expected == pytest.approx(1.645 * deviation, rel=0.08)


def coverage(pilot, sigma, volume, trials):
    """How often a month's true bill falls inside the range that a pilot gave."""
    rng, rates = np.random.default_rng([pilot, volume]), np.array([0.6, 0.4, 0.25])

    def attempts(runs):
        passed = rng.random((runs, 3)) < rates
        return passed, np.cumsum(passed, axis=1) - passed == 0, 0.01 * rng.lognormal(0, sigma, (runs, 3))

    passed, made, cost = attempts(pilot * trials)
    run, attempt = np.nonzero(made)
    log = pd.DataFrame(
        {
            "task": (run // pilot).astype(str),
            "run_id": run,
            "attempt": attempt + 1,
            "passed": passed[made],
            "cost_usd": cost[made],
        }
    )
    found = forecast([bare(str(trial), max_attempts=3, monthly_volume=volume) for trial in range(trials)], log)
    bills = [cost[made].sum() for _, made, cost in (attempts(volume) for _ in found)]
    return np.mean(
        [
            each.monthly_cost_usd.p05 <= bill <= each.monthly_cost_usd.p95
            for each, bill in zip(found, bills, strict=True)
        ]
    )


@pytest.mark.parametrize(
    ("pilot", "sigma", "volume"), [(30, 0.9, 10_000), (30, 0, 10_000), (100, 0.5, 200), (1000, 0.9, 3000)]
)
def test_the_bills_range_covers_nine_months_in_ten(pilot, sigma, volume):
    assert 0.85 <= coverage(pilot, sigma, volume, 500) <= 0.95


def test_the_real_logs(shared):
    log = read_log(shared / "logs" / "humaneval-strategies.csv")
    retry = forecast(bare("retry", max_attempts=5), log)
    assert [lap.pass_rate for lap in retry.attempts] == pytest.approx([749 / 820, 16 / 71, 7 / 55, 2 / 48, 0])
    assert (retry.correct_rate, retry.cost_per_run_usd * 164, retry.latency_ms.p95) == pytest.approx(
        (0.92, 2.51, 61_600), rel=0.002
    )
    single = forecast(bare("single"), log)
    assert (single.pass_rate, round(single.correct_rate, 3)) == (None, 0.896)
    warming = forecast(bare("warming", on_unpassed="deliver_last"), log)
    assert round(warming.correct_rate, 3) == 0.932
    aider = forecast(bare("swe-bench-lite", max_attempts=6), shared / "logs" / "swe-bench-aider.csv")
    assert aider.pass_rate == pytest.approx(
        1 - np.prod([1 - rate for rate in (152 / 300, 36 / 148, 11 / 112, 5 / 98, 9 / 91, 1 / 79)])
    )
    assert aider.correct_rate == pytest.approx(70 / 300, abs=0.015)
    assert aider.latency_ms.p95 is None


def test_the_backtest_on_the_real_logs(shared):
    record = loopcalc.backtest(shared / "logs")
    errors = record.beyond_the_log
    assert record.refitted and len(record) == 18
    assert errors["from_two_attempts"] <= min(0.025, errors["independent"] / 5)
    cost = record.held_out["cost_per_run_usd"]
    assert cost.forecast < cost.independent < cost.ceiling


@pytest.mark.parametrize(
    ("alpha", "beta", "never", "cap"),
    [(1, 1, 0.1, 10), (0.5, 0.5, 0.1, 15), (2, 1, 0.05, 12), (0.3, 0.3, 0.2, 15), (1, 0.01, 0.4, 10)],
)
def test_the_range_at_long_caps_holds_items_of_known_difficulty(alpha, beta, never, cap):
    rng = np.random.default_rng(0)
    chance = rng.beta(alpha, beta, 100_000) * (rng.random(100_000) > never)
    unpassed = [np.mean((1 - chance) ** k) for k in range(cap + 1)]
    rates = (1 - unpassed[1], 1 - unpassed[2] / unpassed[1])
    found = forecast(BASE.replace(pass_rates=rates, max_attempts=cap, guess_factor=1))
    assert found.ranges["pass_rate"].p05 < 1 - unpassed[cap] < found.ranges["pass_rate"].p95

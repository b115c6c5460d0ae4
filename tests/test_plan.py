import itertools

import numpy as np
import pytest
from helpers import BASE, SAMPLE, bare, log_of, simulate

import loopcalc
from loopcalc import InputError, forecast, gates, plan


def random_task(rng, name, cap=4):
    rates = np.cumprod([rng.uniform(0.3, 0.9), *rng.uniform(0.1, 0.9, cap - 1)])
    return BASE.replace(
        task=name,
        max_attempts=cap,
        pass_rates=tuple(rates.round(3)),
        generation_cost_usd=round(rng.uniform(0.002, 0.03), 4),
        monthly_volume=int(rng.integers(200, 3000)),
        worth_usd=1,
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_policy_against_trying_every_one(seed):
    rng = np.random.default_rng(seed)
    task = random_task(rng, "t", 5).replace(
        tolerated_latency_ms=rng.uniform(2500, 9000),
        monthly_budget_usd=10_000,
        guess_factor=1,
        worth_usd=None,
        time_budget_mode=["interrupt", "between_attempts"][seed % 2],
    )
    tried = [
        task.replace(max_attempts=cap, time_budget_ms=clock)
        for cap in range(1, 6)
        for clock in [None, *np.geomspace(600, 9000, 30)]
    ]
    allowed = [forecast(each) for each in tried if gates(each).verdict == "candidate"]
    best = max(each.pass_rate for each in allowed)
    (found,) = plan(task)
    assert gates(found.planned).verdict == "candidate"
    assert found.pass_rate >= best - 0.01 - 1e-9
    assert found.monthly_cost_usd.expected <= 1.01 * min(
        each.monthly_cost_usd.expected for each in allowed if each.pass_rate >= best - 0.009
    )
    _, cost, _, exit = simulate(found.planned, 100_000)
    assert (found.pass_rate, found.forecast.cost_per_run_usd) == pytest.approx(
        ((exit == "quality").mean(), cost.mean()), rel=0.01
    )


def best_by_enumeration(tasks, budget, basis):
    """Every choice of caps, with the money poured into the tasks that give most for it."""
    best = 0
    for caps in itertools.product(*(range(1, task.max_attempts + 1) for task in tasks)):
        offers = []
        for task, cap in zip(tasks, caps, strict=True):
            unpassed = np.cumprod([1, *(1 - np.array(task.pass_rates[:cap]))])
            attempts = cap if basis == "ceiling" else unpassed[:-1].sum()
            cost = task.monthly_volume * (
                attempts * (task.generation_cost_usd + task.evaluation_cost_usd) - task.bypass_cost_usd
            )
            offers.append(
                (
                    task.must_serve,
                    task.monthly_volume * (1 - unpassed[-1]) * (task.worth_usd or 1) / cost,
                    cost,
                )
            )
        left, results = budget - sum(task.monthly_volume * task.bypass_cost_usd for task in tasks), 0
        for must, rate, cost in sorted(offers, reverse=True):
            spent = cost if must else max(min(cost, left), 0)
            left, results = left - spent, results + rate * spent
        best = max(best, results * (left > -1e-9))
    return best


@pytest.mark.parametrize("basis", ["ceiling", "expected"])
@pytest.mark.parametrize("seed", range(8))
def test_the_allocation_against_enumeration(seed, basis):
    rng = np.random.default_rng(seed)
    tasks = [
        random_task(rng, f"t{k}").replace(worth_usd=int(rng.integers(1, 4)), bypass_cost_usd=0.001 * (k == 1))
        for k in range(4)
    ]
    tasks[0] = tasks[0].replace(must_serve=seed % 2 == 1)
    full = sum(forecast(task).monthly_cost_usd.expected for task in tasks)
    budget = (
        forecast(tasks[0]).monthly_cost_usd.expected + 3 + rng.uniform(0, 1.4 if basis == "ceiling" else 0.6) * full
    )
    found = plan(tasks, budget=budget, basis=basis)
    results = sum(each.passed_per_month * task.worth_usd for each, task in zip(found, tasks, strict=True))
    assert results >= 0.995 * best_by_enumeration(tasks, budget, basis)
    assert results == pytest.approx(found.portfolio.results)
    assert sum(each.bill_on_basis_usd for each in found) <= budget * (1 + 1e-12)
    assert found[0].admit_share == 1 or not tasks[0].must_serve
    assert np.all(np.diff([results for _, results in found.portfolio.curve]) >= -0.002 * results)


@pytest.mark.parametrize("basis", [None, "p95", "expected"])
def test_a_saved_plan_passes_its_gates_and_gives_its_own_figures(tmp_path, basis):
    tasks = [
        *loopcalc.read_tasks(SAMPLE),
        BASE.replace(max_attempts=None, risk="standard", passed_on_attempt=(30, 8), never_passed=12),
    ]
    found = plan(tasks, budget=31, basis=basis)
    loopcalc.write_tasks(found.sheet, tmp_path / "plan.csv")
    saved = loopcalc.read_tasks(tmp_path / "plan.csv")
    assert found[0].admit_share == found[2].admit_share == 0
    assert 30.99 < sum(task.monthly_budget_usd for task in saved) <= 31 + 1e-9
    for each, task in zip(found, saved, strict=True):
        assert gates(task).verdict == "candidate" or not each.admit_share
        assert (forecast(task).monthly_cost_usd, forecast(task).passed_per_month) == (
            each.monthly_cost_usd,
            each.passed_per_month,
        )


def test_a_cut_and_the_next_dollar():
    cheap, dear = (
        BASE.replace(task=name, max_attempts=1, generation_cost_usd=usd, worth_usd=1)
        for name, usd in (("cheap", 0.008), ("dear", 0.098))
    )
    shared = plan([cheap, dear], budget=50).portfolio
    assert (shared.next_dollar.task, shared.next_dollar.results) == ("dear", pytest.approx(6))
    assert [(each.task, each.results_lost) for each in shared.dropped_by_cut] == [("dear", pytest.approx(60))]


def test_an_impossible_budget_gets_the_smallest_that_works():
    with pytest.raises(InputError, match=r"smallest that works is \$12.00"):
        plan(BASE.replace(must_serve=True), budget=5)
    assert plan(BASE.replace(must_serve=True), budget=12)[0].max_attempts == 1


def test_an_unknown_gate_gets_no_money():
    (found,) = plan(BASE.replace(evaluator_agreement=None), budget=100)
    assert found.admit_share == 0
    assert "evaluator_agreement" in found.reason
    assert "needs tolerated_latency_ms" in plan(BASE.replace(tolerated_latency_ms=None))[0].cautions[0]


def test_net_value_stops_where_wrong_answers_cost_more_than_they_bring():
    task = BASE.replace(pass_rates=(0.62, 0.445, 0.305), false_pass_rate=0.2, false_fail_rate=0.1)
    assert plan(task)[0].max_attempts == 3
    # The third attempt's passes are 0.135 right to 0.17 wrong; the second's 0.315 to 0.13.
    valued = task.replace(worth_usd=1, person_cost_usd=0.1, wrong_cost_usd=2)
    assert plan(valued)[0].max_attempts == 2
    assert plan(valued.replace(wrong_cost_usd=0, person_cost_usd=1))[0].evaluate == "never"


def test_extrapolation_is_owned_up_to_and_noise_changes_no_cap():
    assert plan(BASE)[0].max_attempts == 3
    (higher,) = plan(BASE, max_attempts=6)
    assert higher.max_attempts > 3
    assert "extrapolated" in higher.cautions[0]
    (small,) = plan(bare(max_attempts=3), log_of(*[[1]] * 20, [0, 1], *[[0, 0, 0]] * 4, cost_usd=1))
    assert small.max_attempts == 3


def scored_runs(truth):
    """Stuck runs repeat their score. Answers are right from 0.8 up, but the loop's own bar was 0.95."""
    runs = [[0.3, 0.3, 0.3, 0.3], [0.3, 0.6, 0.85, 0.96], [0.85, 0.96]] * 100
    return log_of(
        *[[{"score": s, "passed": s >= 0.95, "correct": s >= 0.8 if truth else None} for s in run] for run in runs],
        cost_usd=1,
    )


def test_thresholds_are_searched_and_quality_only_against_truth():
    task = bare(max_attempts=4, min_score=0.95)
    (blind,), (checked,) = plan(task, scored_runs(truth=False)), plan(task, scored_runs(truth=True))
    assert (blind.min_score, blind.forecast.mean_attempts) == (0.95, pytest.approx((2 + 4 + 2) / 3))
    assert (checked.min_score, checked.forecast.mean_attempts) == (0.85, pytest.approx((2 + 3 + 1) / 3))


def test_nightly_summaries_keeps_its_loop_only_by_admission_or_a_cheaper_attempt():
    task = loopcalc.read_tasks(SAMPLE)[3]
    ways = {each.rescue: each for each in plan(task)[0].rescues}
    assert (ways["fewer attempts"].monthly_cost_usd, ways["fewer attempts"].passes) == (72, False)
    assert ways["admit a share at random"].passes and ways["admit the likely failures"].passes
    assert ways["a code pre-check"].monthly_cost_usd == pytest.approx(3000 * (3 * 0.009 + 2 * 0.003))
    assert ways["a response cache"].results_lost == pytest.approx(0)
    assert "Enough alone at 0.16" in ways["a cheaper model"].note  # (40 / 9,000 - 0.003) / 0.009
    assert "day 20" in ways["hand over to people"].note  # 30 x 40 / 62.73
    for way in ways.values():
        assert (gates(task.replace(**way.settings)).verdict == "candidate") == way.passes


def test_the_real_strategies(shared):
    tasks = [
        bare("retry", max_attempts=5, monthly_volume=164),
        bare("escalation", max_attempts=4, monthly_volume=164),
    ]
    retry, escalation = plan(tasks, shared / "logs" / "humaneval-strategies.csv")
    assert retry.max_attempts < 5
    assert "attempt 5 buys nothing" in retry.cautions[0]
    assert escalation.cost_per_correct_usd < retry.cost_per_correct_usd / 7

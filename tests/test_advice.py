"""The ways out against a simulator, and advice that makes nothing worse."""

import itertools
import math
import random

import numpy as np
import pandas as pd
import pytest
from helpers import BASE, ROOT, SAMPLE, Z95, bare, command, log_of, random_runs

import loopcalc
from loopcalc import forecast, gates, plan
from loopcalc.api import read_inputs
from loopcalc.model.prices import OwnPrice, Prices, rate
from loopcalc.planning.sensitivity import GATE_BILL, GATE_WAIT, quick_tornado

PRICES = Prices(
    (
        OwnPrice("ours", rate(input_mtok=2, output_mtok=16)),
        OwnPrice("ours", rate(input_mtok=1, output_mtok=8), tier="batch"),
    )
)
TOKENS = {
    "generation_cost_usd": None,
    "generation_model": "ours",
    "generation_input_tokens": 1000,
    "generation_output_tokens": 500,
}
COLUMNS = {
    "clock": {"time_budget_ms": 2600},
    "between": {"time_budget_ms": 1500, "time_budget_mode": "between_attempts"},
    "stall": {"stall_rate": 0.4},
    "precheck": {"precheck_share": 0.7},
    "cache": {"cache_hit_share": 0.3},
    "factors": {"price_factor": 0.4, "time_factor": 0.6},
    "offline": {"evaluate": "offline"},
    "never": {"evaluate": "never"},
    "admit": {"admit_share": 0.4, "bypass_cost_usd": 0.001},
    "screen": {"admit_share": 0.5, "admitted_pass_rates": (0.3, 0.3, 0.2)},
    "growth": TOKENS | {"context_growth_tokens": 700},
    "batch": TOKENS | {"batch": True, "batch_wait_p50_ms": 300, "batch_wait_p95_ms": 900},
    "waiting": {"wait_rate": 0.3, "wait_p50_ms": 700, "wait_p95_ms": 2000},
    "blocked": {"wait_rate": 0.3, "waiting_state": False},
    "agent": TOKENS
    | {
        "turns_p50": 4,
        "turns_p95": 12,
        "max_turns": 8,
        "turn_p50_ms": 250,
        "turn_p95_ms": 250,
        "turn_growth_tokens": 300,
    },
}


def one_item(task, rng):
    """Every call, turn and verdict of one item, in plain Python. Gives its wait, its cost and whether it passed."""

    def drawn(name, unit="_ms"):
        p50, p95 = getattr(task, f"{name}_p50{unit}"), getattr(task, f"{name}_p95{unit}")
        return rng.lognormvariate(math.log(p50), math.log(p95 / p50) / Z95)

    def generation_usd(attempt, turn):
        tokens = 1000 + attempt * task.context_growth_tokens + turn * task.turn_growth_tokens
        listed = (2 * tokens + 16 * 500) / 1e6 / (1 + task.batch)
        return (task.generation_cost_usd or listed) * task.price_factor

    clock, wait, cost = task.time_budget_ms or math.inf, 0, 0
    deadline = clock if task.time_budget_mode == "interrupt" else math.inf
    blocked = rng.random() < task.wait_rate
    for attempt, chance in enumerate(
        (task.admitted_pass_rates or task.pass_rates)[: 3 if task.evaluate == "inline" else 1]
    ):
        needed = max(round(drawn("turns", "")), 1) if task.max_turns else 1
        turns = min(needed, task.max_turns or 1)
        for turn in range(turns):
            cost += generation_usd(attempt, turn) * (wait < deadline)
            wait += drawn("turn" if task.max_turns else "generation") * task.time_factor
        wait += turns * drawn("batch_wait") if task.batch else 0
        passed = rng.random() < chance and needed == turns and (task.waiting_state or not blocked)
        if passed or rng.random() >= task.precheck_share:
            cost += task.evaluation_cost_usd * (task.evaluate != "never" and wait < deadline)
            wait += drawn("evaluation") * task.time_factor * (task.evaluate == "inline")
        if blocked and task.waiting_state and not attempt:
            wait += drawn("wait")
        if wait > deadline:
            return deadline, cost, False
        if passed or wait >= clock or (attempt and rng.random() < task.stall_rate):
            break
    return wait, cost, passed


def combinations():
    draw = random.Random(4)
    return [(name,) for name in COLUMNS] + [tuple(draw.sample(list(COLUMNS), 4)) for _ in range(20)]


@pytest.mark.parametrize("names", combinations(), ids="+".join)
def test_every_column_against_a_simulator(names):
    task = BASE.replace(**{column: value for name in names for column, value in COLUMNS[name].items()})
    rng = random.Random(1)
    wait, cost, passed = np.array([one_item(task, rng) for _ in range(30_000)], dtype=float).T
    fresh = np.array([rng.random() >= task.cache_hit_share for _ in wait])
    found = forecast(task, prices=PRICES)
    assert found.pass_rate == pytest.approx(passed.mean(), abs=0.01)
    assert found.cost_per_run_usd == pytest.approx((cost * fresh).mean(), rel=0.02)
    assert found.latency_ms.mean == pytest.approx((wait * fresh).mean(), rel=0.02)
    assert found.latency_ms.p95 == pytest.approx(np.quantile(wait * fresh, 0.95), rel=0.03)


def test_the_items_that_a_screen_lets_by_get_one_answer_and_mostly_succeed():
    found = forecast(BASE.replace(admit_share=0.5, admitted_pass_rates=(0.25, 0.4, 0.25)))
    assert found.passed_per_month == pytest.approx(500 * (1 - 0.75 * 0.6 * 0.75) + 500 * 0.95)
    assert found.monthly_cost_usd.expected == pytest.approx(500 * 0.012 * (1 + 0.75 + 0.45) + 500 * 0.01)
    ways = {each.rescue: each for each in plan(BASE.replace(monthly_budget_usd=25))[0].rescues}
    assert ways["admit the likely failures"].results_lost < ways["admit a share at random"].results_lost


def test_batch_rates_come_with_hours_of_waiting_and_the_plan_takes_them_where_it_can():
    task = BASE.replace(**TOKENS)
    assert gates(task.replace(batch=True), prices=PRICES).failed_gates == ("latency",)
    assert [plan(task.replace(tolerated_latency_ms=ms), prices=PRICES)[0].batch for ms in (1e4, 1e9)] == [False, True]


def test_ranges_cover_guesses_and_expected_values_do_not_move():
    task = BASE.replace(monthly_volume=1e5, monthly_budget_usd=2165, max_attempts=1)
    exact, usual, wide = (forecast(task.replace(guess_factor=factor)) for factor in (1, None, 3))
    assert {each.monthly_cost_usd.expected for each in (exact, usual, wide)} == {1200}
    assert [each.monthly_cost_usd.p95 for each in (exact, usual, wide)] == pytest.approx([1200, 1800, 3600], rel=0.01)
    assert usual.ranges["latency_p95_ms"].p95 == pytest.approx(1.5 * usual.latency_ms.p95, rel=0.01)
    assert usual.ranges["pass_rate"].ends == pytest.approx((0.352, 0.806), abs=0.001)  # Wilson, 6 of 10
    assert exact.ranges["pass_rate"].p95 < 0.61
    assert wide.chance_over_budget == pytest.approx(0.19, abs=0.01)  # ln(2165 / 1200) is 0.88 sigmas


def test_one_benchmarks_figures_as_the_guess_for_another(shared):
    rows = pd.read_csv(shared / "logs" / "self-repair.csv")
    rows["output_tokens"] = np.fmax(rows["output_tokens"], rows["total_tokens"] - rows["input_tokens"])
    rows["usd"] = (2 * rows["input_tokens"] + 16 * rows["output_tokens"]) / 1e6
    held = []
    for name, own in rows.groupby("task"):
        benchmark, model = name.split(" ", 1)
        other = rows[rows["task"] == f"{'mbpp' if benchmark == 'humaneval' else 'humaneval'} {model}"]
        rates = tuple(other.groupby("attempt")["passed"].mean())
        guess = BASE.replace(
            max_attempts=5, pass_rates=rates, generation_cost_usd=other["usd"].mean(), evaluation_cost_usd=0
        )
        low, high = forecast(guess).ranges["cost_per_run_usd"].ends
        held.append(low <= own["usd"].sum() / own["run_id"].nunique() <= high)
    assert len(held) == 14
    assert sum(held) >= 12


def test_long_and_short_loops_each_left_out_of_the_fit(shared):
    long = set(loopcalc.read_log(shared / "long").tasks)
    records = [each for each in loopcalc.backtest([shared / "logs", shared / "long"]) if each.from_two_attempts]
    for group, limit in ((True, 0.03), (False, 0.02)):
        errors = [abs(each.from_two_attempts - each.pass_rate) for each in records if (each.task in long) == group]
        assert len(errors) == (9 if group else 18)
        assert np.mean(errors) < limit


@pytest.mark.parametrize("seed", range(10))
def test_no_policy_that_passes_the_gates_beats_the_plan(seed):
    rng = np.random.default_rng(seed)
    rates = np.cumprod([rng.uniform(0.5, 0.9), *rng.uniform(0.4, 0.9, 3)]).round(3)
    task = BASE.replace(
        max_attempts=4,
        pass_rates=tuple(rates),
        false_pass_rate=0.03,
        false_fail_rate=0.05,
        on_unpassed=["discard", "deliver_last"][seed % 3 == 0],
        tolerated_latency_ms=rng.uniform(2500, 9000),
        monthly_budget_usd=rng.uniform(8, 40),
    )

    def figures(found):
        runs = found.runs_per_month
        return np.array([found.correct_per_month, -found.wrong_rate * runs, -found.monthly_cost_usd.expected])

    (best,) = plan(task)
    assert gates(best.planned).verdict == "candidate"
    assert best.forecast.wrong_rate <= forecast(task).wrong_rate + 1e-9
    ours, tried = figures(best.forecast), 0
    for cap, clock, share, hand_over in itertools.product(
        (1, 2, 3, 4), (None, 1900, 2400, 4000), (0.4, 0.7, 1), (0, 1)
    ):
        other = task.replace(max_attempts=cap, time_budget_ms=clock, admit_share=share, hand_over_at_budget=hand_over)
        if gates(other).verdict == "candidate":
            tried += 1
            better = figures(forecast(other)) - ours
            assert not ((better > -1e-9).all() and (better > 0.005 * np.abs(ours)).any()), other
    assert tried > 10


def scored(seed=0):
    """A good judge, under which a lower bar finds more right answers and many more wrong ones."""
    rng, runs = random.Random(seed), []
    for _ in range(400):
        runs.append([])
        while len(runs[-1]) < 2 and not any(each["passed"] for each in runs[-1]):
            correct = rng.random() < 0.6
            score = round(rng.gauss(0.85 if correct else 0.5, 0.12), 2)
            runs[-1].append({"score": score, "passed": score >= 0.7, "correct": correct})
    return log_of(*runs, cost_usd=0.01)


def test_the_plan_delivers_no_more_wrong_answers_unless_they_are_priced():
    task = bare(max_attempts=2, min_score=0.7, monthly_volume=1000)
    today, (best,) = forecast(task, scored()), plan(task, scored())
    assert best.forecast.wrong_rate <= today.wrong_rate
    (priced,) = plan(task.replace(worth_usd=1, person_cost_usd=1, wrong_cost_usd=0), scored())
    assert priced.forecast.wrong_rate > 2 * today.wrong_rate


def test_a_logs_truth_decides_the_evaluability_gate():
    assert gates(bare(max_attempts=2, evaluator_agreement=0.1), scored()).gates.evaluability.status == "pass"
    assert gates(bare(max_attempts=2, min_score=0.1), scored()).failed_gates == ("evaluability",)
    (shipped,) = plan(ROOT / "data/pilot/tasks.csv", ROOT / "data/pilot/log.csv")
    assert (shipped.admit_share, shipped.min_score) == (0, 0.4)


def test_a_task_that_fails_only_the_ceiling_keeps_its_loop_behind_a_spending_cap():
    task = BASE.replace(max_attempts=4, pass_rates=(0.97, 0.8), monthly_volume=1e5, monthly_budget_usd=2280)
    assert "only the ceiling fails: the expected bill is $1,24" in gates(task).gates.cost.undecided
    assert "a pilot of about 30 runs" in gates(task).gates.cost.undecided
    assert "19 runs in 20" in gates(task.replace(tolerated_latency_ms=3000)).gates.latency.undecided
    (found,) = plan(task)
    assert (found.hand_over_at_budget, found.passed_per_month) == (True, pytest.approx(99_400))
    assert gates(found.planned).verdict == "candidate"
    assert [plan(task.replace(**own))[0].max_attempts for own in ({"basis": "ceiling"}, {"must_serve": True})] == [1, 1]


def test_a_change_has_to_beat_its_noise():
    def clock_with(slow):
        runs = [[{"passed": 1, "latency_ms": 100}]] * 400 + [[{"passed": 0, "latency_ms": 5000}] * 3] * slow
        runs += [[{"passed": 0, "latency_ms": 100}] * 2 + [{"passed": 1, "latency_ms": 100}]] * 40
        return plan(bare(max_attempts=3, tolerated_latency_ms=20_000), log_of(*runs, cost_usd=1))[0].time_budget_ms

    assert clock_with(slow=2) is None
    assert clock_with(slow=12) < 10_000
    assert plan(bare(max_attempts=3), log_of(*[[1]] * 30, cost_usd=1))[0].max_attempts == 3
    assert plan(BASE)[0].time_budget_ms is None


def test_without_a_worth_cuts_fall_on_each_tasks_least_useful_attempts():
    tasks = [BASE.replace(task="code fix", generation_cost_usd=1, monthly_volume=10), BASE.replace(task="extraction")]
    found = plan(tasks, budget=0.87 * sum(each.monthly_cost_usd.expected for each in forecast(tasks)))
    assert [(each.max_attempts, each.admit_share) for each in found] == [(2, 1), (2, 1)]
    assert "is taken to be worth what it costs today" in found._repr_html_()
    assert not any(each.cautions and "unknown" in "".join(each.cautions) for each in found)


def test_a_saved_plan_grows_back_with_more_money(tmp_path):
    tasks = [BASE.replace(false_pass_rate=0.1, false_fail_rate=0.1, task=name) for name in "ab"]
    loopcalc.write_tasks(plan(tasks, budget=15).sheet, tmp_path / "small.csv")
    again, fresh = (plan(sheet, budget=100) for sheet in (tmp_path / "small.csv", tasks))
    assert [(each.max_attempts, each.admit_share) for each in again] == [(3, 1), (3, 1)]
    assert again.portfolio.results == pytest.approx(fresh.portfolio.results)
    small = plan(BASE.replace(monthly_budget_usd=5)).sheet[0]
    assert plan(small.replace(monthly_budget_usd=100))[0].passed_per_month == pytest.approx(820)


@pytest.mark.parametrize("budget", [10, 30, 40, 50])
def test_the_next_dollar_is_the_curves(budget):
    now = plan(SAMPLE, budget=budget).portfolio
    step = now.next_dollar
    before, after = (plan(SAMPLE, budget=budget + step.needs_usd + more).portfolio.results for more in (0, 0.5))
    assert before == pytest.approx(now.results, rel=1e-3)
    assert after - before == pytest.approx(step.results / 2, rel=0.05)


def test_a_printed_flip_really_flips():
    task = BASE.replace(max_attempts=1, generation_p95_ms=120_100, tolerated_latency_ms=120_000)
    assert "if a wait of 2.1 min is tolerated" in gates(task).gates.latency.flip
    log = log_of(*random_runs(np.random.default_rng(0), 300, (0.6, 0.4, 0.25)))
    for task, source in (
        (BASE.replace(basis="p95", tolerated_latency_ms=3500), None),
        (bare(max_attempts=3, monthly_volume=1000, monthly_budget_usd=15, tolerated_latency_ms=1e4), log),
    ):
        flips = [each for each in loopcalc.sensitivity(task, source)[0].swings if each.flips_at is not None]
        assert len(flips) > 2
        for each in flips:
            changes = loopcalc.planning.sensitivity.moved(task, each.input, each.flips_at)
            assert gates(task.replace(**changes), source).verdict == "candidate", each.input


def test_the_answer_comes_first(tmp_path):
    tasks = [task.replace(task=f"{task.task} {n}") for n in range(3) for task in loopcalc.read_tasks(SAMPLE)][:12]
    loopcalc.write_tasks(tasks, sheet := tmp_path / "a.csv")
    brief, whole = (command("plan", sheet, *more).stdout for more in ([], ["--detail"]))
    assert len(brief.splitlines()) < 60 < len(whole.splitlines())
    assert "nightly summaries 0\nRun it with one attempt (no loop): $36.00 a month for 1,515 correct results" in brief
    assert "No single way out passes" in brief
    assert "The evaluator fails its gate" in command("judge", ROOT / "data/pilot/labels.csv").stdout
    assert "generation_cost_usd is 0.009" in loopcalc.sensitivity(SAMPLE)[3].answer


def test_unread_columns_and_blank_cells_are_named():
    tasks = [
        BASE.replace(own_columns=(("max_retries", "5"),)),
        BASE.replace(task="b", monthly_volume=None, evaluation_p50_ms=None),
    ]
    tasks.append(BASE.replace(task="c", **TOKENS))
    for name in ("gates", "forecast", "plan", "compare", "sensitivity"):
        assert "not read: max_retries" in getattr(loopcalc, name)(tasks)._repr_html_()
    found = forecast(tasks)
    assert {"The bill is unknown: it needs monthly_volume.", "The wait is unknown: it needs evaluation_p50_ms."} <= set(
        found[1].notes
    )
    assert "The bill is unknown: it needs a price for ours." in found[2].notes
    assert (found.total.known_cost_usd.expected, found.total.unknown_tasks) == (pytest.approx(19.68), ("b", "c"))
    assert "for an expected $19.68 a month" in plan(tasks)._repr_html_()


def test_a_cut_says_what_it_leaves_to_people_and_when_more_budget_is_cheaper():
    task = BASE.replace(on_unpassed="person", person_cost_usd=4, must_serve=True, monthly_budget_usd=20)
    (found,) = plan([task])
    more = 1000 * (0.4 - 0.4 * 0.6 * 0.75)
    assert f"leaves people {more:.0f} more items, at ${4 * more:.2f}" in found.answer
    assert found.cautions[0].startswith("Raise its budget from $20.00 to $36.00")
    assert next(way for way in found.rescues if way.rescue == "no loop").people_usd == pytest.approx(4 * more)


def test_a_last_attempt_stays_if_it_is_cheaper_than_the_people_that_it_spares():
    task = BASE.replace(pass_rates=(0.6, 0.4, 0.03), person_cost_usd=4)
    assert [plan([task.replace(on_unpassed=fate)])[0].max_attempts for fate in ("discard", "person")] == [2, 3]


def test_cutting_passes_that_may_be_right_is_said():
    task = BASE.replace(pass_rates=(0.6, 0.4, 0.2), false_pass_rate=0.25, false_fail_rate=0.05)
    (found,) = plan([task])
    assert found.max_attempts == 2 and "loses up to 48 more results" in "".join(found.cautions)


def test_every_page_gives_a_spending_cap_the_same_chance():
    (found,) = plan([task := BASE.replace(monthly_budget_usd=21)])
    ahead = forecast(task.replace(hand_over_at_budget=True))
    (way,) = (each for each in found.rescues if each.rescue == "hand over to people")
    assert 0.2 < ahead.chance_of_hand_over < 0.5 and way.note in found.cautions
    assert f"Chance that people take over</span> <b>{ahead.chance_of_hand_over:.0%}" in ahead._repr_html_()


def test_batch_prices_are_a_way_out_only_where_there_are_any():
    task = BASE.replace(monthly_budget_usd=20, **TOKENS)
    plans = (plan([task], prices=prices)[0] for prices in (PRICES, Prices(PRICES.own[:1])))
    assert ["batch prices" in [way.rescue for way in each.rescues] for each in plans] == [True, False]


JUDGED = BASE.replace(false_pass_rate=0.1, false_fail_rate=0.05)


def test_an_ample_shared_budget_agrees_with_a_tasks_own_on_net_value():
    task = JUDGED.replace(worth_usd=3, person_cost_usd=0.5, wrong_cost_usd=30)
    assert [plan([task], budget=usd)[0].max_attempts for usd in (None, 500)] == [1, 1]


def test_a_shared_budget_retries_first_where_that_spares_people():
    review = BASE.replace(task="review", worth_usd=1, on_unpassed="person", person_cost_usd=20)
    found = plan([BASE.replace(worth_usd=2), review], budget=12 + 19.68)
    assert [each.max_attempts for each in found] == [1, 3]
    assert "people 820 more items, at $16,400.00" in plan([review], budget=0)[0].answer


@pytest.mark.parametrize("columns", [{"time_budget_ms": 2600}, {"precheck_share": 0.5}])
def test_more_money_undoes_a_saved_plans_cuts(columns):
    task = JUDGED.replace(**columns)
    again, fresh = (plan(sheet, budget=500)[0] for sheet in (plan([task], budget=12).sheet, [task]))
    assert (again.max_attempts, again.correct_per_month) == (3, pytest.approx(fresh.correct_per_month))


def test_no_way_out_leaves_items_that_must_be_served():
    (found,) = plan([BASE.replace(must_serve=True, monthly_budget_usd=10)])
    assert "a budget of $12.00" in found.answer
    assert not {"hand over to people", "admit a share at random"} & {way.rescue for way in found.rescues}


def test_a_burst_has_higher_limits_as_a_way_out():
    (found,) = plan([BASE.replace(burst_items=1000, concurrency=2, tolerated_latency_ms=60_000)])
    (way,) = (each for each in found.rescues if each.rescue == "higher limits")
    assert (way.passes, way.settings) == (True, {"concurrency": 100})


def test_a_perfect_screen_leaves_correctness_known():
    (found,) = plan([task := JUDGED.replace(monthly_budget_usd=20, bypass_cost_usd=0.001)])
    (way,) = (each for each in found.rescues if each.rescue == "admit the likely failures")
    assert forecast(task.replace(**way.settings)).correct_rate > 0


def test_a_result_with_a_worth_is_not_given_up_for_less():
    task = BASE.replace(pass_rates=(0.6, 0.4, 0.03))
    assert [plan([task.replace(worth_usd=usd)])[0].max_attempts for usd in (0.1, 1)] == [2, 3]


def test_a_shared_budget_raises_no_share_and_funds_no_loss():
    losing = JUDGED.replace(task="losing", worth_usd=0.001, person_cost_usd=0.005, wrong_cost_usd=0)
    found = plan([BASE.replace(admit_share=0.5), BASE.replace(task="off", admit_share=0), losing], budget=500)
    assert [each.admit_share for each in found] == [0.5, 0, 0]
    assert "its budget is 0" in plan(found.sheet)[2].answer


def test_a_lower_cap_is_advised_where_it_reaches_the_minimum_pass_rate():
    log = log_of(*[[1]] * 100, *[[0, 1]] * 70, *[[0, 0, 1]] * 30, cost_usd=0.01)
    task = bare(max_attempts=3, monthly_volume=1000, monthly_budget_usd=100, min_pass_rate=0.8)
    assert loopcalc.plan(task, log)[0].max_attempts == 2


@pytest.mark.parametrize("basis", ["ceiling", "expected", "p95"])
@pytest.mark.parametrize("columns", COLUMNS)
def test_a_sliders_tornado_leaves_out_no_input_that_moves_the_figure(columns, basis):
    task = BASE.replace(**{"basis": basis, "max_attempts": 4} | COLUMNS[columns])
    (whole,), (inputs,) = loopcalc.sensitivity(task), read_inputs([task], None, None, None)
    for figure in (GATE_BILL, GATE_WAIT):
        quick, full = dict(quick_tornado(*inputs, figure).bars), whole.tornado(figure)
        for name, ends in full.bars:
            assert quick.get(name, (full.today, full.today)) == pytest.approx(ends, rel=0.03), name

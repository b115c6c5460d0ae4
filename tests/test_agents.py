import math
import random

import numpy as np
import pytest
import simpy
from helpers import ROOT, Z95, bare, log_of

import loopcalc

PRICES = ROOT / "data" / "prices.csv"
ONE_SHOT, REVISION, WAITING = loopcalc.read_tasks(ROOT / "data" / "designs.csv")


def simulated(task, items):
    """Each item as a SimPy process, turn by turn. example-medium costs $2 in, $0.20 cached and $10 out."""
    rng, world, ended = random.Random(7), simpy.Environment(), []

    def drawn(name, unit="_ms"):
        p50, p95 = getattr(task, f"{name}_p50{unit}"), getattr(task, f"{name}_p95{unit}")
        return rng.lognormvariate(math.log(p50), math.log(p95 / p50) / Z95)

    def item():
        blocked, cost, done = rng.random() < task.wait_rate, 0, False
        for attempt, rate in enumerate(task.pass_rates[: task.max_attempts]):
            needed = max(round(drawn("turns", "")), 1)
            for turn in range(min(needed, task.max_turns)):
                context = (
                    task.generation_input_tokens + attempt * task.context_growth_tokens + turn * task.turn_growth_tokens
                )
                cost += (context * (2 - 1.8 * task.cached_share) + task.generation_output_tokens * 10) / 1e6
                yield world.timeout(drawn("turn") + drawn("tool"))
            if blocked and task.waiting_state:
                blocked = False
                yield world.timeout(drawn("wait"))
            cost += task.evaluation_cost_usd
            yield world.timeout(drawn("evaluation"))
            if done := not blocked and rng.random() < rate and needed <= task.max_turns:
                break
        ended.append((world.now, cost, done))

    for _ in range(items):
        world.process(item())
        if _ % 100 == 99:
            world.run()
            world = simpy.Environment()
    return np.array(ended).T


@pytest.mark.parametrize(
    "task", [REVISION, WAITING.replace(wait_p50_ms=120_000, wait_p95_ms=300_000)], ids=["retrying", "waiting"]
)
def test_two_levels_against_an_event_simulation(task):
    wait, cost, done = simulated(task, 60_000)
    found = loopcalc.forecast(task, prices=PRICES)
    assert found.cost_per_run_usd == pytest.approx(cost.mean(), rel=0.01)
    assert found.latency_ms.p95 == pytest.approx(np.quantile(wait, 0.95), rel=0.02)
    assert found.pass_rate == pytest.approx(done.mean(), abs=0.007)


def test_the_bounds_cover_both_levels():
    found = loopcalc.gates(WAITING, prices=PRICES)
    contexts = [6000 + 1000 * attempt + 1500 * turn for attempt in range(3) for turn in range(25)]
    ceiling = 600 * (sum(contexts) * (0.3 * 2 + 0.7 * 0.2) / 1e6 + 75 * 0.004 + 3 * 0.03)
    assert found.max_monthly_cost_usd == pytest.approx(ceiling)
    assert found.max_latency_ms == 3 * (25 * 12_000 + 30_000) + 7_200_000
    assert found.if_allowance_resets["max_monthly_cost_usd"] == pytest.approx(3 * ceiling)
    assert loopcalc.gates(WAITING.replace(max_turns=None), prices=PRICES).unknown_gates == ("latency", "cost")


def test_designs_are_ranked_by_items_confirmed():
    found = loopcalc.compare([each.replace(max_turns=1000) for each in (ONE_SHOT, REVISION, WAITING)], prices=PRICES)
    passes = 1 - 0.4 * 0.55 * 0.7
    assert [each.task for each in found] == [WAITING.task, REVISION.task, ONE_SHOT.task]
    assert [each.confirmed for each in found] == pytest.approx([600 * passes, 480 * passes, 480 * 0.6])
    assert [each.rework_attempts for each in found] == pytest.approx([600 * 0.62, 480 * 0.62 + 120 * 2, 0])
    assert [each.waiting for each in found] == pytest.approx([120, 0, 0])
    assert found[2].cost_per_confirmed_usd == pytest.approx((found[2].monthly_cost_usd + 15 * 312) / 288)


def test_an_items_runs_share_one_allowance():
    turn = {"attempt": 1, "item_id": "incident", "cost_usd": 1}
    log = log_of([turn, turn | {"passed": 0}], [turn, turn, turn | {"passed": 1}])
    found = loopcalc.forecast(bare(max_attempts=2), log)
    assert (found.runs, found.mean_attempts, found.cost_per_run_usd) == (1, 2, 5)
    assert loopcalc.forecast(bare(max_attempts=1), log).pass_rate == 0

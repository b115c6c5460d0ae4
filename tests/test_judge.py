import numpy as np
import pytest
from helpers import BASE, bare, log_of, write_csv
from scipy import stats

import loopcalc
from loopcalc import InputError, forecast, gates, judge


@pytest.fixture
def labels(tmp_path):
    def written(good_passed, bad_passed, good_failed, bad_failed):
        pairs = [(1, 1)] * good_passed + [(1, 0)] * bad_passed + [(0, 1)] * good_failed + [(0, 0)] * bad_failed
        return write_csv(tmp_path / "labels.csv", [{"judge_pass": j, "human_pass": h} for j, h in pairs])

    return written


def test_figures_against_the_two_by_two_table(labels):
    (found,) = judge(labels(108, 16, 12, 64))
    chance = 0.62 * 0.6 + 0.38 * 0.4
    assert (found.agreement, found.false_pass_rate, found.false_fail_rate) == pytest.approx((0.86, 0.2, 0.1))
    assert found.kappa == pytest.approx((0.86 - chance) / (1 - chance))
    interval = found.intervals["false_pass_rate"]
    assert (interval.p05, interval.p95) == pytest.approx(stats.binomtest(16, 80).proportion_ci(0.9, "wilson"))
    error = np.sqrt(0.86 * 0.14 / 200) / (1 - chance)
    assert found.intervals["kappa"].p95 - found.intervals["kappa"].p05 == pytest.approx(2 * 1.645 * error, rel=0.1)


@pytest.mark.parametrize(
    ("counts", "status", "words"),
    [
        ((108, 16, 12, 64), "pass", "200 labels"),
        ((90, 10, 0, 0), "fail", "no better than chance"),
        ((8110, 890, 890, 110), "fail", "no better than chance"),
        ((30, 20, 20, 30), "fail", "agreement 60%"),
        ((4, 0, 1, 3), "unknown", "too few labels"),
        ((200, 0, 0, 0), "unknown", "too few labels"),
    ],
)
def test_labels_feed_the_gate(labels, counts, status, words):
    gate = gates(BASE, labels=labels(*counts)).gates[1]
    assert gate.status == status
    assert words in gate.detail


def test_the_labels_asked_for_settle_the_gate(labels):
    more = int(gates(BASE, labels=labels(9, 1, 2, 8)).gates[1].undecided.split()[1])
    times = (20 + more) / 20
    assert gates(BASE, labels=labels(*(n * int(np.ceil(times)) for n in (9, 1, 2, 8)))).gates[1].status == "pass"
    assert gates(BASE, labels=labels(*(n * int(times - 1) for n in (9, 1, 2, 8)))).gates[1].status == "unknown"


def test_labels_on_passed_answers_alone_give_what_they_can(labels):
    path = labels(90, 10, 0, 0)
    (found,) = judge(path)
    assert (found.false_pass_rate, found.false_fail_rate, found.right_share_of_passed) == (None, None, 0.9)
    assert "only passed answers were labelled" in found.notes[0]
    assert forecast(BASE, labels=path).correct_rate == pytest.approx(0.82 * 0.9)
    assert gates(BASE.replace(evaluator_agreement=None), log_of([0, 1], [1]), labels=path).gates[1].status == "unknown"


def test_several_evaluators(tmp_path):
    votes = [(1, 1, 1)] * 5 + [(0, 0, 0)] * 2 + [(1, 1, 0), (0, 1, 1), (1, 0, 1)]
    rows = [{"id": k, "judge_pass": a, "second": b, "third": c} for k, (a, b, c) in enumerate(votes)]
    (found,) = judge(write_csv(tmp_path / "labels.csv", rows))
    assert (found.agreement, found.kappa) == pytest.approx(
        (0.8, (0.8 - 0.58) / 0.42)
    )  # Fleiss: 0.7^2 + 0.3^2 by chance
    assert found.false_pass_rate is None


def test_bad_labels_are_named(tmp_path):
    path = write_csv(
        tmp_path / "labels.csv",
        [{"judge_pass": "maybe", "human_pass": 1}, {"judge_pass": 1, "human_pass": 7}],
    )
    with pytest.raises(InputError, match=r"(?s)row 2, judge_pass.*row 3, human_pass"):
        judge(path)
    with pytest.raises(InputError, match="Did you mean humn_pass"):
        judge(write_csv(path, [{"judge_pass": 1, "humn_pass": 1}]))


def test_error_is_carried_through_the_loop():
    task = BASE.replace(pass_rates=(0.62, 0.445, 0.305), false_pass_rate=0.2, false_fail_rate=0.1)
    found = forecast(task)
    assert (round(found.pass_rate, 3), round(found.correct_rate, 3)) == (0.853, 0.688)
    # Good answers are 60, 35 and 15% of the three attempts'.
    assert [lap.wrong_accepted for lap in found.attempts] == pytest.approx(
        [0.4 * 0.2, 0.38 * 0.65 * 0.2, 0.38 * 0.555 * 0.85 * 0.2]
    )
    assert found.single_call.cost_per_correct_usd == pytest.approx(0.01 / 0.6)
    delivered = forecast(task.replace(on_unpassed="deliver_last"))
    assert delivered.correct_rate - found.correct_rate == pytest.approx(0.38 * 0.555 * 0.15 * 0.1)
    assert forecast(BASE).correct_rate is None


def test_a_late_rate_below_the_false_pass_rate_gives_bounds():
    task = BASE.replace(pass_rates=(0.62, 0.445, 0.1), false_pass_rate=0.2, false_fail_rate=0.1)
    low = 0.54 + 0.38 * 0.315
    assert forecast(task).correct_rate_bounds == pytest.approx({"low": low, "high": low + 0.38 * 0.555 * 0.1})
    with pytest.raises(InputError, match="first attempt cannot pass"):
        forecast(task.replace(pass_rates=(0.1, 0.5)))


def test_logged_truth_comes_before_error_rates():
    log = log_of(*[[{"passed": 1, "correct": k < 6}] for k in range(20)])
    assert forecast(bare(max_attempts=1, false_pass_rate=0.01, false_fail_rate=0.1), log).correct_rate == pytest.approx(
        0.3
    )


def test_the_published_agreement(shared):
    found = {each.task: round(each.agreement, 3) for each in loopcalc.judge(shared / "labels" / "devai.csv")}
    assert found == {"MetaGPT": 0.921, "GPT-Pilot": 0.866, "OpenHands": 0.902}


@pytest.mark.parametrize(("passing", "counts"), [(0.86, (740, 260, 20, 980)), (0.2, (500, 500, 20, 980))])
def test_labels_picked_by_verdict_take_the_logs_mix(labels, passing, counts):
    log = log_of(*([int(run < 1000 * passing)] for run in range(1000)), cost_usd=0.01)
    right_if_passed, task = counts[0] / 1000, bare(max_attempts=1)
    agreement = gates(task, log, labels=labels(*counts)).gates.evaluability.value
    found = forecast(task, log, labels=labels(*counts))
    assert agreement == pytest.approx(passing * right_if_passed + (1 - passing) * 0.98, abs=0.002)
    assert found.correct_rate == pytest.approx(passing * right_if_passed, abs=0.003)
    assert "picked by its verdict" in found.warnings[0]


def test_a_random_sample_of_labels_is_used_whole(labels):
    log = log_of(*([int(run < 650)] for run in range(1000)), cost_usd=0.01)
    found = gates(bare(max_attempts=1), log, labels=labels(108, 16, 12, 64))
    assert (found.gates.evaluability.value, "picked by" in "".join(found.notes)) == (0.86, False)


def test_a_few_failed_labels_cost_the_passed_ones_no_accuracy(labels):
    log = log_of(*([int(run < 800)] for run in range(1000)), cost_usd=0.01)
    assert forecast(bare(max_attempts=1), log, labels=labels(546, 54, 0, 5)).correct_rate == pytest.approx(0.8 * 0.91)

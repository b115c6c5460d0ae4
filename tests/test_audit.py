"""The audit on synthetic logs, written here row by row, and on one real log."""

import csv
import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from loopcalc import Task, read_log
from loopcalc.logs.audit import audit

KINDS = [
    "over_cap",
    "duplicate_work",
    "after_pass",
    "oscillation",
    "criteria_changed",
    "abandoned",
    "polling",
    "unverified",
    "out_of_scope",
]
START = datetime(2026, 11, 1, tzinfo=UTC)
SHEET = [Task(task="Triage", max_attempts=3)]
GENERATION_USD, EVALUATION_USD = 0.1, 0.01


def run(name, minute, verdicts, state="complete", *, answers=None, first=1, **columns):
    """A row for each call of a run. A verdict of None leaves that attempt unevaluated."""
    shared = {"task": "triage", "run_id": name, "item_id": name, "source_id": f"source of {name}"}
    shared |= {"criteria_version": "v1" if minute < 500 else "v2", "item_state": "In Progress"} | columns
    rows = []
    for k, verdict in enumerate(verdicts):
        attempt = shared | {"attempt": first + k, "answer_hash": answers[k] if answers else f"{name}/{k}"}
        rows.append(attempt | {"stage": "generation", "cost_usd": GENERATION_USD})
        if verdict is not None:
            rows.append(attempt | {"stage": "evaluation", "cost_usd": EVALUATION_USD, "passed": verdict})
    for k, row in enumerate(rows):
        began = START + timedelta(minutes=minute, seconds=10 * k)
        row |= {"started_at": began.isoformat(), "ended_at": (began + timedelta(seconds=9)).isoformat()}
    rows[-1]["item_state"] = state
    return rows


def of(item):
    return {"item_id": item, "source_id": f"source of {item}"}


def healthy():
    rows = []
    for n in range(100):
        verdicts, state = [([1], "complete"), ([0, 1], "DONE"), ([0, 0, 0], "Failed")][n % 3]
        rows += run(f"ok{n}", 10 * n, verdicts, state, input_id=n % 5, answers="abc")
    # Waits across the change of criteria, and resumes with the answer and the criteria that it had.
    rows += run("waits", 401, [0], "waiting_for_evidence", answers="a")
    rows += run("resumes", 801, [1], answers="a", criteria_version="v1", **of("waits"))
    rows += run("still waits", 11, [0], "blocked")
    rows += run("crashes", 21, [None], "claimed") + run("takes over", 91, [0, 1], first=2, **of("crashes"))
    rows += run("hands on", 31, [0, 0, None], "running")
    rows += run("verifies", 41, [1], answers=["hands on/2"], **of("hands on"))[1:]
    rows += run("passes", 51, [1], "in review")
    rows += [run("closes", 61, [None], answers=[None], **of("passes"))[0] | {"stage": None, "cost_usd": None}]
    return rows + run("in flight", 990, [0, None], "claimed")


ATTEMPT_USD = GENERATION_USD + EVALUATION_USD
PLANTED = {
    "over_cap": (
        run("long", 3, [0, 0, 0, 0, 1])
        + run("a", 13, [0, 0], "queued")
        + run("a again", 23, [0, 1], **of("a"))
        + run("b", 33, [0, 0, 0], "failed")
        + run("b afresh", 43, [1], source_id="source of b"),
        ("source of a", "source of b", "source of long"),
        4 * ATTEMPT_USD,
    ),
    "duplicate_work": (
        run("once", 3, [1]) + run("twice", 13, [0, 1], source_id="source of once"),
        ("twice",),
        2 * ATTEMPT_USD,
    ),
    "after_pass": (
        run("on", 3, [1, 0, 1]) + run("c", 13, [1], "queued") + run("c again", 23, [1], **of("c")),
        ("c again", "on"),
        3 * ATTEMPT_USD,
    ),
    "oscillation": (
        run("aba", 3, [0, 0, 0], "failed", answers="aba")
        + run("d", 13, [0], "queued", answers="a")
        + run("d again", 23, [0, 1], answers="ab", **of("d")),
        ("aba", "d again"),
        2 * ATTEMPT_USD,
    ),
    "criteria_changed": (
        run("e", 3, [0], "queued")
        + run("e again", 13, [1], criteria_version="v7", **of("e"))
        + run("stale", 703, [0, 1], criteria_version="v1")
        + run("staler", 603, [1], criteria_version="v0"),
        ("e again", "stale", "staler"),
        4 * ATTEMPT_USD,
    ),
    "abandoned": (run("left", 903, [0, None], "CLAIMED"), ("left",), ATTEMPT_USD + GENERATION_USD),
    "polling": (
        run("f", 3, [0], "waiting")
        + run("poll 1", 13, [None], "waiting", **of("f"))
        + run("poll 2", 23, [None], "on-hold", **of("f")),
        ("poll 1", "poll 2"),
        2 * GENERATION_USD,
    ),
    "unverified": (
        run("says so", 3, [None]) + run("last unchecked", 13, [0, None]),
        ("last unchecked", "says so"),
        ATTEMPT_USD + 2 * GENERATION_USD,
    ),
    "out_of_scope": (run("x", 3, [1], task="o'ther"), ("x",), ATTEMPT_USD),
}


@pytest.fixture
def audited(tmp_path):
    def findings(rows, tasks=SHEET, window=None, without=()):
        """By task and kind."""
        names = [name for name in dict.fromkeys(name for row in rows for name in row) if name not in without]
        with (tmp_path / "log.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, names, extrasaction="ignore")
            writer.writeheader()
            writer.writerows(random.Random(0).sample(rows, len(rows)))
        found = audit(read_log(tmp_path / "log.csv"), tasks, window)
        return {(each.task, finding.kind): finding for each in found for finding in each.findings}

    return findings


def flagged(findings):
    return {kind: finding.examples for (_, kind), finding in findings.items() if finding.count}


def test_a_healthy_log_is_clean_on_every_check(audited):
    found = audited(healthy())
    assert [(kind, each.count, each.cost_usd) for (_, kind), each in found.items()] == [(kind, 0, 0) for kind in KINDS]


@pytest.mark.parametrize("kind", KINDS)
def test_a_planted_fault_is_found_and_nothing_else(audited, kind):
    rows, examples, usd = PLANTED[kind]
    found = audited(healthy() + rows)
    assert flagged(found) == {kind: examples}
    finding = found[rows[0]["task"], kind]
    assert (finding.count, finding.cost_usd, finding.needs) == (len(examples), pytest.approx(usd), None)


def test_a_column_filled_only_for_another_task_does_not_make_a_check_clean(audited):
    bare = [{"task": "bare", "run_id": "r", "attempt": 1, "cost_usd": 1}]
    found = audited(healthy() + bare, tasks=None)
    for kind in KINDS:
        finding = found["bare", kind]
        assert (finding.count, finding.cost_usd) == (None, None)
        assert finding.needs
    assert "answer_hash" in found["bare", "oscillation"].needs
    assert found["triage", "oscillation"].count == 0


def test_an_unknown_state_is_not_clean(audited):
    found = audited(healthy() + run("odd", 3, [0], "frobnicating") + PLANTED["polling"][0])
    assert found["triage", "abandoned"].count is None
    assert "frobnicating" in found["triage", "abandoned"].needs
    assert found["triage", "polling"].count == 2


def test_no_evaluator_is_a_fault_only_with_a_claim_of_success(audited):
    rows = run("a", 0, [None], None, stop_reason="cap") + run("b", 1, [None], None, stop_reason="quality")
    assert flagged(audited(rows)) == {"unverified": ("b",)}


def test_the_allowance_comes_from_the_risk_and_a_pass_from_min_score(audited):
    rows = run("a", 0, [None] * 3, None, score=0.9) + run("b", 1, [None] * 2, None, score=0.2)
    found = audited(rows, [Task(task="triage", risk="low", min_score=0.5)])
    assert flagged(found) == {"over_cap": ("source of a",), "after_pass": ("a",)}


def test_money_is_unknown_if_an_offending_call_has_no_price(audited):
    rows = run("a", 0, [1, 1]) + run("b", 1, [0, 0], "failed", answers="aa")
    for row in rows[2], rows[4]:
        row |= {"cost_usd": None, "model": "nobody's model", "input_tokens": 5, "output_tokens": 5}
    found = audited(rows)
    assert (found["triage", "after_pass"].count, found["triage", "after_pass"].cost_usd) == (1, None)
    assert found["triage", "oscillation"].cost_usd == pytest.approx(ATTEMPT_USD)


def test_a_window_counts_its_own_runs_and_remembers_the_earlier_ones(audited):
    rows = [row for n in range(9) for row in run(f"r{n}", n, [1], source_id="s")]
    window = (START + timedelta(minutes=1), START + timedelta(minutes=8))
    found = audited(rows, window=window)
    duplicates, over = found["triage", "duplicate_work"], found["triage", "over_cap"]
    assert (duplicates.count, duplicates.examples) == (7, ("r1", "r2", "r3", "r4", "r5"))
    assert (over.count, over.cost_usd) == (1, pytest.approx(5 * ATTEMPT_USD))
    undated = audited(rows, window=window, without=("started_at", "ended_at"))
    assert {finding.count for finding in undated.values()} == {None}


@pytest.mark.parametrize(
    ("versions", "stale"),
    [("aaazzzazz", ("6",)), ("zzzaaaaaa", ()), ("aazzaaaaa", ()), ("aazaaaazzzzzzz", ())],
    ids=["straggler", "roll-over", "roll-back", "trial, then roll-over"],
)
def test_criteria_without_numbers_are_ordered_by_first_use(audited, versions, stale):
    rows = [row for n, name in enumerate(versions) for row in run(str(n), n, [1], criteria_version=name)]
    assert audited(rows)["triage", "criteria_changed"].examples == stale


def test_a_healthy_log_without_times_is_clean_but_for_its_open_claim(audited):
    rows = [row for row in healthy() if row.get("item_id") not in ("hands on", "passes")]
    assert flagged(audited(rows, without=("started_at", "ended_at"))) == {"abandoned": ("in flight",)}


def test_random_items_against_a_walk_through_their_attempts(audited):
    rng, rows = random.Random(1), []
    expected = {"over_cap": [], "after_pass": [], "oscillation": []}
    for item in range(150):
        seen, passed = [], False
        for part in range(rng.randint(1, 3)):
            name, length = f"{item}.{part}", rng.randint(1, 3)
            verdicts, answers = rng.choices([0, 0, 0, 1], k=length), rng.choices("abcdef", k=length)
            rows += run(name, item + 200 * part, verdicts, None, answers=answers, **of(item))
            for verdict, answer in zip(verdicts, answers, strict=True):
                expected["over_cap"] += [item] * (len(seen) >= 3)
                expected["after_pass"] += [name] * passed
                expected["oscillation"] += [name] * (answer in seen)
                seen.append(answer)
                passed |= bool(verdict)
    found = audited(rows)
    for kind, attempts in expected.items():
        assert found["triage", kind].count == len(set(attempts)) > 10
        assert found["triage", kind].cost_usd == pytest.approx(len(attempts) * ATTEMPT_USD)


def test_after_pass_in_the_aider_log(shared):
    path, passed, late = shared / "logs" / "swe-bench-aider.csv", set(), []
    with path.open() as file:
        for row in sorted(csv.DictReader(file), key=lambda row: int(row["attempt"])):
            late += [row] * (row["run_id"] in passed)
            passed |= {row["run_id"]} if row["passed"] == "1" else set()
    (found,) = audit(read_log(path), [Task(task="swe-bench-lite", max_attempts=6)])
    counts = {each.kind: each.count for each in found.findings if each.count is not None}
    assert counts == {"over_cap": 0, "after_pass": 7, "out_of_scope": 0}
    assert found.findings[2].cost_usd == pytest.approx(sum(float(row["cost_usd"]) for row in late))
    assert list(found.findings[2].examples) == sorted({row["run_id"] for row in late})[:5]


def test_importing_the_audit_loads_neither_duckdb_nor_pandas():
    code = "import sys, loopcalc.logs.audit; print({'duckdb', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

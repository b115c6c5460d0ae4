"""Results, tasks and notes as a Python user meets them."""

import ast
import copy
import pickle
import re
import string

import pytest
from helpers import BASE, ROOT, SAMPLE
from IPython.core.formatters import DisplayFormatter

import loopcalc
from loopcalc import InputError, Task, notebook, reporting
from loopcalc.notes import Kind
from loopcalc.results import Result

LOG, MONTHLY = ROOT / "data/pilot/log.csv", ROOT / "data/monthly"
ANSWERS = {
    "gates": lambda: loopcalc.gates(SAMPLE),
    "forecast": lambda: loopcalc.forecast(SAMPLE),
    "sensitivity": lambda: loopcalc.sensitivity(SAMPLE),
    "plan": lambda: loopcalc.plan(SAMPLE, budget=40),
    "compare": lambda: loopcalc.compare(SAMPLE),
    "judge": lambda: loopcalc.judge(ROOT / "data/pilot/labels.csv"),
    "observe": lambda: loopcalc.observe(LOG),
    "audit": lambda: loopcalc.audit(LOG),
    "backtest": lambda: loopcalc.backtest(LOG),
    "report": lambda: reporting.contents(SAMPLE),
    "month": lambda: reporting.contents(
        MONTHLY / "tasks.csv", MONTHLY / "traces", prices=ROOT / "data/prices.csv", month="2026-11"
    ),
}


def inside(value):
    """The value's results, and theirs."""
    if isinstance(value, Result):
        yield value
        value = vars(value)
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ():
        yield from inside(each)


def numbers(value):
    if isinstance(value, dict | list):
        return {number for each in (value.values() if isinstance(value, dict) else value) for number in numbers(each)}
    return {value} if isinstance(value, int | float) and value == value else set()


@pytest.mark.parametrize("name", ANSWERS)
def test_every_result_draws_itself_has_a_short_repr_and_a_frame_of_all_its_figures(name):
    answer = ANSWERS[name]()
    for result in {type(each): each for each in inside(answer)}.values():
        drawn, _ = DisplayFormatter().format(result)
        assert re.search("<t[dh]|<li", drawn["text/html"].split("</style>")[1]), type(result)
        assert len(drawn["text/plain"]) < 300
        assert numbers(result.to_frame().to_dict("list")) == numbers(result.to_dict()), type(result)


def test_the_audit_has_a_row_for_each_finding():
    frame = loopcalc.audit(LOG).to_frame().set_index("kind")
    assert (len(frame), frame.loc["oscillation", "count"]) == (9, 55)


def test_an_entry_of_a_plan_can_be_shown(capsys):
    entry = loopcalc.plan(SAMPLE)[3]
    notebook.show(entry)
    assert "admit a share at random" in capsys.readouterr().out
    assert entry._repr_html_().count("<img") == 2


def test_a_design_hands_over_what_its_forecast_does():
    task = BASE.replace(monthly_budget_usd=10, hand_over_at_budget=True, person_cost_usd=2)
    (design,) = loopcalc.compare(task)
    assert design.to_people == loopcalc.forecast(task).to_people_per_month == pytest.approx(1000 * (1 - 10 / 19.68))
    assert design.cost_per_confirmed_usd == pytest.approx((10 + 2 * design.to_people) / design.confirmed)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"max_attempts": 0}, "a, max_attempts: 0 is below 1"),
        ({"max_atempts": 2}, "Did you mean max_attempts"),
        ({"passed_on_attempt": (60, 16)}, "a, never_passed: a pilot's counts need it"),
        ({"never_passed": 3}, "a, passed_on_attempt"),
        ({"generation_p50_ms": 9, "generation_p95_ms": 3}, "Are the columns swapped"),
        ({"pass_rates": (0.1,), "false_pass_rate": 0.3}, "cannot pass 10.0% of the time"),
        ({"own_columns": (("risk", "none"),)}, "a column of your own"),
        ({"task": " "}, "needs a name"),
    ],
)
def test_a_task_checks_itself(columns, message):
    with pytest.raises(InputError, match=message):
        Task(**{"task": "a"} | columns)
    with pytest.raises(InputError, match=message):
        Task(task="a").replace(**columns)


def test_a_name_given_twice_is_refused_where_tasks_share_a_sheet(tmp_path):
    twice = [BASE, BASE.replace(task="Base ", max_attempts=2)]
    for share in (lambda: loopcalc.plan(twice, budget=30), lambda: loopcalc.write_tasks(twice, tmp_path / "a.csv")):
        with pytest.raises(InputError, match="another task has this name too"):
            share()
    assert [each.max_attempts for each in loopcalc.compare(twice)] == [3, 2]


def test_sensitivity_moves_an_agents_turns():
    (agent, *_) = loopcalc.sensitivity(ROOT / "data/designs.csv", prices=ROOT / "data/prices.csv")
    fewer, more = next(swing.monthly_cost_usd for swing in agent.swings if swing.input == "turns_p95")
    assert fewer < agent.monthly_cost_usd < more


def test_a_note_is_a_kind_with_figures_and_survives_copying():
    flip = loopcalc.gates(SAMPLE)[3].gates.cost.flip
    for note in (flip, copy.deepcopy(flip), pickle.loads(pickle.dumps(flip))):
        assert (note.kind, note.values["items"], note) == (Kind.IF_FEWER_ITEMS, 1111, flip)


def test_every_kind_of_note_is_used_and_given_its_figures():
    """Where a call names its kind outright, it has to pass each field of that sentence."""

    def fields(text):
        return {
            name for _, field, spec, _ in string.Formatter().parse(text) if field for name in (field, *fields(spec))
        }

    used = set()
    for node in (node for path in (ROOT / "loopcalc").rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "Kind":
            used.add(node.attr)
        if isinstance(node, ast.Call) and all(keyword.arg for keyword in node.keywords):
            given = {keyword.arg for keyword in node.keywords} | {"found"}
            for kind in re.findall(
                r"Kind\.(\w+)", " ".join(ast.unparse(each) for each in node.args if "(" not in ast.unparse(each))
            ):
                assert fields(Kind[kind].value) <= given, ast.unparse(node)
    assert used == set(Kind.__members__)


def test_the_core_imports_no_reader_and_no_page():
    core = [path.read_text() for folder in ("model", "planning") for path in (ROOT / "loopcalc" / folder).glob("*.py")]
    imported = set(re.findall(r"^\s*(?:from|import) (loopcalc\.\w+|\w+)", "\n".join(core), re.MULTILINE))
    assert "loopcalc.model" in imported
    outer = {f"loopcalc.{name}" for name in ("sheets", "logs", "reporting", "display", "panels", "piloting", "api")}
    assert not imported & (outer | {"pandas", "duckdb", "matplotlib"})

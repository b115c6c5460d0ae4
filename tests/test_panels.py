"""The workbook, driven through its widgets."""

import asyncio
import random
import re
from base64 import b64decode
from datetime import datetime
from html import unescape
from pathlib import Path

import nbformat
import pytest
from helpers import BASE, ROOT, SAMPLE, log_of, through_libreoffice
from hypothesis import given
from hypothesis import strategies as st
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

import loopcalc
from loopcalc import Task, panels, read_tasks
from loopcalc.formatting import percents
from loopcalc.model.task import COLUMNS
from loopcalc.panels.form import LABELS
from loopcalc.panels.tabs import TABS
from loopcalc.planning.loop import forget_tables
from loopcalc.sheets.tasks import parse

NIGHTLY = "nightly summaries"
PRICES, TRACES = ROOT / "data" / "prices.csv", ROOT / "data" / "monthly" / "traces"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shown(book):
    return unescape("".join(part for part in (book.status.value, *book.screen.shown) if isinstance(part, str)))


def picture(book):
    return next(bytes(part) for part in book.screen.shown if not isinstance(part, str))


def said(book):
    return unescape(book.message.text.value)


def go(book, title):
    book.tab.value = title


def control(book, column):
    book.form.show_all.value = True
    return book.form.controls[column]


def slide(book, column, value):
    control(book, column).slider.value = control(book, column).stops.index(value)


def enter(book, column, text):
    control(book, column).entry.value = text


def hint(book, column):
    return unescape(control(book, column).hint.value)


def click(book, label):
    buttons = [*book.message.widget.children, *book.screen.bar.children, *book.children[1].children]
    next(each for each in buttons if each.description.startswith(label)).click()


def upload(book, kind, path, text=None):
    book.files.kind.value = kind
    content = memoryview(Path(path).read_bytes() if text is None else text.encode())
    file = {"name": Path(path).name, "type": "", "size": 0, "last_modified": datetime.now(), "content": content}
    book.files.upload.value = (file,)


def saved(book):
    click(book, "Save")
    return read_tasks("my-tasks.csv")


def test_a_slider_flips_the_verdict_and_undo_takes_the_whole_drag_back():
    book = panels.workbook(SAMPLE, start=NIGHTLY)
    before = picture(book)
    assert "rejected on cost" in shown(book)
    slide(book, "monthly_volume", 2000)
    slide(book, "monthly_volume", 1100)
    assert "candidate" in shown(book) and "unsaved changes" in shown(book)
    assert (book.lists[0].value, "Was 3000" in hint(book, "monthly_volume")) == (f"✓ {NIGHTLY}", True)
    assert picture(book) != before
    click(book, "Undo")
    assert (picture(book), "unsaved" in shown(book), book.buttons["Undo"].disabled) == (before, False, True)


def test_a_repainted_picture_equals_a_fresh_one():
    moved = panels.exits([BASE])
    slide(moved, "stall_rate", 0.5)
    assert picture(moved) == picture(panels.exits([BASE.replace(stall_rate=0.5)])) != picture(panels.exits([BASE]))


def test_every_tab_follows_an_opened_sheet_and_a_change_to_it():
    book, mine = panels.workbook(SAMPLE), BASE.replace(task="<b>$5 and $6</b>", own_columns=(("owner", "ops"),))
    loopcalc.write_tasks([mine], "mine.csv")
    upload(book, "sheet", "mine.csv")
    slide(book, "max_attempts", 2)
    fresh = panels.workbook([mine.replace(max_attempts=2)])
    for tab in TABS.values():
        go(book, tab.title), go(fresh, tab.title)
        assert book.screen.shown == fresh.screen.shown
        assert "<b>$5" not in "".join(part for part in (book.status.value, *book.screen.shown) if isinstance(part, str))
    assert saved(book) == [mine.replace(max_attempts=2)]


def test_only_the_open_tab_is_worked_out(monkeypatch):
    asked = []
    for name, tab in TABS.items():
        monkeypatch.setitem(TABS, name, tab._replace(answer=lambda _, name=name: asked.append(name) or []))
    slide(panels.workbook([BASE]), "max_attempts", 2)
    assert asked == ["gates", "gates"]


def test_opening_a_sheet_over_changes_asks_first_even_for_the_same_file():
    book = panels.workbook(SAMPLE)
    for _ in range(2):
        slide(book, "max_attempts", 7)
        upload(book, "sheet", SAMPLE)
        assert ("unsaved changes" in said(book), book.state.task.max_attempts) == (True, 7)
        click(book, "Discard")
        assert list(book.state.tasks) == read_tasks(SAMPLE)


def test_a_bad_file_is_named_and_changes_nothing():
    book = panels.workbook(SAMPLE)
    upload(book, "sheet", "mine.csv", "task,max_attempts\na,many")
    assert "mine.csv, row 2, max_attempts" in said(book)
    upload(book, "labels", "unnamed.csv", "judge_pass,human_pass\n1,1\n0,0")
    assert "no task column" in said(book)
    assert (list(book.state.tasks), book.state.files.labels) == (read_tasks(SAMPLE), ())


def test_a_slider_that_contradicts_the_judge_goes_back_and_says_why():
    book = panels.workbook([BASE.replace(false_pass_rate=0.1, false_fail_rate=0.1)])
    slide(book, "pass_rates", 0.85)
    slide(book, "pass_rates", 0.95)
    assert "cannot pass 95.0% of the time" in hint(book, "pass_rates")
    assert control(book, "pass_rates").entry.value.startswith("0.85 ")
    assert saved(book)[0].pass_rates[0] == 0.85


def test_a_p95_pushes_its_p50_along_and_brings_it_back():
    book = panels.forecast([BASE])
    slide(book, "generation_p95_ms", 120)
    assert control(book, "generation_p50_ms").entry.value == "120"
    slide(book, "generation_p95_ms", 1400)
    assert saved(book) == [BASE]


def test_a_model_with_its_tokens_takes_the_place_of_dollars():
    book = panels.gates([BASE], prices=PRICES)
    enter(book, "generation_model", "example-small")
    assert "Not used until" in hint(book, "generation_model")
    enter(book, "generation_input_tokens", "2k")
    enter(book, "generation_output_tokens", "400")
    assert "ceiling $12.00" in shown(book)  # 3,000 attempts x (2,000 x $0.50 + 400 x $2.50 a million, + $0.002)
    assert "Was 0.01" in hint(book, "generation_cost_usd")
    enter(book, "generation_model", "exampel-small")
    assert "Did you mean example-small" in hint(book, "generation_model")
    enter(book, "generation_model", "Claude Sonnet 4.5")
    assert "ceiling $42.00" in shown(book)  # $3 and $15 a million


def test_a_control_that_cannot_act_says_why():
    book = panels.exits([BASE])
    enter(book, "min_score", "0.5")
    slide(book, "worth_usd", 2)
    assert "without a log with scores" in hint(book, "min_score")
    assert "moves nothing on this tab" in hint(book, "worth_usd")


def test_a_mistyped_number_has_its_error_beside_it_and_stops_a_save():
    book = panels.workbook([BASE])
    enter(book, "monthly_volume", "about 300")
    click(book, "Save")
    assert "about 300" in hint(book, "monthly_volume") and "Items a month" in said(book)
    assert not Path("my-tasks.csv").exists()
    enter(book, "monthly_volume", "300")
    assert saved(book)[0].monthly_volume == 300


def test_saving_twice_works_and_any_other_file_is_replaced_only_on_request():
    book = panels.workbook([BASE])
    book.files.name.value = "plan"
    for cap in (2, 4):
        slide(book, "max_attempts", cap)
        click(book, "Save")
        assert read_tasks("plan.csv")[0].max_attempts == cap
    Path("plan.csv").write_text("task\nedited elsewhere")
    click(book, "Save")
    assert ("exists" in said(book), read_tasks("plan.csv")[0].task) == (True, "edited elsewhere")
    click(book, "Replace")
    assert (read_tasks("plan.csv")[0].max_attempts, [each.name for each in Path().iterdir()]) == (4, ["plan.csv"])


def test_add_copy_rename_delete_and_undo():
    book = panels.workbook([BASE])
    for label in ("Copy", "Add", "Add", "Delete", "Rename"):
        click(book, label)
    book.message.widget.children[1].value = "BASE"
    click(book, "Rename it")
    assert "has this name too" in said(book)
    assert saved(book) == [BASE, BASE.replace(task="base copy"), Task(task="new task")]
    for _ in range(4):
        click(book, "Undo")
    click(book, "Delete")
    assert (book.state.tasks, "needs a task" in said(book), "unsaved" in shown(book)) == ((BASE,), True, True)


def test_forty_tasks_are_forty():
    book = panels.workbook([BASE.replace(task=f"t{number}") for number in range(40)])
    go(book, "All tasks")
    assert (shown(book).count("<tr>") - 1, len(book.lists[0].options)) == (40, 40)
    go(book, "Designs")
    assert "Tasks 1 to 30 of 40" in shown(book)


def test_what_matters_has_the_chosen_tasks_flips():
    book = panels.sensitivity(SAMPLE)
    book.lists[0].index = 3
    answers = [each.answer for each in loopcalc.sensitivity(SAMPLE)]
    assert [answer in shown(book) for answer in answers[3:]] == [True, False]


def test_measured_inputs_show_what_was_measured():
    book = panels.workbook([BASE.replace(false_pass_rate=0.1)], log_of([1], [0, 1], cost_usd=2))
    pairs = ["1,0"] * 38 + ["0,0"] * 62 + ["0,1"] * 38 + ["1,1"] * 62
    upload(book, "labels", "labels.csv", "\n".join(["judge_pass,human_pass", *pairs]))
    fixed = {name: control(book, name).entry.value for name in LABELS if control(book, name).entry.disabled}
    assert fixed.items() >= {"false_pass_rate": "0.38", "pass_rates": "0.5 1", "generation_cost_usd": "2"}.items()
    assert not {"generation_p95_ms", "evaluation_cost_usd", "swap_model"} & fixed.keys()


def test_a_log_alone_gives_tasks_with_the_commands_figures():
    book = panels.workbook(SAMPLE)
    upload(book, "prices", PRICES)
    click(book, "Open")
    book.files.kind.value, book.files.path.value = "log and tasks", str(TRACES)
    click(book, "Open this path")
    log = book.state.files.log
    bills = [[each.monthly_cost_usd.expected for each in loopcalc.forecast(one, log)] for one in (saved(book), None)]
    assert bills[0] == pytest.approx(bills[1]) and len(bills[0]) > 1


def test_advice_and_ways_out_take_one_click_and_save_asks_about_advice():
    book = panels.workbook(SAMPLE, start=NIGHTLY)
    go(book, "Ways out")
    click(book, "✓ Admit a share at random")
    assert "candidate" in book.status.value
    click(book, "Undo")
    go(book, "Advice")
    click(book, "Save")
    click(book, "Apply it and save")
    assert read_tasks("my-tasks.csv")[3] == loopcalc.plan(SAMPLE)[3].planned
    assert "candidate" in book.status.value


def test_the_budget_slider_saves_its_plan():
    book = panels.Budget(SAMPLE, budget=40)
    slide(book, "budget", 12)
    assert "$12.00 of the $12.00 budget" in shown(book)
    click(book, "Apply the plan")
    click(book, "Save")
    assert sum(task.monthly_budget_usd for task in read_tasks("my-tasks.csv")) == pytest.approx(12, abs=1e-3)


def test_the_report_has_the_unsaved_changes_and_an_uploaded_log():
    book = panels.workbook([BASE])
    upload(book, "log", "log.csv", log_of([1], [0, 1], cost_usd=2).to_csv(index=False))
    enter(book, "monthly_volume", "777")
    click(book, "Report")
    html = b64decode(re.search(r"base64,([^\"]+)", book.message.widget.children[1].value)[1]).decode()
    assert "$2,333.33" in html  # 777 runs x 1.5 attempts x $2.002
    slide(book, "max_attempts", 2)
    assert not book.message.widget.children


@pytest.mark.parametrize("kind", ["xlsx", "csv:Text - txt - csv (StarCalc):59,34,76"])
def test_a_sheet_saved_by_libreoffice_opens(kind, tmp_path):
    tasks = [*read_tasks(SAMPLE), BASE.replace(task="=Überblick; 要約")]
    loopcalc.write_tasks(tasks, tmp_path / "mine.csv")
    book = panels.workbook([BASE])
    upload(book, "sheet", through_libreoffice(tmp_path / "mine.csv", kind))
    assert list(book.state.tasks) == tasks


def test_every_column_has_a_label():
    assert LABELS.keys() == COLUMNS.keys() - {"task"}


def ends(control):
    if control.slider:
        return [(control.slider, at, control.stops[at]) for at in (0, len(control.stops) - 1)]
    column = control.entry.tooltip
    return [(control.entry, text, parse(column, text)) for text in control.entry.options[-1:]]


@pytest.mark.parametrize("name", [name for name, tab in TABS.items() if tab.columns])
@pytest.mark.parametrize("task", [BASE, Task(task="empty")], ids=["full", "empty"])
def test_every_control_works_at_both_ends(name, task):
    """Each value is taken and drawn without an error, or is refused with a reason."""
    book, screens = panels.workbook([task]), set()
    go(book, TABS[name].title)
    for column in book.form.columns:
        for widget, position, value in ends(book.form.controls[column]):
            widget.value = position
            taken = getattr(book.state.task, column)
            taken = taken[0] if isinstance(taken, tuple) else taken
            assert value in (taken, None) or "Check false_pass_rate" in book.form.controls[column].hint.value, column
            assert 'class="alert"' not in shown(book), (column, shown(book))
            screens.add(shown(book))
        while book.state.history:
            click(book, "Undo")
    assert len(screens) > 1


def test_an_error_in_a_view_is_shown_as_an_alert(monkeypatch):
    """The test above relies on this."""

    def broken(_):
        raise loopcalc.InputError("no view")

    monkeypatch.setitem(TABS, "gates", TABS["gates"]._replace(answer=broken))
    assert '<p class="alert">no view' in shown(panels.gates([BASE]))


@pytest.mark.parametrize("seed", range(4))
def test_whatever_the_controls_set_saves_and_loads_again(seed):
    rng, book = random.Random(seed), panels.gates(SAMPLE)
    for step in range(120):
        chosen = control(book, rng.choice(list(LABELS)))
        if step % 15 == 0:
            book.lists[0].index = rng.randrange(5)
        elif chosen.slider and rng.random() < 0.8:
            chosen.slider.value = rng.randrange(len(chosen.stops))
        else:
            free = ["", "3.000", "1.125", "7 2", "0.5 0.25", "=1+1", "n/a", "-4", "1e9"] * hasattr(
                chosen.entry, "placeholder"
            )
            chosen.entry.value = rng.choice([*chosen.entry.options[:3], *free])
        if chosen.error:
            book.form.restart(TABS["gates"])
        assert [each.given() for each in saved(book)] == [each.given() for each in book.state.tasks]


@given(st.lists(st.floats(0.001, 1), min_size=1, max_size=6))
def test_rounded_shares_sum_to_a_hundred(parts):
    shares = {str(at): part / sum(parts) for at, part in enumerate(parts)}
    printed = {name: float(text.rstrip("%")) for name, text in percents(shares).items()}
    assert sum(printed.values()) == pytest.approx(100)
    assert printed == pytest.approx({name: 100 * share for name, share in shares.items()}, abs=0.1)


def test_a_rate_says_what_it_is_out_of():
    log = log_of([{"passed": 1, "correct": 1}], [{"passed": 1, "correct": 0}], [0])
    assert "50% (1 of 2 checked)" in loopcalc.observe(log)._repr_html_()


def ran(name, again):
    """A notebook's outputs after it ran once as shipped, and once more with a changed parameter."""
    book = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4)
    first, last = (each.source for each in book.cells if each.cell_type == "code")
    book.cells = [nbformat.v4.new_code_cell(source) for source in (first, last, f"{first}\n{again}", last)]
    NotebookClient(book, resources={"metadata": {"path": ROOT / "notebooks"}}).execute()
    return book.cells[-1].outputs


def test_the_plan_lesson_follows_its_budget():
    (output,) = ran("3-plan", "budget = 10")
    assert "of the $10.00 budget" in output.data["text/html"] and "<img" in output.data["text/html"]


def test_a_mistyped_path_gives_the_error_alone():
    with pytest.raises(CellExecutionError, match=r"nowhere\.csv"):
        ran("workbook", "log = 'nowhere.csv'")


def test_save_asks_before_another_sheet_replaces_a_saved_one():
    book = panels.workbook([BASE])
    click(book, "Save")
    upload(book, "sheet", SAMPLE)
    click(book, "Save")
    assert "exists" in said(book) and read_tasks("my-tasks.csv") == [BASE]


def test_mending_a_typed_p95_brings_its_p50_back():
    book = panels.gates([BASE])
    book.form.controls["generation_p95_ms"].entry.value = "300"
    assert "Was 600" in book.form.controls["generation_p50_ms"].hint.value
    book.form.controls["generation_p95_ms"].entry.value = "3000"
    assert book.state.task == BASE.replace(generation_p95_ms=3000)


def test_a_way_out_that_is_in_use_is_among_the_inputs():
    assert ["admit_share" in panels.gates([BASE.replace(admit_share=each)]).form.columns for each in (1, 0)] == [
        False,
        True,
    ]


def test_a_copy_says_that_it_lacks_the_measurements():
    book = panels.workbook([BASE], log_of([1], [0, 1], cost_usd=0.01))
    click(book, "Copy")
    assert "belongs to the name base" in said(book)


def test_the_budget_shows_spending_caps_the_expected_cost_and_why_a_task_gets_nothing():
    book = panels.workbook([BASE, BASE.replace(task="unjudged", evaluator_agreement=None)], budget=25)
    go(book, "Budget")
    for text in ("Cap 3, stopping at its budget", "expected to cost $19.68", "evaluability gate is unknown"):
        assert text in shown(book)


def test_the_budget_says_when_people_do_better_than_a_loop():
    cheap = BASE.replace(task="by hand", worth_usd=0.001, person_cost_usd=0.001, wrong_cost_usd=0.001)
    book = panels.workbook([BASE, cheap], budget=500)
    go(book, "Budget")
    assert "by hand: Handing every item to a person" in shown(book) and "other tasks give more" not in shown(book)


@pytest.mark.parametrize("cap", [3, 40])
def test_advice_is_rough_while_a_slider_moves_and_the_plans_own_once_it_rests(cap):
    async def drag():
        book = panels.policy([BASE.replace(max_attempts=cap)])
        book.form.controls["pass_rates"].slider.value -= 5
        slid = book.state.task
        for each in book.screen.bar.children:
            each.click()
        moving = book.screen.waiting, book.state.task == slid
        while book.screen.waiting:
            await asyncio.sleep(0.05)
        return book, moving

    book, moving = asyncio.run(drag())
    assert moving == (True, True)
    assert loopcalc.plan(book.state.task)[0].answer in shown(book)


@pytest.mark.parametrize("tab", ["Forecast", "Exits", "Judge", "What matters", "Gates", "Ways out"])
@pytest.mark.parametrize(("column", "steps"), [("generation_p95_ms", 3), ("max_attempts", -2), ("monthly_volume", 9)])
def test_a_long_loop_comes_to_rest_on_what_a_new_workbook_shows(tab, column, steps):
    async def drag():
        go(book := panels.workbook([BASE.replace(max_attempts=35, basis="p95")]), tab)
        control(book, column).slider.value += steps
        while book.screen.waiting:
            await asyncio.sleep(0.05)
        return book

    dragged = asyncio.run(drag())
    forget_tables()
    go(fresh := panels.workbook([dragged.state.task]), tab)
    fresh.state.sheet = dragged.state.sheet
    go(fresh, "Log")
    go(fresh, tab)
    assert dragged.screen.shown == fresh.screen.shown


def test_a_click_that_was_meant_for_older_advice_applies_nothing():
    book = panels.policy([BASE.replace(max_attempts=9)])
    (seen,) = book.screen.bar.children
    enter(book, "monthly_volume", "777")
    assert seen.comm is None and book.screen.bar.children[0].comm is not None


def test_designs_and_the_map_count_only_admitted_items():
    book = panels.compare([BASE.replace(admit_share=0.5, pass_rates=(0.6,), max_attempts=1)])
    assert "30% of items" in shown(book)
    assert "any volume" not in shown(panels.gates([BASE.replace(admit_share=0)]))

from datetime import datetime

import pytest
from helpers import BASE, ROOT, SAMPLE, log_of
from playwright.sync_api import expect

import loopcalc
from benchmarks import browser
from loopcalc import Task, panels, workbook
from loopcalc.sheets.tasks import parse

NAMES = ["gates", "forecast", "exits", "judge", "sensitivity", "policy", "rescues", "compare"]


def shown(panel):
    parts = [*panel.screen.widget.children, panel.screen.below]
    return "".join(part.value for part in parts if isinstance(part.value, str))


def picture(panel):
    return next(bytes(part.value) for part in panel.screen.widget.children if not isinstance(part.value, str))


def slide(panel, column, value):
    control = panel.controls[column]
    control.slider.value = control.stops.index(value)


def test_a_slider_flips_the_verdict_and_reset_undoes_it():
    panel = panels.gates(SAMPLE, start="nightly summaries")
    before = picture(panel)
    assert "nightly summaries: rejected on cost" in shown(panel)
    slide(panel, "monthly_volume", 1100)
    assert "nightly summaries: candidate" in shown(panel)
    assert "monthly_volume 3000 → 1100" in panel.differences.value
    assert picture(panel) != before
    panel.reset_button.click()
    assert "As on the sheet" in panel.differences.value
    assert picture(panel) == before


def test_a_repainted_picture_equals_a_fresh_one():
    moved = panels.exits([BASE])
    slide(moved, "stall_rate", 0.5)
    assert picture(moved) == picture(panels.exits([BASE.replace(stall_rate=0.5)])) != picture(panels.exits([BASE]))


def test_load_change_and_save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    panel = panels.forecast(SAMPLE)

    def upload(text):
        panel.upload.value = (
            {
                "name": "mine.csv",
                "type": "",
                "size": 0,
                "last_modified": datetime.now(),
                "content": memoryview(text.encode()),
            },
        )

    upload("task,max_attempts\na,many")
    assert "mine.csv, row 2, max_attempts" in panel.saver.message.value
    upload("task;max_attempts;owner\n<b>$5 and $6</b>;2;ops")
    panel.controls["generation_cost_usd"].entry.value = "$0.02"
    slide(panel, "max_attempts", 4)
    assert "<b>$5" not in panel.differences.value
    panel.saver.button.click()
    saved = loopcalc.read_tasks("my-tasks.csv")
    assert saved == [
        Task(task="<b>$5 and $6</b>", max_attempts=4, generation_cost_usd=0.02, own_columns=(("owner", "ops"),))
    ]
    slide(panel, "max_attempts", 5)
    panel.saver.button.click()
    assert "Choose another name" in panel.saver.message.value
    assert loopcalc.read_tasks("my-tasks.csv") == saved


def test_a_p95_pushes_its_p50_along():
    panel = panels.forecast([BASE])
    slide(panel, "generation_p95_ms", 300)
    assert panel.controls["generation_p50_ms"].entry.value == "300"


def test_swapping_the_model_moves_the_bill_and_names_the_price():
    panel = panels.gates(SAMPLE, prices=ROOT / "data" / "prices.csv", start="nightly summaries")
    panel.controls["swap_model"].entry.value = "example-small"
    assert "ceiling $61.88" in shown(panel)  # 9,000 attempts x (6,000 x $0.50 + 350 x $2.50 a million, + $0.003)
    assert "prices.csv, on 20" in shown(panel)


def test_measured_inputs_are_greyed():
    panel = panels.forecast([BASE], log_of([1], [0, 1], cost_usd=1))
    disabled = {name for name, control in panel.controls.items() if control.entry.disabled}
    assert {"pass_rates", "generation_cost_usd"} <= disabled
    assert not {"generation_p95_ms", "evaluation_cost_usd", "swap_model"} & disabled


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("task", [BASE, Task(task="empty")], ids=["full", "empty"])
def test_every_control_works_at_both_ends(name, task):
    """Each value is taken and drawn without an error, or is refused with a reason that names a column."""
    panel, screens = getattr(panels, name)([task]), set()
    for column, control in panel.controls.items():
        for end in (0, -1):
            if control.slider:
                value = control.stops[end]
                control.slider.value = range(len(control.stops))[end]
            elif control.entry.options:
                control.entry.value = text = control.entry.options[end]
                value = parse(column, text)
            else:
                continue
            taken = getattr(panel.tasks[0], column)
            taken = taken[0] if isinstance(taken, tuple) else taken
            refusal = panel.saver.message.value
            assert value in (taken, None) or "Check false_pass_rate" in refusal, (column, value, refusal)
            assert 'class="alert"' not in shown(panel), (column, shown(panel))
            screens.add(shown(panel))
        panel.reset_button.click()
    assert len(screens) > 1 or task is not BASE


def test_an_error_in_a_view_is_shown_as_an_alert():
    """The test above relies on this."""

    def broken(*_):
        raise loopcalc.InputError("no view")

    panel = panels.gates([BASE])
    panel.view = broken
    slide(panel, "max_attempts", 2)
    assert '<p class="alert">no view' in shown(panel)


def test_the_sliders_cannot_save_a_sheet_that_will_not_load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    panel = panels.judge([BASE])
    slide(panel, "false_pass_rate", 0.3)
    slide(panel, "false_pass_rate", 0.9)
    assert "cannot pass 60.0% of the time" in panel.saver.message.value
    panel.saver.button.click()
    assert loopcalc.read_tasks("my-tasks.csv") == [BASE.replace(false_pass_rate=0.3)]


def test_the_budget_slider_saves_its_plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    panel = panels.Budget(SAMPLE, budget=40)
    slide(panel, "budget", 12)
    assert "$12.00 of the $12.00 budget" in shown(panel)
    panel.saver.button.click()
    assert sum(task.monthly_budget_usd for task in loopcalc.read_tasks("my-plan.csv")) == pytest.approx(12, abs=1e-3)


@pytest.mark.skipif(
    not browser.chromium(), reason="no Chromium is on PATH; install it to test the sliders in JupyterLab"
)
def test_a_slider_flips_the_verdict_in_jupyterlab(tmp_path):
    workbook.init(tmp_path)
    with browser.lab(tmp_path) as address, browser.page() as tab:
        browser.run_all(tab, address("1-gates"))
        verdict = tab.locator(".jupyter-widgets h3")
        expect(verdict).to_have_text("nightly summaries: rejected on cost")
        handle = tab.locator(".lc-monthly_volume .noUi-handle")
        for _ in range(13):
            handle.press("ArrowLeft")
        # The last position wins, however quickly the slider got there.
        expect(tab.locator(".lc-monthly_volume input")).to_have_value("900", timeout=30_000)
        expect(verdict).to_have_text("nightly summaries: candidate")
        expect(tab.locator(".jupyter-widgets ul", has_text="cost: ceiling")).to_contain_text(
            "$32.40 a month, budget $40.00"
        )

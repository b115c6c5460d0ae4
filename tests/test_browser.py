"""A user's work from start to end, in the app and in JupyterLab."""

import pytest
from helpers import BASE, ROOT
from playwright.sync_api import expect

import loopcalc
from benchmarks import browser

pytestmark = pytest.mark.skipif(not browser.chromium(), reason="no Chromium is on PATH")
expect.set_options(timeout=30_000)


def work(tab, folder):
    book = tab.locator(".lc-workbook")
    status, volume = book.locator(".lc p", has_text="can go on to a pilot"), book.locator(".lc-monthly_volume input")

    def click(name):
        book.get_by_role("button", name=name, exact=True).click()

    def open_file(kind, path):
        click("Open…")
        book.locator("[title='The kind of file'] select, select[title='The kind of file']").select_option(label=kind)
        with tab.expect_file_chooser() as chooser:
            book.get_by_role("button", name="Or choose a file").click()
        chooser.value.set_files(path)

    expect(status).to_contain_text("rejected on cost")
    book.scroll_into_view_if_needed()
    handle = book.locator(".lc-monthly_volume .noUi-handle")
    for part in (status, handle, book.locator(".lc-picture")):
        expect(part).to_be_in_viewport(ratio=0.99)
    for _ in range(13):
        handle.press("ArrowLeft")
    # The last position wins, however quickly the slider got there.
    expect(volume).to_have_value("900")
    expect(book.locator(".lc-screen")).to_contain_text("$32.40 a month, budget $40.00")
    expect(status).to_contain_text("candidate")

    # A tab's slow part follows once the slider rests, and is of its last position.
    click("What matters")
    expect(book.locator(".lc-screen")).to_contain_text("verdict flips at")
    for _ in range(3):
        handle.press("ArrowRight")
    expect(volume).to_have_value("1200")
    expect(book.locator(".lc-screen tr", has_text="monthly_volume")).to_contain_text("900 to 1,500")
    click("Gates")

    # End reaches the top of a scale that has grown since the slider was drawn.
    cap = book.locator(".lc-max_attempts input")
    cap.fill("25")
    cap.press("Enter")
    expect(book.locator(".lc-max_attempts .noUi-handle")).to_have_attribute("aria-valuenow", "24.0")
    book.locator(".lc-max_attempts .noUi-handle").press("End")
    expect(cap).to_have_value("50")

    loopcalc.write_tasks([BASE.replace(task="$5 or $6 <i>", monthly_budget_usd=25)], folder / "mine.csv")
    open_file("a task sheet", folder / "mine.csv")
    click("Discard them and open")
    expect(status).to_contain_text("$5 or $6 <i>: ✗ rejected on cost")
    volume.fill("about 300")
    click("Save")
    expect(book.locator(".lc-monthly_volume [role=alert]")).to_be_in_viewport()
    volume.fill("1100")
    volume.press("Enter")
    book.get_by_role("button", name="Advice").press("Enter")
    click("Apply this advice")
    expect(status).to_contain_text("candidate")
    click("Save")
    expect(book).to_contain_text("Saved ")
    (task,) = loopcalc.read_tasks(folder / "notebooks" / "my-tasks.csv")
    assert (task.monthly_volume, task.hand_over_at_budget) == (1100, True)

    # Larger than the 10 MB that a Jupyter server takes by default.
    rows = (ROOT / "data" / "paired" / "log.csv").read_text().splitlines()
    (folder / "log.csv").write_text("\n".join([f"{rows[0]},prompt", *(f"{row},{'x' * 10_000}" for row in rows[1:])]))
    open_file("a log, and its tasks", folder / "log.csv")
    expect(status).to_contain_text("SQL from questions")
    click("Report")
    with tab.expect_download() as download:
        book.get_by_role("link", name="Download report.html").click()
    assert "SQL from questions" in download.value.path().read_text()


def outside_requests(tab):
    found = []
    tab.on(
        "request", lambda each: each.url.startswith(("http://127.0.0.1:", "blob:", "data:")) or found.append(each.url)
    )
    return found


def test_in_the_app(tmp_path):
    with browser.app(tmp_path) as address, browser.page() as tab:
        outside = outside_requests(tab)
        tab.goto(address.partition("?")[0])
        assert "/login" in tab.url
        tab.goto(address)
        work(tab, tmp_path)
        expect(tab.get_by_text("from loopcalc import")).to_have_count(0)
        assert outside == []


def test_the_app_asks_before_unsaved_changes_are_lost(tmp_path):
    def answer(dialog):
        asked.append(dialog.type)
        dialog.accept() if len(asked) > 1 else dialog.dismiss()

    asked = []
    with browser.app(tmp_path) as address, browser.page() as tab:
        tab.on("dialog", answer)
        tab.goto(address)
        volume, handle = tab.locator(".lc-monthly_volume input"), tab.locator(".lc-monthly_volume .noUi-handle")
        handle.press("ArrowLeft")
        expect(tab.locator(".lc-workbook")).to_contain_text("unsaved changes")
        tab.evaluate("setTimeout(() => location.reload())")
        tab.wait_for_timeout(1500)
        # The user stays, and the workbook still answers.
        handle.press("ArrowLeft")
        expect(volume).to_have_value("2500")
        assert asked == ["beforeunload"]
        tab.reload()
        expect(volume).to_have_value("3000")
        assert (len(asked), (tmp_path / ".app.log").read_text().count("Kernel shutdown")) == (2, 1)


def test_in_jupyterlab_with_its_sidebar_open(tmp_path):
    with browser.lab(tmp_path) as address, browser.page() as tab:
        browser.run_all(tab, address("workbook"))
        expect(tab.locator("#filebrowser")).to_be_visible()
        work(tab, tmp_path)

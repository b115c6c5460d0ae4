"""From a key press on a slider to the decoded picture, in the workbook in JupyterLab in headless Chromium."""

import tempfile
from pathlib import Path
from statistics import median

import nbformat

import loopcalc
from benchmarks import browser, inputs
from benchmarks.logs import write_plain_log

# For each tab, a slider that changes its first picture: on guesses, and on a log.
SLIDERS = {
    "All tasks": ("monthly_volume", "monthly_volume"),
    "Gates": ("monthly_volume", "monthly_volume"),
    "Forecast": ("generation_p95_ms", "max_attempts"),
    "Exits": ("pass_rates", "stall_rate"),
    "Judge": ("pass_rates", "max_attempts"),
    "What matters": ("generation_cost_usd", "max_attempts"),
    "Advice": ("pass_rates", "max_attempts"),
    "Ways out": ("admit_share", "max_attempts"),
    "Budget": ("budget", "budget"),
    "Designs": ("pass_rates", "max_attempts"),
}
KEYS = {"max_attempts": ("ArrowRight", "ArrowLeft"), "stall_rate": ("PageUp", "PageDown")}
MOVE = """async ([output, handle, key]) => {
    const source = () => (output.querySelector('img')?.src ?? '') + (output.querySelector('table')?.textContent ?? '');
    const before = source(), start = performance.now();
    handle.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}));
    let watcher;
    await new Promise((done, failed) => {
        watcher = new MutationObserver(() => source() && source() != before && done());
        watcher.observe(output, {subtree: true, childList: true, attributes: true});
        setTimeout(() => failed(new Error('the picture did not change')), 15000);
    });
    watcher.disconnect();
    await output.querySelector('img')?.decode();
    return (performance.now() - start) / 1000;
}"""


def doing_nothing():
    """A slider that only swaps two ready pictures: what Jupyter and the browser take by themselves."""
    import ipywidgets

    from loopcalc import panels

    panel = panels.exits(inputs.tasks(2, 3, 0))
    pictures = []
    for panel.lists[0].index in (1, 0):
        pictures.append(panel.screen.shown[1])
    slider, image = ipywidgets.IntSlider(50).add_class("lc-nothing"), ipywidgets.Image(value=pictures[0])
    slider.observe(lambda change: setattr(image, "value", pictures[change["new"] % 2]), "value")
    return ipywidgets.VBox([slider, image])


def _seconds(tab, cell, column):
    """At five positions, which is more than any cache of the engine holds."""
    output = tab.locator(".jp-CodeCell").nth(cell).locator(".jp-Cell-outputArea")
    output.scroll_into_view_if_needed()
    handle = output.locator(f".lc-{column} .noUi-handle")
    # Steps are large enough to move a pixel.
    forth, back = KEYS.get(column, ("PageDown", "PageUp"))
    seconds = []
    for _ in range(5):
        seconds.append(tab.evaluate(MOVE, [output.element_handle(), handle.element_handle(), forth]))
        _settle(tab)
    for _ in range(5):
        handle.press(back)
    _settle(tab)
    return seconds


def _settle(tab):
    tab.wait_for_timeout(60)
    idle = "jupyterapp.shell.currentWidget.sessionContext.session.kernel.status == 'idle'"
    # The kernel counts as idle while it works out the part that waited.
    tab.wait_for_function(f"{idle} && !document.querySelector('.lc-waiting')", timeout=600_000)
    # The browser has yet to paint that part.
    tab.wait_for_timeout(120)


def run(seed, only=None):
    sizes = {"5 tasks, cap 3": (5, 3, 0), "1,000 tasks, cap 3": (1000, 3, 0), "5 tasks, cap 50": (5, 50, 0)}
    sizes |= {"1,000 rows": (1, 3, 1000), "2,000,000 rows": (1, 3, 2_000_000)}
    sizes = {name: sizes[name] for name in only or sizes}
    with tempfile.TemporaryDirectory() as folder:
        notebooks = Path(folder, "notebooks")
        with browser.lab(folder) as address, browser.page() as tab:
            for number, (size, (count, cap, rows)) in enumerate(sizes.items()):
                tasks = inputs.tasks(count, cap, seed)
                loopcalc.write_tasks(tasks, notebooks / f"{number}.csv")
                if rows:
                    write_plain_log(notebooks / "log.parquet", rows, 1, seed)
                log, budget = "log.parquet" if rows else None, sum(task.monthly_budget_usd for task in tasks) / 8
                cells = [
                    f"import sys; sys.path.append({str(Path(__file__).parent.parent)!r})\n"
                    "from benchmarks.sliders import doing_nothing; doing_nothing()",
                    f"from loopcalc import panels; panels.workbook('{number}.csv', {log!r}, budget={budget})",
                ]
                book = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
                book.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
                nbformat.write(book, notebooks / f"{number}.ipynb")
                browser.run_all(tab, address(number), sliders=2)
                for title, columns in SLIDERS.items():
                    tab.get_by_role("button", name=title, exact=True).click()
                    _settle(tab)
                    tab.wait_for_timeout(1000)
                    # In turns, so that a slow spell of the machine falls on both.
                    ours, theirs = [], []
                    for _ in range(3):
                        ours += _seconds(tab, 1, columns[bool(rows)])
                        theirs += _seconds(tab, 0, "nothing")
                    yield f"{title}, {size}", median(ours), median(theirs), "a slider that does no work"
                tab.evaluate("jupyterapp.commands.execute('docmanager:save')")
                tab.evaluate("jupyterapp.serviceManager.sessions.shutdownAll?.()")

"""From a key press on a slider to the decoded picture, in JupyterLab in headless Chromium."""

import statistics
import tempfile
from pathlib import Path

import nbformat

import loopcalc
from benchmarks import browser, inputs
from benchmarks.logs import write_plain_log

# For each panel, a slider that changes its first picture: on guesses, and on a log.
SLIDERS = {
    "gates": ("monthly_volume", "monthly_volume"),
    "forecast": ("generation_p95_ms", "max_attempts"),
    "exits": ("pass_rates", "stall_rate"),
    "judge": ("pass_rates", "max_attempts"),
    "sensitivity": ("pass_rates", "max_attempts"),
    "policy": ("pass_rates", "max_attempts"),
    "rescues": ("admit_share", "max_attempts"),
    "compare": ("pass_rates", "max_attempts"),
    "Budget": ("budget", "budget"),
}
MOVES = 11
MOVE = """async ([output, handle, key]) => {
    const source = () => output.querySelector('img')?.src, before = source(), start = performance.now();
    handle.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}));
    await new Promise((done, failed) => {
        new MutationObserver(() => source() && source() != before && done())
            .observe(output, {subtree: true, childList: true, attributes: true});
        setTimeout(() => failed(new Error('the picture did not change')), 15000);
    });
    await output.querySelector('img').decode();
    return (performance.now() - start) / 1000;
}"""


def under_interact(panel, column):
    """The same blocks from the same functions, with each picture drawn afresh by pyplot under ``interact``."""
    import ipywidgets
    import matplotlib.pyplot as plt
    from IPython.display import HTML, display

    from loopcalc.display.canvas import HEIGHT_PX, WIDTH_PX
    from loopcalc.display.html import markup, stretches
    from loopcalc.panels.widgets import Below

    class Redrawn:
        def show(self, blocks):
            for run, picture in stretches(
                each for block in blocks for each in (block.blocks if isinstance(block, Below) else [block])
            ):
                display(HTML(markup(run)))
                if picture:
                    _, axes = plt.subplots(figsize=(WIDTH_PX / 100, HEIGHT_PX / 100), dpi=100)
                    picture.draw(axes, picture.data).apply(axes)
                    plt.show()

    control = panel.controls[column]
    panel.screen, panel.controls = Redrawn(), {"budget": control} if column == "budget" else {}
    slider = ipywidgets.IntSlider(control.slider.value, max=control.slider.max).add_class(f"lc-{column}")
    ipywidgets.interact(lambda at: control.moved(control.stops[at]), at=slider)


def doing_nothing():
    """A slider that only swaps two ready pictures: what Jupyter and the browser take by themselves."""
    import ipywidgets

    from loopcalc import panels

    panel = panels.exits(inputs.tasks(2, 3, 0))
    pictures = []
    for panel.chosen.index in (1, 0):
        pictures.append(panel.screen.widget.children[1].value)
    slider, image = ipywidgets.IntSlider(50).add_class("lc-nothing"), ipywidgets.Image(value=pictures[0])
    slider.observe(lambda change: setattr(image, "value", pictures[change["new"] % 2]), "value")
    return ipywidgets.VBox([slider, image])


def _seconds(tab, cell, column, keys=("PageDown", "PageUp")):
    output = tab.locator(".jp-CodeCell").nth(cell).locator(".jp-Cell-outputArea")
    output.locator("img").first.scroll_into_view_if_needed(timeout=300_000)
    handles = [output.element_handle(), output.locator(f".lc-{column} .noUi-handle").element_handle()]
    # Steps are large enough to move a pixel. Every move works its figures out afresh.
    keys = {"max_attempts": ("ArrowLeft", "ArrowRight"), "stall_rate": ("PageUp", "PageDown")}.get(column, keys)
    seconds = []
    for move in range(MOVES):
        seconds.append(tab.evaluate(MOVE, [*handles, keys[move % 2]]))
        tab.wait_for_timeout(250)
        tab.wait_for_function("jupyterapp.shell.currentWidget.sessionContext.session.kernel.status == 'idle'")
    return statistics.median(seconds)


def run(seed):
    sizes = {"5 tasks, cap 3": (5, 3, 0), "1,000 tasks, cap 3": (1000, 3, 0), "5 tasks, cap 50": (5, 50, 0)}
    sizes |= {"1,000 rows": (1, 3, 1000), "2,000,000 rows": (1, 3, 2_000_000)}
    with tempfile.TemporaryDirectory() as folder:
        notebooks = Path(folder, "notebooks")
        notebooks.mkdir()
        with browser.lab(folder) as address, browser.page() as tab:
            for number, (size, (count, cap, rows)) in enumerate(sizes.items()):
                tasks = inputs.tasks(count, cap, seed)
                loopcalc.write_tasks(tasks, notebooks / f"{number}.csv")
                if rows:
                    write_plain_log(notebooks / "log.parquet", rows, 1, seed)
                cells = [
                    f"import sys; sys.path.append({str(Path(__file__).parent.parent)!r})\n"
                    "import loopcalc; from loopcalc import panels; from benchmarks.sliders import *\n"
                    f"given = '{number}.csv', {rows} and loopcalc.read_log('log.parquet') or None"
                ]
                for name, columns in SLIDERS.items():
                    budget = f", budget={sum(task.monthly_budget_usd for task in tasks) / 8}" * (name == "Budget")
                    panel = f"panels.{name}(*given{budget})"
                    cells += [panel, f"under_interact({panel}, {columns[bool(rows)]!r})"]
                cells.append("doing_nothing()")
                book = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
                book.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
                nbformat.write(book, notebooks / f"{number}.ipynb")
                browser.run_all(tab, address(number))
                tab.locator(".jp-CodeCell").nth(len(cells) - 1).locator("img").first.wait_for(timeout=600_000)
                for at, (name, columns) in enumerate(SLIDERS.items()):
                    keys = ("Home", "End") if name in ("compare", "rescues") else ("PageDown", "PageUp")
                    ours, theirs = (_seconds(tab, 2 * at + cell, columns[bool(rows)], keys) for cell in (1, 2))
                    yield f"{name}, {size}", ours, theirs, "the same under interact"
                if not number:
                    yield "no work at all", _seconds(tab, len(cells) - 1, "nothing"), theirs, "the row above's"
                tab.evaluate("jupyterapp.commands.execute('docmanager:save')")
                tab.evaluate("jupyterapp.serviceManager.sessions.shutdownAll?.()")

"""What the notebooks call besides ``loopcalc`` itself: their parameters, and a way to show a result."""

import ast
import glob
from base64 import b64encode
from pathlib import Path
from typing import Any

from IPython.display import display

from loopcalc import api
from loopcalc.display.canvas import Canvas
from loopcalc.display.frame import PHONE_PX, WIDTH_PX
from loopcalc.display.html import STYLE, markup, stretches
from loopcalc.display.pages import page
from loopcalc.display.pages.report import section
from loopcalc.display.terminal import as_text
from loopcalc.errors import InputError, did_you_mean
from loopcalc.reporting.figures import Report
from loopcalc.reporting.files import FILE_PARAMETERS, PARAMETERS
from loopcalc.results import Result

INJECTED = "# Parameters\n"


def _assigned(cells: list[str]) -> list[str]:
    trees = (ast.parse(cell) for cell in cells)
    return [
        node.id
        for tree in trees
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]


def located(value: Any) -> Any:
    """A path is looked for here, then one folder up, where ``data/`` stands beside ``notebooks/``."""
    if isinstance(value, list):
        return [located(each) for each in value]
    if isinstance(value, str) and not Path(value).exists() and not glob.glob(value):  # noqa: PTH207
        above = str(Path("..", value))
        return above if Path(above).exists() or glob.glob(above) else value  # noqa: PTH207
    return value


def parameters(namespace: dict[str, Any]) -> dict[str, Any]:
    """The notebook's parameters, as keyword arguments. Pass ``globals()``.

    papermill only warns of a parameter that the notebook does not have, and runs the default. Here it is an error.
    """
    history = namespace.get("In", [])
    for at, cell in enumerate(history):
        if cell.startswith(INJECTED):
            declared = _assigned(history[:at])
            unknown = [name for name in _assigned([cell]) if name not in declared and namespace.get(name) is not None]
            if unknown:
                raise InputError(
                    *(f"The notebook has no parameter named {name}.{did_you_mean(name, declared)}" for name in unknown)
                )
    given = {name: namespace[name] for name in PARAMETERS if namespace.get(name) not in (None, "")}
    return {name: located(value) if name in FILE_PARAMETERS else value for name, value in given.items()}


def inputs(namespace: dict[str, Any]) -> dict[str, Any]:
    """As ``parameters``, with the log read once for all the cells that use it."""
    given = parameters(namespace)
    mapping = given.pop("mapping", None)
    if "log" in given:
        given["log"] = api.read_log(given["log"], mapping=mapping, prices=given.get("prices"))
    return given


def show(result: Result, name: str = "summary") -> None:
    """Show a result as tables and pictures, from anywhere in a cell. As a cell's last line it needs no help.

    Parameters
    ----------
    result, name
        Any result and, for a report, the name of a section.

    Examples
    --------
    >>> loopcalc.notebook.show(loopcalc.plan("data/tasks.csv")[3])  # doctest: +ELLIPSIS
    {...nightly summaries...
    """
    for blocks, picture in stretches(section(result, name) if isinstance(result, Report) else page(result)):
        display({"text/html": STYLE + markup(blocks), "text/plain": as_text(blocks)}, raw=True)
        if picture:
            bundle = {"image/png": Canvas(sharpness=2).png(picture), "text/plain": picture.takeaway}
            about: dict[str, Any] = {"width": WIDTH_PX}
            if isinstance(result, Report):
                about["phone"] = b64encode(Canvas(2, PHONE_PX).png(picture)).decode()
            display(bundle, metadata={"image/png": about}, raw=True)

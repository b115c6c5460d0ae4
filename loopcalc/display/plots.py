"""Each function draws one finished result on the axes that it is given, and returns their frame."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.lines import Line2D
lazy from matplotlib.patches import PathPatch
lazy from matplotlib.path import Path

from loopcalc import formatting
from loopcalc.display.frame import FILLS, LINES, Axis, Frame, roomy
from loopcalc.planning.compare import Design
from loopcalc.planning.forecast import Forecast
from loopcalc.planning.plan import TaskPlan
from loopcalc.planning.sensitivity import GATE_BILL, Tornado
from loopcalc.planning.shared_budget import Portfolio
from loopcalc.planning.verdict import Region
from loopcalc.reporting.month import Month

MAX_SWINGS = 8


def _short(value: float) -> str:
    size = abs(value)
    if size >= 1e4:
        return f"{value / 1e6:g}M" if size >= 1e6 else f"{value / 1e3:g}k"
    return np.format_float_positional(value, 6, fractional=False, trim="-") if size < 1e-3 else f"{value:,g}"


def _dollars(value: float) -> str:
    return f"${_short(value)}".replace("$-", "-$")


def _time_axis(label: str, most_ms: float) -> tuple[Axis, float]:
    unit, size = ("h", 3_600_000) if most_ms > 7_200_000 else ("min", 60_000) if most_ms > 300_000 else ("s", 1000)
    return Axis(f"{label} ({unit})", 0, roomy(most_ms / size), _short), size


def _boxes(axes: Axes, fill: str, boxes: Sequence[tuple[float, float, float, float]]) -> None:
    """Boxes from left, right, bottom and top, as one shape: far quicker than a bar for each."""
    corners = [[(x0, y0), (x1, y0), (x1, y1), (x0, y1)] for x0, x1, y0, y1 in boxes if x0 != x1 and y0 != y1]
    if corners:
        axes.add_artist(PathPatch(Path.make_compound_path_from_polys(np.array(corners)), **FILLS[fill]))


def _line(axes: Axes, style: str, xs: Sequence[float], ys: Sequence[float]) -> None:
    if len(xs):
        axes.add_artist(Line2D(xs, ys, **LINES[style]))


def _stacked(axes: Axes, layers: Sequence[tuple[str, str, Sequence[float]]], x: str, y: Axis) -> Frame:
    below = np.zeros(len(layers[0][2]))
    for _, fill, heights in layers:
        _boxes(
            axes,
            fill,
            [(at + 0.65, at + 1.35, below[at], below[at] + height) for at, height in enumerate(heights)],
        )
        below += heights
    return Frame(
        Axis(x, 0.4, len(below) + 0.6, formatting.count, whole=True),
        y,
        tuple((name, fill) for name, fill, _ in layers),
    )


def region(axes: Axes, found: Region) -> Frame:
    low = 10.0 ** (math.floor(math.log10(max(found.sheet_volume, 10))) - 1)
    low, high = (
        min(low, 10.0 ** math.floor(math.log10(max(found.volume, 1)))),
        max(low * 1e3, 10.0 ** math.ceil(math.log10(found.volume + 1))),
    )
    fills = {None: "open", "cost": "shut", "latency": "late"}
    boxes: dict[str, list[tuple[float, float, float, float]]] = {}
    for cap, (gate, most) in enumerate(zip(found.stopped_by, found.max_volume, strict=True), 1):
        edge = high if gate else min(max(most, low), high)
        boxes.setdefault(fills.get(gate, "barred"), []).append((cap - 0.5, cap + 0.5, low, edge))
        boxes.setdefault("shut", []).append((cap - 0.5, cap + 0.5, edge, high))
    for fill, each in boxes.items():
        _boxes(axes, fill, each)
    _line(axes, "today", [found.cap], [max(found.volume, low)])
    barred = next((gate for gate in found.stopped_by if gate not in fills), None)
    legend = (
        ((f"fails {barred}", "barred"),)
        if barred
        else (("passes", "open"), ("fails cost", "shut"), ("fails latency", "late"))
    )
    x = Axis("cap (attempts)", 0.5, len(found.stopped_by) + 0.5, formatting.count, whole=True)
    return Frame(x, Axis("volume (items a month)", low, high, _short, log=True), (*legend, ("this task", "today")))


def wait(axes: Axes, forecast: Forecast) -> Frame:
    waits, shares = forecast.wait_curve()
    limits = [("limit", forecast.inputs.tolerated_latency_ms), ("guide", forecast.max_latency_ms)]
    near = [ms for _, ms in limits if ms is not None and ms < 3 * waits[-1]]
    x, size = _time_axis("wait", max([waits[-1], *near]))
    _line(axes, "main", [*waits / size, x.high], [*shares, 1.0 if waits[-1] < x.high * size else shares[-1]])
    for style, ms in limits:
        _line(axes, style, [] if ms is None else [ms / size] * 2, [] if ms is None else [0, 1.04])
    _line(axes, "today", [(forecast.latency_ms.p95 or 0) / size], [0.95])
    shown = [
        (name, style)
        for name, (style, ms) in zip(("tolerated", "ceiling"), limits, strict=True)
        if ms is not None and ms <= x.high * size
    ]
    return Frame(x, Axis("runs finished", 0, 1.04, formatting.percent), (("p95", "today"), *shown))


def exits(axes: Axes, forecast: Forecast) -> Frame:
    fills = {"quality": "good", "no_progress": "other", "cap": "bad", "time_budget": "more"}
    layers = [(name, fill, [each.exits[name] or 0 for each in forecast.attempts]) for name, fill in fills.items()]
    return _stacked(axes, layers, "attempt in which the run ends", Axis("share of runs", 0, 1, formatting.percent))


def passes(axes: Axes, forecast: Forecast) -> Frame:
    attempts = forecast.attempts
    layers = [("passed", "plain", [each.passed or 0 for each in attempts])]
    if forecast.correct_rate is not None:
        layers = [
            ("passed and right", "good", [(each.passed or 0) - (each.wrong_accepted or 0) for each in attempts]),
            ("passed but wrong", "bad", [each.wrong_accepted or 0 for each in attempts]),
        ]
    return _stacked(axes, layers, "attempt", Axis("share of runs", 0, 1, formatting.percent))


def designs(axes: Axes, found: Sequence[Design]) -> Frame:
    done = [design.confirmed_share or 0 for design in found]
    rest = [0 if design.confirmed_share is None else 1 - design.confirmed_share for design in found]
    layers = [("confirmed done", "good", done), ("not confirmed", "bad", rest)]
    return _stacked(axes, layers, "design, numbered as in the table", Axis("share of items", 0, 1, formatting.percent))


def tornado(axes: Axes, found: Tornado) -> Frame:
    centre, moved = found.today or 0, found.bars[:MAX_SWINGS]
    for end, fill in enumerate(("good", "bad")):
        _boxes(
            axes,
            fill,
            [
                (0, ends[end] / centre - 1, at - 0.38 + 0.38 * end, at + 0.38 * end)
                for at, (_, ends) in enumerate(moved)
            ],
        )
    _line(axes, "guide", [0, 0], [-1, len(moved)])
    reach = roomy(max((abs(end / centre - 1) for _, ends in moved for end in ends), default=0.1))
    label = f"change in the {'monthly bill' if found.figure == GATE_BILL else 'wait'} ({found.basis} basis)"
    names = Axis("", max(len(moved), 1) - 0.4, -0.6, tuple(name for name, _ in moved))
    return Frame(
        Axis(label, -reach, reach, formatting.percent),
        names,
        (("input lower", "good"), ("input higher", "bad")),
        left=0.35,
    )


def frontier(axes: Axes, found: tuple[TaskPlan, str]) -> Frame:
    plan, figure = found
    marked = {"today": [plan.today], "chosen": [plan.chosen]}
    groups = {"dots": plan.others, "main": plan.frontier if figure == "cost_per_run_usd" else (), **marked}
    points = {
        style: [(getattr(each, figure) or 0, each.quality) for each in group if each] for style, group in groups.items()
    }
    xs, ys = zip(*(point for group in points.values() for point in group), strict=True)
    x, size = (
        _time_axis("p95 wait", max(xs))
        if figure == "latency_p95_ms"
        else (Axis("cost of a run (USD)", 0, roomy(max(xs)), _dollars), 1)
    )
    if figure == "cost_per_run_usd" and 0 < 10 * min(xs) < max(xs):
        x = Axis(x.label, 10 ** math.floor(math.log10(min(xs))), 10 ** math.ceil(math.log10(max(xs))), _dollars, True)
    for style, group in points.items():
        _line(axes, style, [point[0] / size for point in group], [point[1] for point in group])
    y = Axis(
        f"{plan.quality} results",
        max(math.floor(min(ys) * 10 - 0.2), 0) / 10,
        min(math.ceil(max(ys) * 10 + 0.2), 10.2) / 10,
        formatting.percent,
    )
    names = {
        "dots": "one model" if plan.one_model_loops else "each cap",
        "main": "best within limits",
        "today": "today",
        "chosen": "recommended",
    }
    return Frame(x, y, tuple((name, style) for style, name in names.items() if len(points[style]) > (style == "main")))


def budget(axes: Axes, portfolio: Portfolio) -> Frame:
    budgets, results = zip(*portfolio.curve, strict=True)
    # The curve is flat only past the budget that is enough; short of that, the axis ends with it.
    whole = budgets[-1] >= portfolio.enough_usd * (1 - 1e-9)
    right = roomy(max(budgets[-1], portfolio.budget_usd)) if whole else budgets[-1] or 1
    x, y = (
        Axis("budget (USD a month)", 0, right, _dollars),
        Axis("worth of the results (USD)", 0, roomy(results[-1]), _dollars),
    )
    _line(axes, "main", [*budgets, right], [*results, results[-1]])
    _line(axes, "limit", [portfolio.cut_budget_usd] * 2, [0, y.high])
    _line(axes, "chosen", [portfolio.budget_usd], [portfolio.results])
    return Frame(x, y, (("best plan at each budget", "main"), ("this budget", "chosen"), ("after a 20% cut", "limit")))


def waterfall(axes: Axes, found: tuple[float, dict[str, float], float]) -> Frame:
    """From the plan, through each named cause, to the actual."""
    planned, causes, actual = found
    levels = np.cumsum([planned, *causes.values()])
    steps = [(0.0, planned), *pairwise(levels), (0.0, actual)]
    labels = [formatting.cents(planned), *map(formatting.signed, causes.values()), formatting.cents(actual)]
    for at, ((start, end), label) in enumerate(zip(steps, labels, strict=True)):
        fill = "plain" if at in (0, len(steps) - 1) else "bad" if end > start else "good"
        _boxes(axes, fill, [(start, end, at - 0.36, at + 0.36)])
        if at:
            _line(axes, "guide", [levels[at - 1]] * 2, [at - 0.64, at - 0.36])
        axes.annotate(label, (max(start, end), at), (4, 0), textcoords="offset points", va="center", parse_math=False)
    x = Axis("USD", min(levels.min(), 0), max(levels.max(), actual) * 1.35 or 1, _dollars)
    y = Axis("", len(steps) - 0.4, -0.6, ("plan", *causes, "actual"))
    return Frame(x, y, (("added", "bad"), ("saved", "good")), left=0.2)


def _month(month: Month, most: float, legend: Sequence[tuple[str, str]]) -> Frame:
    days = Axis(f"day of {month.month}", 0, month.days + 0.5, formatting.count, whole=True)
    return Frame(days, Axis("USD", 0, most * 1.1 or 1, _dollars), tuple(legend))


def running(axes: Axes, month: Month) -> Frame:
    days, limit = range(month.first_day, month.last_day + 1), month.total.monthly_budget_usd
    projected = month.total.projected_cost_usd or 0
    _line(axes, "main", [days[0] - 1, *days], [0, *(month.running_usd[day - 1] for day in days)])
    legend = [("spent so far", "main")]
    if limit is not None:
        _line(axes, "limit", [0, month.days], [limit, limit])
        legend.append(("budget", "limit"))
    if month.part_month or month.missing_days:
        _line(axes, "today", [month.days], [projected])
        legend.append(("projected month", "today"))
    return _month(month, max(projected, limit or 0), legend)


def daily(axes: Axes, month: Month) -> Frame:
    spent, limit = [usd or 0 for usd in month.daily_usd], month.daily_budget_usd
    _boxes(axes, "good", [(day - 0.38, day + 0.38, 0, usd) for day, usd in enumerate(spent, 1)])
    _line(axes, "limit", [0, month.days + 1] * (limit is not None), [limit or 0] * 2 * (limit is not None))
    return _month(
        month,
        max(*spent, limit or 0),
        [("spent that day", "good"), *[("a day's share of the budget", "limit")] * (limit is not None)],
    )

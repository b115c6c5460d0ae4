"""What the logs and the labels say."""

from collections.abc import Sequence

from loopcalc.display.blocks import Bar, Block, Bullets, Cell, Columns, Grid, Heading, Mark, Text, grid, notes
from loopcalc.display.pages.outlook import span
from loopcalc.formatting import UNKNOWN, count, listed, ms, number, percent, percents, points, some, usd
from loopcalc.logs.audit import TaskAudit
from loopcalc.logs.backtest import WAYS, Backtest, LoopRecord
from loopcalc.logs.log import Accounting, Totals
from loopcalc.logs.observe import Observation, ObservedTask
from loopcalc.planning.judge import Judgement

MAX_RATES = 8
SKILL = {True: Mark("pass", "yes"), False: Mark("fail", "no"), None: Mark("unknown", "cannot tell")}


def _cost(totals: Totals) -> str:
    return ("at least " if totals.unpriced_calls and totals.cost_usd is not None else "") + usd(totals.cost_usd)


def _runs(each: ObservedTask) -> str:
    return count(each.runs) + (f" ({each.unfinished_runs:,} unfinished)" if each.unfinished_runs else "")


def _passed(each: ObservedTask) -> str:
    ends = each.pass_rate_bounds
    return percent(each.pass_rate) + (f" ({percent(ends['low'])} to {percent(ends['high'])})" if ends else "")


def _right(each: ObservedTask) -> str:
    out_of = f" ({each.correct_runs:,} of {each.checked_runs:,} checked)" if each.checked_runs else ""
    return percent(each.final_correct_rate) + out_of


def _passes(each: ObservedTask) -> str:
    rates = [f"{passed}/{judged}" for passed, judged in zip(each.passes, each.verdicts, strict=True)]
    return listed(rates, MAX_RATES) if each.pass_rates else "no verdicts"


def _with_interval(each: Judgement, name: str) -> Cell:
    value, write = getattr(each, name), number if name == "kappa" else percent
    return UNKNOWN if value is None else Bar(f"{write(value)} ({span(each.intervals[name], write)})", max(value, 0), 1)


RUNS: Columns[ObservedTask] = {
    "task": lambda each: each.task,
    ">runs": _runs,
    ">attempts a run": lambda each: number(each.mean_attempts),
    ">passed": _passed,
    ">last answer right": _right,
    ">cost": _cost,
    ">a run": lambda each: usd(each.cost_per_run_usd),
    ">wait p50": lambda each: ms(each.latency_ms.p50),
    ">wait p95": lambda each: ms(each.latency_ms.p95),
}
ATTEMPTS: Columns[ObservedTask] = {
    "task": lambda each: each.task,
    "passes by attempt": _passes,
    ">quality": lambda each: percents(each.exits or {}).get("quality", UNKNOWN),
    ">no_progress": lambda each: percents(each.exits or {}).get("no_progress", UNKNOWN),
    ">cap": lambda each: percents(each.exits or {}).get("cap", UNKNOWN),
    ">time_budget": lambda each: percents(each.exits or {}).get("time_budget", UNKNOWN),
    ">tokens in": lambda each: count(each.input_tokens),
    ">tokens out": lambda each: count(each.output_tokens),
}
JUDGEMENTS: Columns[Judgement] = {
    "task": lambda each: each.task or "all labels",
    "evaluability gate": lambda each: Mark(each.verdict, each.verdict),
    ">labels": lambda each: count(each.labels),
    "agreement": lambda each: _with_interval(each, "agreement"),
    "kappa": lambda each: _with_interval(each, "kappa"),
    "bad answers passed": lambda each: _with_interval(each, "false_pass_rate"),
    "good answers failed": lambda each: _with_interval(each, "false_fail_rate"),
    "better than chance": lambda each: SKILL[each.better_than_chance],
}
RECORDS: Columns[LoopRecord] = {
    "loop": lambda each: each.task,
    ">runs": lambda each: count(each.runs),
    ">cap": lambda each: count(each.max_attempts),
    ">happened": lambda each: percent(each.pass_rate),
    ">from two attempts": lambda each: percent(each.from_two_attempts),
    ">the same, not fitted again": lambda each: percent(each.as_shipped),
    ">from one": lambda each: percent(each.from_one_attempt),
    ">independent retries": lambda each: percent(each.independent),
}


def rows_read(found: Accounting) -> list[str]:
    summary = (
        f"{some(found.read, 'row')} read: {found.used:,} used, {found.duplicated:,} duplicated, "
        f"{found.skipped:,} with no call or verdict. Of those used, {found.outside_loop:,} are outside any loop, "
        f"{found.unfinished:,} never ended and {found.unpriced:,} unpriced."
    )
    return [summary, *(f"{each.rows:,} {each.kind.replace('_', ' ')}: {each.why}" for each in found.reasons)]


def observation(found: Observation) -> list[Block]:
    totals = found.totals
    unpriced = f", {totals.unpriced_calls:,} of them without a price" if totals.unpriced_calls else ""
    tokens = f"{count(totals.input_tokens)} in, {count(totals.output_tokens)} out"
    outside = [
        [name or "(no name)", count(each.calls), count(each.input_tokens), count(each.output_tokens), _cost(each)]
        for name, each in found.outside
    ]
    return [
        Text(f"{some(totals.calls, 'model call')}{unpriced}. Tokens: {tokens}. Cost: {_cost(totals)}.", "lead"),
        Bullets(found.warnings, "alert"),
        grid(found.tasks, RUNS),
        grid(found.tasks, ATTEMPTS),
        Grid(["outside any loop", ">calls", ">tokens in", ">tokens out", ">cost"], outside),
        Bullets([*rows_read(found.accounting), *found.assumptions], "note"),
    ]


def judgements(found: Sequence[Judgement]) -> list[Block]:
    def remarks(each: Judgement) -> list[str]:
        among = each.agreement_among_all
        together = [] if among is None else [f"All raters together agree {percent(among)} of the time."]
        return [f"Compared: {listed(each.raters)}. In brackets are 90% intervals.", *together, *each.notes]

    answers = [f"{each.task}: {each.answer}" if each.task else each.answer for each in found]
    return [
        Bullets(answers, "lead"),
        grid(found, JUDGEMENTS),
        notes((each.task or "all labels", remarks(each)) for each in found),
    ]


def audits(found: Sequence[TaskAudit]) -> list[Block]:
    def not_run(each: TaskAudit) -> list[str]:
        return [f"{one.kind} was not run: it needs {one.needs}." for one in each.findings if one.count is None] + list(
            each.warnings
        )

    hits = [(each.task, finding) for each in found for finding in each.findings if finding.count]
    rows = [[task, hit.kind, count(hit.count), usd(hit.cost_usd), ", ".join(hit.examples)] for task, hit in hits]
    ran = sum(finding.count is not None for each in found for finding in each.findings)
    return [
        Text(f"{some(ran, 'check')} could run, with {some(len(hits), 'finding')}.", "lead"),
        Grid(["task", "finding", ">count", ">money", "examples"], rows),
        Bullets(list(dict.fromkeys(f"{hit.kind}: {hit.what} {hit.fix}" for _, hit in hits))),
        notes((each.task, not_run(each)) for each in found),
    ]


def backtest(found: Backtest) -> list[Block]:
    names = {"pass_rate": "pass rate", "cost_per_run_usd": "cost of a run", "latency_p95_ms": "p95 wait"}
    held = []
    for figure, each in found.held_out.items():
        write = points if figure == "pass_rate" else percent
        errors = ["" if error is None else write(error) for error in (each.forecast, each.independent, each.ceiling)]
        held += [[names[figure], *errors, percent(each.in_range)]] if any(errors) else []
    means = ["mean error", "", "", "", *(points(found.beyond_the_log[way]) for way in WAYS)]
    fitted = "fitted again without each loop" if found.refitted else "as shipped: the log has too few loops to fit"
    return [
        Heading("The pass rate at the full cap, from the first attempts alone"),
        grid(found, RECORDS, means),
        Text(f"For the first prediction, the share of items that never pass is {fitted}.", "note"),
        Heading("Half of the inputs, forecast from the other half"),
        Grid(["mean error in", ">forecast", ">independent retries", ">ceiling", ">inside the 90% range"], held),
        Text("" if held else "No loop has enough inputs to split."),
    ]

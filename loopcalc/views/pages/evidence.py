"""What the logs and the labels say."""

from collections.abc import Sequence

from loopcalc import words
from loopcalc.analysis.audit import TaskAudit
from loopcalc.analysis.backtest import Backtest
from loopcalc.analysis.judge import Judgement
from loopcalc.analysis.observe import Observation, Totals
from loopcalc.model.attempts import EXITS
from loopcalc.model.log import Accounting
from loopcalc.views.blocks import Bar, Block, Bullets, Cell, Grid, Heading, Mark, Text, notes
from loopcalc.views.pages.outlook import span
from loopcalc.words import UNKNOWN, count, ms, number, percent, usd

MOST_RATES = 8


def _cost(totals: Totals) -> str:
    return (
        f"at least {usd(totals.cost_usd)}"
        if totals.unpriced_calls and totals.cost_usd is not None
        else usd(totals.cost_usd)
    )


def rows_read(found: Accounting) -> list[str]:
    summary = (
        f"{words.some(found.read, 'row')} read: {found.used:,} used, {found.duplicated:,} duplicated, {found.skipped:,} with no call or verdict. "
        f"Of those used, {found.outside_loop:,} are outside any loop, {found.unfinished:,} unfinished and {found.unpriced:,} unpriced."
    )
    return [
        summary,
        *(f"{reason.rows:,} {reason.kind.replace('_', ' ')}: {reason.why}" for reason in found.reasons),
    ]


def observation(found: Observation) -> list[Block]:
    totals = found.totals
    unpriced = f"; {totals.unpriced_calls:,} of them have no price" if totals.unpriced_calls else ""
    runs = [
        [each.task, count(each.runs) + (f" ({each.unfinished_runs:,} unfinished)" if each.unfinished_runs else ""), number(each.mean_attempts),
         percent(each.pass_rate), percent(each.final_correct_rate), _cost(each), usd(each.cost_per_run_usd),
         *(ms(getattr(each.latency_ms, name, None)) for name in ("p50", "p95"))]
        for each in found.tasks
    ]  # fmt: skip
    attempts = [
        [each.task,
         ", ".join(f"{passed}/{judged}" for passed, judged in list(zip(each.passes, each.verdicts, strict=True))[:MOST_RATES]) + ", ..." * (len(each.passes) > MOST_RATES)
         if each.pass_rates else "no verdicts",
         *(percent((each.exits or {}).get(name)) for name in EXITS), count(each.input_tokens), count(each.output_tokens)]
        for each in found.tasks
    ]  # fmt: skip
    outside = [
        [
            name or "(no name)",
            count(each.calls),
            count(each.input_tokens),
            count(each.output_tokens),
            _cost(each),
        ]
        for name, each in found.outside
    ]
    return [
        Text(
            f"{words.some(totals.calls, 'model call')}{unpriced}. Tokens: {count(totals.input_tokens)} in, {count(totals.output_tokens)} out. Cost: {_cost(totals)}.",
            "lead",
        ),
        Grid(
            [
                "task",
                ">runs",
                ">attempts a run",
                ">passed",
                ">last answer right",
                ">cost",
                ">a run",
                ">wait p50",
                ">wait p95",
            ],
            runs,
        ),
        Grid(
            ["task", "passes by attempt", *(f">{name}" for name in EXITS), ">tokens in", ">tokens out"],
            attempts,
        ),
        Grid(["outside any loop", ">calls", ">tokens in", ">tokens out", ">cost"], outside),
        Bullets([*rows_read(found.accounting), *found.assumptions], "note"),
    ]


def judgements(found: Sequence[Judgement]) -> list[Block]:
    def figure(each: Judgement, name: str) -> Cell:
        value, write = getattr(each, name), number if name == "kappa" else percent
        return (
            UNKNOWN
            if value is None
            else Bar(f"{write(value)} ({span(each.intervals[name], write)})", max(value, 0), 1)
        )

    skill = {True: Mark("pass", "yes"), False: Mark("fail", "no"), None: Mark("unknown", "cannot tell")}
    figures = ("agreement", "kappa", "false_pass_rate", "false_fail_rate")
    rows = [
        [
            each.task or "all labels",
            count(each.labels),
            *(figure(each, name) for name in figures),
            skill[each.better_than_chance],
        ]
        for each in found
    ]

    def remarks(each: Judgement) -> list[str]:
        among = [f"All raters together agree {percent(each.agreement_among_all)} of the time."] * (
            each.agreement_among_all is not None
        )
        return [f"Compared: {words.listed(each.raters)}.", *among, *each.notes]

    return [
        Grid(
            [
                "task",
                ">labels",
                "agreement",
                "kappa",
                "bad answers passed",
                "good answers failed",
                "better than chance",
            ],
            rows,
        ),
        Text("In brackets: 90% intervals.", "note"),
        notes((each.task or "all labels", remarks(each)) for each in found),
    ]


def audits(found: Sequence[TaskAudit]) -> list[Block]:
    hits = [(each.task, finding) for each in found for finding in each.findings if finding.count]
    rows = [
        [task, finding.kind, count(finding.count), usd(finding.cost_usd), ", ".join(finding.examples)]
        for task, finding in hits
    ]
    fixes = {finding.kind: f"{finding.kind}: {finding.what} {finding.fix}" for _, finding in hits}
    skipped = [
        (
            each.task,
            [f"{one.kind} was not run: it needs {one.needs}." for one in each.findings if one.count is None],
        )
        for each in found
    ]
    ran = sum(finding.count is not None for each in found for finding in each.findings)
    return [
        Text(f"{len(hits):,} of the {words.some(ran, 'check')} that could run found something.", "lead"),
        Grid(["task", "finding", ">count", ">money", "examples"], rows),
        Bullets(list(fixes.values())),
        notes(skipped),
    ]


def backtest(found: Backtest) -> list[Block]:
    ways = ("from_two_attempts", "as_shipped", "from_one_attempt", "independent")
    rows = [
        [
            each.task,
            count(each.runs),
            count(each.max_attempts),
            percent(each.pass_rate),
            *(percent(getattr(each, way)) for way in ways),
        ]
        for each in found
    ]
    rows.append(["mean error", "", "", "", *(words.points(found.beyond_the_log[way]) for way in ways)])
    names = {
        "pass_rate": ("pass rate", words.points),
        "cost_per_run_usd": ("cost of a run", percent),
        "latency_p95_ms": ("p95 wait", percent),
    }
    held = [
        [
            names[figure][0],
            *(
                "" if error is None else names[figure][1](error)
                for error in (each.forecast, each.independent, each.ceiling)
            ),
            percent(each.in_range),
        ]
        for figure, each in found.held_out.items()
        if each.forecast is not None
    ]
    fitted = (
        "fitted again without each loop"
        if found.refitted
        else "as shipped, since the log has too few loops to fit them"
    )
    return [
        Heading("The pass rate at the full cap, from the first attempts alone"),
        Grid(
            [
                "loop",
                ">runs",
                ">cap",
                ">happened",
                ">from two attempts",
                ">the same, shipped constants",
                ">from one",
                ">independent retries",
            ],
            rows,
            total=True,
        ),
        Text(f"For the first prediction, the model's two constants are {fitted}.", "note"),
        Heading("Half of the inputs, forecast from the other half"),
        Grid(
            ["mean error in", ">forecast", ">independent retries", ">ceiling", ">inside the 90% range"], held
        )
        if held
        else Text("No loop has enough inputs to split."),
    ]

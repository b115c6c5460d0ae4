"""Which gate does each task fail?"""

from collections.abc import Callable, Sequence
from functools import partial

from loopcalc import formatting
from loopcalc.display import plots
from loopcalc.display.blocks import Bar, Block, Bullets, Cell, Grid, Heading, Mark, Picture, Text, notes
from loopcalc.notes import Kind
from loopcalc.planning.gates import Gate
from loopcalc.planning.verdict import Region, Verdict

STATUS = {"candidate": "pass", "rejected": "fail", "incomplete": "unknown"}
WRITE: dict[str, Callable[[float], str]] = {
    "evaluability": formatting.percent,
    "latency": formatting.ms,
    "cost": formatting.usd,
}
KEY = Text("Each gate shows its value / its limit. The limit of evaluability is a minimum.", "note")


def outcome(verdict: str, failed: Sequence[str]) -> Mark:
    return Mark(STATUS[verdict], f"rejected on {formatting.listed(failed)}" if failed else verdict)


def gate_cell(gate: Gate) -> Cell:
    word = {"pass": "", "fail": "FAIL ", "unknown": "unknown "}[gate.status]
    if gate.gate == "deterministic":
        return Mark(
            gate.status,
            word + {"pass": "needs a model", "fail": "code can do it", "unknown": ""}[gate.status],
        )
    if gate.value is None or gate.limit is None:
        return Mark(gate.status, word)
    both = (gate.value, gate.limit)
    write = partial(formatting.ms, beside=min(both)) if gate.gate == "latency" else WRITE[gate.gate]
    most = 1 if gate.gate == "evaluability" else max(gate.value, gate.limit) * 1.05
    return Bar(f"{word}{write(gate.value)} / {write(gate.limit)}", gate.value, most, gate.limit, gate.status)


def matrix(verdicts: Sequence[Verdict]) -> Grid:
    columns = ["task", "verdict", "deterministic", "evaluability", "latency", "cost a month", "basis"]
    return Grid(
        columns,
        [
            [each.task, Mark(STATUS[each.verdict], each.verdict), *map(gate_cell, each.gates), each.basis]
            for each in verdicts
        ],
    )


def _headroom(gate: Gate) -> str:
    if gate.headroom is None or gate.status == "unknown":
        return ""
    size = (formatting.points if gate.gate == "evaluability" else WRITE[gate.gate])(abs(gate.headroom))
    return f"; {size} {'to spare' if gate.headroom >= 0 else 'short' if gate.gate == 'evaluability' else 'over'}"


def reasons(verdict: Verdict) -> list[str]:
    lines = []
    for gate in verdict.gates:
        if gate.status != "pass" or gate.undecided or (verdict.verdict == "candidate" and gate.headroom is not None):
            more = [
                gate.flip and f"it {gate.flip}",
                gate.undecided,
                gate.way_out and f"usual way out: {gate.way_out}",
            ]
            sentences = [
                f"{gate.gate}: {gate.detail}{_headroom(gate)}",
                *(each[0].upper() + each[1:] for each in more if each),
            ]
            lines.append(". ".join(sentences) + ".")
    if reset := verdict.if_allowance_resets:
        lines.append(
            f"If each of {formatting.count(reset['runs'])} fresh runs reset the allowance, the ceilings would be "
            f"{formatting.usd(reset['max_monthly_cost_usd'])} a month and {formatting.ms(reset['max_latency_ms'])}."
        )
    return lines


def verdicts(found: Sequence[Verdict]) -> list[Block]:
    passed = sum(each.verdict == "candidate" for each in found)
    idle = sum(not each.failed_gates and each.gates.cost.detail.kind is Kind.NO_RUNS_TO_TEST for each in found)
    unknown = sum(each.verdict == "incomplete" for each in found) - idle
    lacking = f" {unknown} cannot be decided yet." * bool(unknown) + f" {idle} would admit no items." * bool(idle)
    tally = f"{passed} of {formatting.some(len(found), 'task')} can go on to a pilot.{lacking}"
    blocks: list[Block] = [Text(tally, "lead"), matrix(found), KEY]
    for each in found:
        blocks += [Heading(f"{each.task}: {outcome(each.verdict, each.failed_gates).text}"), Bullets(reasons(each))]
    return [*blocks, notes((each.task, each.notes) for each in found)]


def region(found: Region | None) -> Block:
    if found is None:
        return Text("The map of caps and volumes needs an input for every gate.", "note")
    open_caps = found.stopped_by.count(None)
    if not open_caps:
        takeaway = f"No cap or volume gets past the {found.stopped_by[0]} gate"
    else:
        cap = min(found.cap, open_caps)
        most = found.max_volume[cap - 1]
        takeaway = f"At cap {cap} it passes " + (
            f"up to about {formatting.count(int(most + 1e-6))} items a month" if most < 1e15 else "at any volume"
        )
    return Picture(takeaway, plots.region, found)

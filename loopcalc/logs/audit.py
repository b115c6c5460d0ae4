"""Signs of a misbehaving loop in its log. ``docs/audit.md`` defines each finding and its money."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from loopcalc import formatting
from loopcalc.logs import audit_sql
from loopcalc.logs.log import Log
from loopcalc.model.exits import with_profile
from loopcalc.model.task import Task, logged_names
from loopcalc.notes import Doubt, Note
from loopcalc.results import Result, Results, via


@dataclass(frozen=True)
class Check:
    what: str
    fix: str
    needs: tuple[str, ...]
    """Keys of ``NEEDS``."""


NEEDS = {
    "sheet": "a task sheet",
    "cap": "max_attempts or risk on the task sheet",
    "verdicts": "passed in the log",
    "sources": "source_id in the log",
    "items": "item_id or source_id in the log",
    "hashes": "answer_hash in the log",
    "criteria": "criteria_version in the log",
    "states": "item_state in the log",
    "claims": "item_state or stop_reason in the log",
    "outcomes": "item_state, passed or stop_reason in the log",
    "times": "started_at or ended_at in the log",
}

CHECKS = {
    "over_cap": Check(
        "An item used more attempts than its allowance, over all its runs or under a fresh id.",
        "Count attempts per source item, in a store that outlives the run, and check before each attempt.",
        ("cap",),
    ),
    "duplicate_work": Check(
        "A source item that was already complete was completed again.",
        "Key work items by their source, and look for an existing one before creating another.",
        ("sources", "outcomes"),
    ),
    "after_pass": Check(
        "A run made attempts after its item had passed.",
        "Stop at the first pass. If the loop wants more than a pass, log that stricter verdict.",
        ("verdicts",),
    ),
    "oscillation": Check(
        "An answer that the item had already tried came back.",
        "End the run when an answer repeats, or put the earlier answers and their feedback in the prompt.",
        ("hashes",),
    ),
    "criteria_changed": Check(
        "The acceptance criteria changed within an item, or had been replaced before it began.",
        "Read the current criteria when an item begins, and keep them until it ends.",
        ("criteria",),
    ),
    "abandoned": Check(
        "Work was claimed and never finished.",
        "Let claims expire, and record a failure when a worker dies.",
        ("states",),
    ),
    "polling": Check(
        "A run found its item waiting and left it waiting.",
        "Park a waiting item, and wake it when the evidence or the review arrives.",
        ("states", "items"),
    ),
    "unverified": Check(
        "Success was claimed with no verification.",
        "Let only the evaluator mark an item complete, and log its verdict as passed.",
        ("claims",),
    ),
    "out_of_scope": Check(
        "A run belongs to a task that is not on the sheet.",
        "Add the task to the sheet with a budget and exits, or stop it.",
        ("sheet",),
    ),
}


class Finding(Result):
    kind: str
    count: int | None
    """Items for ``over_cap``, otherwise runs. None if the check was not run."""
    cost_usd: float | None
    """None if any of it is unpriced. Findings overlap, so their money does not add up."""
    examples: tuple[str, ...]
    what: str = via(lambda self: CHECKS[self.kind].what)
    fix: str = via(lambda self: CHECKS[self.kind].fix)
    needs: str | None
    """What is missing, if the check was not run."""


class TaskAudit(Result):
    ROWS = "findings"

    task: str
    findings: tuple[Finding, ...]
    warnings: tuple[Note, ...]


def audit(
    log: Log,
    tasks: Sequence[Task] | None = None,
    window: tuple[datetime, datetime] | None = None,
    doubts: tuple[Doubt, ...] = (),
) -> Results[TaskAudit]:
    """Every check on every logged task.

    The checks see the whole log. With a ``window``, only the runs that started from its first moment
    and before its second are counted.
    """
    sheet = dict(zip(logged_names(tasks or (), log.tasks), map(with_profile, tasks or ()), strict=True))
    rows = {name: sheet.get(name) for name in log.tasks}
    if not rows:
        return Results(())
    facts = audit_sql.facts(log, rows)
    found = audit_sql.findings(log, rows, facts, window)
    audits = []
    for name, task in rows.items():
        has = facts[name] | {
            "sheet": tasks is not None,
            "cap": task is not None and task.max_attempts is not None,
        }
        findings = (_finding(kind, has, found.get((name, kind)), window is not None) for kind in CHECKS)
        audits.append(TaskAudit(name, tuple(findings), tuple(each.note for each in doubts + log.doubts_of(name))))
    return Results(tuple(audits))


def _finding(kind: str, has: dict[str, Any], found: dict[str, Any] | None, windowed: bool) -> Finding:
    check = CHECKS[kind]
    missing = [NEEDS[need] for need in check.needs + ("times",) * windowed if not has[need]]
    if not found and has["odd_states"] and {"states", "claims", "outcomes"} & set(check.needs):
        missing.append(f"a known item_state in place of {formatting.listed(map(repr, has['odd_states']))}")
    if missing:
        return Finding(kind, None, None, (), "; ".join(missing))
    if not found:
        return Finding(kind, 0, 0.0, (), None)
    return Finding(kind, found["count"], found["usd"], tuple(found["examples"]), None)

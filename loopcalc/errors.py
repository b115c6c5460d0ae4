"""The one exception and the one warning that loopcalc raises about input."""

import re
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches

from pydantic import ValidationError

MAX_SHOWN = 50
MAX_PROBLEMS = 1000
"""A reader stops looking after so many."""
MIN_REPEATS = 3
_ROW = re.compile(r", row (\d+)[,:]")
_VALUES = re.compile(r"(?<=, row )\d+|(?<=: )'.*'|(?<=[ (])[-$]?\d[\d.,:/e%-]*")


def _once_each(problems: Iterable[str]) -> Iterator[str]:
    """A problem that many rows have, whatever their values, is said of the first and counted."""
    alike: dict[str, list[str]] = {}
    for problem in problems:
        alike.setdefault(_VALUES.sub("", problem) if _ROW.search(problem) else problem, []).append(problem)
    for first, *others in alike.values():
        if len(others) < MIN_REPEATS:
            yield from (first, *others)
        else:
            rows = [found[1] for each in others[:MIN_REPEATS] if (found := _ROW.search(each))]
            count = f"{len(others):,}{' or' if len(others) + 1 >= MAX_PROBLEMS else ''}"
            yield f"{first} The same in {count} more rows: {', '.join(rows)}{', ...' * (len(others) > len(rows))}"


class InputError(ValueError):
    """Input that cannot be used. Each problem says where it is and how to mend it."""

    def __init__(self, *problems: str) -> None:
        self.problems = problems
        lines = list(_once_each(problems))
        more = [f"... and {len(lines) - MAX_SHOWN:,} more"] if len(lines) > MAX_SHOWN else []
        super().__init__("\n".join([*lines[:MAX_SHOWN], *more]))

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback."""
        return f"InputError: {self}".splitlines()


class InputWarning(UserWarning):
    """Input that is usable but doubtful."""


def did_you_mean(word: str, known: Collection[str]) -> str:
    """A sentence, with a leading space, naming the nearest known word; empty if none is near."""
    return "".join(f" Did you mean {match}?" for match in get_close_matches(word, known, n=1))


def explained(error: ValidationError, known: Collection[str]) -> list[tuple[str, str]]:
    """Each field that pydantic refused, and why."""
    problems = []
    for found in error.errors():
        name, why = str(found["loc"][0]), f"{found['input']!r} does not fit. {found['msg']}."
        if found["type"] == "missing":
            why = "this cell is empty."
        elif found["type"] == "extra_forbidden":
            why = f"there is no such column.{did_you_mean(name, known)}"
        problems.append((name, why))
    return problems

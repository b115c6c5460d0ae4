"""Which column is what: the shipped formats, and the user's changes to them."""

import re
import tomllib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

from loopcalc.errors import InputError, did_you_mean
from loopcalc.logs.fields import FLAGS, LABELS, PLAIN, REQUIRED, SPAN, STAGES, VERDICTS
from loopcalc.model.usage import meaning
from loopcalc.sheets import cells
from loopcalc.sheets.table import StrPath, encoding_of

SHIPPED = Path(__file__).parent / "mappings"
FORMATS = ("langfuse", "langsmith", "litellm", "phoenix", "otlp")
USAGE = ("input", "output", "total", "cache_read", "cache_write", "cache_write_1h", "reasoning", "ignore")
USAGE_RECORDS = ("usage", "usage_metadata")
VOTES = ("all", "majority", "any")
SECTIONS = {
    "columns": SPAN,
    "when": FLAGS,
    "stages": tuple(STAGES),
    "models": tuple(STAGES),
    "scores": (*VERDICTS, "pass_at"),
    "words": ("passed", "failed"),
    "usage": USAGE,
}
CALLS = "log of calls"
SETTINGS = ("format", "task", "votes", "input_excludes_cache")

type Paths = dict[str, tuple[str, ...]]


@lru_cache(maxsize=4096)
def squashed(name: str) -> str:
    """``traceId``, ``trace_id`` and ``Trace ID`` are one column."""
    return cells.identifier(name).replace("_", "")


@lru_cache(maxsize=4096)
def branches(paths: frozenset[str]) -> dict[str, frozenset[str]]:
    """Each key at which these dotted paths may begin, and what is then left of them.

    Keys may hold dots themselves, so ``a.b.c`` is the key ``a.b.c``, else ``c`` in ``a.b``, else ``b.c`` in ``a``.
    """
    found: dict[str, set[str]] = {}
    for parts in (path.split(".") for path in sorted(paths) if path):
        for end in range(len(parts), 0, -1):
            found.setdefault(".".join(parts[:end]), set()).add(".".join(parts[end:]))
    return {key: frozenset(found[key]) for key in sorted(found, key=len, reverse=True)}


def is_index(key: str) -> bool:
    """A number in a path picks from a list: 0 the first, and -1 the last."""
    return bool(re.fullmatch(r"-?\d{1,4}", key))


@dataclass(frozen=True, eq=False)
class Layout:
    """How to read one kind of row."""

    format: str
    table: str
    """Where its rows go: ``plain``, ``spans`` or ``scores``."""
    paths: Paths
    """For each field, where to look; the first value found wins."""
    recognise: tuple[tuple[str, ...], ...] = ()
    when: dict[str, dict[str, tuple[str, ...]]] = field(default_factory=dict)
    """For each flag, the fields of ``paths`` that raise it, and the values at which they do."""
    guessed: frozenset[str] = frozenset()
    """Fields looked for in free-form metadata, where a name may mean something else."""
    whole_trace: bool = False
    estimates_usage: bool = False
    """Whether the store counts the tokens of a prompt itself, where the provider gave none."""
    words: dict[str, bool] = field(default_factory=dict)
    """The user's own words for a verdict, in lower case."""

    def matches(self, columns: Collection[str]) -> bool:
        # With an attempt it is meant as a plain log, and is told what it lacks.
        if self.format == CALLS and "attempt" in columns:
            return False
        return any(all(squashed(name) in columns for name in names) for names in self.recognise)

    @property
    def is_own(self) -> bool:
        """Whether users write this format themselves."""
        return self.format in ("plain log", "table", CALLS)

    def holds_usage(self, column: str) -> bool:
        """Whether this column is one key of a usage record that was flattened, or a token count under an SDK's name."""
        key = meaning(column)
        counts = self.is_own and "token" in column.lower() and (key.kind in USAGE[:-1] or key.audio)
        if counts or "usage" not in self.paths:
            return counts and squashed(column) not in self.columns
        places = (squashed(column[: dot.start()]) for dot in re.finditer(r"\.", column))
        return not set(map(squashed, self.paths["usage"])).isdisjoint(places)

    def holds_count(self, column: str) -> bool:
        """Whether this column is a token count that goes into the usage record, and so through no field's check."""
        named = squashed(column) in map(squashed, self.paths.get("usage", ()))
        return (named or self.holds_usage(column)) and meaning(column).kind not in ("tier", "ignore", "unknown")

    @cached_property
    def keys(self) -> dict[str, frozenset[str]]:
        return branches(frozenset(path for paths in self.paths.values() for path in paths))

    @cached_property
    def columns(self) -> dict[str, frozenset[str]]:
        """Every column that it may read, squashed, and the paths that it reads inside."""
        found: dict[str, frozenset[str]] = {}
        for key, inside in self.keys.items():
            found[squashed(key)] = inside.union(found.get(squashed(key), ()))
        return found


@dataclass(frozen=True, eq=False)
class Mapping:
    name: str
    layouts: tuple[Layout, ...]
    columns: Paths = field(default_factory=dict)
    """What the user mapped."""
    task: str | None = None
    stages: Paths = field(default_factory=dict)
    models: Paths = field(default_factory=dict)
    scores: Paths = field(default_factory=dict)
    pass_at: float | None = None
    usage: Paths = field(default_factory=dict)
    votes: str | None = None
    input_excludes_cache: bool | None = None

    @property
    def plain(self) -> Layout:
        return next(layout for layout in self.layouts if layout.table == "plain")

    def layout(self, columns: Iterable[str]) -> Layout | None:
        return _recognised(self, frozenset(columns))

    @cached_property
    def header_words(self) -> frozenset[str]:
        """The names that mark a row of a CSV file as its header."""
        names = [name for layout in self.layouts for names in layout.recognise for name in names]
        return frozenset(spell(name) for name in (*PLAIN, *names) for spell in (cells.identifier, squashed))


@lru_cache(maxsize=256)
def _recognised(mapping: Mapping, columns: frozenset[str]) -> Layout | None:
    names = set(map(squashed, columns))
    return next((layout for layout in mapping.layouts if layout.matches(names)), None)


def read_mapping(source: StrPath | None) -> Mapping:
    """The layouts to try on each file, in order, under a TOML file, a format's name or neither."""
    own: dict[str, Any] = {}
    if source is not None:
        own = {"format": str(source).lower()} if str(source).lower() in FORMATS else _read(Path(source))
    scores = dict(own.get("scores", {}))
    pass_at = scores.pop("pass_at", None)
    names = _paths(scores)
    layouts = [
        layout
        for format in sorted(FORMATS, key=lambda format: format != own.get("format", "").lower())
        for layout in _layouts(format, _shipped(format), own, names)
    ]
    columns = _paths(own.get("columns", {}))
    plain = Layout("plain log", "plain", {name: (name,) for name in PLAIN} | {"usage": USAGE_RECORDS}, (REQUIRED,))
    if columns or "task" in own:
        # A table of the user's own is known by a column that the plain log does not have.
        marks = [(key,) for paths in columns.values() for key in branches(frozenset(paths))]
        marks = [mark for mark in marks if mark[0] not in PLAIN] or marks or [("run_id",)]
        table = {"columns": {name: name for name in PLAIN}, "recognise": marks}
        layouts = [*layouts, *_layouts("table", table, own, {}), plain]
    else:
        layouts.insert(0, plain)
    if not columns:
        spec = _shipped("calls")
        named: Paths = {name: (name,) for name in (*PLAIN, "trace_id")}
        named |= {name: named.get(name, ()) + paths for name, paths in _paths(spec["columns"]).items()}
        layouts += _layouts("calls", spec | {"columns": {name: list(paths) for name, paths in named.items()}}, own, {})
    words = {
        word.lower(): verdict == "passed" for verdict, given in _paths(own.get("words", {})).items() for word in given
    }
    return Mapping(
        name=Path(source).name if source else "",
        layouts=tuple(replace(layout, words=words) for layout in layouts),
        columns=columns,
        stages=_paths(own.get("stages", {})),
        models=_paths(own.get("models", {})),
        scores=names,
        pass_at=pass_at,
        usage=_paths(own.get("usage", {})),
        **{key: own.get(key) for key in SETTINGS[1:]},
    )


@cache
def _shipped(format: str) -> dict[str, Any]:
    spec = tomllib.loads((SHIPPED / f"{format}.toml").read_text(encoding="utf-8"))
    base = _shipped(spec["extends"]) if "extends" in spec else {}
    return base | spec | {key: base.get(key, {}) | spec.get(key, {}) for key in ("columns", "when")}


def _layouts(format: str, spec: dict[str, Any], own: dict[str, Any], scores: Paths) -> list[Layout]:
    """A format's layouts for spans and, where it has them, for scores and whole traces."""
    title, mapped = spec.get("title", format), _paths(own.get("columns", {}))
    labels = {name: tuple(f"{place}.{name}" for place in spec["labels"]) for name in LABELS if "labels" in spec}
    for verdict in VERDICTS if "score_columns" in spec else ():
        labels[verdict] += tuple(spec["score_columns"].format(name) for name in scores.get(verdict, [verdict]))

    def layout(table: str, part: dict[str, Any], labels: Paths, mapped: Paths) -> Layout:
        paths = _paths(part["columns"])
        paths |= {name: found + paths.get(name, ()) for name, found in labels.items()} | mapped
        recognise = tuple(map(tuple, part["recognise"]))
        guessed = frozenset(labels.keys() - mapped.keys())
        return Layout(title, table, paths, recognise, guessed=guessed, estimates_usage="estimates_usage" in part)

    spans = layout("spans", spec, labels, mapped)
    for flag, tests in (spec.get("when", {}) | own.get("when", {})).items():
        for path, values in _paths(tests).items():
            name = next((name for name, paths in spans.paths.items() if paths == (path,)), f"_{len(spans.paths)}")
            spans.paths[name] = (path,)
            spans.when.setdefault(flag, {})[name] = tuple(value.lower() for value in values)
    layouts = [spans]
    if "score_rows" in spec:
        layouts.append(layout("scores", spec["score_rows"], {}, {}))
    if "trace_rows" in spec:
        own_labels = {name: paths for name, paths in mapped.items() if name in LABELS}
        layouts.append(replace(layout("spans", spec["trace_rows"], labels, own_labels), whole_trace=True))
    return layouts


def _paths(table: dict[str, Any], prefix: str = "") -> Paths:
    """A TOML table's values as tuples of text, with its dotted keys joined up again."""
    paths: Paths = {}
    for key, value in table.items():
        if isinstance(value, dict):
            paths |= _paths(value, f"{prefix}{key}.")
        else:
            paths[prefix + key] = tuple(map(str, value if isinstance(value, list) else [value]))
    return paths


def _read(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        own = tomllib.loads(re.sub("\r\n?", "\n", data.decode(encoding_of(data))))
    except OSError as error:
        hint = f"A mapping is a TOML file or one of {', '.join(FORMATS)}."
        raise InputError(f"{path}: {error.strerror}. {hint}") from None
    except (UnicodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path.name}: this is not valid TOML: {error}.") from None
    if problems := [f"{path.name}, {problem}" for key, value in own.items() for problem in _problems(key, value)]:
        raise InputError(*problems)
    return own


def _problems(key: str, value: Any) -> Iterable[str]:
    def unknown(name: str, known: Collection[str]) -> str:
        return "this is not known." + (did_you_mean(name.lower(), known) or f" Use one of {', '.join(known)}.")

    def is_text(value: Any) -> bool:
        return isinstance(value, str) and bool(value.strip()) and "\0" not in value

    if key == "format":
        if str(value).lower() not in FORMATS:
            yield f"format = {value!r}: {unknown(str(value), FORMATS)}"
    elif key == "task":
        if not is_text(value):
            yield "task: write the task's name in quotes."
    elif key == "votes":
        if value not in VOTES:
            yield f"votes = {value!r}: {unknown(str(value), VOTES)}"
    elif key == "input_excludes_cache":
        if not isinstance(value, bool):
            yield f"{key}: write true or false, without quotes."
    elif key not in SECTIONS:
        hint = "this belongs under [columns]." if key in SPAN else unknown(key, (*SETTINGS, *SECTIONS))
        yield f"{key}: {hint}"
    elif not isinstance(value, dict):
        yield f"{key}: this is a section. Write [{key}] on a line of its own."
    else:
        for name, given in value.items():
            if name not in SECTIONS[key]:
                yield f"{key}.{name}: {unknown(name, SECTIONS[key])}"
            elif name == "pass_at":
                if type(given) not in (int, float) or not abs(given) < 1e300:
                    yield "scores.pass_at: write a number, without quotes."
            elif key == "when":
                if not isinstance(given, dict) or not given or not all(_paths(given).values()):
                    yield f'when.{name}: write a column and its values, like {{ status = ["error"] }}.'
            elif not given or not all(map(is_text, given if isinstance(given, list) else [given])):
                yield f"{key}.{name}: write a name in quotes, or a list of them."

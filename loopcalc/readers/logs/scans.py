"""The fast way in: SQL that gives each field of a clean file as text, in ``t_`` columns."""

import glob
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from loopcalc.readers.logs.database import Database, literal, literals, quoted
from loopcalc.readers.logs.mapping import Layout, prefixes, squashed
from loopcalc.readers.logs.records import Records
from loopcalc.readers.table import Header

SETUP = """
CREATE MACRO object_in(x) AS CASE WHEN prefix(x, '{') THEN nullif(x, '{}')
    WHEN prefix(x, '"{') THEN error('quoted twice, which only the slow way undoes') END;
"""


@dataclass(frozen=True)
class Scan:
    """How DuckDB reads a file. Files with equal scans are read together."""

    function: str
    """``read_csv``, ``read_json``, ``read_parquet``, or the name of a registered table."""
    columns: tuple[str, ...]
    texts: tuple[str, ...] = ()
    """SQL for each column as text. JSON has none, as it may hold keys that its opening does not show."""
    options: str = ""
    separator: str = ""

    def select(self, locations: Sequence[str], layout: Layout) -> str:
        wanted = {path for paths in layout.paths.values() for path in paths}
        columns, options = self._columns(wanted)
        layers: list[list[str]] = []
        found = _extract(wanted, columns, layers)
        query = f"SELECT *, {'file_index' if locations[0] else 0} AS _file FROM {self._from(locations, options)}"
        for layer in layers:
            query = f"SELECT *, {', '.join(layer)} FROM ({query})"
        fields = []
        for name, paths in layout.paths.items():
            places = [text for path in paths for text in found[path]] or ["NULL::VARCHAR"]
            # An export fills an unused column with '', but leaves an unused key out.
            first = ", ".join(text if text.startswith("_object") else f"nullif({text}, '')" for text in places)
            fields.append(f"nullif(coalesce({first}), '') AS t_{name}")
        return f"SELECT _file AS file, {', '.join(fields)} FROM ({query})"

    def records(self, db: Database, location: str, layout: Layout, problems: list[str]) -> Records:
        """The rows of a typed table, in order, for the slow way in."""
        wanted = {
            name: text for name, text in zip(self.columns, self.texts, strict=True) if squashed(name) in layout.columns
        }
        db.run("SET preserve_insertion_order = true")
        rows = db.connection.execute(f"SELECT {', '.join(wanted.values())} FROM {self._from([location], '')}")
        batches = iter(lambda: rows.fetchmany(10_000), [])
        for number, row in enumerate(itertools.chain.from_iterable(batches), 1):
            yield number, dict(zip(wanted, row, strict=True))
        db.run("SET preserve_insertion_order = false")

    def _from(self, locations: Sequence[str], options: str) -> str:
        if not locations[0]:
            return self.function
        files = literals(map(glob.escape, locations))
        return f"{self.function}([{files}], hive_partitioning = false{self.options}{options})"

    def _columns(self, paths: Iterable[str]) -> tuple[dict[str, list[str]], str]:
        """SQL for the columns that the paths may begin in, and the option that declares them."""
        starts = sorted({prefix for path in paths for prefix in prefixes(path)})
        if self.texts:
            pairs = list(zip(map(squashed, self.columns), self.texts, strict=True))
            return {start: [text for name, text in pairs if name == squashed(start)][:1] for start in starts}, ""
        declared: dict[str, str] = {}
        columns = {}
        for start in starts:
            keys = [key for key in self.columns if squashed(key) == squashed(start)]
            if not keys and ("." not in start or any("." in key for key in self.columns)):
                keys = [start, re.sub("_([a-z])", lambda match: match[1].upper(), start)]
            columns[start] = [quoted(declared.setdefault(key.lower(), key)) for key in dict.fromkeys(keys)]
        return columns, f", columns = {_all_text(declared.values())}"


def _all_text(names: Iterable[str]) -> str:
    return "{" + ", ".join(f"{literal(name)}: 'VARCHAR'" for name in names) + "}"


def _extract(paths: set[str], columns: dict[str, list[str]], layers: list[list[str]]) -> dict[str, list[str]]:
    """SQL for the places where each path may be. Every object is parsed once, in one of ``layers``."""
    found: dict[str, list[str]] = {path: list(columns[path]) for path in paths}
    inside: dict[str, list[tuple[str, str]]] = {}
    for path in sorted(paths):
        for start in prefixes(path)[1:]:
            for column in columns[start]:
                inside.setdefault(column, []).append((path, path[len(start) + 1 :]))
    while inside:
        layer: list[str] = []
        deeper: dict[str, list[tuple[str, str]]] = {}
        for text, wanted in inside.items():
            parsed = f"_object_{len(layers)}_{len(layer)}"
            keys: dict[str, str] = {}
            for path, rest in wanted:
                found[path].append(f"{parsed}.{quoted(keys.setdefault(rest.lower(), rest))}")
                head, _, tail = rest.partition(".")
                if tail:
                    deeper.setdefault(f"{parsed}.{quoted(keys.setdefault(head.lower(), head))}", []).append(
                        (path, tail)
                    )
            shape = literal(json.dumps(dict.fromkeys(keys.values(), "VARCHAR")))
            layer.append(f"json_transform(object_in({text}), {shape}) AS {parsed}")
        layers.append(layer)
        inside = deeper
    return found


def of_csv(header: Header, zipped: bool) -> Scan:
    names = [f"c{index}" for index in range(len(header.names))]
    options = (
        f", auto_detect = false, header = true, delim = {literal(header.separator)}"
        f""", quote = '"', escape = '"', columns = {_all_text(names)}{_compression(zipped)}"""
    )
    return Scan("read_csv", header.names, tuple(names), options, header.separator)


def of_json(sample: list[dict[str, Any]], lines: bool, zipped: bool) -> Scan:
    keys = tuple(sorted({key for record in sample for key in record}))
    options = f", records = true, format = '{'newline_delimited' if lines else 'array'}'{_compression(zipped)}"
    return Scan("read_json", keys, options=options)


def _compression(zipped: bool) -> str:
    return f", compression = '{'gzip' if zipped else 'uncompressed'}'"


def of_parquet(location: str, db: Database) -> Scan:
    return _described("read_parquet", Scan("read_parquet", ())._from([location], ""), db)


def of_table(table: Any, db: Database) -> Scan:
    """A DataFrame or an Arrow table."""
    if hasattr(table, "reset_index"):
        table = table.reset_index(drop=all(name is None or name in table.columns for name in table.index.names))
        # DuckDB would take the type of a column of objects from a sample of it.
        for index in (index for index, dtype in enumerate(table.dtypes) if dtype == "object"):
            table.isetitem(index, table.iloc[:, index].map(_as_text, na_action="ignore").astype("string"))
    name = f"table_{id(table)}"
    db.connection.register(name, table)
    return _described(name, name, db)


def _as_text(value: Any) -> str:
    return json.dumps(value, default=str) if isinstance(value, dict | list) else str(value)


def _described(function: str, relation: str, db: Database) -> Scan:
    columns = [(name, type) for name, type, *_ in db.rows(f"DESCRIBE FROM {relation}")]

    def text(column: str, type: str) -> str:
        if type.startswith(("STRUCT", "MAP")) or type.endswith("]"):
            return f"to_json({column})::VARCHAR"
        if type.startswith("TIMESTAMP"):
            return f"make_timestamp(epoch_us({column}))::VARCHAR"
        return f"decode({column})" if type == "BLOB" else f"{column}::VARCHAR"

    return Scan(
        function,
        tuple(name for name, _ in columns),
        tuple(text(quoted(name), type) for name, type in columns),
    )

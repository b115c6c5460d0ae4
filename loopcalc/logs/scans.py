"""SQL that gives each field of a clean file as text, in ``t_`` columns."""

import glob
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from loopcalc.logs.database import Database, literal, literals, quoted
from loopcalc.logs.mapping import Layout, branches, squashed
from loopcalc.logs.records import Record
from loopcalc.sheets.table import Header

SETUP = """
CREATE MACRO object_in(x) AS CASE WHEN prefix(x, '{') THEN nullif(x, '{}')
    WHEN prefix(x, '"{') THEN error('quoted twice, which only normalizing undoes') END;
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

    def select(self, locations: Sequence[str], layout: Layout) -> str:
        columns, options = self._columns(layout.keys)
        query = f"SELECT *, {'file_index' if locations[0] else 0} AS _file FROM {self._from(locations, options)}"
        found: dict[str, list[str]] = {}
        # Each object is parsed once, and the objects inside it in the next round.
        places = [(key, text, inside) for key, inside in layout.keys.items() for text in columns[key]]
        for depth in itertools.count():
            for path, text, _ in places:
                # An export fills an unused column with '', but leaves an unused key out.
                found.setdefault(path, []).append(text if depth else f"nullif({text}, '')")
            parsed: list[str] = []
            deeper = []
            for path, text, inside in (place for place in places if branches(place[2])):
                name, keys = f"_object_{depth}_{len(parsed)}", {key.lower(): key for key in branches(inside)}
                shape = literal(json.dumps(dict.fromkeys(keys.values(), "VARCHAR")))
                parsed.append(f"json_transform(object_in({text}), {shape}) AS {name}")
                deeper += [(f"{path}.{key}", f"{name}.{quoted(key)}", rest) for key, rest in branches(inside).items()]
            if not parsed:
                break
            query, places = f"SELECT *, {', '.join(parsed)} FROM ({query})", deeper
        fields = []
        for name, paths in layout.paths.items():
            texts = [text for path in paths for text in found.get(path, ())] or ["NULL::VARCHAR"]
            fields.append(f"nullif(coalesce({', '.join(texts)}), '') AS t_{name}")
        return f"SELECT _file AS file, {'_row AS row, ' * ('_row' in self.columns)}{', '.join(fields)} FROM ({query})"

    def records(self, db: Database, location: str, layout: Layout) -> Iterator[tuple[int, Record]]:
        """The rows of a typed table, in order, to be normalized."""
        wanted = {
            name: text for name, text in zip(self.columns, self.texts, strict=True) if squashed(name) in layout.columns
        }
        db.run("SET preserve_insertion_order = true")
        rows = db.connection.execute(f"SELECT {', '.join(wanted.values())} FROM {self._from([location], '')}")
        for number, row in enumerate(itertools.chain.from_iterable(iter(lambda: rows.fetchmany(10_000), [])), 1):
            yield number, dict(zip(wanted, row, strict=True))
        db.run("SET preserve_insertion_order = false")

    def _from(self, locations: Sequence[str], options: str) -> str:
        if not locations[0]:
            return self.function
        files = literals(map(glob.escape, locations))
        return f"{self.function}([{files}], hive_partitioning = false{self.options}{options})"

    def _columns(self, starts: Iterable[str]) -> tuple[dict[str, list[str]], str]:
        """SQL for the columns that may have each of these names, and the option that declares them."""
        if self.texts:
            pairs = list(zip(map(squashed, self.columns), self.texts, strict=True))
            return {start: [text for name, text in pairs if name == squashed(start)][:1] for start in starts}, ""
        declared = {"_row": "_row"} if "_row" in self.columns else {}
        columns = {}
        for start in starts:
            keys = [key for key in self.columns if squashed(key) == squashed(start) and key != "_row"]
            if not keys and ("." not in start or any("." in key for key in self.columns)):
                keys = [start, re.sub("_([a-z])", lambda match: match[1].upper(), start)]
            columns[start] = [quoted(declared.setdefault(key.lower(), key)) for key in dict.fromkeys(keys)]
        return columns, f", columns = {_all_text(declared.values())}"


def _all_text(names: Iterable[str]) -> str:
    return "{" + ", ".join(f"{literal(name)}: 'VARCHAR'" for name in names) + "}"


def of_csv(header: Header, zipped: bool) -> Scan:
    names = [f"c{index}" for index in range(len(header.names))]
    options = (
        f", auto_detect = false, header = true, delim = {literal(header.separator)}"
        f""", quote = '"', escape = '"', columns = {_all_text(names)}{_compression(zipped)}"""
    )
    return Scan("read_csv", header.names, tuple(names), options)


def of_json(keys: Iterable[str], lines: bool = True, zipped: bool = False) -> Scan:
    options = f", records = true, format = '{'newline_delimited' if lines else 'array'}'{_compression(zipped)}"
    return Scan("read_json", tuple(sorted(set(keys))), options=options)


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

    return Scan(function, tuple(name for name, _ in columns), tuple(text(quoted(name), type) for name, type in columns))

"""One CSV, Parquet or JSON Lines file, as Arrow batches with the configured names and types."""

import copy
import glob
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from fraudband.errors import FraudbandError
from fraudband.files.csv_table import open_csv
from fraudband.files.database import Database, errors_naming, file_list, identifier, literal
from fraudband.records.tables import (
    BadCell,
    Converter,
    as_ids,
    find_column,
    require_column,
    settled,
)
from fraudband.records.values.numbers import Mark
from fraudband.records.values.text import LARGEST_EXACT

BATCH_ROWS = 32_768

_KINDS = {
    "parquet": (".parquet", ".pq"),
    "json": (".jsonl", ".ndjson", ".json"),
    "csv": (".csv", ".tsv", ".txt"),
}


def find_files(data: str | Path) -> list[Path]:
    """The files that DATA names: itself, those under a folder, or those matching a glob."""
    path = Path(data)
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [
            file
            for file in path.rglob("*")
            if _kind(file)
            and not any(p.startswith((".", "_")) for p in file.relative_to(path).parts)
        ]
    else:
        found = [Path(name) for name in glob.glob(str(data), recursive=True)]
    if not (files := sorted(file for file in found if file.is_file())):
        raise FraudbandError(f"{data}: no CSV, Parquet or JSON Lines file is there")
    return files


def _kind(path: Path) -> str | None:
    name = path.name.lower().removesuffix(".gz").removesuffix(".zst")
    return next((kind for kind, endings in _KINDS.items() if name.endswith(endings)), None)


class Source:
    def __init__(self, database: Database, path: Path, parts: Sequence[Path] = ()) -> None:
        """`parts` are Parquet files to be read as one, under the name `path`."""
        self.path, self._database = path, database
        self._kind = "parquet" if parts else _kind(path)
        self._mark = Mark.USUAL
        self._converters: Mapping[str, Converter] = {}
        file = file_list(parts or [path])
        with errors_naming(path):
            if self._kind == "parquet":
                self._from = (
                    f"read_parquet({file}, hive_partitioning = false, union_by_name = true)"
                )
                self._fields = dict(self._leaves(self._from))
            elif self._kind == "json":
                self._open_json(file)
            elif self._kind == "csv":
                self._from, self._fields, delimiter = open_csv(database, file)
                # Semicolons are used where the comma is the decimal mark, but not only there.
                self._mark = Mark.UNKNOWN if delimiter == ";" else Mark.USUAL
            else:
                raise FraudbandError("name it .csv, .parquet or .jsonl, after what it holds")

    @property
    def names(self) -> list[str]:
        """The file's columns, nested ones by dotted path."""
        return list(self._fields.values())

    def has(self, name: str | None) -> bool:
        with errors_naming(self.path):
            return name is not None and find_column(name, self.names) is not None

    def select(self, converters: Mapping[str, Converter], optional: Collection[str] = ()) -> None:
        """Choose the columns to read. An optional one that the file lacks is blank."""
        with errors_naming(self.path):
            by_name = {name: sql for sql, name in self._fields.items()}
            self._chosen = {
                name: "NULL::VARCHAR"
                if name in optional and not self.has(name)
                else by_name[require_column(name, self.names)]
                for name in converters
            }
            if self._kind != "parquet":
                self._from = self._store(self._chosen.values())
                self._chosen = {name: f"c{at}" for at, name in enumerate(converters)}
            kinds = self._schema(f"(SELECT {', '.join(self._chosen.values())} FROM {self._from})")
            self._converters = {
                name: self._settled(convert, name, kind)
                for (name, convert), kind in zip(converters.items(), kinds.types, strict=True)
            }

    def kept(self) -> "Source":
        """This source with a text file parsed once, to be chosen from many times."""
        if self._kind != "parquet":
            with errors_naming(self.path):
                self._from = self._store(self._fields)
            self._fields = {f"c{at}": name for at, name in enumerate(self.names)}
        return self

    def choosing(self, converters: Mapping[str, Converter]) -> "Source":
        chosen = copy.copy(self)
        chosen.select(converters)
        return chosen

    def tables(self, names: Collection[str] | None = None) -> Iterator[pa.RecordBatch]:
        names = list(names or self._converters)
        with errors_naming(self.path):
            done = 0
            for raw in self._raw(names):
                try:
                    arrays = [self._converters[n](raw.column(at), n) for at, n in enumerate(names)]
                except BadCell as error:
                    raise BadCell(done + error.row, error.complaint) from None
                done += raw.num_rows
                yield pa.record_batch(arrays, names)

    def _raw(self, names: Iterable[str]) -> Iterator[pa.RecordBatch]:
        query = f"SELECT {', '.join(self._chosen[name] for name in names)} FROM {self._from}"
        with self._database.cursor() as cursor:
            yield from cursor.sql(query).to_arrow_reader(BATCH_ROWS)

    def _settled(self, convert: Converter, name: str, kind: pa.DataType) -> Converter:
        def pieces() -> Iterator[pa.Array]:
            return (raw.column(0) for raw in self._raw([name]))

        # A text file has no types, so its ids are numbers if all of them are.
        if convert is as_ids and self._kind != "parquet" and all(map(_holds_integers, pieces())):
            return _as_integer_ids
        return settled(convert, name, kind, pieces, self._mark)

    def _schema(self, relation: str) -> pa.Schema:
        return self._database.sql(f"FROM {relation} LIMIT 0").to_arrow_table().schema

    def _leaves(self, relation: str) -> Iterator[tuple[str, str]]:
        """The SQL and dotted name of each field that is not itself an object."""

        def walk(field: pa.Field, path: list[str]) -> Iterator[tuple[str, str]]:
            path = [*path, field.name]
            if pa.types.is_struct(field.type):
                for child in field.type:
                    yield from walk(child, path)
            elif self._kind == "json":
                pointer = "".join("/" + p.replace("~", "~0").replace("/", "~1") for p in path)
                yield literal(pointer), ".".join(path)
            else:
                yield ".".join(map(identifier, path)), ".".join(path)

        for field in self._schema(relation):
            yield from walk(field, [])

    def _open_json(self, file: str) -> None:
        typed = f"read_json({file}, sample_size = -1, map_inference_threshold = -1, "
        typed += "field_appearance_threshold = 0, hive_partitioning = false)"
        leaves = dict(self._leaves(typed))
        # Every value is taken as text, so that no guess at a type can round a card number.
        values = f"json_extract_string(json, [{', '.join(leaves)}]) AS value"
        self._from = f"(SELECT json, {values} FROM read_json_objects({file}))"
        self._fields = {
            _keeping_exponent(f"value[{at}]", pointer): name
            for at, (pointer, name) in enumerate(leaves.items(), 1)
        }

    def _store(self, fields: Iterable[str]) -> str:
        table = f"file_{uuid.uuid4().hex}"
        chosen = ", ".join(f"{sql} AS c{at}" for at, sql in enumerate(fields))
        self._database.execute(f"CREATE TABLE {table} AS SELECT {chosen} FROM {self._from}")
        return table


def _keeping_exponent(text: str, pointer: str) -> str:
    """DuckDB pads a large float with zeros, which would hide that it has lost digits."""
    is_large = f"suffix({text}, '.0') AND try_cast({text} AS DOUBLE) > {LARGEST_EXACT:.0f}"
    as_float = f"if(json_type(json, {pointer}) = 'DOUBLE', printf('%.17E', {text}::DOUBLE), {text})"
    return f"if({is_large}, {as_float}, {text})"


def _as_integer_ids(column: pa.Array, name: str) -> pa.Array:
    return as_ids(column, name).cast(pa.int64())


def _holds_integers(column: pa.Array) -> bool:
    """Whether they would be spelled the same again, which 007 would not."""
    try:
        ids = as_ids(column, "")
        return pc.all(pc.equal(ids.cast(pa.int64()).cast(pa.string()), ids)).as_py() is not False
    except (BadCell, pa.ArrowInvalid):
        return False

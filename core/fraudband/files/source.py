"""One CSV, Parquet or JSON Lines file, as Arrow batches with the configured names and types."""

import copy
import glob
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from fraudband.errors import FraudbandError
from fraudband.files.database import Database, errors_naming, file_list, identifier, literal
from fraudband.files.spellings import TextColumn
from fraudband.records import tables
from fraudband.records.tables import BadCell, find_column, require_column

BATCH_ROWS = 32_768
Converter = Callable[[pa.Array, str], pa.Array]

_KINDS = {
    "parquet": (".parquet", ".pq"),
    "json": (".jsonl", ".ndjson", ".json"),
    "csv": (".csv", ".tsv", ".txt"),
}
_TITLE_ROWS, _SPARE_CELLS = 50, 4
_NULLS = r"('', 'NULL', '\N')"  # as databases export them; else cardless rows would share a history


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
        """`parts` are Parquet files of one schema, to be read as one under the name `path`."""
        self.path, self._database = path, database
        self._kind, self._semicolons = "parquet" if parts else _kind(path), False
        self._converters: Mapping[str, Converter] = {}
        file = file_list(parts or [path])
        with errors_naming(path):
            if self._kind == "parquet":
                self._from = f"read_parquet({file}, hive_partitioning = false)"
                self._fields = dict(self._leaves(self._from))
            elif self._kind == "json":
                self._open_json(file)
            elif self._kind == "csv":
                self._open_csv(file)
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
        self._converters = converters
        with errors_naming(self.path):
            by_name = {name: sql for sql, name in self._fields.items()}
            self._fields_sql = {
                name: "NULL::VARCHAR"
                if name in optional and not self.has(name)
                else by_name[require_column(name, self.names)]
                for name in converters
            }
            if self._kind != "parquet":
                self._parse_once()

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
        query = f"SELECT {', '.join(self._fields_sql[name] for name in names)} FROM {self._from}"
        with errors_naming(self.path), self._database.cursor() as cursor:
            done = 0
            for raw in cursor.sql(query).to_arrow_reader(BATCH_ROWS):
                try:
                    arrays = [self._converters[n](raw.column(at), n) for at, n in enumerate(names)]
                except BadCell as error:
                    raise BadCell(done + error.row, error.complaint) from None
                done += raw.num_rows
                yield pa.record_batch(arrays, names)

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

        empty = self._database.sql(f"FROM {relation} LIMIT 0").to_arrow_table()
        for field in empty.schema:
            yield from walk(field, [])

    def _open_json(self, file: str) -> None:
        typed = f"read_json({file}, sample_size = -1, map_inference_threshold = -1, "
        typed += "field_appearance_threshold = 0, hive_partitioning = false)"
        leaves = dict(self._leaves(typed))
        # Every value is taken as text, so that no guess at a type can round a card number.
        values = f"json_extract_string(json, [{', '.join(leaves)}]) AS value"
        self._from = f"(SELECT {values} FROM read_json_objects({file}))"
        self._fields = {f"value[{at}]": name for at, name in enumerate(leaves.values(), 1)}

    def _open_csv(self, file: str) -> None:
        if self.path.stat().st_size == 0:
            raise FraudbandError("the file is empty")
        options = "header = false, all_varchar = true, quote = '\"', escape = '\"', comment = ''"
        options += ", strict_mode = false"  # for mixed line ends; rows are checked below
        # The strict guess sees past a title, and the lenient one past a broken row.
        guesses = " UNION ALL ".join(
            f"SELECT len(Columns), Delimiter FROM sniff_csv({file}[1], {options}, {how})"
            for how in ("ignore_errors = false", "ignore_errors = true")
        )
        width, delimiter = max(self._database.sql(guesses).fetchall())
        self._semicolons, cells = delimiter == ";", [f"c{at}" for at in range(width + _SPARE_CELLS)]
        # Rows of any length are read. An empty cell stays '', so NULL marks one that a row lacks.
        relation = (
            f"read_csv({file}, {options}, delim = {literal(delimiter)}, auto_detect = false, "
            f"columns = {dict.fromkeys(cells, 'VARCHAR')}, null_padding = true, nullstr = chr(1), "
            "parallel = false, hive_partitioning = false)"
        )
        head = self._database.execute(f"FROM {relation} LIMIT {_TITLE_ROWS}").fetchall()
        filled = [sum(bool(cell and cell.strip()) for cell in row) for row in head]
        if not any(filled):
            raise FraudbandError("the file is empty")
        # A title above the header fills few cells.
        place = next(at for at, count in enumerate(filled) if count > 0.67 * max(filled))
        header = [name.strip() for name in head[place] if name is not None]
        self._fields = {
            f"CASE WHEN {sql} NOT IN {_NULLS} THEN {sql} END": name
            for sql, name in zip(cells, header, strict=False)
            if name
        }
        last = max(at for at, name in enumerate(header) if name)
        blank = [f"coalesce(trim({sql}), '') = ''" for sql in cells]
        fits = " AND ".join([f"{cells[last]} IS NOT NULL", *blank[len(header) :]])
        complaint = (
            "'row ' || place || ' has other columns than the header; "
            "look for a stray delimiter or a cut'"
        )
        self._from = (
            f"(FROM (SELECT *, row_number() OVER () - {place + 1} AS place FROM "
            f"{relation}) WHERE CASE "
            f"WHEN place < 1 OR {' AND '.join(blank)} THEN false WHEN {fits} THEN true ELSE "
            f"error({complaint}) END)"
        )

    def _store(self, fields: Iterable[str]) -> str:
        table = f"file_{uuid.uuid4().hex}"
        chosen = ", ".join(f"{sql} AS c{at}" for at, sql in enumerate(fields))
        self._database.execute(f"CREATE TABLE {table} AS SELECT {chosen} FROM {self._from}")
        return table

    def _parse_once(self) -> None:
        """Keep the chosen columns of a text file in a table, and settle their spellings."""
        table = self._from = self._store(self._fields_sql.values())
        for at, (name, convert) in enumerate(self._converters.items()):
            column = TextColumn(self._database, table, f"c{at}", name)
            match convert:
                case tables.as_numbers | tables.as_scores:
                    self._fields_sql[name] = column.numbers(self._semicolons)
                case tables.as_times:
                    self._fields_sql[name] = column.times(self._semicolons)
                case tables.as_ids:
                    self._fields_sql[name] = column.ids()
                case _:
                    self._fields_sql[name] = column.names()

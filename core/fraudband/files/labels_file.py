"""Labels that come in a file of their own, joined to transactions by id."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fraudband.arrays import F64, I64, U64, Array
from fraudband.config import Columns
from fraudband.errors import FraudbandError
from fraudband.files.database import Database
from fraudband.files.source import Source, find_files
from fraudband.records.tables import UNKNOWN, converters, floats, to_text
from fraudband.records.times import SPELLINGS


class Verdicts(NamedTuple):
    """Labels for some rows of a batch. One row's verdicts stand together, the latest last."""

    rows: I64
    label: Array
    reported: F64  # NaN where the label does not say


def reported_times(table: pa.RecordBatch, name: str | None) -> F64:
    if name not in table.column_names:
        return np.full(table.num_rows, np.nan)
    times = floats(table[name])
    if np.isnan(times).sum() > table[name].null_count:
        raise FraudbandError(f"{name!r} holds a value that is not a time; write {SPELLINGS}")
    return times


class LabelsFile:
    """Each row is a fraud, unless the file has the label column. Ids that it lacks are legitimate."""

    def __init__(self, database: Database, data: str | Path, columns: Columns) -> None:
        if not columns.id:
            raise FraudbandError("a labels file is joined by id; set columns.id")
        ids, labels, reported = [np.empty(0, np.uint64)], [np.empty(0, np.int8)], [np.empty(0)]
        for path in find_files(data):
            source = Source(database, path)
            names = [columns.id, *filter(source.has, (columns.label, columns.reported))]
            source.select({name: converters(columns)[name] for name in names if name})
            for table in source.tables():
                ids.append(to_text(table[columns.id]).keys())
                labelled = columns.label in names
                every_row = np.ones(table.num_rows, np.int8)
                labels.append(table[columns.label].to_numpy() if labelled else every_row)
                reported.append(reported_times(table, columns.reported))
        keys, times = np.concatenate(ids), np.concatenate(reported)
        order = np.lexsort((np.nan_to_num(times, nan=-np.inf), keys))
        self._ids, self._reported = keys[order], times[order]
        self._labels = np.concatenate(labels)[order]
        self._matched = np.zeros(len(order), np.bool_)

    @property
    def unmatched(self) -> int:
        """How many labels no transaction has claimed so far."""
        return int((~self._matched & (self._labels != UNKNOWN)).sum())

    def join(self, ids: U64) -> Verdicts:
        first = np.searchsorted(self._ids, ids)
        counts = np.searchsorted(self._ids, ids, "right") - first
        rows = np.repeat(np.arange(len(ids)), counts)
        found = first[rows] + np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        self._matched[found] = True
        return Verdicts(rows, self._labels[found], self._reported[found])

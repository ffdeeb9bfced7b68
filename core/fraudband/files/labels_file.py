"""Labels that come in a file of their own, joined to transactions by id."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fraudband.arrays import F64, I64, U64, Array
from fraudband.config import Columns
from fraudband.errors import FraudbandError
from fraudband.files.source import Source
from fraudband.records.tables import UNKNOWN, converters, floats, to_text


class Verdicts(NamedTuple):
    """Labels for some rows of a batch. One row's verdicts stand together, the latest last."""

    rows: I64
    label: Array
    reported: F64  # NaN where the label does not say


def reported_times(table: pa.RecordBatch, name: str | None) -> F64:
    return floats(table[name]) if name in table.column_names else np.full(table.num_rows, np.nan)


class LabelsFile:
    """Transactions whose ids it lacks are legitimate."""

    def __init__(self, ids: U64, labels: Array, reported: F64) -> None:
        # As among reports, a reversal stands if it is undated or of the same instant.
        times = np.where(np.isnan(reported), np.where(labels == 0, np.inf, -np.inf), reported)
        self._rows = np.lexsort((-labels, times, ids))
        self._rows = self._rows[labels[self._rows] != UNKNOWN]
        self._ids, self._labels, self._reported = (c[self._rows] for c in (ids, labels, reported))
        self._matched = np.zeros(len(self._rows), np.bool_)
        self.is_dense = bool((self._labels == 0).sum() > 100_000)

    @classmethod
    def read(cls, sources: Iterable[Source], columns: Columns) -> "LabelsFile":
        """Columns go by their configured names, else by the label message's."""
        ids, labels, reported = [np.empty(0, np.uint64)], [np.empty(0, np.int8)], [np.empty(0)]
        for source in sources:
            id_, label, time = (
                next(filter(source.has, names), None)
                for names in (
                    (columns.id, "id"),
                    (columns.label, "fraud"),
                    (columns.reported, "reported"),
                )
            )
            if not label and len(source.names) > 1 + bool(time):
                raise FraudbandError(
                    f"{source.path}: no column says which rows are fraud; name one 'fraud', or "
                    "keep only the frauds' id and, if you have it, a 'reported' time"
                )
            roles = Columns(id=id_ or columns.id, label=label, reported=time)
            source.select(converters(roles))
            for table in source.tables():
                ids.append(to_text(table[roles.id]).keys())
                labels.append(
                    table[label].to_numpy() if label else np.ones(table.num_rows, np.int8)
                )
                reported.append(reported_times(table, time))
        return cls(np.concatenate(ids), np.concatenate(labels), np.concatenate(reported))

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def unmatched(self) -> I64:
        """The rows of the file that no transaction has claimed so far."""
        return np.sort(self._rows[~self._matched])

    def join(self, ids: U64) -> Verdicts:
        first = np.searchsorted(self._ids, ids)
        counts = np.searchsorted(self._ids, ids, "right") - first
        rows = np.repeat(np.arange(len(ids)), counts)
        found = first[rows] + np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        self._matched[found] = True
        return Verdicts(rows, self._labels[found], self._reported[found])

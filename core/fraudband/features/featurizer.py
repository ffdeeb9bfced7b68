"""One feature row per transaction, derived from the configured columns alone."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, chain, pairwise

import numpy as np

from fraudband.arrays import F32, F64, I32, U64
from fraudband.config import DAY, HOUR, Config
from fraudband.features import history, reports
from fraudband.features.cards import CardTable
from fraudband.features.index import build_index, probe
from fraudband.kernels import leaf_kernel
from fraudband.records.batch import Batch
from fraudband.records.reports import subjects_of
from fraudband.records.values.text import Text

_TIME_FEATURES = ["hour of day", "nearness to midnight", "nearness to 6:00", "day of week"]


def _groups(config: Config) -> dict[str, list[str]]:
    """Categories come last, each as a place in the model's vocabulary."""
    columns = config.columns
    return {
        "given": [*(["amount"] if columns.amount else []), *columns.numeric],
        "time": _TIME_FEATURES if columns.time else [],
        "history": history.feature_names(columns) if columns.card else [],
        "reports": reports.feature_names(columns) if config.labels else [],
        "categories": list(columns.categorical),
    }


def feature_names(config: Config) -> list[str]:
    return list(chain.from_iterable(_groups(config).values()))


def feature_groups(config: Config) -> dict[str, slice]:
    """The columns of each kind of feature."""
    groups = _groups(config)
    bounds = pairwise(accumulate(map(len, groups.values()), initial=0))
    return {kind: slice(*pair) for kind, pair in zip(groups, bounds, strict=True)}


def absences(config: Config) -> list[tuple[slice, F32]]:
    """What features read with no card history, with no reports, and with each category unseen."""
    columns, groups = config.columns, feature_groups(config)
    keys, zero = np.zeros((1, len(columns.keyed)), np.uint64), np.zeros(1)
    nobody, numeric = np.zeros(1, np.uint64), np.zeros((1, len(columns.numeric)), np.float32)
    blank = Featurizer(config).advance(Batch(nobody, zero, zero, nobody, keys, numeric))[0]
    categories = range(groups["categories"].start, groups["categories"].stop)
    parts = [groups["history"], groups["reports"], *(slice(at, at + 1) for at in categories)]
    return [(part, blank[part]) for part in parts if part.stop > part.start]


class Featurizer:
    """Holds card history and fraud reports, neither of which depends on a model."""

    def __init__(self, config: Config) -> None:
        columns = self._columns = config.columns
        self.names = feature_names(config)
        self.cards = CardTable(columns)
        self.reports = reports.ReportBook(columns)
        self._uses_reports = config.labels is not None
        self._groups = feature_groups(config)

    def advance(self, batch: Batch, partitions: I32 | None = None) -> F32:
        """The batch's features, with every category unseen. The batch joins its cards' history."""
        columns, groups = self._columns, self._groups
        features = np.zeros((batch.size, len(self.names)), np.float32)
        if columns.amount:
            features[:, 0] = batch.amount
        if columns.numeric:
            features[:, bool(columns.amount) : groups["given"].stop] = batch.numeric
        if not columns.time:
            return features
        clocks = np.empty((batch.size, 2), np.float32)
        _describe_time(batch.time, clocks, features, groups["time"].start)
        if columns.card:
            partitions = np.zeros(batch.size, np.int32) if partitions is None else partitions
            self.cards.update(batch, partitions, clocks, features, groups["history"].start)
        if self._uses_reports:
            subjects = subjects_of(batch, columns)
            self.reports.describe(subjects, batch.time, features, groups["reports"].start)
        return features


class Vocabulary:
    """The category values that a model knows, numbered from 1. Any other value is 0."""

    def __init__(self, values: Mapping[str, Sequence[str]]) -> None:
        keys = [Text.of(known).keys() for known in values.values()]
        self._lookups = [(build_index(known, len(known) + 1), known) for known in keys]

    def fill(self, keys: U64, features: F32) -> None:
        """Write the last feature columns from the last key columns."""
        for place, (index, known) in enumerate(self._lookups, -len(self._lookups)):
            _look_up(index, known, keys, features, place)


@leaf_kernel
def _look_up(index: I32, known: U64, keys: U64, features: F32, place: int) -> None:
    for row in range(len(keys)):
        features[row, place] = index[probe(index, known, keys[row, place])] + 1


@leaf_kernel
def _describe_time(times: F64, clocks: F32, features: F32, at: int) -> None:
    for row in range(len(times)):
        day = np.floor(times[row] / DAY)
        since_midnight = times[row] - day * DAY
        angle = np.float32(2 * np.pi / DAY * since_midnight)
        features[row, at] = since_midnight / HOUR
        features[row, at + 1] = clocks[row, 0] = np.cos(angle)
        features[row, at + 2] = clocks[row, 1] = np.sin(angle)
        features[row, at + 3] = (int(day) + 3) % 7  # Monday is 0

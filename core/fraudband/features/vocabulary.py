"""The category values that a model knows, numbered from 1. Any other value is 0."""

from collections.abc import Mapping, Sequence

from fraudband.arrays import F32, I32, U64
from fraudband.features.index import build_index, probe
from fraudband.kernels import leaf_kernel
from fraudband.records.values.text import Text


def category_id(column: str) -> str:
    return f"{column}.category"


class Vocabulary:
    def __init__(self, values: Mapping[str, Sequence[str]], feature_ids: Sequence[str]) -> None:
        """`values` are by column, and `feature_ids` those of the rows that it will fill."""
        self._lookups = []
        for column, known in values.items():
            keys, place = Text.of(known).keys(), feature_ids.index(category_id(column))
            self._lookups.append((column, build_index(keys, len(keys) + 1), keys, place))

    def fill(self, keys: Mapping[str, U64], features: F32) -> None:
        for column, index, known, place in self._lookups:
            _look_up(index, known, keys[column], features, place)


@leaf_kernel
def _look_up(index: I32, known: U64, keys: U64, features: F32, place: int) -> None:
    for row in range(len(keys)):
        features[row, place] = index[probe(index, known, keys[row])] + 1 if keys[row] else 0

"""Drift: how far recent features and logits lie from those that the model was trained on."""

import numpy as np

from fraudband.arrays import F32, F64, Array
from fraudband.decision.quantiles import reference_logit
from fraudband.kernels import leaf_kernel
from fraudband.model.runtime import Model

_BINS = 11  # ten by value, and one for missing
_STRIDE = 16  # one transaction in so many is counted
_FEWEST = 500
_SCORE_RATES = np.array([0.9, 0.75, 0.5, 0.25, 0.1, 0.05, 0.02, 0.01, 0.005])


def bin_shares(column: F32, edges: Array) -> F64:
    counts = np.zeros((1, _BINS))
    _count(column.reshape(-1, 1).copy(), _padded(edges)[None], counts)
    shares: F64 = counts[0] / len(column)
    return shares


class Drift:
    """The population stability index of each feature and of the score, over about five windows."""

    def __init__(self, model: Model, window: int) -> None:
        features = model.metadata.features
        reference = np.array(model.metadata.reference)
        score_edges = [reference_logit(reference, rate) for rate in _SCORE_RATES]
        score_shares = [*-np.diff([1, *_SCORE_RATES, 0]), 0]
        self._names = [feature.name for feature in features]
        self._edges = np.array([*(_padded(f.edges) for f in features), _padded(score_edges)])
        self._expected = np.array([*(feature.shares for feature in features), score_shares])
        self._counts, self._memory = np.zeros_like(self._expected), 5 * window / _STRIDE
        self._skip = 0

    def observe(self, features: F32, logits: F32) -> None:
        chosen = slice(self._skip, None, _STRIDE)
        self._skip = (self._skip - len(logits)) % _STRIDE
        if len(sample := np.column_stack([features[chosen], logits[chosen]])):
            self._counts *= np.exp(-len(sample) / max(self._memory, 2 * _FEWEST))
            _count(sample, self._edges, self._counts)

    def indices(self) -> tuple[dict[str, float], float] | None:
        """By feature, and the score's. None until enough has been seen."""
        if (total := self._counts[0].sum()) < _FEWEST:
            return None
        actual, expected = self._counts / total + 1e-3, self._expected + 1e-3
        *by_feature, score = ((actual - expected) * np.log(actual / expected)).sum(axis=1).tolist()
        return dict(zip(self._names, by_feature, strict=True)), score


def _padded(edges: Array | list[float]) -> F32:
    return np.append(edges, [np.inf] * (_BINS - 2 - len(edges))).astype(np.float32)


@leaf_kernel
def _count(sample: F32, edges: F32, counts: F64) -> None:
    for row in range(len(sample)):
        for column in range(sample.shape[1]):
            value, place = sample[row, column], 0
            for edge in range(_BINS - 2):
                place += value > edges[column, edge]
            counts[column, _BINS - 1 if np.isnan(value) else place] += 1

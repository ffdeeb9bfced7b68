"""The capture curve C(x), the share of fraud in the top x by score, and its mean over a band."""

from typing import NamedTuple

import numpy as np

from fraudband.arrays import F64, Array


class Curve(NamedTuple):
    """The corners of C(x), from (0, 0). It is linear between them, and so across ties."""

    rate: F64
    caught: F64

    def at(self, rates: Array | float) -> F64:
        return np.asarray(np.interp(rates, self.rate, self.caught))

    def mean(self, alpha: float, beta: float) -> float:
        inside = self.rate[(self.rate > alpha) & (self.rate < beta)]
        corners = np.concatenate([[alpha], inside, [beta]])
        return float(np.trapezoid(self.at(corners), corners) / (beta - alpha))


def capture_curve(
    scores: Array, frauds: Array, weights: Array | None = None, up_to: float = 1.0
) -> Curve:
    """C(x), at least as far as `up_to`.

    `frauds` is each row's label, or its fraud amount to count money instead. A row's weight is the
    number of transactions that it stands for.
    """
    weights = np.ones(len(scores)) if weights is None else weights.astype(np.float64)
    gains = frauds * weights
    top = top_rows(scores, weights, up_to)
    order = top[np.argsort(-scores[top].astype(np.float64))]
    last_of_tie = np.append(scores[order][1:] != scores[order][:-1], True)
    rate = np.cumsum(weights[order])[last_of_tie] / weights.sum()
    caught = np.cumsum(gains[order])[last_of_tie] / gains.sum()
    return Curve(np.append(0.0, rate), np.append(0.0, caught))


def top_rows(scores: Array, weights: Array, share: float) -> Array:
    """Rows holding at least the top `share` of the weight, found without a full sort."""
    count = int(share * len(scores)) + 1
    while count < len(scores):
        rows = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
        if weights[rows].sum() >= share * weights.sum():
            return rows
        count += count // 2 + 1
    return np.arange(len(scores))


def pauc(
    scores: Array, frauds: Array, alpha: float, beta: float, weights: Array | None = None
) -> float:
    return capture_curve(scores, frauds, weights, beta).mean(alpha, beta)


def perfect_pauc(frauds: Array, alpha: float, beta: float, weights: Array | None = None) -> float:
    return pauc(frauds, frauds, alpha, beta, weights)


def average_precision(scores: Array, labels: Array, weights: Array | None = None) -> float:
    rate, caught = capture_curve(scores, labels, weights)
    fraud_rate = np.average(labels, weights=weights)
    return float(np.sum(np.diff(caught) * caught[1:] * fraud_rate / rate[1:]))

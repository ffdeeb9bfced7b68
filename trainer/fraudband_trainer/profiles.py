"""What each feature usually looks like, and how much it matters to a model."""

from collections.abc import Callable

import numpy as np

from fraudband.arrays import F32, F64, Array
from fraudband.features.group import Feature
from fraudband.model.drift import bin_shares
from fraudband.model.file import FeatureProfile
from fraudband.pauc import top_rows
from fraudband_trainer.sample import Rows


def importances(logits_of: Callable[[F32], F32], rows: Rows, rate: float) -> F64:
    """Each feature's share of the change in the top logits when it is taken from another row."""
    rng = np.random.default_rng(0)
    top = top_rows(logits_of(rows.features), rows.weight, rate)
    features = rows.features[rng.choice(top, 2000)]
    donors = rows.features[rng.choice(rows.size, len(features), p=rows.weight / rows.weight.sum())]
    before, falls = logits_of(features), []
    for at in range(features.shape[1]):
        altered = features.copy()
        altered[:, at] = donors[:, at]
        falls.append(np.abs(before - logits_of(altered)).mean())
    return np.array(falls, np.float64) / (np.sum(falls) or 1)


def profile_features(
    catalogue: list[Feature], importance: F64, rows: Rows, categories: int
) -> list[FeatureProfile]:
    rng = np.random.default_rng(0)
    features = rows.features[rng.choice(rows.size, 50_000, p=rows.weight / rows.weight.sum())]
    profiles = []
    for at, feature in enumerate(catalogue):
        column, is_category = features[:, at], at >= len(catalogue) - categories
        known = column[~np.isnan(column)]
        edges = _edges(known)
        typical = (
            0.0
            if is_category
            else float(np.median(known))
            if 2 * len(known) > len(column)
            else None
        )
        shares = bin_shares(column, edges).tolist()
        profiles.append(
            FeatureProfile(
                feature.id, feature.name, float(importance[at]), typical, edges.tolist(), shares
            )
        )
    return profiles


def _edges(known: F32) -> Array:
    deciles = np.linspace(0.1, 0.9, 9)
    return np.unique(np.quantile(known, deciles, method="lower")) if len(known) else known

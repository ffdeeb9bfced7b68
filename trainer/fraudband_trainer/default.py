"""The default method. The latest rows choose how to train, and then all rows are trained on."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from fraudband.config import Config
from fraudband.progress import SILENT, Progress
from fraudband_trainer.encoding import fit_ramps
from fraudband_trainer.network import Network, Shape
from fraudband_trainer.phases import Recipe, log_loss_phase, pauc_phase
from fraudband_trainer.sample import Rows, Sample

_LASSO_FACTORS = (1.0, 0.4, 2.0)


class Fitted(NamedTuple):
    network: Network
    validation_pauc: float  # of the same recipe, trained without the validation rows
    before_pauc_phase: Network | None = None


class _Candidate(NamedTuple):
    pauc: float
    network: Network
    stop: int


def default_shape(sample: Sample, rows: Rows, seed: int) -> Shape:
    vocabularies = tuple(map(len, sample.vocabulary.values()))
    numbers, has_amount = (
        rows.features.shape[1] - len(vocabularies),
        bool(sample.config.columns.amount),
    )
    ramps = fit_ramps(rows, numbers, has_amount, np.random.default_rng(seed))
    return Shape(ramps, (64, 32) if rows.fraud.sum() > 20_000 else (32, 16), vocabularies)


def fit_default(sample: Sample, seed: int, progress: Progress = SILENT) -> Fitted:
    return fit_shape(
        lambda rows: default_shape(sample, rows, seed), sample.rows, sample.config, seed, progress
    )


def fit_shape(
    shape_for: Callable[[Rows], Shape],
    rows: Rows,
    config: Config,
    seed: int,
    progress: Progress = SILENT,
) -> Fitted:
    earlier, latest = rows.split()
    band, shape, stages = config.band, shape_for(earlier), len(_LASSO_FACTORS) + 2
    # Leaving the usual recipe must win clearly: a few frauds either way are luck.
    frauds = int(latest.fraud.sum())
    margin = max(0.08 / frauds**0.5, 1.5 / frauds)

    def best(networks: list[Network], usual: int) -> _Candidate:
        scores = [latest.pauc(n.logits(latest.features), band.alpha, band.beta) for n in networks]
        stop = _choose(scores, usual, margin)
        return _Candidate(scores[stop], networks[stop], stop)

    candidates = []
    for done, factor in enumerate(_LASSO_FACTORS):
        progress("Training", done, stages)
        stops = list(log_loss_phase(shape, earlier, config, _recipe(earlier, factor), seed))
        candidates.append(best(stops, len(stops) - 1))
    choice = _choose([candidate.pauc for candidate in candidates], 0, margin)
    start = candidates[choice]
    progress("Training", stages - 2, stages)
    ascent = list(pauc_phase(start.network, earlier, band, seed))
    end = best([start.network, *ascent], 0)

    progress("Training", stages - 1, stages)
    again = log_loss_phase(
        shape_for(rows), rows, config, _recipe(rows, _LASSO_FACTORS[choice]), seed
    )
    network = before = next(islice(again, start.stop, None))
    if end.stop:
        network = next(islice(pauc_phase(network, rows, band, seed), end.stop - 1, None))
    progress("Training", stages, stages)
    return Fitted(network, end.pauc, before)


def _recipe(rows: Rows, lasso_factor: float) -> Recipe:
    recipe = Recipe.following(int(rows.fraud.sum()))
    return replace(recipe, lasso=recipe.lasso * lasso_factor)


def _choose(scores: list[float], usual: int, margin: float) -> int:
    return int(np.argmax(scores)) if max(scores) > scores[usual] + margin else usual

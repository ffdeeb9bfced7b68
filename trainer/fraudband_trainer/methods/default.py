"""The default method. The latest rows choose how to train, and then all rows are trained on."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from fraudband.config import DAY, Config
from fraudband.features.catalogue import places_of
from fraudband.features.group import Kind
from fraudband.progress import SILENT, Progress
from fraudband_trainer.methods.encoding import fit_ramps
from fraudband_trainer.methods.network import Network, Shape
from fraudband_trainer.methods.phases import Recipe, log_loss_phase, pauc_phase
from fraudband_trainer.sample import Rows, Sample

_FEW_FRAUDS = 500


class _Style(NamedTuple):
    lasso_factor: float
    decay: float


_STYLES = (_Style(0.3, 3.0), _Style(1.0, 0.2), _Style(0.4, 0.2), _Style(2.0, 0.2))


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
    # Within a few days, an hour or a weekday only marks when one attack happened to come.
    if rows.time[-1] - rows.time[0] < 7 * DAY:
        clock = places_of(sample.config, Kind.TIME)
        ramps = ramps.only((ramps.feature < clock.start) | (ramps.feature >= clock.stop))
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
    # A few frauds support little more than a smooth, broad rule, unless validation shows otherwise.
    styles = _STYLES[:3] if rows.fraud.sum() < _FEW_FRAUDS else _STYLES[1:]
    band, shape, stages = config.band, shape_for(earlier), len(styles) + 2
    # Leaving the usual recipe must win clearly: a few frauds either way are luck.
    frauds = int(latest.fraud.sum())
    margin = max(0.08 / frauds**0.5, 1.5 / frauds)

    def best(networks: list[Network], usual: int) -> _Candidate:
        scores = [latest.pauc(n.logits(latest.features), band.alpha, band.beta) for n in networks]
        stop = _choose(scores, usual, margin)
        return _Candidate(scores[stop], networks[stop], stop)

    candidates = []
    for done, style in enumerate(styles):
        progress("Training", done, stages)
        stops = list(log_loss_phase(shape, earlier, config, _recipe(earlier, style), seed))
        candidates.append(best(stops, len(stops) - 1))
    choice = _choose([candidate.pauc for candidate in candidates], 0, margin)
    start = candidates[choice]
    progress("Training", stages - 2, stages)
    ascent = list(pauc_phase(start.network, earlier, band, seed))
    end = best([start.network, *ascent], 0)

    progress("Training", stages - 1, stages)
    again = log_loss_phase(shape_for(rows), rows, config, _recipe(rows, styles[choice]), seed)
    network = before = next(islice(again, start.stop, None))
    if end.stop:
        network = next(islice(pauc_phase(network, rows, band, seed), end.stop - 1, None))
    progress("Training", stages, stages)
    return Fitted(network, end.pauc, before)


def _recipe(rows: Rows, style: _Style) -> Recipe:
    recipe = Recipe.following(int(rows.fraud.sum()))
    return replace(recipe, lasso=recipe.lasso * style.lasso_factor, decay=style.decay)


def _choose(scores: list[float], usual: int, margin: float) -> int:
    return int(np.argmax(scores)) if max(scores) > scores[usual] + margin else usual

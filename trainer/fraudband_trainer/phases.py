"""The two phases of gradient training. Each yields its network at the points where it may stop."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fraudband.arrays import F32, F64, I64
from fraudband.config import Band, Config
from fraudband.features.featurizer import absences
from fraudband.pauc import top_rows
from fraudband_trainer.encoding import fit_ramps
from fraudband_trainer.network import Network
from fraudband_trainer.objective import sigmoid, soft_pauc
from fraudband_trainer.optimiser import Optimiser
from fraudband_trainer.sample import Rows

_BATCH = 512
_ABSENT_SHARE = 0.03  # of training rows lose their history, their reports or a category
PAUC_STOPS, _PAUC_STEPS_PER_STOP = 4, 15


@dataclass(frozen=True)
class Recipe:
    hidden: tuple[int, ...]
    steps: int
    lasso: float
    decay: float
    fraud_share: float  # of each batch
    hard_share: float = 0.4
    rate: float = 3e-3


class LogLossPhase:
    """Batches hold frauds, the legitimate rows that now score near the band, and any others."""

    def __init__(self, rows: Rows, config: Config, vocabularies: list[int], seed: int) -> None:
        self._rows, self._config, self._vocabularies, self._seed = rows, config, vocabularies, seed
        numbers = rows.features.shape[1] - len(vocabularies)
        rng = np.random.default_rng(seed)
        self._ramps = fit_ramps(rows, numbers, config.columns.amount is not None, rng)
        self._absences = absences(config)

    def run(self, recipe: Recipe) -> Iterator[Network]:
        rows, rng = self._rows, np.random.default_rng(self._seed)
        network = Network.random(self._ramps, recipe.hidden, self._vocabularies, rng)
        optimiser = Optimiser(network, recipe.decay, recipe.lasso, memory=recipe.steps // 10)
        frauds, others = np.flatnonzero(rows.fraud), np.flatnonzero(~rows.fraud)
        fraud_count = round(recipe.fraud_share * _BATCH)
        hard_count = round(recipe.hard_share * _BATCH)
        targets = (np.arange(_BATCH) < fraud_count).astype(np.float32)
        hard, done = others, 0
        for share in (0.1, 0.35, 0.7, 1.0):
            steps = round(share * recipe.steps) - done
            draws = [
                _draw(frauds, rows.weight * rows.gain, (steps, fraud_count), rng),
                _draw(hard, rows.weight, (steps, hard_count), rng),
                _draw(others, rows.weight, (steps, _BATCH - fraud_count - hard_count), rng),
            ]
            for batch in np.hstack(draws):
                done += 1
                features = self._with_absences(rows.features[batch], rng)
                signals = network.forward(features)
                error = (sigmoid(signals[-1][:, 0]) - targets) / _BATCH
                pace = min(done / 50, 1) * (0.55 + 0.45 * np.cos(np.pi * done / recipe.steps))
                optimiser.step(network.gradients(features, signals, error), recipe.rate * pace)
            average = _pruned(optimiser.average)
            if share < 1:
                hard = top_rows(average.logits(rows.features), rows.weight, self._hard_rate)
                hard = hard[~rows.fraud[hard]] if not rows.fraud[hard].all() else others
            if share > 0.1:
                yield average

    @property
    def _hard_rate(self) -> float:
        return min(self._config.band.beta + 0.03 + 2 * float(np.average(self._rows.fraud, weights=self._rows.weight)), 1)

    def _with_absences(self, features: F32, rng: np.random.Generator) -> F32:
        for columns, values in self._absences:
            features[rng.integers(_BATCH, size=round(_ABSENT_SHARE * _BATCH)), columns] = values
        return features


def pauc_phase(start: Network, rows: Rows, band: Band, seed: int, rate: float = 1e-3) -> Iterator[Network]:
    """Full-batch ascent of the soft PAUC, on the top rows and a weighted draw of the others."""
    rng = np.random.default_rng(seed)
    chance = np.full(rows.size, min(1.0, 3000 / rows.size))
    near = top_rows(start.logits(rows.features), rows.weight, min(4 * band.beta, 1))
    chance[near] = min(1.0, 10_000 / len(near))
    chance[rows.fraud] = min(1.0, 10_000 / rows.fraud.sum())
    kept = rng.random(rows.size) < chance
    pool, weights = rows.take(kept), (rows.weight / chance)[kept]
    gains = pool.gain * weights / (pool.gain @ weights)
    rates = band.alpha + (band.beta - band.alpha) * (np.arange(4) + 0.5) / 4
    network = start.copy()
    optimiser = Optimiser(network, decay=0, lasso=0, memory=5)
    for _ in range(PAUC_STOPS):
        for _ in range(_PAUC_STEPS_PER_STOP):
            signals = network.forward(pool.features)
            _, slope = soft_pauc(signals[-1][:, 0], gains, weights / rows.weight.sum(), rates)
            optimiser.step(network.gradients(pool.features, signals, -slope.astype("f4")), rate)
        yield optimiser.average.copy()


def _draw(members: I64, weights: F64, shape: tuple[int, int], rng: np.random.Generator) -> I64:
    mass = weights[members]
    if mass.min() == mass.max():
        return members[rng.integers(len(members), size=shape)]
    return rng.choice(members, shape, p=mass / mass.sum())


def _pruned(network: Network) -> Network:
    """Without the ramps that the lasso has all but silenced, which makes scoring faster."""
    strength = np.linalg.norm(network.weights[0], axis=1)
    return network.copy().without_ramps(strength < 0.02 * strength.max(initial=0))

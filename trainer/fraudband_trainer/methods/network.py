"""The multi-layer perceptron, and its gradient."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from fraudband.arrays import F32, I64
from fraudband.kernels import leaf_kernel
from fraudband_trainer.methods.encoding import Ramps

Activation = Literal["Relu", "Tanh"]
CATEGORY_SIGNAL = np.float32(2)  # as large a step as a ramp's, from -1 to 1
_WEAK = 0.02  # of the strongest ramp's weights


@dataclass
class Network:
    ramps: Ramps
    weights: list[F32]
    biases: list[F32]
    embeddings: list[F32]  # per category column, what each value adds to the first hidden layer
    activation: Activation

    @property
    def parameters(self) -> list[F32]:
        return [*self.weights, *self.biases, *self.embeddings]

    def copy(self) -> "Network":
        weights, biases, embeddings = (
            [array.copy() for array in group]
            for group in (self.weights, self.biases, self.embeddings)
        )
        return replace(self, weights=weights, biases=biases, embeddings=embeddings)

    def logits(self, features: F32) -> F32:
        slices = (features[at : at + 1024] for at in range(0, len(features), 1024))
        return np.concatenate([self.forward(piece)[-1][:, 0] for piece in slices])

    def forward(self, features: F32) -> list[F32]:
        """What enters each layer, then the logits."""
        signals = [self.ramps(features)]
        for layer, (weights, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            signal = signals[-1] @ weights
            signal += bias
            if layer == 0:
                for table, values in zip(self.embeddings, self._categories(features), strict=True):
                    signal += CATEGORY_SIGNAL * table[values]
            if layer < len(self.weights) - 1 and self.activation == "Relu":
                np.maximum(signal, 0, out=signal)
            elif layer < len(self.weights) - 1:
                np.tanh(signal, out=signal)
            signals.append(signal)
        return signals

    def gradients(self, features: F32, signals: list[F32], by_logit: F32) -> list[F32]:
        """The gradient for each of `parameters`, given the loss's gradient for each logit."""
        error, weights, biases = by_logit[:, None], [], []
        for layer in reversed(range(len(self.weights))):
            weights.append(signals[layer].T @ error)
            biases.append(error.sum(axis=0))
            if layer > 0:
                signal = signals[layer]
                slope = signal > 0 if self.activation == "Relu" else 1 - signal * signal
                error = (error @ self.weights[layer].T) * slope
        embeddings = [np.zeros_like(table) for table in self.embeddings]
        for table, values in zip(embeddings, self._categories(features), strict=True):
            _add_rows(table, values, CATEGORY_SIGNAL * error)
        return [*reversed(weights), *reversed(biases), *embeddings]

    def pruned(self, features: F32) -> "Network":
        """Without the ramps that the lasso has all but silenced, which makes scoring faster.

        What they add on average to the given rows goes into the bias.
        """
        strength, pruned = np.linalg.norm(self.weights[0], axis=1), self.copy()
        weak = strength < _WEAK * strength.max(initial=0)
        pruned.biases[0] += self.ramps(features).mean(axis=0)[weak] @ self.weights[0][weak]
        pruned.ramps, pruned.weights[0] = self.ramps.only(~weak), self.weights[0][~weak]
        return pruned

    def _categories(self, features: F32) -> I64:
        return features[:, features.shape[1] - len(self.embeddings) :].T.astype(np.int64)


class Shape(NamedTuple):
    """A network before it has weights."""

    ramps: Ramps
    hidden: tuple[int, ...]
    vocabularies: tuple[int, ...] = ()
    activation: Activation = "Relu"

    def random(self, rng: np.random.Generator) -> Network:
        sizes = [len(self.ramps.feature), *self.hidden, 1]
        weights = [
            rng.standard_normal((fan_in, fan_out), np.float32) / np.float32(max(fan_in, 1) ** 0.5)
            for fan_in, fan_out in pairwise(sizes)
        ]
        biases = [np.zeros(size, np.float32) for size in sizes[1:]]
        biases[-1] -= 2
        embeddings = [
            np.zeros((size + 1, self.hidden[0]), np.float32) for size in self.vocabularies
        ]
        return Network(self.ramps, weights, biases, embeddings, self.activation)


@leaf_kernel
def _add_rows(table: F32, rows: I64, values: F32) -> None:
    for at in range(len(rows)):
        for column in range(table.shape[1]):
            table[rows[at], column] += values[at, column]

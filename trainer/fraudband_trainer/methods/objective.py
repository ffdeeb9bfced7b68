"""A smooth stand-in for PAUC, and its gradient."""

import numpy as np

from fraudband.arrays import F64, Array


def sigmoid(values: Array) -> Array:
    result: Array = 0.5 + 0.5 * np.tanh(0.5 * values)
    return result


def soft_pauc(logits: Array, gains: F64, shares: F64, rates: F64) -> tuple[float, F64]:
    """The soft share of the gains that is caught, averaged over `rates`, and its gradient.

    A row counts as flagged by sigmoid(logit - θ). Each θ is solved so that the flagged `shares` of
    the population add up to its rate, and moves when the logits do. So raising a row pays only if
    it is worth more than the rows that it pushes out, and frauds far below every θ are let go.
    """
    order = np.argsort(-logits)
    thetas = np.interp(rates, np.cumsum(shares[order]), logits[order])[:, None]
    for _ in range(20):
        flagged = sigmoid(logits - thetas)
        slopes = flagged * (1 - flagged)
        density = slopes @ shares + 1e-12
        newton = np.clip((flagged @ shares - rates) / density, -1, 1)
        if np.abs(newton).max() < 1e-7:
            break
        thetas += newton[:, None]
    price = (slopes @ gains / density)[:, None]
    gradient = (slopes * (gains - price * shares)).mean(axis=0)
    return float((flagged @ gains).mean()), gradient

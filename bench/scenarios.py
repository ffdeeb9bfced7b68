"""Streams of logits and labels that a threshold has to cope with."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fraudband.arrays import F32, Array, Bools

LENGTH = 3_000_000
BURST = slice(LENGTH // 2, LENGTH // 2 + 500)


class Stream(NamedTuple):
    logits: F32
    fraud: Bools


def resampled(source: Stream, fraud_rate: Array | float, rng: np.random.Generator) -> Stream:
    fraud = rng.random(LENGTH) < fraud_rate
    logits = rng.choice(source.logits[~source.fraud], LENGTH)
    logits[fraud] = rng.choice(source.logits[source.fraud], fraud.sum())
    return Stream(logits, fraud)


def looped(source: Stream, rng: np.random.Generator) -> Stream:
    rows = (np.arange(LENGTH) + rng.integers(len(source.fraud))) % len(source.fraud)
    return Stream(source.logits[rows], source.fraud[rows])


def scenarios(source: Stream, loop: bool, seed: int) -> Iterator[tuple[str, Stream]]:
    rng = np.random.default_rng(seed)
    logits, fraud = looped(source, rng) if loop else resampled(source, source.fraud.mean(), rng)
    place = np.arange(LENGTH)
    third, middle = place * 3 // LENGTH, np.median(logits)
    altered = {
        "steady": logits,
        "daily cycle": logits + np.sin(2 * np.pi * place / 140_000),
        "steps up and down": logits + np.array([0, 2, -2])[third],
        "ramp": logits + 4 * place / LENGTH,
        "changed spread": middle + (logits - middle) * np.array([1, 1.5, 0.7])[third],
    }
    for name, values in altered.items():
        yield name, Stream(values.astype(np.float32), fraud)
    burst = Stream(logits.copy(), fraud.copy())
    burst.logits[BURST], burst.fraud[BURST] = logits.max(), False  # recall is of the others
    yield "burst of 500", burst
    yield "all scores equal", Stream(np.full_like(logits, middle), fraud)
    yield "waves", resampled(source, np.where(place % 300_000 >= 200_000, 0.004, 0.0004), rng)

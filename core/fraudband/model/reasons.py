"""Why a transaction scored high: the features whose usual values would lower its logit most."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fraudband.arrays import F32
from fraudband.errors import one_line
from fraudband.model.runtime import FeatureProfile, Model

REASONS = 3
_NEGLIGIBLE = 0.002  # of the model's importance

# These say one thing between them, so they are changed together and reported by the first.
_CLOCK = ("hour of day", "nearness to midnight", "nearness to 6:00")


class Reason(NamedTuple):
    feature: str
    value: float | str | None
    effect: float  # logits
    text: str


class Explainer:
    def __init__(self, model: Model) -> None:
        self._model, profiles = model, model.metadata.features
        names = [profile.name for profile in profiles]
        groups = [[at for at, name in enumerate(names) if name in _CLOCK]]
        groups += [[at] for at, name in enumerate(names) if name not in _CLOCK]
        groups = [g for g in groups if sum(profiles[at].importance for at in g) > _NEGLIGIBLE]
        self._profiles = [(group[0], profiles[group[0]]) for group in groups]
        self._replaced = np.zeros((1 + len(groups), len(names)), np.bool_)
        for row, group in enumerate(groups, 1):
            self._replaced[row, group] = True
        self._typical = np.array([profile.typical for profile in profiles], np.float32)

    def explain(self, features: F32) -> list[list[Reason]]:
        """For each row, up to three reasons, the strongest first."""
        variants = np.where(self._replaced, self._typical, features[:, None])
        logits = self._model.logits(variants.reshape(-1, features.shape[1])).reshape(
            variants.shape[:2]
        )
        effects = logits[:, :1] - logits[:, 1:]
        strongest = np.argsort(-effects, axis=1)[:, :REASONS].tolist()
        return [
            [self._reason(group, row, effect[group]) for group in groups if effect[group] > 0]
            for groups, row, effect in zip(
                strongest, features.tolist(), effects.tolist(), strict=True
            )
        ]

    def _reason(self, group: int, row: list[float], effect: float) -> Reason:
        at, profile = self._profiles[group]
        value, text = _describe(profile, row[at], self._model.metadata.vocabulary)
        return Reason(profile.name, value, round(effect, 2), text)


def _describe(
    profile: FeatureProfile, value: float, vocabulary: Mapping[str, list[str]]
) -> tuple[float | str | None, str]:
    name = profile.name
    if name in vocabulary:
        category = one_line(vocabulary[name][int(value) - 1]) if value else None
        return category, f"{name} is {category or 'new or rare'}"
    if math.isnan(value):
        return None, f"{name} is unknown"
    # Six digits are all that float32 holds, and too few to spell a card number.
    value = float(f"{value:.6g}")
    if name == _CLOCK[0]:
        return value, f"made at {int(value):02}:{int(value % 1 * 60):02} UTC"
    if name.startswith("amount against "):
        return value, f"amount is {_figure(value)}x this {name.removeprefix('amount against ')}"
    usual = "" if profile.typical is None else f", usually {_figure(profile.typical)}"
    return value, f"{name}: {_figure(value)}{usual}"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 10 <= abs(value) < 1e9 else f"{round(value, 4):z.2g}"

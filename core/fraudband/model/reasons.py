"""Why a transaction scored high: the features whose usual values would lower its logit most."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from fraudband.arrays import F32
from fraudband.errors import one_line
from fraudband.features.vocabulary import category_id
from fraudband.model.runtime import Model

REASONS = 3
_NEGLIGIBLE = 0.002  # of the model's importance


class Reason(NamedTuple):
    id: str
    feature: str
    value: float | str | None
    effect: float  # logits
    text: str


class Explainer:
    def __init__(self, model: Model) -> None:
        self._model, profiles = model, model.metadata.features
        # Features that say one thing between them are changed together, and reported as one.
        spoken_for: dict[int, list[int]] = defaultdict(list)
        places: dict[str | None, int] = {id_: at for at, id_ in enumerate(model.feature_ids)}
        for place, feature in enumerate(model.features):
            spoken_for[places.get(feature.spoken_for_by, place)].append(place)
        self._speakers = [
            speaker
            for speaker, together in spoken_for.items()
            if sum(profiles[place].importance for place in together) > _NEGLIGIBLE
        ]
        self._replaced = np.zeros((1 + len(self._speakers), len(profiles)), np.bool_)
        for row, speaker in enumerate(self._speakers, 1):
            self._replaced[row, spoken_for[speaker]] = True
        self._typical = np.array([profile.typical for profile in profiles], np.float32)
        self._categories = {
            category_id(column): values for column, values in model.metadata.vocabulary.items()
        }

    def explain(self, features: F32) -> list[list[Reason]]:
        """For each row, up to three reasons, the strongest first."""
        variants = np.where(self._replaced, self._typical, features[:, None])
        logits = self._model.logits(variants.reshape(-1, features.shape[1]))
        logits = logits.reshape(variants.shape[:2])
        effects = logits[:, :1] - logits[:, 1:]
        strongest = np.argsort(-effects, axis=1)[:, :REASONS].tolist()
        return [
            [self._reason(self._speakers[at], row, effect[at]) for at in chosen if effect[at] > 0]
            for chosen, row, effect in zip(
                strongest, features.tolist(), effects.tolist(), strict=True
            )
        ]

    def _reason(self, place: int, row: list[float], effect: float) -> Reason:
        feature = self._model.features[place]
        value, text = self._describe(place, row[place])
        return Reason(feature.id, feature.name, value, round(effect, 2), text)

    def _describe(self, place: int, value: float) -> tuple[float | str | None, str]:
        feature = self._model.features[place]
        if feature.id in self._categories:
            category = one_line(self._categories[feature.id][int(value) - 1]) if value else None
            return category, f"{feature.name} is {category or 'new or rare'}"
        if math.isnan(value):
            return None, f"{feature.name} is unknown"
        # Six digits are all that float32 holds, and too few to spell a card number.
        value = float(f"{value:.6g}")
        typical = self._model.metadata.features[place].typical
        return value, feature.sentence(feature.name, value, typical)

"""A batch of transactions in, a batch of decisions out. Every interface scores through this."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fraudband.arrays import F32, I32, Array, Bools, Bytes
from fraudband.decision.threshold import Threshold, is_flagged
from fraudband.errors import FraudbandError
from fraudband.features.featurizer import Featurizer
from fraudband.model import Model
from fraudband.records.batch import Batch


class Decisions(NamedTuple):
    features: F32
    logit: F32
    threshold: F32  # as a logit
    outcome: Bytes
    repeat: Bools

    @property
    def flagged(self) -> Bools:
        return is_flagged(self.outcome)


class Engine:
    """Results depend on the order of transactions, never on where batches are cut."""

    def __init__(self, model: Model, band: Mapping[str, Any] | None = None) -> None:
        """`band` holds the band's settings that win over any model's own."""
        self.model, self._band = model, band or {}
        self.featurizer = Featurizer(model.config)
        self.threshold = Threshold(
            model.config.band.overridden(self._band), model.metadata.reference
        )

    def decide(self, batch: Batch, partitions: I32 | None = None) -> Decisions:
        return self.judge(batch, self.featurizer.advance(batch, partitions))

    def judge(self, batch: Batch, features: F32) -> Decisions:
        """The second half of `decide`, which may run while the next batch gets its features."""
        self.model.vocabulary.fill(batch.keys, features)
        logits = self.model.logits(features)
        return Decisions(features, logits, *self.threshold.decide(logits, batch.card))

    def swap(self, model: Model) -> None:
        """Score with another model from here on, keeping card history and the window's alerts."""
        self.require_compatible(model)
        self.threshold.rebase(model.config.band.overridden(self._band), model.metadata.reference)
        self.model = model

    def require_compatible(self, model: Model) -> None:
        if not self.model.shares_state_with(model.config):
            raise FraudbandError(
                f"model {model.version} has other [columns] or labels.delay than the running one; "
                "deploy it with a restart"
            )
        model.config.band.overridden(self._band)


def result_columns(model: Model, decisions: Decisions) -> dict[str, Array]:
    return {
        "logit": decisions.logit,
        "score": model.scores(decisions.logit),
        "threshold": model.scores(decisions.threshold),
        "flagged": decisions.flagged,
    }

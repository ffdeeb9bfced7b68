"""The live and the shadow model, kept level with a registry while scoring goes on."""

import logging
import threading
from collections import Counter
from typing import NamedTuple

from fraudband.decision.threshold import Threshold
from fraudband.engine import Decisions, Engine
from fraudband.errors import FraudbandError
from fraudband.model import Model
from fraudband.model.drift import Drift
from fraudband.records.batch import Batch
from fraudband.storage.registry import Registry, RetrainResult
from fraudband_daemon.monitoring.metrics import Metrics

log = logging.getLogger(__name__)

_EVERY = 1.0  # seconds between looks at the registry


class _Wanted(NamedTuple):
    live: Model
    shadow: Model | None


class Models:
    def __init__(self, engine: Engine, registry: Registry | None, metrics: Metrics) -> None:
        self._engine, self._registry, self._metrics = engine, registry, metrics
        self._wanted = self._applied = _Wanted(engine.model, None)
        self._shadow_threshold: Threshold | None = None
        self._shadow_alerts: Counter[str] = Counter()
        self._refusals: list[str] = []
        self._last_retrain: RetrainResult | None = None
        self._drift = Drift(engine.model, engine.threshold.band.window)
        self._announce()

    def watch(self, stop: threading.Event) -> None:
        """Load what the registry names, off the scoring loop."""
        while self._registry and not stop.is_set():
            self._look(self._registry)
            stop.wait(_EVERY)

    def swap_if_due(self) -> bool:
        """Call only at a commit. Returns whether the live model changed."""
        wanted, before = self._wanted, self._applied
        if wanted == before:
            return False
        self._applied = wanted
        if wanted.live is not before.live:
            self._engine.swap(wanted.live)
            self._drift = Drift(wanted.live, self._engine.threshold.band.window)
            self._metrics.feature_drift.clear()
        if wanted.shadow and wanted.shadow is not before.shadow:
            self._shadow_threshold = Threshold(
                self._engine.threshold.band, wanted.shadow.metadata.reference
            )
        self._announce()
        return wanted.live is not before.live

    def observe(self, batch: Batch, decisions: Decisions) -> None:
        self._drift.observe(decisions.features, decisions.logit)
        if (shadow := self._applied.shadow) and self._shadow_threshold:
            features = decisions.features.copy()
            shadow.vocabulary.fill(batch.keys, features)
            live = decisions.flagged[
                self._shadow_threshold.decide(shadow.logits(features), batch.card).flagged
            ]
            self._shadow_alerts.update(flagged=int(live.sum()), passed=int((~live).sum()))

    def settle(self, committed: bool) -> None:
        for live, count in self._shadow_alerts.items() if committed else ():
            self._metrics.shadow_alerts.labels(live).inc(count)
        self._shadow_alerts.clear()

    def export_drift(self) -> None:
        if indices := self._drift.indices():
            self._metrics.score_drift.set(indices[1])
            for feature, index in indices[0].items():
                self._metrics.feature_drift.labels(feature).set(index)

    def _look(self, registry: Registry) -> None:
        refusals: list[str] = []
        live, shadow = self._wanted
        try:
            index, result = registry.index(), registry.last_retrain()
        except (FraudbandError, OSError) as error:
            refusals.append(str(error))
        else:
            live = self._load(registry, index.live, refusals) or live
            shadow = self._load(registry, index.shadow, refusals)
            self._metrics.model_promoted.set(index.moves[-1].time if index.moves else 0)
            if result and result != self._last_retrain:
                self._last_retrain = result
                self._metrics.retrain.clear()
                self._metrics.retrain.labels(result.outcome).set(result.time)
        for refusal in set(refusals) - set(self._refusals):
            log.error("Keeping model %s: %s", live.version, refusal)
        self._wanted, self._refusals = _Wanted(live, shadow), refusals
        self._metrics.model_refused.set(bool(refusals))

    def _load(self, registry: Registry, version: str | None, refusals: list[str]) -> Model | None:
        held = {model.version: model for model in self._wanted if model}
        if version is None or version in held:
            return held.get(version or "")
        try:
            model = registry.load(version)
            self._engine.require_compatible(model)
        except (FraudbandError, OSError) as error:
            refusals.append(str(error))
            return None
        return model

    def _announce(self) -> None:
        metrics, band = self._metrics, self._engine.threshold.band
        metrics.model.clear()
        for role, model in self._applied._asdict().items():
            if model:
                metrics.model.labels(role, model.version).set(1)
                log.info("The %s model is %s", role, model.version)
        metrics.model_trained.set(self._engine.model.metadata.provenance.trained_at)
        for bound, rate in (("alpha", band.alpha), ("beta", band.beta), ("target", band.mean_rate)):
            metrics.band.labels(bound).set(rate)
        log.info("Band: %s", band.describe(self._engine.model.metadata.provenance.per_day))

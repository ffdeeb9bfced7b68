"""The models that a deployment has in use, as a registry names them."""

from typing import NamedTuple

from fraudband.config import Config
from fraudband.errors import FraudbandError
from fraudband.model import Model
from fraudband.records.fields import Fields
from fraudband.storage.registry import Index, Registry


class Lineup(NamedTuple):
    """They all have the same core fields. Messages are read for the fields of all three."""

    live: Model
    shadow: Model | None = None
    previous: Model | None = None  # its history is kept up, so that a rollback finds it whole

    @property
    def fields(self) -> Fields:
        return self.live.fields.joined(model.fields for model in self if model)

    @property
    def labelled_config(self) -> Config | None:
        """That of the first model that reads labels."""
        return next((model.config for model in self if model and model.config.labels), None)


class Follower:
    """Keeps a lineup level with a registry, if there is one. A model that is refused stays out."""

    def __init__(self, model: Model, registry: Registry | None) -> None:
        self.lineup, self._registry = Lineup(model), registry
        self.refusals: list[str] = []
        self.index = Index()
        self.look()

    def look(self) -> Lineup:
        if self._registry is None:
            return self.lineup
        try:
            index = self._registry.index()
        except (FraudbandError, OSError) as error:
            self.refusals = [str(error)]
            return self.lineup
        if index != self.index or self.refusals:
            self.index, self.refusals = index, []
            live = self._load(self._registry, index.live, self.refusals)
            shadow = self._load(self._registry, index.shadow, self.refusals)
            if live:
                self.lineup = Lineup(live, shadow, self._load(self._registry, index.previous, []))
            else:
                self.lineup = self.lineup._replace(shadow=shadow)
        return self.lineup

    def _load(self, registry: Registry, version: str | None, refusals: list[str]) -> Model | None:
        held = {model.version: model for model in self.lineup if model}
        if version is None or version in held:
            return held.get(version or "")
        try:
            model = registry.load(version)
        except (FraudbandError, OSError) as error:
            refusals.append(str(error))
            return None
        if conflict := model.conflict_with(self.lineup.live):
            refusals.append(f"{conflict}; it takes a restart")
            return None
        return model

"""Every feature that a configuration offers."""

import pkgutil
from importlib import import_module

from fraudband.config import Config
from fraudband.features import groups
from fraudband.features.group import Feature, Group, Kind

_MODULES = [
    import_module(module.name)
    for module in pkgutil.iter_modules(groups.__path__, f"{groups.__name__}.")
]


def groups_of(config: Config) -> list[Group]:
    """New ones, with no state yet."""
    found: list[Group] = [group for module in _MODULES for group in module.groups(config)]
    return sorted(found, key=lambda group: group.kind)


def features_of(config: Config) -> list[Feature]:
    return [feature for group in groups_of(config) for feature in group.features]


def places_of(config: Config, kind: Kind) -> range:
    """Where those of one kind stand among `features_of`."""
    kinds = [group.kind for group in groups_of(config) for _ in group.features]
    start = sum(other < kind for other in kinds)
    return range(start, start + kinds.count(kind))

"""What a group of features declares, and what it is given to compute them from."""

from abc import ABC, abstractmethod
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from fraudband.arrays import F32, Array
from fraudband.records.batch import Batch


class Kind(IntEnum):
    """Where a feature comes from. A new model lists its features in this order."""

    GIVEN = 0
    TIME = 1
    HISTORY = 2
    REPORTS = 3
    CATEGORY = 4  # a place in the model's own vocabulary, which the model fills in


def figure(value: float) -> str:
    return f"{value:,.0f}" if 10 <= abs(value) < 1e9 else f"{round(value, 4):z.2g}"


def beside_usual(name: str, value: float, typical: float | None) -> str:
    usual = "" if typical is None else f", usually {figure(typical)}"
    return f"{name}: {figure(value)}{usual}"


class Feature(NamedTuple):
    id: str  # models ask for it by this, so it never changes, and neither does what it computes
    name: str  # for people
    sentence: Callable[[str, float, float | None], str] = beside_usual  # of name, value, typical
    spoken_for_by: str | None = None  # the id of another that says the same thing, in an alert
    column: str | None = None  # the entity, category or numeric column that it reads, if any


def amount_against(id_: str, what: str, column: str | None = None) -> Feature:
    """A feature that is the transaction's amount over some usual one."""

    def sentence(_: str, value: float, __: float | None) -> str:
        return f"amount is {figure(value)}x this {what}"

    return Feature(id_, f"amount against {what}", sentence, column=column)


# A group's features under the names that its kernel knows them by. A list takes places in a row.
Layout = Mapping[str, Feature | list[Feature]]


def features_in(layout: Layout) -> list[Feature]:
    return [feature for entry in layout.values() for feature in _listed(entry)]


def places_in(layout: Layout) -> Any:
    """A named tuple of where each entry begins, which a kernel compiles to constants."""
    starts = accumulate((len(_listed(entry)) for entry in layout.values()), initial=0)
    return namedtuple("Places", layout)._make(list(starts)[:-1])  # type: ignore[attr-defined]


def _listed(entry: Feature | list[Feature]) -> list[Feature]:
    return entry if isinstance(entry, list) else [entry]


class Step(NamedTuple):
    """One batch on its way through the groups."""

    batch: Batch
    arrivals: Array  # how each transaction stands to its card's earlier ones
    card_states: Mapping[str, Array]  # by group, a record per card


class Group(ABC):
    """Features that one kernel computes. Models whose groups have the same name share its state."""

    name: str
    kind: Kind
    features: Sequence[Feature]
    # What it remembers of each card. All zeros must mean nothing yet. Stored by name and field.
    card_state: np.dtype[Any] | None = None

    @abstractmethod
    def write(self, step: Step, features: F32, start: int) -> None:
        """Fill its columns, from `start` on, and then take the batch into its state."""

"""Features of the transaction alone: its numbers, its time of day and its categories."""

from collections.abc import Iterator

import numpy as np

from fraudband.arrays import F32, F64
from fraudband.config import DAY, HOUR, Config
from fraudband.features.group import Feature, Group, Kind, Layout, Step, features_in, places_in
from fraudband.features.vocabulary import category_id
from fraudband.kernels import leaf_kernel


def groups(config: Config) -> Iterator[Group]:
    columns = config.columns
    if columns.amount:
        yield Amount()
    if columns.numeric:
        yield Numbers(columns.numeric)
    if columns.time:
        yield Clock()
    yield from map(Category, columns.categorical)


class Amount(Group):
    name, kind = "amount", Kind.GIVEN
    features = (Feature("row.amount", "amount"),)

    def write(self, step: Step, features: F32, start: int) -> None:
        features[:, start] = step.batch.amount


class Numbers(Group):
    kind = Kind.GIVEN

    def __init__(self, columns: tuple[str, ...]) -> None:
        self.name, self._columns = f"numbers {columns}", columns
        self.features = [Feature(f"{name}.value", name, column=name) for name in columns]

    def write(self, step: Step, features: F32, start: int) -> None:
        numeric, names = step.batch.numeric, step.batch.numeric_names
        if names != self._columns:
            numeric = numeric[:, list(map(names.index, self._columns))]
        features[:, start : start + len(self._columns)] = numeric


class Category(Group):
    kind = Kind.CATEGORY

    def __init__(self, column: str) -> None:
        self.name = f"category {column}"
        self.features = [Feature(category_id(column), column, column=column)]

    def write(self, step: Step, features: F32, start: int) -> None:
        """Leaves 0, which is a value that the model has not seen."""


def _made_at(_: str, hour: float, __: float | None) -> str:
    return f"made at {int(hour):02}:{int(hour % 1 * 60):02} UTC"


_CLOCK: Layout = {
    "hour": Feature("row.hour", "hour of day", _made_at),
    "near_midnight": Feature("row.near_midnight", "nearness to midnight", spoken_for_by="row.hour"),
    "near_six": Feature("row.near_six", "nearness to 6:00", spoken_for_by="row.hour"),
    "weekday": Feature("row.weekday", "day of week"),
}
_AT = places_in(_CLOCK)


class Clock(Group):
    name, kind, features = "clock", Kind.TIME, features_in(_CLOCK)

    def write(self, step: Step, features: F32, start: int) -> None:
        _write_clock(step.batch.time, features, start)


@leaf_kernel
def clock_hand(time: float) -> tuple[np.float32, np.float32]:
    """How near the time of day is to midnight and to 6:00, each from -1 to 1."""
    angle = np.float32(2 * np.pi / DAY * (time - np.floor(time / DAY) * DAY))
    return np.cos(angle), np.sin(angle)


@leaf_kernel
def _write_clock(times: F64, features: F32, start: int) -> None:
    for i in range(len(times)):
        out, day = features[i, start:], np.floor(times[i] / DAY)
        out[_AT.hour] = (times[i] - day * DAY) / HOUR
        out[_AT.near_midnight], out[_AT.near_six] = clock_hand(times[i])
        out[_AT.weekday] = (int(day) + 3) % 7  # Monday is 0

"""The geometry of the report's line charts. The template draws them as SVG."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fraudband.arrays import Array

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 520, 250, 54, 24, 10, 42


class Series(NamedTuple):
    name: str
    x: Array
    y: Array
    style: str  # a CSS class


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    label: Callable[[float], str]
    ticks: Sequence[float] = ()  # by default at round numbers
    band: tuple[float, float] | None = None


class Chart(NamedTuple):
    x_title: str
    y_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[tuple[str, str, str]]  # name, style, points
    shade: tuple[float, float, float, float] | None  # x, y, width, height


def chart(x: Axis, y: Axis, series: Sequence[Series]) -> Chart:
    def across(values: Array | Sequence[float]) -> Array:
        return np.interp(values, [x.low, x.high], [LEFT, WIDTH - RIGHT]).round(1)

    def up(values: Array | Sequence[float]) -> Array:
        return np.interp(values, [y.low, y.high], [HEIGHT - BOTTOM, TOP]).round(1)

    lines = [
        (one.name, one.style, " ".join(map("{},{}".format, across(one.x), up(one.y))))
        for one in series
    ]
    left, right = across(x.band or (x.low, x.high))
    bottom, top = up(y.band or (y.low, y.high))
    x_ticks, y_ticks = (
        [(float(place([tick])[0]), axis.label(tick)) for tick in axis.ticks or _round_ticks(axis)]
        for axis, place in ((x, across), (y, up))
    )
    shade = (left, top, right - left, bottom - top) if x.band or y.band else None
    return Chart(x.title, y.title, x_ticks, y_ticks, lines, shade)


def _round_ticks(axis: Axis) -> list[float]:
    rough = (axis.high - axis.low) / 6 or 1
    power = 10 ** np.floor(np.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [
        float(tick) for tick in np.arange(np.ceil(axis.low / step), axis.high / step + 1e-9) * step
    ]

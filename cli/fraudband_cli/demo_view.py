"""What the demo shows: a live panel on a terminal, and plain lines elsewhere."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from fraudband.arrays import F64, Bools
from fraudband.config import Band
from fraudband.errors import one_line
from fraudband_cli.terminal import say

_COLUMNS, _ROWS = 62, 9


class Shown(NamedTuple):
    last4: str
    amount: float
    score: float
    fraud: bool
    why: str


class Picture:
    def __init__(self, band: Band, total: int) -> None:
        self.band, self.total, self.seen = band, total, 0
        self.alerts: deque[Shown] = deque(maxlen=5)
        self._flagged, self._fraud, self._fixed = np.zeros((3, total), np.bool_)
        self._threshold = 0.0

    def add(self, flagged: Bools, fraud: Bools, over_fixed: Bools, threshold: float) -> None:
        rows = slice(self.seen, self.seen + len(flagged))
        self._flagged[rows], self._fraud[rows], self._fixed[rows] = flagged, fraud, over_fixed
        self.seen, self._threshold = rows.stop, threshold

    def status(self) -> str:
        rates = self._rates(self._flagged)
        rate = f"{rates[-1]:.2%}" if len(rates) else "window filling"
        return (
            f"{self.seen:,} scored | rate {rate} | threshold {self._threshold:.0f} | "
            f"{self._caught()} frauds caught"
        )

    def summary(self) -> list[str]:
        ours, fixed, band = self._rates(self._flagged), self._rates(self._fixed), self.band
        inside = ((ours >= band.alpha) & (ours <= band.beta)).mean()
        return [
            f"{self._flagged.sum():,} alerts on {self.seen:,} simulated transactions caught "
            f"{self._caught()} frauds.",
            f"The rejection rate ran from {ours.min():.2%} to {ours.max():.2%}: "
            f"{inside:.0%} of windows "
            f"were in the band of {band.alpha:.2%} to {band.beta:.2%}.",
            f"A fixed threshold would have run from {fixed.min():.2%} to {fixed.max():.2%}.",
        ]

    def __rich__(self) -> RenderableType:
        alerts = Table("card", "amount", "score", "truth", "why", box=None, header_style="dim")
        for alert in reversed(self.alerts):
            truth = Text("fraud", "red") if alert.fraud else Text("honest", "dim")
            why = Text(one_line(alert.why), no_wrap=True, overflow="ellipsis")
            alerts.add_row(
                f"…{alert.last4}", f"{alert.amount:8.2f}", f"{alert.score:.0f}", truth, why
            )
        key = Text.assemble(
            ("       ● fraudband   ", "cyan"),
            ("× fixed threshold   ", "yellow"),
            ("░ band   ", "green"),
            ("│ traffic shifts", "dim"),
        )
        body = Group(Text(self.status(), "bold"), "", self._plot(), key, "", alerts)
        return Panel(body, title="fraudband demo: rejection rate over the last window", width=80)

    def _caught(self) -> str:
        return f"{(self._flagged & self._fraud).sum()} of {self._fraud.sum()}"

    def _rates(self, flagged: Bools) -> F64:
        total = np.append(0, np.cumsum(flagged[: self.seen]))
        rates: F64 = (total[self.band.window :] - total[: -self.band.window]) / self.band.window
        return rates

    def _plot(self) -> Text:
        band, step = self.band, 2 * self.band.beta / (_ROWS - 1)
        ends = np.linspace(band.window, self.total, _COLUMNS).astype(int)
        grid = [
            [("░", "green") if band.alpha - 1e-9 <= row * step <= band.beta + 1e-9 else (" ", "")]
            * _COLUMNS
            for row in range(_ROWS)
        ]
        for line in grid:
            line[int(np.searchsorted(ends, self.total / 2))] = ("│", "dim")
        for flagged, mark in ((self._fixed, ("×", "yellow")), (self._flagged, ("●", "bold cyan"))):
            for column, rate in enumerate(
                self._rates(flagged)[ends[ends <= self.seen] - band.window]
            ):
                grid[min(round(rate / step), _ROWS - 1)][column] = mark
        return Text("\n").join(
            Text.assemble(f"{row * step:6.1%} ", *grid[row]) for row in reversed(range(_ROWS))
        )


@contextmanager
def showing(picture: Picture) -> Iterator[Callable[[], None]]:
    """Gives what to call whenever the picture has changed."""
    if (console := Console()).is_terminal:
        with Live(picture, console=console, auto_refresh=False) as live:
            yield live.refresh
        return
    tenths = 0

    def print_line() -> None:
        nonlocal tenths
        if 10 * picture.seen // picture.total > tenths:
            tenths = 10 * picture.seen // picture.total
            say(picture.status())

    yield print_line

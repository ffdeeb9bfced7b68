"""Progress bars and plain lines. Text from data is printed as text, never as markup."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from fraudband.errors import one_line
from fraudband.progress import Progress

_LINE_EVERY = 10.0  # seconds, where there is no terminal to draw on


def say(*lines: str, aside: bool = False) -> None:
    """`aside` goes to stderr, which leaves stdout to results."""
    for line in lines:
        click.echo(one_line(line), err=aside)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich.console import Console
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )


class _Lines:
    def __init__(self) -> None:
        self._next = time.monotonic() + _LINE_EVERY

    def __call__(self, stage: str, done: float, total: float) -> None:
        if time.monotonic() > self._next:
            say(f"{stage}: {done / total:.0%}", aside=True)
            self._next = time.monotonic() + _LINE_EVERY

"""How long work tells a caller how far it has got."""

from collections.abc import Callable

Progress = Callable[[str, float, float], None]  # the stage, how much is done, and of how much


def _ignore(stage: str, done: float, total: float) -> None:
    pass


SILENT: Progress = _ignore

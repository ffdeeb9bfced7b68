"""Fraud scoring that keeps the rejection rate inside a band."""

from importlib import import_module
from typing import TYPE_CHECKING

from fraudband.errors import FraudbandError

if TYPE_CHECKING:
    from fraudband.config import Band, Config
    from fraudband.scorer import Decision, Scorer

__all__ = ["Band", "Config", "Decision", "FraudbandError", "Scorer"]

# Imported on first use, so that `fraudband --help` does not wait for numba and onnxruntime.
_HOMES = {"Band": "config", "Config": "config", "Decision": "scorer", "Scorer": "scorer"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'fraudband' has no attribute {name!r}")
    return getattr(import_module(f"fraudband.{_HOMES[name]}"), name)

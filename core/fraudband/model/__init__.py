"""The model: its file, running it, its reasons and its drift."""

from fraudband.model.runtime import Model

__all__ = ["Model"]

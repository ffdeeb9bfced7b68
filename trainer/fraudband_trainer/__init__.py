"""Trains and evaluates fraudband models."""

from fraudband_trainer.evaluation.measuring import evaluate
from fraudband_trainer.training import train

__all__ = ["evaluate", "train"]

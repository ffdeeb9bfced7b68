"""Measuring a model, and reporting on it."""

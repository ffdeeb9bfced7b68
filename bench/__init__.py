"""Benchmarks. Each runs as `python -m bench.NAME DATA_FOLDER` and prints Markdown."""

"""Measurements of warmcron. Each one runs with `python -m benchmarks.NAME`."""

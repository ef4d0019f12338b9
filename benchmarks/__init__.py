"""Benchmarks. Each prints ratios measured within one run: `python -m benchmarks.NAME`."""

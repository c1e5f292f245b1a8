"""Timings. Run them with `python -m benchmarks [SECTION ...]`."""

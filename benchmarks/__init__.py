"""Measurements behind the figures in docs/benchmarks/. Run each as `python -m benchmarks.NAME`."""

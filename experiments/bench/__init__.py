"""Benchmarks of vcjax against PyTorch. They require the `parity` extra."""

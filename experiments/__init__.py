"""The papers' experiments, the benchmark, and the PyTorch reference implementations that vcjax is tested against."""

"""PyTorch reference implementations of vcjax's models, written from their papers. They require the `parity` extra."""

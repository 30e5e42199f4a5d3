"""Evaluation metrics, as pure functions of NumPy arrays."""

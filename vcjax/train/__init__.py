"""The training step, the training loop and the optimizer, which are independent of any task or model."""

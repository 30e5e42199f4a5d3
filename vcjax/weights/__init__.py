"""Loading of PyTorch state dicts as Flax variables. PyTorch itself is not required."""

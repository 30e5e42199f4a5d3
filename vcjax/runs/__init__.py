"""The stored format of a run: directory layout, checkpoints and metrics log."""

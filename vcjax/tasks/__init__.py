"""Tasks: what a model learns from a dataset, and how its outputs are scored, plotted and exported."""

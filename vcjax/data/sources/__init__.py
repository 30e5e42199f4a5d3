"""Dataset sources: `registry.open_dataset`, TensorFlow Datasets, and the synthetic demo data."""

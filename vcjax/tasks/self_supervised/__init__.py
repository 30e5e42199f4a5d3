"""Self-supervised pre-fine-tuning of a detector's backbones: MAE and MoBY."""

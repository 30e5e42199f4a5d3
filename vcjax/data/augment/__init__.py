"""Data augmentation and evaluation transforms."""

from vcjax.data.augment.images import evaluation_view

__all__ = ["evaluation_view"]

"""Settings for the loss functions."""

from pydantic import Field

from vcjax.config.base import Settings


class LossConfig(Settings):
    """The loss weights and hyperparameters for classification and re-identification."""

    cross_entropy: float = Field(default=1.0, ge=0)
    """The weight of the cross-entropy loss."""
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    """The label smoothing of the cross-entropy loss, defined as in PyTorch."""
    contrastive: float = Field(default=0.0, ge=0)
    """The weight of the contrastive loss. Only IND-ViT's recipe enables it."""
    contrastive_threshold: float = Field(default=0.4, ge=-1, le=1)
    """The margin of the contrastive loss: images of different classes are penalized only above this cosine
    similarity."""
    triplet: float = Field(default=0.0, ge=0)
    """The weight of the batch-hard triplet loss."""
    triplet_margin: float = Field(default=0.3, ge=0)
    """The margin of the triplet loss, as a squared distance between L2-normalized embeddings."""

"""Training losses, as pure functions of JAX arrays."""

from vcjax.losses.contrastive import contrastive_loss
from vcjax.losses.cross_entropy import cross_entropy
from vcjax.losses.detection import detection_losses
from vcjax.losses.self_supervised import mae_loss, moby_loss
from vcjax.losses.triplet import triplet_loss

__all__ = ["contrastive_loss", "cross_entropy", "detection_losses", "mae_loss", "moby_loss", "triplet_loss"]

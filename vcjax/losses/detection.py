"""The losses of Cascade R-CNN."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax

from vcjax import ops

STAGE_WEIGHTS = (1.0, 0.5, 0.25)
GIOU_WEIGHT = 10.0
_SMOOTH_L1_BETA = 1 / 9


def detection_losses(sampled: Sequence[Any]) -> dict[str, jax.Array]:
    """Compute the loss terms of the region proposal network (RPN) and of every cascade stage.

    The RPN has a sigmoid cross-entropy and a smooth L1 loss. Each stage has a softmax cross-entropy and a GIoU loss.
    Every term is summed over its samples and divided by the number of valid samples in the global batch.

    Args:
        sampled: The result of a detector's `sampled` method: the RPN's samples, followed by those of each stage.

    Returns:
        The weighted scalar terms, whose sum is the total loss. The keys are `rpn_class`, `rpn_box`, `stage1_class`,
        `stage1_box` and so on.
    """
    rpn, *stages = sampled
    class_losses = optax.sigmoid_binary_cross_entropy(rpn.logits, rpn.labels)
    box_losses = optax.huber_loss(rpn.predicted, rpn.target, delta=_SMOOTH_L1_BETA).sum(-1) / _SMOOTH_L1_BETA
    terms = {
        "rpn_class": _reduce_losses(class_losses, rpn.valid, rpn.valid),
        "rpn_box": _reduce_losses(box_losses, rpn.positive, rpn.valid),
    }
    for number, (stage, weight) in enumerate(zip(stages, STAGE_WEIGHTS, strict=False), 1):
        class_losses = optax.softmax_cross_entropy_with_integer_labels(stage.logits, stage.labels)
        box_losses = GIOU_WEIGHT * (1 - ops.box_giou(stage.predicted, stage.target))
        terms[f"stage{number}_class"] = weight * _reduce_losses(class_losses, stage.valid, stage.valid)
        terms[f"stage{number}_box"] = weight * _reduce_losses(box_losses, stage.positive, stage.valid)
    return terms


def _reduce_losses(losses: jax.Array, mask: jax.Array, is_valid: jax.Array) -> jax.Array:
    """Sum `losses` where `mask` is true, and divide by the mean number of valid samples per device."""
    valid_count = ops.all_reduce_mean(is_valid.sum().astype(losses.dtype))
    return jnp.where(mask, losses, 0).sum() / jnp.where(valid_count > 0, valid_count, 1)

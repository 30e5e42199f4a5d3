"""Region proposal network (Ren et al., 2015)."""

import functools
from collections.abc import Sequence
from typing import Any

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from vcjax import ops
from vcjax.layers import Conv, Dense
from vcjax.layers.activations import relu
from vcjax.models.detection import coder
from vcjax.models.detection.anchors import ASPECT_RATIOS, generate_anchors
from vcjax.models.detection.matcher import match_boxes
from vcjax.models.detection.pooler import PYRAMID_STRIDES
from vcjax.models.detection.sampler import sample_candidates
from vcjax.models.detection_types import SampledOutputs, Targets
from vcjax.ops.precision import upcast

POSITIVE_IOU = 0.7
NEGATIVE_IOU = 0.3
NMS_IOU = 0.7
SAMPLES_PER_IMAGE = 256
_OUTPUTS_PER_ANCHOR = 5  # An objectness logit and four box offsets.


class RPN(nn.Module):
    """Scores and regresses the anchors of all pyramid levels with one shared network.

    Attributes:
        features: Number of channels of the pyramid.
        anchor_scale: Side length of an anchor, as a multiple of its level's stride.
        low_quality_iou: Minimum IoU at which the best anchor of a ground-truth box is positive.
    """

    features: int = 256
    anchor_scale: float = 8
    low_quality_iou: float = 0.3

    def setup(self) -> None:
        init_options: dict[str, Any] = {"kernel_init": nn.initializers.normal(0.01), "bias_init": nn.initializers.zeros}
        self.conv = Conv(self.features, 3, use_bias=True, **init_options)
        self.predictor = Dense(_OUTPUTS_PER_ANCHOR * len(ASPECT_RATIOS), **init_options)

    def __call__(self, pyramid: Sequence[jax.Array], sizes: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
        """Generate proposals, without a gradient.

        Args:
            pyramid: `[batch, rows, columns, features]` feature maps at `PYRAMID_STRIDES`.
            sizes: `[batch, 2]` image sizes without padding.
            count: Number of anchors kept per level before non-maximum suppression, and per image after it.

        Returns:
            `[batch, count, 4]` proposals and their `[batch, count]` validity mask.
        """
        boxes_by_level, logits_by_level, levels = [], [], []
        for level, (x, anchors) in enumerate(zip(pyramid, self._generate_anchors(pyramid), strict=True)):
            outputs = lax.stop_gradient(self._predict(self.conv(x))).reshape(x.shape[0], -1, _OUTPUTS_PER_ANCHOR)
            logits = jnp.where(_is_centered_in_image(anchors, sizes), outputs[..., 0], -jnp.inf)
            logits, top_indices = lax.top_k(logits, min(count, len(anchors)))
            offsets = jnp.take_along_axis(outputs[..., 1:], top_indices[..., None], 1)
            boxes_by_level.append(coder.decode_boxes(offsets, anchors[top_indices]))
            logits_by_level.append(logits)
            levels += [level] * top_indices.shape[1]

        boxes = ops.clip_boxes(jnp.concatenate(boxes_by_level, 1), sizes[:, None])
        scores = jnp.where(ops.has_area(boxes), jnp.concatenate(logits_by_level, 1), -jnp.inf)
        nms_per_level = functools.partial(ops.nms, threshold=NMS_IOU, count=count, groups=jnp.asarray(np.array(levels)))
        kept_indices, valid = jax.vmap(nms_per_level)(boxes, scores)
        return jnp.take_along_axis(boxes, kept_indices[..., None], 1), valid

    def sampled(
        self, pyramid: Sequence[jax.Array], sizes: jax.Array, targets: Targets, keys: jax.Array
    ) -> SampledOutputs:
        """Sample anchors for training and compute the network's outputs for them.

        Only the sampled anchors have a gradient. The network is therefore evaluated again at those pixels alone, which
        avoids a backward pass over the whole pyramid.

        Args:
            pyramid: `[batch, rows, columns, features]` feature maps at `PYRAMID_STRIDES`.
            sizes: `[batch, 2]` image sizes without padding.
            targets: The ground-truth objects.
            keys: One PRNG key per image.

        Returns:
            The predictions and targets of `SAMPLES_PER_IMAGE` anchors per image, at most half of which are positive.
        """
        anchors = jnp.concatenate(self._generate_anchors(pyramid))
        sample_anchors = jax.vmap(functools.partial(self._sample_anchors, anchors))
        indices, positive, valid, target_offsets = sample_anchors(keys, targets, _is_centered_in_image(anchors, sizes))

        patches = _gather_patches(pyramid, indices // len(ASPECT_RATIOS))
        conv_params = jax.tree.map(lambda x: x.astype(patches.dtype), self.conv.variables["params"])
        hidden = ops.matmul(patches, conv_params["kernel"].reshape(-1, self.features)) + conv_params["bias"]
        outputs = self._predict(hidden)
        outputs = jnp.take_along_axis(outputs, (indices % len(ASPECT_RATIOS))[..., None, None], 2)[:, :, 0]

        max_positive_count = target_offsets.shape[1]
        return SampledOutputs(
            logits=outputs[..., 0],
            labels=positive,
            valid=valid,
            predicted=outputs[:, :max_positive_count, 1:],
            target=target_offsets,
            positive=positive[:, :max_positive_count],
        )

    def _predict(self, hidden: jax.Array) -> jax.Array:
        """Map the convolution's output to `[..., aspect ratios, 5]`: an objectness logit and four box offsets."""
        outputs = upcast(self.predictor(relu(hidden)))
        return einops.rearrange(outputs, "... (ratio output) -> ... ratio output", output=_OUTPUTS_PER_ANCHOR)

    @nn.nowrap
    def _generate_anchors(self, pyramid: Sequence[jax.Array]) -> list[jax.Array]:
        return [
            generate_anchors(x.shape[1], x.shape[2], stride, self.anchor_scale * stride)
            for x, stride in zip(pyramid, PYRAMID_STRIDES, strict=True)
        ]

    @nn.nowrap
    def _sample_anchors(
        self, anchors: jax.Array, key: jax.Array, targets: Targets, in_image: jax.Array
    ) -> tuple[jax.Array, ...]:
        """Return the result of `sample_candidates` for one image, and the regression targets of the first half."""
        iou, target_index, is_low_quality_match = match_boxes(
            anchors, targets.boxes, targets.valid, self.low_quality_iou
        )
        is_object = (iou >= POSITIVE_IOU) | is_low_quality_match
        max_positive_count = SAMPLES_PER_IMAGE // 2
        indices, positive, valid = sample_candidates(
            key,
            in_image & is_object,
            in_image & ~is_object & (iou < NEGATIVE_IOU),
            SAMPLES_PER_IMAGE,
            max_positive_count,
        )
        regressed_indices = indices[:max_positive_count]
        target_offsets = coder.encode_boxes(targets.boxes[target_index[regressed_indices]], anchors[regressed_indices])
        return indices, positive, valid, target_offsets


def _is_centered_in_image(anchors: jax.Array, sizes: jax.Array) -> jax.Array:
    """Return a `[batch, anchors]` mask that is false where the center of an anchor lies in the padding."""
    center_x, center_y = (anchors[:, 0] + anchors[:, 2]) / 2, (anchors[:, 1] + anchors[:, 3]) / 2
    return (center_y < sizes[:, :1]) & (center_x < sizes[:, 1:])


def _gather_patches(pyramid: Sequence[jax.Array], pixel_indices: jax.Array) -> jax.Array:
    """Gather the zero-padded 3x3 patch around each pixel, as `[batch, pixels, 9 * channels]`.

    `pixel_indices`, of shape `[batch, pixels]`, index the concatenation of the flattened pyramid levels.
    """
    level_sizes = np.array([x.shape[1:3] for x in pyramid])
    level_starts = np.cumsum([0, *level_sizes.prod(1)])
    levels = (pixel_indices[..., None] >= level_starts[1:]).sum(-1)[..., None]
    start, height, width = (jnp.asarray(table)[levels] for table in (level_starts, *level_sizes.T))

    row_offsets, column_offsets = np.indices((3, 3)).reshape(2, 9) - 1
    index_in_level = pixel_indices[..., None] - start
    rows = index_in_level // width + row_offsets
    columns = index_in_level % width + column_offsets
    in_bounds = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)

    pixels = jnp.concatenate([x.reshape(x.shape[0], -1, x.shape[-1]) for x in pyramid], axis=1)
    image_starts = level_starts[-1] * jnp.arange(len(pixels))[:, None, None]
    flat_indices = image_starts + jnp.where(in_bounds, start + rows * width + columns, 0)
    patches = jnp.where(in_bounds[..., None], pixels.reshape(-1, pixels.shape[-1])[flat_indices], 0)
    return patches.reshape(*pixel_indices.shape, -1)

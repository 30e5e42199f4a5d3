"""Spatial maps of a classifier's attention, for visualization."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from vcjax.models.base import Features
from vcjax.models.classifier import Classifier
from vcjax.models.variables import Variables
from vcjax.models.vit import ViT
from vcjax.ops.precision import upcast

_ATTENTION_MODULE_PREFIX = "vcjax.layers.attention."
_EPSILON = 1e-12


def attention_maps(model: Classifier, variables: Variables, images: jax.Array) -> dict[str, jax.Array]:
    """Compute where a classifier attends in each image.

    For a ViT, the map is the class token's attention in the last block, averaged over the heads. For IND-ViT, it is
    the weighted attention by which patches are selected (Eq. 13). For a model with attention blocks such as SimAM or
    CBAM, it is the gain of the last such block at each pixel.

    Args:
        model: A classifier.
        variables: Its variables.
        images: `[batch, height, width, 3]` normalized images.

    Returns:
        `attention`, of shape `[batch, rows, columns]` and scaled to the range 0 to 1, and for IND-ViT also `picks`, the
        indices of the selected patches. The dict is empty if the model has neither form of attention.
    """
    gains = []

    def record_gain(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        output = call(*args, **kwargs)
        if context.method_name == "__call__" and _is_attention_block(context.module):
            gains.append(abs(upcast(output)).mean(-1) / (abs(upcast(args[0])).mean(-1) + _EPSILON))
        return output

    with nn.intercept_methods(record_gain):
        features: Any = model.apply(variables, images, method="features")
    if not isinstance(model, ViT):
        return {"attention": _normalize_min_max(gains[-1])} if gains else {}

    token_attention = _get_class_token_attention(features, model.depth).mean(1)
    attention = model.as_map(token_attention[..., None], (images.shape[1], images.shape[2]))[..., 0]
    maps = {"attention": _normalize_min_max(attention)}
    if "picks" in features:
        maps["picks"] = features["picks"]
    return maps


def _is_attention_block(module: nn.Module) -> bool:
    """Return whether `module` is an attention block of the model, as opposed to a layer inside such a block."""
    return str(module.name).startswith("attention") and type(module).__module__.startswith(_ATTENTION_MODULE_PREFIX)


def _get_class_token_attention(features: Features, depth: int) -> jax.Array:
    """Return the `[batch, heads, tokens]` attention of a ViT's last block, or IND-ViT's sum over the earlier blocks."""
    if "picks" not in features:
        return features[f"attention{depth}"]
    attention_by_block = jnp.stack([features[f"attention{block}"] for block in range(1, depth)], axis=1)
    return (features["layer_weights"][..., None, None] * attention_by_block).sum(1)


def _normalize_min_max(x: jax.Array) -> jax.Array:
    x -= x.min((1, 2), keepdims=True)
    return x / jnp.maximum(x.max((1, 2), keepdims=True), _EPSILON)

"""MSPTF (arXiv:2310.11307)."""

from typing import ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from vcjax import ops
from vcjax.layers import MSCCF, Dense
from vcjax.models.classifier import Classifier
from vcjax.models.detection.cascade import CascadeRCNN
from vcjax.models.detection.pooler import PYRAMID_STRIDES
from vcjax.models.swin import Swin
from vcjax.models.vit import ViT
from vcjax.ops.precision import upcast


class MSPTF(CascadeRCNN):
    """Cascade R-CNN on the fused feature pyramids of a Swin Transformer and a ViT.

    The input is normalized for the Swin. The model renormalizes it for the ViT, whose mean and standard deviation are
    stored in `batch_stats`.

    Attributes:
        vit: The second backbone.
        fusion: The fusion at each pyramid level: `msccf` for the `MSCCF` block (Fig. 2), or `sum` as an ablation.
    """

    backbone: Classifier = Swin(drop_path=0.2)
    vit: ViT = ViT(drop_path=0.1)
    fusion: Literal["msccf", "sum"] = "msccf"

    backbones: ClassVar[tuple[str, ...]] = ("backbone", "vit")

    @nn.compact
    def _compute_backbone_features(self, images: jax.Array, sizes: jax.Array, train: bool) -> list[jax.Array]:
        vit_mean = self.variable("batch_stats", "vit_mean", jnp.array, self.vit.preprocessing.mean).value
        vit_std = self.variable("batch_stats", "vit_std", jnp.array, self.vit.preprocessing.std).value
        pixels = upcast(images) * jnp.array(self.preprocessing.std) + jnp.array(self.preprocessing.mean)
        vit_images = (pixels - vit_mean) / vit_std
        swin_maps = super()._compute_backbone_features(images, sizes, train)
        vit_maps = self.vit.maps(vit_images.astype(images.dtype), train=train)

        fused_maps = []
        for level, (swin_map, vit_map) in enumerate(zip(swin_maps, vit_maps, strict=True)):
            projected = Dense(swin_map.shape[-1], name=f"project{level + 1}")(vit_map)
            if self.fusion == "sum":
                fused_maps.append(swin_map + projected)
            else:
                mask = ops.make_valid_mask(swin_map, sizes, PYRAMID_STRIDES[level])
                fused_maps.append(MSCCF(name=f"fusion{level + 1}")(swin_map, projected, mask))
        return fused_maps

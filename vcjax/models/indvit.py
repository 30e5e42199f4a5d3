"""IND-ViT (doi:10.3390/wevj15080344): a ViT with a convolutional branch and sparse attention."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vcjax import ops
from vcjax.layers import Dense, GroupNorm, InceptionD, SparseAttention
from vcjax.layers.activations import gelu
from vcjax.models.base import Features, check_min_size
from vcjax.models.classifier import TRANSFORMER_HEAD_INIT
from vcjax.models.vit import ViT
from vcjax.ops.precision import upcast


class LocalBranch(nn.Module):
    """The convolutional branch (Section 3.1), which maps images to a feature map at stride 16.

    It is a sequence of units of Inception D, GroupNorm and GELU. Max pooling precedes the second to the fifth unit.

    Attributes:
        widths: Number of output channels of each unit.
    """

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        check_min_size(x, 16)
        for index, width in enumerate(self.widths):
            if 1 <= index <= 4:
                x = ops.max_pool(x, 2, 2)
            x = InceptionD(width, name=f"inception_{index}")(x)
            x = gelu(GroupNorm(8, name=f"norm_{index}")(x))
        return x


class INDViT(ViT):
    """IND-ViT (Fig. 1). With `cnn_branch` and `sparse_attention` both false, it has exactly the parameters of `ViT`.

    In addition to a ViT's features, `features` returns `cnn` (the output of the convolutional branch), `picks` (the
    row-major index of the patch that each head selects) and `layer_weights` (the weight of each block's attention).

    Attributes:
        cnn_branch: Whether to add the output of the convolutional branch to the class token (Table 4).
        sparse_attention: Whether the last block receives only the selected patches (Table 4).
        cnn_widths: Number of output channels of each unit of the convolutional branch.
    """

    cnn_branch: bool = True
    sparse_attention: bool = True
    cnn_widths: tuple[int, ...] = (32, 64, 128, 256, 384, 768)

    @nn.nowrap
    def map_names(self, features: Features) -> list[str]:
        """List the output of the convolutional branch and the ViT's spatial features."""
        names = super().map_names(features)
        if self.sparse_attention:
            names = names[:-1]  # The selected patches do not form a grid.
        return ["cnn", *names] if self.cnn_branch else names

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        features: Features = {}
        last_index = self.depth - 1
        tokens = self._apply_blocks(self._embed_patches(images, features), range(last_index), features, train)
        if self.sparse_attention:
            class_attention = jnp.stack([features[f"attention{index + 1}"] for index in range(last_index)], axis=1)
            select_patches = SparseAttention(name="sparse")
            tokens, features["picks"], features["layer_weights"] = select_patches(tokens, class_attention)
        embedding = self._encode_class_token(tokens, range(last_index, self.depth), features, train)
        if self.cnn_branch:
            local_features = self._record_feature(features, "cnn", LocalBranch(self.cnn_widths, name="cnn")(images))
            # Zero initialization keeps the untrained branch from changing the output of a pretrained encoder.
            fusion = Dense(self.width, nn.initializers.zeros, nn.initializers.zeros, name="fusion")
            embedding += fusion(upcast(local_features).mean((1, 2)))
        return features | self._classify(embedding, self.dropout, train, **TRANSFORMER_HEAD_INIT)

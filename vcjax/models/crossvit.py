"""CrossViT (Chen et al., 2021), following timm's implementation."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import PositiveInt

from vcjax import ops
from vcjax.layers import DropPath, EncoderBlock, LayerNorm, PatchEmbedding
from vcjax.layers.activations import gelu
from vcjax.layers.dense import make_transformer_dense
from vcjax.layers.dropout import compute_drop_path_rates
from vcjax.layers.transformer import FeatureHook, split_heads
from vcjax.models.base import Features
from vcjax.models.classifier import Classifier
from vcjax.ops.precision import upcast
from vcjax.preprocessing import Preprocessing, Size


class _BranchConfig(NamedTuple):
    patch_size: int
    image_scale: float
    width_multiplier: int


_BRANCHES = {"small": _BranchConfig(12, 1.0, 1), "large": _BranchConfig(16, 224 / 240, 2)}


class CrossAttention(nn.Module):
    """Updates the class token of one branch by attending to the patches of the other branch (Eqs. 5 to 7).

    Attributes:
        heads: Number of attention heads.
        drop_path: Stochastic depth rate.
    """

    heads: int
    drop_path: float = 0.0

    @nn.compact
    def __call__(self, tokens: jax.Array, other_tokens: jax.Array, *, train: bool, hook: FeatureHook) -> jax.Array:
        """Return `tokens` with an updated class token. `hook` is applied to the input of the attention."""
        width = other_tokens.shape[-1]
        class_token = make_transformer_dense(width, "there")(gelu(LayerNorm(name="there_norm")(tokens[:, :1])))
        x = hook(LayerNorm(name="norm1")(jnp.concatenate([class_token, other_tokens[:, 1:]], axis=1)))
        query, key, value = (
            split_heads(make_transformer_dense(width, name)(inputs), self.heads)[0]
            for name, inputs in {"wq": x[:, :1], "wk": x, "wv": x}.items()
        )
        attended = make_transformer_dense(width, "proj")(ops.attention(query, key, value).reshape(class_token.shape))
        class_token += DropPath(self.drop_path)(attended, train=train)
        class_token = make_transformer_dense(tokens.shape[-1], "back")(gelu(LayerNorm(name="back_norm")(class_token)))
        return jnp.concatenate([class_token, tokens[:, 1:]], axis=1)


class CrossViT(Classifier):
    """CrossViT: two ViTs, with small and with large patches, whose class tokens attend to each other's patches.

    As in timm, images are resized to a whole number of patches: to `preprocessing.size` for the small branch, and to
    14/15 of that size for the large branch.

    `features` returns the tokens of the small branch as `small_stem`, as `small1`, ... after each stage, and as
    `small_normed1`, ... where the other class token attends to them. The large branch uses the prefix `large`.
    `embedding` is the concatenation of the two class tokens, and `logits` is the mean of one head for each of them.

    Attributes:
        width: Number of features per token in the small branch. The large branch has twice as many.
        depth: Number of encoder blocks per stage in the large branch. The small branch has one.
        stages: Number of stages. Each stage ends with cross-attention.
        heads: Number of attention heads per block.
        mlp_ratio: Ratio of an MLP's hidden width to its input width.
        dropout: Dropout rate on the embedding.
        drop_path: Stochastic depth rate of the last block. The rate increases linearly from 0 at the first block.
    """

    preprocessing: Preprocessing = Preprocessing((240, 240))
    width: int = 192
    depth: PositiveInt = 4
    stages: PositiveInt = 3
    heads: int = 6
    mlp_ratio: float = 4.0
    dropout: float = 0.0
    drop_path: float = 0.0

    @nn.nowrap
    def grid(self, branch: str) -> Size:
        """Return the (rows, columns) of patches in `branch`, which is `small` or `large`."""
        patch_size, image_scale, _ = _BRANCHES[branch]
        rows, columns = (max(int(side * image_scale) // patch_size, 1) for side in self.preprocessing.size)
        return rows, columns

    @nn.nowrap
    def map_names(self, features: Features) -> list[str]:
        """List the stems and the attention inputs of both branches, as `ViT.map_names` does."""
        suffixes = ["stem", *(f"normed{stage}" for stage in range(1, self.stages + 1))]
        return [f"{branch}_{suffix}" for suffix in suffixes for branch in _BRANCHES]

    @nn.nowrap
    def as_map(self, feature: jax.Array, image_size: Size) -> jax.Array:
        """Drop the class token and reshape the patch tokens to the grid of the branch that has their width."""
        branch = "small" if feature.shape[-1] == self.width else "large"
        return feature[:, 1:].reshape(feature.shape[0], *self.grid(branch), -1)

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        features: Features = {}
        tokens = {}
        for branch, (patch_size, _, width_multiplier) in _BRANCHES.items():
            rows, columns = self.grid(branch)
            embed = PatchEmbedding(
                width_multiplier * self.width, patch_size, (rows, columns), 0.02, name=f"{branch}_embed"
            )
            resized = ops.resize_bicubic(images, (rows * patch_size, columns * patch_size))
            tokens[branch] = self._record_feature(features, f"{branch}_stem", embed(resized))

        for stage, rates in enumerate(compute_drop_path_rates(self.drop_path, [self.depth] * self.stages), 1):
            for branch, branch_rates in {"small": rates[:1], "large": rates}.items():
                for index, rate in enumerate(branch_rates):
                    block = EncoderBlock(self.heads, self.mlp_ratio, drop_path=rate, name=f"{branch}{stage}_{index}")
                    tokens[branch], _ = block(tokens[branch], train=train)
            encoded = dict(tokens)
            for branch, other_branch in (("small", "large"), ("large", "small")):
                cross_attention = CrossAttention(self.heads, rates[-1], name=f"{branch}{stage}_fusion")
                record_normed = functools.partial(self._record_feature, features, f"{other_branch}_normed{stage}")
                fused = cross_attention(encoded[branch], encoded[other_branch], train=train, hook=record_normed)
                tokens[branch] = self._record_feature(features, f"{branch}{stage}", fused)

        class_tokens = [LayerNorm(name=f"{branch}_norm")(upcast(x[:, 0])) for branch, x in tokens.items()]
        features["embedding"] = jnp.concatenate(class_tokens, axis=-1)
        if self.num_classes:
            features["logits"] = self._average_head_logits(class_tokens, self.dropout, train)
        return features

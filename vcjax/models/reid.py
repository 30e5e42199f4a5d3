"""The re-identification network of doi:10.2478/amns-2025-0181 and its baseline, on a ResNet or another backbone."""

from typing import ClassVar, Literal

import flax.linen as nn
import jax

from vcjax.layers import BatchNorm, ComplementaryFusion, WeightedPyramid, create_attention
from vcjax.models.base import Features
from vcjax.models.classifier import Classifier
from vcjax.models.resnet import ResNet
from vcjax.ops.precision import upcast


class ReIDNet(ResNet):
    """A ResNet with a BatchNorm neck (Luo et al., 2019). Its classes are the training identities.

    `features` returns ResNet's feature maps, `pyramid` and `fused` if `fusion` is true, `pooled` (the input of the
    triplet loss), `embedding` (the output of the neck, used for retrieval) and `logits`.

    Attributes:
        attention: Name of the attention block that follows each of `attention_stages`, or None (Table 2, Fig. 6).
        attention_stages: Stage numbers from 1 to 4. The paper numbers these stages 2 to 5.
        sequential_gates: The `sequential` field of `MultiScaleAttention`.
        fusion: Whether to apply the weighted pyramid and the complementary fusion (Table 2). The pyramid has a quarter
            of the last stage's channels.
    """

    last_stride: Literal[1, 2] = 1
    attention: str | None = "multiscale"
    attention_stages: tuple[int, ...] = (4,)
    sequential_gates: bool = False
    fusion: bool = True

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        stages = range(1, len(self.depths) + 1)
        if self.attention and not set(self.attention_stages) <= set(stages):
            raise ValueError(f"attention_stages must be from 1 to {len(stages)}; got {list(self.attention_stages)}.")
        features: Features = {}
        x = self._record_feature(features, "stem", self._apply_stem(images, train))
        for stage in stages:
            x = self._apply_stage(x, stage, train)
            if self.attention and stage in self.attention_stages:
                options = {"sequential": self.sequential_gates} if self.attention.lower() == "multiscale" else {}
                x = create_attention(self.attention, name=f"attention{stage}", **options)(x, train=train)
            x = self._record_feature(features, f"stage{stage}", x)
        return features | _apply_reid_head(self, [features[f"stage{stage}"] for stage in stages], train)


class BackboneReID(Classifier):
    """The neck of `ReIDNet`, and optionally its attention and fusion, on any hierarchical classifier.

    `features` returns `last` (the backbone's last feature map, after any attention), followed by the features that
    `ReIDNet` adds to a ResNet.

    Attributes:
        backbone: A classifier with `num_classes=0` whose features include `stage1`, `stage2` and so on.
        attention: Name of the attention block on the last feature map, or None.
        fusion: Whether to apply the weighted pyramid and the complementary fusion, as in `ReIDNet`.
        dropout: Dropout rate on the embedding.
    """

    backbone: Classifier = ResNet(num_classes=0)
    attention: str | None = None
    fusion: bool = False
    dropout: float = 0.0

    backbones: ClassVar[tuple[str, ...]] = ("backbone",)

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        if self.backbone.num_classes:
            raise ValueError(f"backbone.num_classes must be 0; got {self.backbone.num_classes}.")
        backbone_features = self.backbone.features(images, train=train)
        stage_outputs = [x for name, x in backbone_features.items() if name.startswith("stage")]
        if not stage_outputs:
            raise ValueError(
                f"backbone must have the features stage1, stage2, ...; got {type(self.backbone).__name__}."
            )
        x = backbone_features[self.backbone.map_names(backbone_features)[-1]]
        if self.attention:
            x = create_attention(self.attention, name="attention_block")(x, train=train)
        features: Features = {}
        x = self._record_feature(features, "last", x)
        return features | _apply_reid_head(self, [*stage_outputs[:-1], x], train)


def _apply_reid_head(model: ReIDNet | BackboneReID, stage_outputs: list[jax.Array], train: bool) -> Features:
    """Apply the fusion, pooling, neck and classifier. Call it from a compact method of `model`, which owns them."""
    features: Features = {}
    x = stage_outputs[-1]
    if model.fusion:
        x = WeightedPyramid(x.shape[-1] // 4, name="pyramid")(stage_outputs, train=train)
        x = model._record_feature(features, "pyramid", x)
        x = model._record_feature(features, "fused", ComplementaryFusion(name="fusion")(x, train=train))
    features["pooled"] = upcast(x).mean((1, 2))
    embedding = BatchNorm(use_bias=False, name="neck")(features["pooled"], train=train)
    head_init = nn.initializers.normal(0.001)
    return features | model._classify(embedding, model.dropout, train, kernel_init=head_init, use_bias=False)

"""EfficientNet (Tan and Le, 2019) and MobileNetV2 (Sandler et al., 2018), following timm's implementation."""

import functools
import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax

from vcjax.layers import ConvNormAct, InvertedResidual, create_attention
from vcjax.layers.activations import relu6, silu
from vcjax.models.base import Features
from vcjax.models.classifier import Classifier

_HEAD_INIT = nn.initializers.variance_scaling(1 / 3, "fan_out", "uniform")


class _StageConfig(NamedTuple):
    """One stage of inverted residual blocks, before the width and depth multipliers are applied."""

    channels: int
    block_count: int
    kernel_size: int
    stride: int


class EfficientNet(Classifier):
    """EfficientNet, optionally with attention blocks such as SimAM.

    `features` returns `stem`, `stage1` to `stage7`, `top` (the last feature map), `embedding` and `logits`.

    Attributes:
        width: Multiplier of the channel counts of EfficientNet-B0.
        depth: Multiplier of the block counts of EfficientNet-B0.
        dropout: Dropout rate on the embedding.
        drop_path: Upper limit of the stochastic depth rate, which increases linearly from 0 at the first block.
        attention: Name of the attention block to insert, such as `simam`, or None.
        attention_stages: The stages, numbered from 1, whose first block has attention after its depthwise convolution.
            The SimAM paper counts the stem as a stage, so its stages 4 and 5 (Section III-C) are 3 and 4 here.
        simam_lambda: SimAM's regularization constant (Table IV).
    """

    width: float = 1.0
    depth: float = 1.0
    dropout: float = 0.2
    drop_path: float = 0.2
    attention: str | None = None
    attention_stages: tuple[int, ...] = (3, 4)
    simam_lambda: float = 7e-4

    memory_bound: ClassVar[bool] = True
    _activation = staticmethod(silu)
    _se_ratio: ClassVar[float] = 0.25
    _stage_configs: ClassVar[tuple[_StageConfig, ...]] = (
        _StageConfig(16, 1, 3, 1),
        _StageConfig(24, 2, 3, 2),
        _StageConfig(40, 2, 5, 2),
        _StageConfig(80, 3, 3, 2),
        _StageConfig(112, 3, 5, 1),
        _StageConfig(192, 4, 5, 2),
        _StageConfig(320, 1, 3, 1),
    )

    @nn.compact
    def _forward(self, images: jax.Array, train: bool) -> Features:
        self._validate_fields()
        features: Features = {}
        x = ConvNormAct(self._scale_channels(32), 3, 2, self._activation, name="stem")(images, train=train)
        x = self._record_feature(features, "stem", x)

        depths = [math.ceil(config.block_count * self.depth) for config in self._stage_configs]
        for stage, config in enumerate(self._stage_configs, 1):
            previous_block_count = sum(depths[: stage - 1])
            for index in range(depths[stage - 1]):
                has_attention = index == 0 and stage in self.attention_stages
                x = InvertedResidual(
                    self._scale_channels(config.channels),
                    config.kernel_size,
                    stride=config.stride if index == 0 else 1,
                    expansion=1 if stage == 1 else 6,
                    activation=self._activation,
                    se_ratio=self._se_ratio,
                    attention=self._get_attention_factory() if has_attention else None,
                    drop_path=self.drop_path * (previous_block_count + index) / sum(depths),
                    name=f"stage{stage}_{index}",
                )(x, train=train)
            x = self._record_feature(features, f"stage{stage}", x)

        x = ConvNormAct(self._get_top_channels(), activation=self._activation, name="top")(x, train=train)
        x = self._record_feature(features, "top", x)
        return features | self._pool_and_classify(
            x, self.dropout, train, kernel_init=_HEAD_INIT, bias_init=nn.initializers.zeros
        )

    def _validate_fields(self) -> None:
        if not (self.width > 0 and self.depth > 0):
            raise ValueError(f"width and depth must be positive; got width={self.width}, depth={self.depth}.")
        stage_count = len(self._stage_configs)
        if not all(1 <= stage <= stage_count for stage in self.attention_stages):
            raise ValueError(f"attention_stages must be from 1 to {stage_count}; got {list(self.attention_stages)}.")

    def _scale_channels(self, channels: int) -> int:
        """Multiply `channels` by `width`, and round to the nearest multiple of 8 that is at most 10% lower."""
        scaled = channels * self.width
        rounded = max(int(scaled + 4) // 8 * 8, 8)
        return rounded + 8 if rounded < 0.9 * scaled else rounded

    def _get_top_channels(self) -> int:
        return self._scale_channels(1280)

    def _get_attention_factory(self) -> Callable[..., nn.Module] | None:
        if self.attention is None:
            return None
        fields = {"regulariser": self.simam_lambda} if self.attention.lower() == "simam" else {}
        return functools.partial(create_attention, self.attention, **fields)


class MobileNetV2(EfficientNet):
    """MobileNetV2: the blocks of `EfficientNet` with 3x3 kernels, ReLU6 and no squeeze-and-excitation.

    It has the same fields and features as `EfficientNet`.
    """

    drop_path: float = 0.0

    _activation = staticmethod(relu6)
    _se_ratio: ClassVar[float] = 0.0
    _stage_configs: ClassVar[tuple[_StageConfig, ...]] = (
        _StageConfig(16, 1, 3, 1),
        _StageConfig(24, 2, 3, 2),
        _StageConfig(32, 3, 3, 2),
        _StageConfig(64, 4, 3, 2),
        _StageConfig(96, 3, 3, 1),
        _StageConfig(160, 3, 3, 2),
        _StageConfig(320, 1, 3, 1),
    )

    def _get_top_channels(self) -> int:
        return max(self._scale_channels(1280), 1280)

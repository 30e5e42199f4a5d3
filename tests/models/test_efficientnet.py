"""The positions of SimAM in EfficientNet."""

import flax.linen as nn
import jax

import vcjax
from tests.helpers import sample_normal
from vcjax.layers import SimAM


def test_simam_efficientnet_input_shapes_and_lambda_match_paper():
    # SimAM is in the first block of a stage, so the number of blocks does not affect its input.
    model = vcjax.create_model("simam_efficientnet_b4", simam_lambda=0.07, depth=0.1)
    calls = []

    def record_call(call, args, kwargs, context):
        if isinstance(context.module, SimAM) and context.method_name == "__call__":
            calls.append((args[0].shape[1:], context.module.regulariser))
        return call(*args, **kwargs)

    with nn.intercept_methods(record_call):
        jax.eval_shape(model.init, jax.random.key(0), sample_normal(1, 224, 224, 3))
    assert calls == [((28, 28, 192), 0.07), ((14, 14, 336), 0.07)]

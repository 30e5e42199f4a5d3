"""The attention blocks against their PyTorch references, in training mode."""

import jax
import pytest

from experiments.torch_reference import attention
from tests.helpers import randomize_variables, sample_normal
from tests.parity.training import assert_adam_steps_match, assert_forward_pass_matches
from vcjax import layers

pytestmark = pytest.mark.parity
HEIGHT, WIDTH, CHANNELS = 12, 11, 160
INPUT_SHAPE = (6, HEIGHT, WIDTH, CHANNELS)


@pytest.fixture(scope="module", params=sorted(layers.ATTENTION_BLOCKS))
def block_and_reference(request):
    block = layers.create_attention(request.param)
    variables = randomize_variables(jax.eval_shape(block.init, jax.random.key(0), sample_normal(*INPUT_SHAPE)))
    args = {"simam": (), "multiscale": (), "rga": (CHANNELS, HEIGHT * WIDTH)}.get(request.param, (CHANNELS,))
    return block, variables, getattr(attention, type(block).__name__)(*args)


def test_attention_block_forward_pass_matches_reference(block_and_reference):
    assert_forward_pass_matches(*block_and_reference, INPUT_SHAPE)


def test_attention_block_adam_steps_match_reference(block_and_reference):
    assert_adam_steps_match(*block_and_reference, INPUT_SHAPE, class_count=CHANNELS)

"""Tests of the custom differentiation rules on two devices, which require a separate process."""

import json

import pytest

from tests.helpers import start_cli, wait_for_exit

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def gradient_errors():
    stdout, _ = wait_for_exit(start_cli(module="tests.ops.sharded_gradients", devices=2))
    errors = json.loads(stdout)
    assert errors["device_count"] == 2
    return errors


@pytest.mark.parametrize("transform", ["pmap", "shard_map", "jit"])
def test_depthwise_conv2d_sharded_gradients_match_xla(gradient_errors, transform):
    input_error, kernel_error = gradient_errors["depthwise"][transform]
    assert input_error < 2e-5
    assert kernel_error < 2e-5


def test_batch_norm_sharded_gradient_matches_unsharded_flax(gradient_errors):
    assert gradient_errors["batch_norm"] < 1e-5

"""Tests of kernel selection."""

import jax

from tests.ops.targets import GPU
from vcjax.ops import dispatch


def test_use_target_retraces_jitted_function():
    targets_cpu = jax.jit(lambda: dispatch.targets_cpu())
    with dispatch.use_target(GPU):
        assert not targets_cpu()
    assert targets_cpu()

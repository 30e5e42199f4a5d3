"""Tests of the composed Inception D kernel against the four separate branches."""

import jax.numpy as jnp

from tests.helpers import sample_normal
from tests.ops.targets import assert_matches_on_gpu
from vcjax import ops
from vcjax.ops import inception

INPUT = sample_normal(2, 6, 7, 3)
KERNEL_SHAPES = (1, 1, 3, 8), (1, 3, 2, 2), (1, 5, 2, 2), (3, 1, 2, 2), (5, 1, 2, 2)
KERNELS = [sample_normal(*shape, seed=seed) for seed, shape in enumerate(KERNEL_SHAPES, 1)]


def apply_block(x, pointwise, *kernels):
    return inception.inception_conv2d(x, pointwise, kernels[:2], kernels[2:])


def test_compose_kernel_matches_separate_branches():
    def apply_composed_kernel(x, pointwise, *kernels):
        return ops.conv2d(x, inception.compose_kernel(pointwise, kernels[:2], kernels[2:]), padding=(2, 2))

    assert_matches_on_gpu(apply_composed_kernel, apply_block, INPUT, *KERNELS)


def test_inception_conv2d_bfloat16_on_gpu_matches_separate_branches():
    assert_matches_on_gpu(apply_block, apply_block, INPUT.astype(jnp.bfloat16), *KERNELS, tolerance=2e-2)

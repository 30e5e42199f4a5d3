"""Box overlap, non-maximum suppression and RoIAlign against torchvision."""

import functools

import jax
import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import make_random_boxes, sample_normal
from tests.parity.helpers import to_nchw_tensor
from vcjax import ops

pytestmark = pytest.mark.parity
SEEDS = st.integers(0, 10_000)
jitted_nms = jax.jit(ops.nms, static_argnums=3)


@pytest.mark.parametrize("iou_threshold", [0.3, 0.5, 0.7])
@given(
    seed=SEEDS,
    box_count=st.sampled_from([1, 40, 900]),
    class_count=st.sampled_from([1, 4]),
    max_output_count=st.sampled_from([30, 1000]),
)
def test_nms_random_boxes_matches_torchvision(iou_threshold, seed, box_count, class_count, max_output_count):
    rng = np.random.default_rng(seed)
    boxes = make_random_boxes(seed, box_count)
    scores = rng.permutation(box_count).astype(np.float32)
    labels = rng.integers(class_count, size=box_count)

    indices, valid = jax.device_get(jitted_nms(boxes, scores, iou_threshold, max_output_count, labels))
    expected = torchvision.ops.batched_nms(*map(torch.tensor, (boxes, scores, labels)), iou_threshold)

    assert indices[valid].tolist() == expected[:max_output_count].tolist()


@pytest.mark.parametrize(
    ("jax_op", "torch_op"),
    [(ops.box_iou, torchvision.ops.box_iou), (ops.box_giou, torchvision.ops.generalized_box_iou)],
    ids=["iou", "giou"],
)
@given(seed=SEEDS)
def test_box_overlap_random_boxes_matches_torchvision(jax_op, torch_op, seed):
    boxes1, boxes2 = make_random_boxes(seed, 20), make_random_boxes(seed + 1, 20)
    actual = jax.jit(jax_op)(boxes1[:, None], boxes2)
    expected = torch_op(torch.tensor(boxes1), torch.tensor(boxes2))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@functools.partial(jax.jit, static_argnames="sampling_ratio")
def compute_roi_align_and_gradient(feature_map, boxes, cotangent, sampling_ratio):
    patches, vjp = jax.vjp(lambda x: ops.roi_align([x], [4], boxes, size=5, samples=sampling_ratio), feature_map)
    return patches, *vjp(cotangent)


@given(seed=SEEDS, sampling_ratio=st.sampled_from([1, 2]))
def test_roi_align_boxes_beyond_border_matches_torchvision(seed, sampling_ratio):
    feature_map = sample_normal(2, 9, 13, 3, seed=seed)
    boxes = make_random_boxes(seed, 12, 90).reshape(2, 6, 4) - 15
    cotangent = sample_normal(2, 6, 5, 5, 3, seed=1)

    actual, gradient = jax.device_get(compute_roi_align_and_gradient(feature_map, boxes, cotangent, sampling_ratio))
    torch_input = to_nchw_tensor(feature_map).requires_grad_()
    expected = torchvision.ops.roi_align(torch_input, list(torch.tensor(boxes)), 5, 1 / 4, sampling_ratio, aligned=True)
    expected.backward(to_nchw_tensor(cotangent.reshape(12, 5, 5, 3)))

    np.testing.assert_allclose(to_nchw_tensor(actual.reshape(12, 5, 5, 3)), expected.detach(), atol=2e-5)
    np.testing.assert_allclose(to_nchw_tensor(gradient), torch_input.grad, atol=2e-5)

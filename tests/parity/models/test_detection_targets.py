"""The detector's anchors, matcher and box coder against torchvision."""

import functools

import jax
import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torchvision.models.detection._utils import BoxCoder, Matcher
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import AnchorGenerator

from tests.helpers import compute_relative_error, make_random_boxes, sample_normal
from vcjax.models.detection.anchors import generate_anchors
from vcjax.models.detection.coder import decode_boxes, encode_boxes
from vcjax.models.detection.matcher import match_boxes

pytestmark = pytest.mark.parity
SEEDS = st.integers(0, 10_000)
OFFSET_STDS = (0.1, 0.2)
TORCH_CODER = BoxCoder((10, 10, 5, 5))  # The reciprocals of OFFSET_STDS.
jitted_match_boxes = jax.jit(functools.partial(match_boxes, low_quality_iou=0))


@given(grid_size=st.sampled_from([(1, 1), (3, 5)]), stride=st.sampled_from([4, 16, 64]), scale=st.integers(2, 9))
def test_generate_anchors_matches_torchvision(grid_size, stride, scale):
    images = ImageList(torch.zeros(1, 3, stride * grid_size[0], stride * grid_size[1]), [grid_size])
    generator = AnchorGenerator(sizes=((scale * stride,),), aspect_ratios=((0.5, 1.0, 2.0),))
    (expected,) = generator(images, [torch.zeros(1, 1, *grid_size)])
    np.testing.assert_array_equal(generate_anchors(*grid_size, stride, scale * stride), expected)


@given(seed=SEEDS)
def test_match_boxes_with_low_quality_matches_matches_torchvision(seed):
    candidates, ground_truth = make_random_boxes(seed, 400), make_random_boxes(seed + 1, 11)

    iou, indices, is_best_match = jax.device_get(jitted_match_boxes(candidates, ground_truth, np.ones(11, bool)))
    unmatched = np.where(iou < 0.3, Matcher.BELOW_LOW_THRESHOLD, Matcher.BETWEEN_THRESHOLDS)
    actual = np.where((iou >= 0.7) | is_best_match, indices, unmatched)
    iou_matrix = torchvision.ops.box_iou(torch.tensor(ground_truth), torch.tensor(candidates))
    expected = Matcher(0.7, 0.3, allow_low_quality_matches=True)(iou_matrix)

    assert actual.tolist() == expected.tolist()


@given(seed=SEEDS)
def test_encode_boxes_matches_torchvision(seed):
    boxes, anchors = make_random_boxes(seed, 20), make_random_boxes(seed + 1, 20)
    expected = TORCH_CODER.encode_single(torch.tensor(boxes), torch.tensor(anchors))
    assert compute_relative_error(encode_boxes(boxes, anchors, OFFSET_STDS), expected) < 1e-5


@given(seed=SEEDS)
def test_decode_boxes_matches_torchvision(seed):
    offsets, anchors = 12 * sample_normal(20, 4, seed=seed), make_random_boxes(seed + 1, 20)
    expected = TORCH_CODER.decode_single(torch.tensor(offsets), torch.tensor(anchors))
    assert compute_relative_error(decode_boxes(offsets, anchors, OFFSET_STDS), expected) < 1e-5

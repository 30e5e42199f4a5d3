"""Encoding and decoding of box offsets."""

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import compute_relative_error, make_random_boxes
from vcjax.models.detection.coder import decode_boxes, encode_boxes


@jax.jit
def encode_and_decode(boxes, references):
    return decode_boxes(encode_boxes(boxes, references, (0.1, 0.2)), references, (0.1, 0.2))


@given(seed=st.integers(0, 10_000))
def test_decode_boxes_inverts_encode_boxes(seed):
    boxes, references = make_random_boxes(seed, 20), make_random_boxes(seed + 1, 20)
    assert compute_relative_error(encode_and_decode(boxes, references), boxes) < 1e-5


def test_encode_boxes_zero_padding_has_finite_value_and_gradient():
    padding = np.zeros((1, 4), np.float32)
    value, gradient = jax.jit(jax.value_and_grad(lambda *boxes: encode_boxes(*boxes).sum()))(padding, padding)
    assert np.isfinite(value)
    assert np.isfinite(gradient).all()

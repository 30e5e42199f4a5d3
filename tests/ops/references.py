"""Reference implementations for the op tests. The NumPy ones run in float64 and need no compilation."""

import numpy as np
from jax import lax

from tests.helpers import compute_relative_error, sample_normal


def assert_all_close(actual, expected, tolerance=2e-5):
    """Assert that the relative error of every array in `actual` is below `tolerance`."""
    errors = [compute_relative_error(*pair) for pair in zip(actual, expected, strict=True)]
    assert all(error < tolerance for error in errors), errors


def xla_conv2d(x, kernel, stride=1, padding=(1, 1), dilation=1):
    return lax.conv_general_dilated(
        x,
        kernel,
        window_strides=(stride, stride),
        padding=[(amount, amount) for amount in padding],
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[3] // kernel.shape[2],
    )


def make_cotangent(shape):
    """Return a random cotangent that every floating-point dtype represents exactly."""
    return np.round(16 * sample_normal(*shape, seed=9)) / 16


def _pad_and_index_taps(x, window, stride, padding, dilation=1, fill=0.0):
    """Return the padded input, the index of its unpadded region, and the index that each window tap reads."""
    _, height, width, _ = x.shape
    top, left = padding
    padded = np.pad(np.asarray(x, np.float64), ((0, 0), (top, top), (left, left), (0, 0)), constant_values=fill)
    row_span = padded.shape[1] - dilation * (window[0] - 1)
    column_span = padded.shape[2] - dilation * (window[1] - 1)
    taps = [
        np.s_[:, dilation * i : dilation * i + row_span : stride, dilation * j : dilation * j + column_span : stride]
        for i, j in np.ndindex(*window)
    ]
    return padded, np.s_[:, top : top + height, left : left + width], taps


def compute_conv2d_and_gradients(x, kernel, stride=1, padding=(1, 1), dilation=1):
    """Return a grouped convolution's output and the VJPs of `x` and `kernel` with `make_cotangent`."""
    padded, unpadded, taps = _pad_and_index_taps(x, kernel.shape[:2], stride, padding, dilation)
    group_width, groups = kernel.shape[2], x.shape[3] // kernel.shape[2]
    windows = np.stack([padded[tap] for tap in taps])
    windows = windows.reshape(*windows.shape[:4], groups, group_width)
    weights = np.asarray(kernel, np.float64).reshape(len(taps), group_width, groups, -1)
    output = np.einsum("tnhwgc,tcgo->nhwgo", windows, weights)
    cotangent = make_cotangent(output.shape)
    d_padded = np.zeros_like(padded)
    for tap, d_window in zip(taps, np.einsum("nhwgo,tcgo->tnhwgc", cotangent, weights), strict=True):
        d_padded[tap] += d_window.reshape(d_padded[tap].shape)
    d_kernel = np.einsum("tnhwgc,nhwgo->tcgo", windows, cotangent).reshape(kernel.shape)
    return output.reshape(*output.shape[:3], -1), d_padded[unpadded], d_kernel


def compute_pool_and_gradient(reduction, x, window, stride, padding):
    """Return the output of `max` or `mean` pooling and its VJP with `make_cotangent`. Ties select the first tap."""
    fill = -np.inf if reduction == "max" else 0.0
    padded, unpadded, taps = _pad_and_index_taps(x, (window, window), stride, (padding, padding), fill=fill)
    windows = np.stack([padded[tap] for tap in taps])
    output = windows.max(0) if reduction == "max" else windows.mean(0)
    cotangent = make_cotangent(output.shape)
    d_padded = np.zeros_like(padded)
    for index, tap in enumerate(taps):
        d_padded[tap] += cotangent * (windows.argmax(0) == index if reduction == "max" else 1 / len(taps))
    return output, d_padded[unpadded]

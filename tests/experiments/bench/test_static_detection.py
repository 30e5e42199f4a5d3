"""Detection programs for GPUs that are not present, in a separate file so that pytest runs them in parallel."""

import pytest

from experiments.bench import static
from tests.experiments.bench.gpu_programs import assert_compiles_for_h100, assert_compiles_for_t4, make_config

pytestmark = pytest.mark.gpu_compile


def test_detector_for_h100_compiles_in_bfloat16():
    assert_compiles_for_h100("msptf_tiny", expected_loop_count=1)


@pytest.mark.full_size
def test_detector_for_t4_compiles_in_float32_without_cudnn_attention():
    assert_compiles_for_t4("msptf_tiny")


def test_detector_for_t4_lowers_in_float32_without_cudnn_attention():
    mlir = static.lower_training(make_config("msptf_tiny"), static.T4).as_text()
    assert "stablehlo.convolution" in mlir
    assert "__cudnn$fmha" not in mlir
    assert "bf16>" not in mlir

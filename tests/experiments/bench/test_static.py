"""Classification and re-identification programs for GPUs that are not present."""

import pytest

from experiments.bench import static
from experiments.bench.cases import SUITES
from tests.experiments.bench.gpu_programs import (
    ATTENTION_KERNELS,
    MODEL_ARGS,
    assert_compiles_for_h100,
    assert_compiles_for_t4,
    make_config,
)

pytestmark = pytest.mark.gpu_compile

# The expected number of while loops in a step, for a model with depthwise convolutions, one with fused attention, and
# one with deformable convolutions.
LOOP_COUNTS = {"dsicbamnet": 0, "indvit": 0, "reid_multiscale": 4}
# test_static_detection.py compiles `msptf_tiny`.
LOWERED_MODELS = [model for model in MODEL_ARGS if model not in (*LOOP_COUNTS, "msptf_tiny")]


def test_small_models_cover_static_suite():
    assert MODEL_ARGS.keys() == {case.model for case in SUITES["gpu-static"]}


@pytest.mark.parametrize(("model", "expected_loop_count"), LOOP_COUNTS.items())
def test_model_for_h100_compiles_in_bfloat16(model, expected_loop_count):
    assert_compiles_for_h100(model, expected_loop_count)


@pytest.mark.parametrize("model", LOWERED_MODELS)
def test_model_for_h100_lowers_in_bfloat16(model):
    config = make_config(model)
    training_mlir = static.lower_training(config, static.H100).as_text()
    inference_mlir = static.lower_inference(config, static.H100).as_text()
    assert "xbf16>" in training_mlir
    assert "xbf16>" in inference_mlir
    for kernel in ATTENTION_KERNELS.get(model, ()):
        assert f"@{kernel}(" in training_mlir
        assert f"@{kernel}Backward(" in training_mlir
        assert f"@{kernel}(" in inference_mlir


@pytest.mark.full_size
@pytest.mark.parametrize("model", LOWERED_MODELS)
def test_remaining_model_for_h100_compiles_in_bfloat16(model):
    assert_compiles_for_h100(model, expected_loop_count=1 if model.startswith("cascade_rcnn") else 0)


def test_model_for_t4_compiles_in_float32_without_cudnn_attention():
    assert_compiles_for_t4("indvit")

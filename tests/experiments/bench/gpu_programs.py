"""Small versions of the models in the `gpu-static` suite, and assertions about their GPU programs.

XLA needs about 0.1 s per GPU kernel. `.ci/run` therefore compiles one model per code path, and `.ci/full` the others.
"""

from experiments.bench import jax_steps, static
from experiments.bench.cases import Case

_VIT_ARGS = {"width": 32, "depth": 2, "heads": 2}
_SWIN_ARGS = {"width": 16, "depths": (2, 0, 0, 0), "heads": 1}  # one regular and one shifted window block
_DETECTOR_ARGS = {
    "pyramid_width": 16,
    "head_width": 16,
    "stages": 1,
    "rois": 16,
    "training_proposals": 32,
    "proposals": 32,
}
MODEL_ARGS = {
    "dsicbamnet": {"widths": (8, 16)},
    "simam_efficientnet_b4": {"width": 0.25, "depth": 0.1},
    "indvit": _VIT_ARGS | {"cnn_widths": (16, 16)},
    "reid_multiscale": {"depths": (1, 1), "width": 16, "attention_stages": (2,)},
    "msptf_tiny": _DETECTOR_ARGS | {"backbone": _SWIN_ARGS, "vit": _VIT_ARGS | {"depth": 1}},
    "vit_base_patch14_dinov2": _VIT_ARGS,
    "reid_baseline": {"depths": (1,), "width": 8},
    "cascade_rcnn_resnet50": _DETECTOR_ARGS | {"backbone": {"depths": (1, 1, 1, 1), "width": 8}},
}
ATTENTION_KERNELS = {
    "indvit": ["__cudnn$fmhaSoftmax"],
    "vit_base_patch14_dinov2": ["__cudnn$fmhaSoftmax"],
    "msptf_tiny": ["__cudnn$fmhaSoftmax", "__cudnn$fmhaScaleBiasSoftmax"],
}


def make_config(model):
    """Return the benchmark's config for a small version of `model`, in the target GPU's default precision."""
    image_size = 32 if model.startswith("reid") else 64
    config = jax_steps.build_case_config(Case("static", model, image_size, batch_size=4))
    return config.model_copy(update={"model_args": MODEL_ARGS[model]})


def assert_compiles_for_h100(model, expected_loop_count):
    """Assert that training and inference compile in bfloat16 with cuDNN attention, and check the step's structure."""
    config = make_config(model)
    training = static.lower_training(config, static.H100).compile()
    training_hlo = training.as_text()
    inference_hlo = static.lower_inference(config, static.H100).compile().as_text()
    assert "bf16[" in training_hlo
    assert "bf16[" in inference_hlo
    for kernel in ATTENTION_KERNELS.get(model, ()):
        assert f'"{kernel}"' in training_hlo
        assert f'"{kernel}Backward"' in training_hlo
        assert f'"{kernel}"' in inference_hlo

    costs = static.summarize_costs(training, has_step_loop=True)
    assert costs["launches_per_dispatch"] < 0.2 * costs["launches"]
    assert costs["while_loops"] == expected_loop_count


def assert_compiles_for_t4(model):
    """Assert that training compiles in float32, with cuDNN convolutions and without cuDNN attention."""
    hlo = static.lower_training(make_config(model), static.T4).compile().as_text()
    assert "__cudnn$conv" in hlo
    assert "__cudnn$fmha" not in hlo
    assert "bf16[" not in hlo

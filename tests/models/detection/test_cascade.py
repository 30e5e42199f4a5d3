"""Cascade R-CNN and MSPTF as modules."""

import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util

import vcjax
from tests.fixtures.box_files import TINY_DETECTOR_ARGS
from tests.helpers import compute_relative_error, make_random_boxes, make_random_variables, sample_normal
from vcjax import losses, models, ops
from vcjax.models.detection import Targets
from vcjax.models.detection.pooler import pool_rois
from vcjax.models.saliency import detection_grad_cam
from vcjax.recipes.base import get_small_backbone_args

DETECTOR_NAMES = [name for name in vcjax.list_models() if isinstance(vcjax.create_model(name), models.Detector)]
NAMES_BY_BACKBONE_CLASS = {type(vcjax.create_model(name).backbone): name for name in DETECTOR_NAMES}
TINY_BACKBONE_FIELDS = {
    models.ResNet: {"depths": (1, 1, 1, 1), "width": 4},
    models.Swin: {"depths": (1, 0, 0, 0), "width": 4, "heads": 1},
    models.ViT: {"depth": 1, "width": 16, "heads": 2},
}

IMAGES = sample_normal(2, 50, 70, 3)
SIZES = np.array([[50, 70], [40, 33]])
# The second image has no objects.
TARGETS = Targets(
    boxes=make_random_boxes(0, 6, 33).reshape(2, 3, 4),
    labels=np.array([[0, 1, 0], [0, 1, 0]]),
    valid=np.array([[True, True, False], [False, False, False]]),
)


def create_tiny_detector(name, **fields):
    model = vcjax.create_model(name)
    backbone_fields = {field: TINY_BACKBONE_FIELDS[type(getattr(model, field))] for field in model.backbones}
    return vcjax.create_model(name, num_classes=2, image_size=64, **TINY_DETECTOR_ARGS | backbone_fields | fields)


def compute_loss_terms(model, variables, images, targets, sizes):
    rngs = {"dropout": jax.random.key(0)}
    outputs, updates = model.apply(
        variables, images, targets, sizes, method="sampled", rngs=rngs, mutable=["batch_stats"]
    )
    return losses.detection_losses(outputs), updates


@pytest.mark.parametrize("name", ["cascade_rcnn_resnet50", "cascade_rcnn_vit_tiny_patch16_224", "msptf"])
def test_detector_bfloat16_has_expected_shapes_and_dtypes(name):
    model, images = create_tiny_detector(name), IMAGES.astype(jnp.bfloat16)

    detections, variables = jax.eval_shape(model.init_with_output, jax.random.key(0), images, SIZES)
    terms, updates = jax.eval_shape(functools.partial(compute_loss_terms, model), variables, images, TARGETS, SIZES)

    assert [array.shape for array in detections] == [(2, 100, 4), (2, 100), (2, 100), (2, 100)]
    assert detections.boxes.dtype == jnp.float32
    assert [term.dtype for term in terms.values()] == [jnp.float32] * 8
    chex.assert_trees_all_equal_shapes_and_dtypes(updates.get("batch_stats"), variables.get("batch_stats"))


@pytest.mark.parametrize("name", NAMES_BY_BACKBONE_CLASS.values())
def test_backbone_maps_in_training_have_strides_4_to_32(name):
    model_args = traverse_util.unflatten_dict(get_small_backbone_args(name), sep=".")
    backbone = vcjax.create_model(name, **model_args).backbone
    initialize = functools.partial(backbone.init_with_output, train=True, method="maps")

    feature_maps, _ = jax.eval_shape(initialize, jax.random.key(0), np.zeros((2, 96, 160, 3), jnp.bfloat16))

    expected = [((2, 96 // stride, 160 // stride), jnp.bfloat16) for stride in (4, 8, 16, 32)]
    assert [(x.shape[:3], x.dtype) for x in feature_maps] == expected


def test_detector_has_normalization_of_its_backbone():
    for name in DETECTOR_NAMES:
        model = vcjax.create_model(name)
        assert model.preprocessing.mean == model.backbone.preprocessing.mean, name


def test_detector_subclass_without_required_fields_raises():
    with pytest.raises(TypeError, match=r"must declare the fields .*'max_detections'"):

        class IncompleteDetector(models.Detector):
            min_score: float = 0.5


@pytest.fixture(scope="module")
def msptf_training_step():
    """A function from a batch to `((loss, updates), gradients)`, and its result on the whole test batch."""
    model = create_tiny_detector("msptf", stages=1)
    variables = make_random_variables(model)
    variables["batch_stats"] |= {"vit_mean": np.full(3, 0.5, np.float32), "vit_std": np.full(3, 0.5, np.float32)}

    def run_step(*batch):
        def compute_loss(params):
            terms, updates = compute_loss_terms(model, variables | {"params": params}, *batch)
            return sum(terms.values()), updates

        return ops.all_reduce_mean(jax.value_and_grad(compute_loss, has_aux=True)(variables["params"]))

    return run_step, jax.device_get(jax.jit(run_step)(IMAGES, TARGETS, SIZES))


@pytest.mark.slow
def test_msptf_step_sharded_with_nan_padding_matches_whole_batch(msptf_training_step):
    """The model has the paper's convolutional head, whose BatchNorm statistics span all shards."""
    run_step, expected = msptf_training_step
    targets = TARGETS._replace(boxes=np.where(TARGETS.valid[..., None], TARGETS.boxes, np.nan))
    shards = jax.tree.map(lambda x: x[:, None], (IMAGES, targets, SIZES))

    results = jax.device_get(jax.jit(jax.vmap(run_step, axis_name=ops.BATCH_AXIS))(*shards))

    chex.assert_trees_all_close(jax.tree.map(lambda x: x[0], results), expected, rtol=2e-3, atol=2e-4)


@pytest.mark.slow
def test_msptf_step_has_gradient_for_every_used_parameter(msptf_training_step):
    _, (_, gradients) = msptf_training_step
    zero_paths = [
        path for path, gradient in traverse_util.flatten_dict(gradients, sep="/").items() if not gradient.any()
    ]
    # The boxes are small, so they are all pooled from one level of the FPN's output.
    assert [path for path in zero_paths if "fpn/output" not in path] == ["vit/embed/cls_token"]


def test_msptf_normalizes_input_for_each_backbone():
    model = create_tiny_detector("msptf", fusion="sum")
    pixels = np.random.default_rng(0).random((1, 32, 32, 3), np.float32)
    images = (pixels - np.float32(model.preprocessing.mean)) / np.float32(model.preprocessing.std)

    def compute_backbone_inputs(images):
        inputs = {}

        def record_input(call, args, kwargs, context):
            if context.method_name == "maps":
                inputs[type(context.module).__name__] = args[0]
            return call(*args, **kwargs)

        with nn.intercept_methods(record_input):
            params = model.init(jax.random.key(0), images, method="features")["params"]
        assert "project4" in params
        assert "fusion4" not in params
        return inputs

    actual = jax.jit(compute_backbone_inputs)(images)

    assert compute_relative_error(actual["Swin"], (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)) < 1e-5
    assert compute_relative_error(actual["ViT"], 2 * pixels - 1) < 1e-5


class ChannelSumDetector(models.Detector):
    """A detector whose pyramid is the subsampled image, and whose logits are the channel sums over a box."""

    frozen_norm: bool = False
    proposals: int = 1
    head_width: int = 3
    min_score: float = 0
    max_detections: int = 1

    def classify_boxes(self, images, boxes, sizes=None):
        features = {}
        pyramid = [
            self._record_feature(features, f"p{level}", images[:, :: 2**level, :: 2**level]) for level in (2, 3, 4, 5)
        ]
        return pool_rois(pyramid, boxes).sum((2, 3)), features


def test_detection_grad_cam_is_uniform_on_class_pixels_in_box_and_zero_elsewhere():
    images = np.zeros((2, 128, 320, 3), np.float32)
    images[:, :, :160, 0] = 1
    images[:, :, 160:, 1] = 1
    boxes = np.array([[40.0, 36, 280, 92]] * 2)  # Wide enough that RoIAlign skips pixels.
    compute_heatmaps = jax.jit(functools.partial(detection_grad_cam, ChannelSumDetector()))

    left, right = np.asarray(compute_heatmaps({}, images, boxes, np.array([0, 1])))

    assert left.shape == (32, 80)
    assert left[12:18, 15:35].min() > 0.9
    assert right[12:18, 45:65].min() > 0.9
    for region in (left[:, 47:], left[:, :4], left[:6], left[26:], right[:, :33]):
        assert region.max() < 0.01

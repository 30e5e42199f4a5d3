"""A Cascade R-CNN with one stage against torchvision's Faster R-CNN with aligned RoIAlign."""

import functools
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import torch
import torchvision

import vcjax
from experiments.torch_reference.faster_rcnn import create_faster_rcnn
from experiments.torch_reference.weights import load_flax_variables
from tests.helpers import compute_relative_error, make_random_boxes, make_random_variables, sample_normal
from tests.parity.helpers import to_nchw_tensor
from vcjax import losses
from vcjax.models.detection import Targets, rpn

pytestmark = pytest.mark.parity
IMAGES = sample_normal(2, 128, 192, 3)
TARGETS = Targets(make_random_boxes(0, 6, 120).reshape(2, 3, 4), np.zeros((2, 3), int), np.ones((2, 3), bool))
RPN_SAMPLE_COUNT = 7000  # More than the anchor count, so that both implementations sample every anchor.


@pytest.fixture(scope="module")
def model_and_variables():
    model = vcjax.create_model(
        "cascade_rcnn_resnet18",
        num_classes=3,
        image_size=IMAGES.shape[1:3],
        stages=1,
        backbone={"depths": (1, 1, 1, 1)},
        pyramid_width=8,
        head_width=16,
        proposals=50,
        anchor_scale=8,
    )
    variables = make_random_variables(model)
    variables["params"]["rpn"]["predictor"]["kernel"] *= 0.1
    return model, variables


@pytest.fixture
def torch_model(model_and_variables, monkeypatch):
    monkeypatch.setattr("torchvision.ops.poolers.roi_align", functools.partial(torchvision.ops.roi_align, aligned=True))
    model, variables = model_and_variables
    return load_flax_variables(create_faster_rcnn(model), model, variables)


@pytest.fixture(scope="module")
def training_outputs(model_and_variables):
    """The RPN loss with its RPN and FPN gradients, the box head's samples, and every loss term."""
    model, variables = model_and_variables

    def compute_rpn_loss(neck_params, variables):
        variables = variables | {"params": variables["params"] | neck_params}
        samples = model.apply(variables, IMAGES, TARGETS, method="sampled", rngs={"dropout": jax.random.key(0)})
        return sum(losses.detection_losses(samples[:1]).values()), (samples[1], losses.detection_losses(samples))

    neck_params = {name: variables["params"][name] for name in ("rpn", "fpn")}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(rpn, "SAMPLES_PER_IMAGE", RPN_SAMPLE_COUNT)
        outputs = jax.jit(jax.value_and_grad(compute_rpn_loss, has_aux=True))(neck_params, variables)
    (rpn_loss, (head_samples, loss_terms)), gradients = jax.device_get(outputs)
    return SimpleNamespace(rpn_loss=rpn_loss, gradients=gradients, head_samples=head_samples, loss_terms=loss_terms)


def test_one_stage_detections_match_faster_rcnn(model_and_variables, torch_model):
    model, variables = model_and_variables
    detections = jax.device_get(jax.jit(model.apply)(variables, IMAGES))
    with torch.no_grad():
        expected_detections = torch_model.eval()(to_nchw_tensor(IMAGES))

    for boxes, labels, scores, valid, expected in zip(*detections, expected_detections, strict=True):
        assert valid.sum() > 20
        assert (labels[valid] + 1).tolist() == expected["labels"].tolist()
        assert compute_relative_error(boxes[valid], expected["boxes"]) < 1e-4
        assert compute_relative_error(scores[valid], expected["scores"]) < 1e-4


def test_rpn_loss_and_gradients_match_faster_rcnn(training_outputs, torch_model):
    torch_model.rpn.fg_bg_sampler.batch_size_per_image = RPN_SAMPLE_COUNT
    torch_targets = [{"boxes": torch.tensor(boxes), "labels": torch.ones(3).long()} for boxes in TARGETS.boxes]
    torch_losses = torch_model.train()(to_nchw_tensor(IMAGES), torch_targets)
    expected_loss = torch_losses["loss_objectness"] + torch_losses["loss_rpn_box_reg"]
    expected_loss.backward()

    assert compute_relative_error(training_outputs.rpn_loss, expected_loss.detach()) < 1e-5
    layer_gradients = {
        "rpn.head.conv.0.0": training_outputs.gradients["rpn"]["conv"],
        "backbone.fpn.inner_blocks.3.0": training_outputs.gradients["fpn"]["lateral4"],
    }
    for module_name, gradients in layer_gradients.items():
        expected = torch_model.get_submodule(module_name).weight.grad
        assert compute_relative_error(gradients["kernel"].transpose(3, 2, 0, 1), expected) < 1e-3, module_name


def test_box_head_losses_match_torch(training_outputs):
    logits, labels, valid, predicted_boxes, target_boxes, positive = map(torch.tensor, training_outputs.head_samples)
    cross_entropy = torch.nn.functional.cross_entropy(logits[valid], labels[valid].long())
    giou_loss = torchvision.ops.generalized_box_iou_loss(predicted_boxes[positive], target_boxes[positive], "sum")

    assert compute_relative_error(training_outputs.loss_terms["stage1_class"], cross_entropy) < 1e-5
    assert compute_relative_error(training_outputs.loss_terms["stage1_box"], 10 * giou_loss / valid.sum()) < 1e-5

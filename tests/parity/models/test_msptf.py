"""The MSPTF detector against its PyTorch reference."""

import jax
import numpy as np
import pytest
import torch

import vcjax
from experiments.torch_reference.msptf import create_msptf
from experiments.torch_reference.weights import load_flax_variables
from tests.helpers import compute_relative_error, make_random_variables, sample_normal
from tests.parity.helpers import to_nchw_tensor

pytestmark = pytest.mark.parity
# At this size, attention windows are both padded and shrunk, and the ViT's position embeddings are resampled.
IMAGE_SIZE = (128, 192)


# The deeper backbones include a shifted window and global attention. The heads do not depend on the depths.
@pytest.mark.parametrize(("head", "swin_depths", "vit_depth"), [("dense", (2, 1, 1, 1), 3), ("conv", (1, 1, 1, 1), 1)])
def test_msptf_detections_match_reference(head, swin_depths, vit_depth):
    model = vcjax.create_model(
        "msptf_tiny",
        num_classes=3,
        image_size=IMAGE_SIZE,
        head=head,
        backbone={"width": 8, "depths": swin_depths, "heads": 1},
        vit={"width": 16, "depth": vit_depth, "heads": 2, "window": 5},
        pyramid_width=8,
        head_width=16,
        proposals=40,
        anchor_scale=8,
    )
    variables, images = make_random_variables(model), sample_normal(2, *IMAGE_SIZE, 3)
    variables["params"]["rpn"]["predictor"]["kernel"] *= 0.1
    torch_model = load_flax_variables(create_msptf(model), model, variables)

    detections = jax.device_get(jax.jit(model.apply)(variables, images))
    with torch.no_grad():
        expected_detections = torch_model.eval()(to_nchw_tensor(images))

    for boxes, labels, scores, valid, expected in zip(*detections, expected_detections, strict=True):
        assert valid.sum() > 20
        assert (labels[valid] + 1).tolist() == expected["labels"].tolist()
        assert compute_relative_error(scores[valid], expected["scores"]) < 1e-4
        # Boxes with equal scores may be in any order, so each is compared with the nearest one.
        distances = np.abs(boxes[valid][:, None] - expected["boxes"].numpy()).max(-1)
        assert distances.min(0).max() < 0.01
        assert distances.min(1).max() < 0.01

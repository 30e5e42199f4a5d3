"""The MAE loss and the MoBY training step against PyTorch references."""

import collections
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import timm
import torch

import vcjax
from experiments.torch_reference import msptf
from experiments.torch_reference.weights import convert_to_state_dict
from tests.helpers import compute_relative_error, make_random_variables, sample_normal
from tests.parity.helpers import to_nchw_tensor
from tests.parity.small_models import SWIN_NAME, TIMM_SWIN_ARGS
from vcjax import losses
from vcjax.models import Swin, ViT
from vcjax.models.mae import MAE
from vcjax.models.moby import MoBY
from vcjax.preprocessing import Preprocessing
from vcjax.tasks.self_supervised.moby import MoBYTask

pytestmark = pytest.mark.parity
PATCH_SIZE = 8
HIDDEN_WIDTH, OUTPUT_WIDTH, QUEUE_LENGTH = 12, 6, 10


@pytest.fixture(scope="module")
def mae():
    """An MAE on a 4x6 grid of patches, of which six are visible in each image."""
    model = MAE(0, Preprocessing((32, 48)), ViT(width=24, depth=1, heads=2, patch_size=PATCH_SIZE), decoder_depth=1)
    variables, apply = make_random_variables(model), jax.jit(model.apply)
    permutations = np.stack([np.random.default_rng(seed).permutation(24) for seed in range(2)])
    return SimpleNamespace(
        model=model,
        images=sample_normal(2, 32, 48, 3),
        is_masked=permutations.argsort(1) >= 6,
        reconstruct=lambda images: np.asarray(apply(variables, images, permutations[:, :6])),
    )


def test_mae_output_ignores_masked_patches(mae):
    is_visible_pixel = ~mae.is_masked.reshape(2, 4, 6, 1).repeat(PATCH_SIZE, 1).repeat(PATCH_SIZE, 2)
    np.testing.assert_array_equal(mae.reconstruct(mae.images * is_visible_pixel), mae.reconstruct(mae.images))


def test_mae_loss_and_gradient_match_reference(mae):
    predictions = mae.reconstruct(mae.images)
    targets = mae.model.patchify(mae.images)

    actual, gradient = jax.jit(jax.value_and_grad(losses.mae_loss))(predictions, targets, mae.is_masked)
    torch_predictions = torch.tensor(predictions, requires_grad=True)
    expected = msptf.mae_loss(torch_predictions, to_nchw_tensor(mae.images), torch.tensor(mae.is_masked), PATCH_SIZE)
    expected.backward()

    assert compute_relative_error(actual, expected.detach()) < 1e-5
    assert compute_relative_error(gradient, torch_predictions.grad) < 1e-5


def create_torch_mlp():
    return torch.nn.Sequential(
        collections.OrderedDict(
            fc1=torch.nn.LazyLinear(HIDDEN_WIDTH),
            norm=torch.nn.BatchNorm1d(HIDDEN_WIDTH),
            act=torch.nn.ReLU(),
            fc2=torch.nn.Linear(HIDDEN_WIDTH, OUTPUT_WIDTH),
        )
    )


def load_torch_branch(model, params):
    """Return MoBY's online or target branch in PyTorch. Only the online branch's `params` have a predictor."""
    modules = collections.OrderedDict(
        encoder=timm.create_model(SWIN_NAME, img_size=56, num_classes=0, **TIMM_SWIN_ARGS)
    )
    modules.update({name: create_torch_mlp() for name in ("projector", "predictor") if name in params})
    for name, module in modules.items():
        state_dict = convert_to_state_dict(model.encoder if name == "encoder" else None, {"params": params[name]})
        assert not module.load_state_dict(state_dict, strict=False).unexpected_keys
    return torch.nn.Sequential(modules)


@pytest.fixture(scope="module")
def moby_step():
    """`(actual, expected)` results of one MoBY step halfway through training, where the momentum is 0.995."""
    encoder = Swin(0, width=8, depths=(2, 2), heads=2, drop_path=0)
    model = MoBY(0, Preprocessing((56, 56)), encoder, HIDDEN_WIDTH, OUTPUT_WIDTH, QUEUE_LENGTH)
    variables, views = make_random_variables(model), sample_normal(8, 56, 56, 3)
    task = MoBYTask(vcjax.recipe("msptf_tiny").override({"task": "moby"}), classes=(), model=model)

    def compute_loss(embed_norm, variables):
        params = variables["params"] | {"encoder": variables["params"]["encoder"] | {"embed_norm": embed_norm}}
        batch = {"views": views, "progress": 0.5}
        return task.compute_loss(variables | {"params": params}, batch, jax.random.key(0))

    # The gradient of the first LayerNorm passes through the whole online branch.
    embed_norm = variables["params"]["encoder"]["embed_norm"]
    (loss, aux), gradients = jax.jit(jax.value_and_grad(compute_loss, has_aux=True))(embed_norm, variables)
    memory = jax.device_get(aux.updates["memory"])
    actual = {
        "loss": loss,
        "gradient": gradients["scale"],
        "target_weight": memory["target"]["projector"]["fc2"]["kernel"].T,
        "queue": memory["queues"][1],
    }

    online = load_torch_branch(model, variables["params"])
    target = load_torch_branch(model, variables["memory"]["target"])
    with torch.no_grad():
        for target_parameter, online_parameter in zip(target.parameters(), online.parameters(), strict=False):
            target_parameter.lerp_(online_parameter, 1 - 0.995)
        keys = target(to_nchw_tensor(views))
    queries, queues = online(to_nchw_tensor(views)), torch.tensor(variables["memory"]["queues"])
    # The two views of an image are adjacent in the batch, and each is the query for the other.
    loss = msptf.moby_loss(queries[::2], keys[1::2], queues[1]) + msptf.moby_loss(queries[1::2], keys[::2], queues[0])
    loss.backward()
    expected = {
        "loss": loss.detach(),
        "gradient": online.encoder.patch_embed.norm.weight.grad,
        "target_weight": target.projector.fc2.weight.detach(),
        "queue": torch.cat([torch.nn.functional.normalize(keys[1::2]), queues[1]])[:QUEUE_LENGTH],
    }
    return actual, expected


@pytest.mark.parametrize(
    ("quantity", "tolerance"), [("loss", 1e-5), ("gradient", 1e-3), ("target_weight", 1e-6), ("queue", 1e-4)]
)
def test_moby_step_matches_reference(moby_step, quantity, tolerance):
    actual, expected = moby_step
    assert compute_relative_error(actual[quantity], expected[quantity]) < tolerance

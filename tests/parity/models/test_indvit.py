"""IND-ViT against its PyTorch reference, through the task and the step that training uses."""

import jax
import numpy as np
import pytest
import torch

import vcjax
from experiments.torch_reference import indvit
from tests.helpers import SMALL_INDVIT_ARGS, compute_relative_error, make_random_variables
from tests.parity.helpers import to_float64, to_nchw_tensor
from vcjax.data.augment.images import evaluation_view
from vcjax.data.decode import resize
from vcjax.data.sources import synthetic
from vcjax.tasks.registry import create_task
from vcjax.train.optimizer import make_optimizer, make_schedule
from vcjax.train.step import create_train_state, make_train_step

pytestmark = pytest.mark.parity
CONFIG = vcjax.recipe("indvit_tiny").override({"augment.random_crop": False, "augment.flip": 0})
STEP_COUNT = 20
NO_SPARSE_ATTENTION = {"sparse_attention": False, "depth": 2}


@pytest.fixture(scope="module")
def records():
    return synthetic.generate_dataset().records


def sample_batches(records, preprocessing, batch_count):
    """Yield `(images, labels)` for batches of eight normalized images."""
    for indices in np.random.default_rng(0).integers(0, len(records), (batch_count, 8)):
        images = np.stack([resize(records[index].image_source.open(), preprocessing) for index in indices])
        labels = np.array([records[index].label for index in indices])
        yield np.asarray(evaluation_view(images, preprocessing)), labels


@pytest.mark.parametrize(
    "model_args",
    [
        pytest.param({}, id="full_size", marks=pytest.mark.full_size),
        pytest.param(SMALL_INDVIT_ARGS, id="both"),
        pytest.param(SMALL_INDVIT_ARGS | {"cnn_branch": False}, id="sparse_attention"),
        pytest.param(SMALL_INDVIT_ARGS | NO_SPARSE_ATTENTION | {"cnn_widths": (16,)}, id="cnn_branch"),
        pytest.param(SMALL_INDVIT_ARGS | NO_SPARSE_ATTENTION | {"cnn_branch": False}, id="neither"),
    ],
)
def test_indvit_logits_loss_and_gradients_match_reference(model_args, records):
    model = vcjax.create_model("indvit_tiny", num_classes=6, image_size=64, **model_args)
    variables, task = make_random_variables(model), create_task(CONFIG, synthetic.CLASSES, model)
    torch_model = indvit.load_reference_model(model, variables["params"])
    images, labels = next(sample_batches(records, model.preprocessing, 1))
    # Synthetic images have nearly equal neighboring pixels, so without noise, rounding would decide a max pool.
    torch_images = to_nchw_tensor(images)
    torch_images += torch.randn(torch_images.shape, generator=torch.Generator().manual_seed(0))
    batch = {"image": torch_images.permute(0, 2, 3, 1).numpy(), "label": labels}

    @jax.jit
    def compute_outputs(variables, batch):
        (loss, _), gradients = jax.value_and_grad(task.compute_loss, has_aux=True)(variables, batch, jax.random.key(0))
        return model.apply(variables, batch["image"]), loss, gradients["params"]

    logits, loss, gradients = jax.device_get(compute_outputs(variables, batch))
    expected_logits, embeddings = torch_model(torch_images)
    expected_loss = indvit.compute_loss(expected_logits, embeddings, torch.tensor(labels))
    expected_loss.backward()

    assert compute_relative_error(logits, expected_logits.detach()) < 1e-4
    assert loss == pytest.approx(expected_loss.item(), rel=1e-5)
    gradients = indvit.convert_params_to_state_dict(gradients)
    for key, parameter in torch_model.named_parameters():
        assert parameter.grad.abs().max() > 0, key
        assert compute_relative_error(gradients[key], parameter.grad) < 1e-4, key


@pytest.mark.full_size
def test_pretrained_indvit_adamw_losses_match_reference(records, monkeypatch):
    """The comparison is in float64: training amplifies rounding until float32 diverges, also within PyTorch."""
    model, variables = vcjax.load_pretrained("indvit_small", num_classes=6, image_size=112)
    task = create_task(CONFIG, synthetic.CLASSES, model)
    monkeypatch.setattr(type(task), "augment", lambda _task, batch, _key: batch)  # The images are normalized already.
    torch_model = indvit.load_reference_model(model, variables["params"]).double()
    torch_optimizer = torch.optim.AdamW(torch_model.parameters(), 1e-4, weight_decay=0.01)
    torch_schedule = torch.optim.lr_scheduler.CosineAnnealingLR(torch_optimizer, STEP_COUNT)

    actual_losses, expected_losses = [], []
    with jax.enable_x64():
        optimizer = make_optimizer(CONFIG.optimizer, make_schedule(CONFIG.optimizer, 1, STEP_COUNT))
        train_step = jax.jit(make_train_step(task, optimizer))
        state = create_train_state(to_float64(variables), optimizer, 0)
        for images, labels in sample_batches(records, model.preprocessing, STEP_COUNT):
            state, metrics = train_step(state, {"image": to_float64(images), "label": labels})
            actual_losses.append(float(metrics["loss"]))

            torch_optimizer.zero_grad()
            loss = indvit.compute_loss(*torch_model(to_nchw_tensor(images).double()), torch.tensor(labels))
            loss.backward()
            torch_optimizer.step()
            torch_schedule.step()
            expected_losses.append(loss.item())

    assert np.mean(actual_losses[-5:]) < 0.7 * np.mean(actual_losses[:5])
    np.testing.assert_allclose(actual_losses, expected_losses, rtol=1e-7)

"""Out-of-memory errors outside training."""

import jax
import jax.numpy as jnp
import pytest

from vcjax.ops import dispatch
from vcjax.ops.devices import Devices
from vcjax.tasks.classification.task import ClassificationTask


@pytest.mark.parametrize("command", ["predict", "eval"])
def test_inference_out_of_memory_suggests_smaller_batch(trained_run, color_dataset, run_cli, monkeypatch, command):
    def allocate_256_tib(self, variables, batch):
        return {"score": jnp.sort(jax.lax.iota(float, 2**46) + batch["image"][0, 0, 0, 0])[:4]}

    monkeypatch.setattr(ClassificationTask, "infer", allocate_256_tib)
    message = run_cli(command, trained_run, color_dataset, "--batch-size=4", status=1).err
    assert "Out of memory in inference on 4 images" in message
    assert "--batch-size 2" in message


@pytest.mark.parametrize("platform", ["gpu", "cpu"])
def test_loading_weights_out_of_memory_suggests_cpu_only_on_gpu(
    trained_run, color_dataset, run_cli, monkeypatch, platform
):
    def fail_allocation(self, tree):
        raise jax.errors.JaxRuntimeError("INTERNAL: CUDA_ERROR_OUT_OF_MEMORY")

    monkeypatch.setattr(Devices, "replicate", fail_allocation)
    with dispatch.use_target(dispatch.Target(platform)):
        message = run_cli("predict", trained_run, color_dataset, status=1).err
    assert "Out of memory" in message
    assert ("JAX_PLATFORMS=cpu" in message) == (platform == "gpu")

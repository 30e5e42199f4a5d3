"""Out-of-memory errors during training."""

from unittest import mock

import jax
import jax.numpy as jnp
import pytest

from tests.fixtures.training import fit_without_report, make_train_arguments
from tests.helpers import make_small_config
from vcjax import VcjaxError
from vcjax.inference.memory import translate_inference_oom
from vcjax.ops import dispatch
from vcjax.tasks.classification.task import ClassificationTask
from vcjax.train.memory import translate_training_oom


def test_train_step_out_of_memory_suggests_options_and_frees_run_directory(
    color_dataset, tmp_path, run_cli, monkeypatch
):
    def allocate_256_tib(self, batch, key):
        return batch | {"image": jnp.sort(jax.lax.iota(float, 2**46) + batch["label"][0])[:192].reshape(8, 2, 4, 3)}

    with monkeypatch.context() as patch:
        patch.setattr(ClassificationTask, "augment", allocate_256_tib)
        message = run_cli(*make_train_arguments(color_dataset, tmp_path, epochs=1), status=1).err
    assert "Out of memory with 8 images" in message
    assert "--config.accumulate=2" in message
    assert "--batch-size 4" in message
    assert fit_without_report(color_dataset, tmp_path, make_small_config(epochs=4)).results["count"] == 9


def test_translate_training_oom_in_inference_suggests_training_options():
    clean_up = mock.Mock()
    with (
        pytest.raises(VcjaxError, match=r"inference on 64 images.*eval_batch_size=32.*runtime\.device_data_gb=0"),
        dispatch.use_target(dispatch.Target("gpu")),
        translate_training_oom(make_small_config(), clean_up),
        translate_inference_oom(64),
    ):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
    clean_up.assert_called_once_with()

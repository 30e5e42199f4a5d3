import pytest

import vcjax
from vcjax.inference.batched import get_eval_batch_size
from vcjax.ops.devices import Devices
from vcjax.tasks.registry import create_task


@pytest.mark.parametrize(
    ("model", "memory_gb", "expected"), [("indvit", 0, 32), ("indvit", 60, 128), ("indvit", 6, 16), ("msptf", 1, 1)]
)
def test_get_eval_batch_size_on_accelerator_depends_on_memory(model, memory_gb, expected, monkeypatch):
    monkeypatch.setattr(Devices, "get_memory_bytes", lambda _: memory_gb * 10**9)
    assert get_eval_batch_size(create_task(vcjax.recipe(model), "ab"), Devices()) == expected


@pytest.mark.parametrize("batch_size", [2, 256])
@pytest.mark.parametrize(("image_size", "expected"), [(32, 32), (224, 32), (448, 8)])
def test_get_eval_batch_size_on_cpu_depends_only_on_input_size(batch_size, image_size, expected):
    config = vcjax.recipe("resnet18").override({"batch_size": batch_size, "image_size": image_size})
    assert get_eval_batch_size(create_task(config, "ab"), Devices()) == expected


def test_batch_size_option_does_not_change_predicted_labels(trained_run, color_dataset, run_cli):
    def predict_labels(*options):
        rows = run_cli("predict", trained_run, color_dataset, *options).out.splitlines()
        return [row.rpartition(",")[0] for row in rows]

    assert predict_labels("--batch-size=5") == predict_labels()


def test_batch_size_option_zero_exits_with_error(trained_run, run_cli):
    assert "must be at least 1; got 0" in run_cli("eval", trained_run, "--batch-size=0", status=1).err

"""Uploading decoded splits to device memory."""

import jax
import numpy as np
import pytest

from vcjax.data import device_dataset
from vcjax.data.dataset import DecodedDataset
from vcjax.data.sources.registry import open_dataset
from vcjax.ops import dispatch
from vcjax.ops.devices import Devices
from vcjax.preprocessing import Preprocessing

IMAGE_BYTES = 10 * 8 * 3


@pytest.fixture(scope="module")
def dataset(color_dataset):
    return DecodedDataset.load(open_dataset(color_dataset).records, Preprocessing((10, 8), crop_fraction=1), cache_gb=1)


@pytest.mark.parametrize("chunk_bytes", [1, 4 * IMAGE_BYTES, 1 << 20])
def test_gather_images_uploaded_split_matches_host_pixels(dataset, chunk_bytes, monkeypatch):
    monkeypatch.setattr(device_dataset, "_UPLOAD_CHUNK_BYTES", chunk_bytes)
    split, indices = dataset.select(range(44, 3, -3)), np.random.default_rng(0).permutation(14).reshape(7, 2)
    uploaded = device_dataset.upload_splits({"train": split}, Devices(), limit_gb=1)["train"]
    actual = device_dataset.gather_images(uploaded, {"image": uploaded.read_images(indices)})["image"]
    assert isinstance(actual, jax.Array)
    np.testing.assert_array_equal(actual, split.read_images(indices))


@pytest.mark.parametrize(("image_count", "expected"), [(4, []), (5, ["val"]), (34, ["train"]), (36, ["train", "val"])])
def test_upload_splits_default_limit_is_quarter_of_device_memory(dataset, image_count, expected, monkeypatch):
    monkeypatch.setattr(Devices, "get_memory_bytes", lambda _: 4 * IMAGE_BYTES * image_count + 1)
    splits = {"train": dataset.select(range(30)), "val": dataset.select(range(5)), "test": dataset.select([0])}
    with dispatch.use_target(dispatch.Target("gpu")):
        uploaded = device_dataset.upload_splits(splits, Devices(), limit_gb=None)
    assert [name for name in splits if isinstance(uploaded[name], device_dataset.DeviceDataset)] == expected

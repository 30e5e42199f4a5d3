"""The decoded-image cache, through `DecodedDataset.load`."""

import os

import numpy as np
import pytest
from PIL import Image

from tests.helpers import make_image, write_classification_dataset
from vcjax import VcjaxError
from vcjax.data import cache
from vcjax.data.dataset import DecodedDataset
from vcjax.data.decode import resize
from vcjax.data.sources.registry import open_dataset
from vcjax.preprocessing import Preprocessing

pytestmark = pytest.mark.usefixtures("isolated_cache")
PREPROCESSING = Preprocessing(size=(14, 14), keep_aspect=False)  # decodes to 16x16


def load_dataset(directory, cache_gb=1):
    return DecodedDataset.load(open_dataset(directory).records, PREPROCESSING, cache_gb)


def read_all_images(dataset):
    return dataset.read_images(np.arange(len(dataset)))


def test_load_returns_resized_pixels(tmp_path):
    directory = write_classification_dataset(tmp_path / "data", 12)
    expected = Image.open(directory / "red" / "11.png").resize((16, 16), Image.Resampling.BICUBIC)
    np.testing.assert_array_equal(read_all_images(load_dataset(directory))[-1], expected)


def test_load_second_time_does_not_decode(tmp_path, monkeypatch):
    directory = write_classification_dataset(tmp_path / "data", 12)
    expected = read_all_images(load_dataset(directory))
    monkeypatch.setattr(cache, "decode_image", None)
    np.testing.assert_array_equal(read_all_images(load_dataset(directory)), expected)


def test_load_edit_with_same_size_and_mtime_invalidates_cache(tmp_path):
    directory = write_classification_dataset(tmp_path / "data", 2)
    path = directory / "blue" / "00.bmp"
    make_image(1).save(path)
    original_status = path.stat()
    original = load_dataset(directory)

    make_image(2).save(path)
    os.utime(path, ns=(original_status.st_atime_ns, original_status.st_mtime_ns))
    assert path.stat().st_size == original_status.st_size
    edited = load_dataset(directory)

    np.testing.assert_array_equal(read_all_images(edited)[0], resize(make_image(2), PREPROCESSING))
    assert edited.fingerprint != original.fingerprint


def test_load_removed_file_invalidates_cache(tmp_path):
    directory = write_classification_dataset(tmp_path / "data", 2)
    original = load_dataset(directory)
    (directory / "blue" / "00.png").unlink()
    assert len(load_dataset(directory)) == len(original) - 1


def test_load_over_limit_streams_same_pixels(tmp_path, isolated_cache):
    directory = write_classification_dataset(tmp_path / "data", 12)
    streamed = load_dataset(directory, cache_gb=1e-6)
    assert sum(path.stat().st_size for path in isolated_cache.rglob("pixels.u8")) == 0
    cached = load_dataset(directory)
    np.testing.assert_array_equal(read_all_images(streamed), read_all_images(cached))
    assert streamed.fingerprint == cached.fingerprint


def test_load_full_cache_evicts_least_recently_used_entry(tmp_path, isolated_cache, monkeypatch):
    directories = [write_classification_dataset(tmp_path / f"data{seed}", 2, seed) for seed in range(3)]
    entry_gb = 6 * (16 * 16 * 3 + cache.THUMBNAIL_BYTES) / 1e9
    for index in (0, 1, 0, 2):
        load_dataset(directories[index], cache_gb=2.5 * entry_gb)
    assert len(list(isolated_cache.rglob("pixels.u8"))) == 2
    monkeypatch.setattr(cache, "decode_image", None)
    assert len(load_dataset(directories[0])) == len(load_dataset(directories[2])) == 6


def test_load_under_one_percent_unreadable_skips_file_with_warning(tmp_path, capsys):
    directory = write_classification_dataset(tmp_path / "data", 34)
    expected = read_all_images(load_dataset(directory))
    (directory / "green" / "05b.png").write_bytes((directory / "green" / "05.png").read_bytes()[:200])
    np.testing.assert_array_equal(read_all_images(load_dataset(directory)), expected)
    assert "green/05b.png" in capsys.readouterr().err


def test_load_over_one_percent_unreadable_raises(tmp_path):
    directory = write_classification_dataset(tmp_path / "data", 34)
    for name in ("green", "red"):
        (directory / name / "empty.jpg").touch()
    with pytest.raises(VcjaxError, match=r"2 of 104 images cannot be read.*red/empty\.jpg"):
        load_dataset(directory)

"""Size limits of the cache directories, through the functions that fill them."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import vcjax
from tests.helpers import write_classification_dataset
from vcjax.api import check as check_module
from vcjax.config.schema import RuntimeConfig
from vcjax.data import catalog
from vcjax.data.cache import DecodedImages
from vcjax.data.readers import archives
from vcjax.data.sources.registry import open_dataset
from vcjax.inference.embedding_cache import open_embedding_cache
from vcjax.preprocessing import Preprocessing

pytestmark = pytest.mark.usefixtures("isolated_cache")
PREPROCESSING = Preprocessing((64, 64), crop_fraction=1)
ONE_ENTRY_GB = 1.5 * 6 * 64 * 64 * 3 / 1e9
ENTRY_NAME = "0123456789abcdef" * 2


def decode_dataset(directory, seed, limit_gb):
    dataset = open_dataset(write_classification_dataset(directory / str(seed), 2, seed))
    return DecodedImages(dataset.records, PREPROCESSING, limit_gb)


def list_entries(directory):
    return {path.name for path in directory.iterdir() if path.is_dir()}


def write_archive(directory, seed):
    source = write_classification_dataset(directory / str(seed), 1, seed)
    shutil.make_archive(source, "zip", source)
    return source.with_suffix(".zip")


def start_extraction_process(archive):
    """Start a process that extracts `archive`, prints the directory, and exits when its stdin closes."""
    code = "import pathlib, sys; from vcjax.data.readers.archives import extract_archive;"
    code += "print(extract_archive(pathlib.Path(sys.argv[1])).name, flush=True); sys.stdin.read()"
    return subprocess.Popen(
        [sys.executable, "-c", code, archive], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


@pytest.fixture
def stub_contact_sheet(monkeypatch):
    def write_sheet(decoded_dataset, dataset, duplicates, path):
        path.write_bytes(bytes(1000))
        return path

    monkeypatch.setattr("vcjax.visualization.dataset.draw_contact_sheet", write_sheet)


def test_check_smaller_limit_keeps_training_entry(tmp_path, isolated_cache, monkeypatch, stub_contact_sheet):
    decode_dataset(tmp_path, 0, limit_gb=1)
    expected = list_entries(isolated_cache / "images")
    monkeypatch.setattr(check_module, "RuntimeConfig", lambda: RuntimeConfig(cache_gb=1e-6))
    vcjax.check(tmp_path / "0")
    assert expected < list_entries(isolated_cache / "images")


def test_decoded_images_in_use_are_evicted_only_after_release(tmp_path, isolated_cache):
    in_use = decode_dataset(tmp_path, 0, ONE_ENTRY_GB)
    decode_dataset(tmp_path, 1, ONE_ENTRY_GB)
    assert len(list_entries(isolated_cache / "images")) == 2
    del in_use
    decode_dataset(tmp_path, 2, ONE_ENTRY_GB)
    assert len(list_entries(isolated_cache / "images")) == 1


def test_decoded_images_streamed_entries_are_evicted(tmp_path, isolated_cache):
    for seed in range(3):
        assert decode_dataset(tmp_path, seed, limit_gb=0).streamed
    assert len(list_entries(isolated_cache / "images")) == 1


@pytest.mark.parametrize("other_model", ["large", "small"])
def test_open_embedding_cache_smaller_limit_keeps_vectors(other_model):
    with open_embedding_cache("large", 1) as cache:
        cache.put(list("abcd"), np.arange(8.0).reshape(4, 2))
    with open_embedding_cache(other_model, 8 / 1e9) as cache:
        cache.put(["e"], np.zeros((1, 2)))
    with open_embedding_cache("large", 1) as cache:
        np.testing.assert_array_equal(cache.get("a"), [0, 1])


def test_extract_archive_over_limit_evicts_entry_only_after_its_process_exits(tmp_path, isolated_cache, monkeypatch):
    monkeypatch.setattr("vcjax.data.readers.archives.DEFAULT_LIMIT_BYTES", 1)
    archive = write_archive(tmp_path, 1)
    with start_extraction_process(write_archive(tmp_path, 0)) as process:
        other_entry = process.stdout.readline().strip()
        current_entry = archives.extract_archive(archive).name
        assert list_entries(isolated_cache / "archives") == {other_entry, current_entry}
        process.kill()
    archives.extract_archive(archive)
    assert list_entries(isolated_cache / "archives") == {current_entry}
    assert not list(isolated_cache.rglob(f"{other_entry}*"))


@pytest.mark.parametrize("directory_name", ["images", "archives"])
def test_eviction_abandoned_temporary_files_are_removed(tmp_path, isolated_cache, directory_name):
    for suffix in (".partial", ".evicted"):
        write_classification_dataset(isolated_cache / directory_name / f"{ENTRY_NAME}{suffix}", 1)
    (isolated_cache / directory_name / f"{ENTRY_NAME}.lock").touch()
    DecodedImages(open_dataset(write_archive(tmp_path, 0)).records, PREPROCESSING, 1)
    assert not list(isolated_cache.rglob(f"{ENTRY_NAME}*"))


def test_eviction_unrelated_files_are_kept(tmp_path, isolated_cache):
    expected = set(write_classification_dataset(isolated_cache / "images", 1).rglob("*"))
    decode_dataset(tmp_path, 0, limit_gb=0)
    assert expected < set((isolated_cache / "images").rglob("*"))


def test_check_sheets_over_limit_keeps_newest(tmp_path, isolated_cache, monkeypatch, stub_contact_sheet):
    monkeypatch.setattr(check_module, "_SHEET_CACHE_LIMIT_BYTES", 2500)
    sheets = [vcjax.check(write_classification_dataset(tmp_path / str(seed), 1, seed))["sheet"] for seed in range(3)]
    assert set(map(str, (isolated_cache / "sheets").iterdir())) == set(sheets[1:])


def test_download_dataset_over_limit_leaves_only_current_download(isolated_cache, monkeypatch):
    monkeypatch.setattr(catalog, "DEFAULT_LIMIT_BYTES", 1)
    monkeypatch.setattr("pooch.retrieve", lambda url, checksum, name, directory, **_: (directory / name).touch())
    for name in ("caltech101/caltech-101.zip", "cifar10/tmpk3x9_a0q"):
        (isolated_cache / "downloads" / name).parent.mkdir(parents=True)
        (isolated_cache / "downloads" / name).write_bytes(bytes(100))
    archive = catalog.download_dataset("cifar10")
    assert list((isolated_cache / "downloads").glob("*/*")) == [archive]

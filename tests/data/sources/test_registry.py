"""Tests for opening datasets by catalog name."""

import pytest

from tests.fixtures.public_datasets import summarize_records
from vcjax import VcjaxError
from vcjax.data.sources.registry import open_dataset


def test_open_dataset_twice_by_name_downloads_once(cifar10_server):
    expected = summarize_records(open_dataset(cifar10_server.source_directory))
    for _ in range(2):
        assert summarize_records(open_dataset("cifar10")) == expected
    assert cifar10_server.requested_paths == ["/cifar.tar.gz"]


def test_open_dataset_with_checksum_mismatch_discards_download(cifar10_server, isolated_cache):
    cifar10_server.archive.write_bytes(b"other content")
    with pytest.raises(VcjaxError, match="checksum"):
        open_dataset("cifar10")
    assert not list((isolated_cache / "downloads" / "cifar10").iterdir())


def test_open_dataset_with_failed_download_raises_with_expected_files(cifar10_server):
    cifar10_server.archive.unlink()
    with pytest.raises(VcjaxError, match=r"Cannot download.*test_batch\.bin"):
        open_dataset("cifar10")


def test_open_dataset_without_download_url_raises_with_homepage():
    with pytest.raises(VcjaxError, match=r"Download it from http.*VehicleInfo\.mat"):
        open_dataset("bit_vehicle")

"""Fixtures that replace the catalog's download URLs."""

import dataclasses
import functools
import hashlib
import http.server
import shutil
import threading

import pytest

from tests.fixtures.public_datasets import write_cifar10
from vcjax.data.catalog import CATALOG


@pytest.fixture(autouse=True)
def offline_catalog(isolated_cache, monkeypatch):
    """Remove every download URL from the catalog, and start with an empty cache."""
    for name, entry in CATALOG.items():
        monkeypatch.setitem(CATALOG, name, dataclasses.replace(entry, downloads={}))


@pytest.fixture
def cifar10_server(offline_catalog, tmp_path, monkeypatch):
    """A loopback server that the catalog entry `cifar10` downloads from.

    Attributes:
        source_directory: The content of the served archive.
        archive: The served file.
        requested_paths: The path of each request so far.
    """
    write_cifar10(tmp_path / "source" / "cifar-10-batches-bin")
    shutil.make_archive(tmp_path / "site" / "cifar", "gztar", tmp_path / "source")

    class RecordingHandler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *args):
            self.server.requested_paths.append(self.path)

    handler = functools.partial(RecordingHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        server.source_directory = tmp_path / "source"
        server.archive = tmp_path / "site" / "cifar.tar.gz"
        server.requested_paths = []
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/cifar.tar.gz"
        downloads = {url: hashlib.sha256(server.archive.read_bytes()).hexdigest()}
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setitem(CATALOG, "cifar10", dataclasses.replace(CATALOG["cifar10"], downloads=downloads))
        yield server
        server.shutdown()

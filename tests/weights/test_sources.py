"""Parsing of hub names and file names, and reporting of hub errors. The hub is a loopback server."""

import functools
import http.server
import socket
import threading
import time

import huggingface_hub
import pytest
from huggingface_hub import constants

import vcjax
from tests.helpers import make_small_config
from vcjax.weights.checkpoint import read_checkpoint


@pytest.fixture
def set_hub_port(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(time, "sleep", lambda _: None)  # the client's retry backoff

    def set_port(port):
        monkeypatch.setattr(constants, "ENDPOINT", endpoint := f"http://127.0.0.1:{port}")
        url_template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        assert huggingface_hub.hf_hub_url("timm/model", "config.json").startswith(endpoint)
        download = functools.partial(huggingface_hub.hf_hub_download, cache_dir=tmp_path, token=False)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)

    return set_port


@pytest.mark.parametrize(
    ("status_code", "headers", "expected_reason"),
    [
        (404, {"X-Error-Code": "RepoNotFound"}, "Repository Not Found"),
        (401, {"X-Error-Code": "GatedRepo"}, "gated repo"),
        (403, {"X-Error-Message": "blocked by policy"}, "403 Forbidden: blocked by policy"),
        (429, {}, "429 Too Many Requests"),
        (503, {}, "503 Service Unavailable"),
    ],
)
def test_read_checkpoint_http_error_reports_reason(set_hub_port, status_code, headers, expected_reason):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status_code)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        set_hub_port(server.server_port)
        try:
            with pytest.raises(vcjax.VcjaxError, match=expected_reason):
                read_checkpoint("resnet18")
        finally:
            server.shutdown()


@pytest.mark.parametrize(("is_offline", "expected_reason"), [(False, "refused"), (True, "HF_HUB_OFFLINE")])
def test_read_checkpoint_no_connection_reports_reason(set_hub_port, monkeypatch, is_offline, expected_reason):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
    with socket.socket() as reserved_socket:  # bound but not listening
        reserved_socket.bind(("127.0.0.1", 0))
        set_hub_port(reserved_socket.getsockname()[1])
        with pytest.raises(vcjax.VcjaxError, match=expected_reason):
            read_checkpoint("resnet18")


def test_fit_unreachable_hub_raises_and_creates_no_run(tmp_path, monkeypatch, color_dataset):
    def raise_connection_error(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_connection_error)
    with pytest.raises(vcjax.VcjaxError, match=r"no route.*pretrained=false"):
        vcjax.fit(color_dataset, tmp_path / "run", make_small_config(pretrained=True))
    assert not (tmp_path / "run" / "run.json").exists()


@pytest.fixture
def forbid_download(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *args: pytest.fail(f"requested {args}"))


@pytest.mark.usefixtures("forbid_download")
@pytest.mark.parametrize(
    ("file_name", "file_exists"),
    [("resnet18.pth", True), ("resnet18.best", True), ("resnet18.PT", False), ("resnet18.a1_in1k.bin", False)],
)
def test_fit_weights_file_named_after_model_is_read_as_file(
    color_dataset, tmp_path, monkeypatch, file_name, file_exists
):
    monkeypatch.chdir(tmp_path)
    if file_exists:
        (tmp_path / file_name).write_bytes(b"PK\x03\x04 not safetensors")
    expected_message = "is not a valid safetensors file" if file_exists else "no weights file at"
    with pytest.raises(vcjax.VcjaxError, match=expected_message):
        vcjax.fit(color_dataset, tmp_path / "run", make_small_config(pretrained=True, weights=file_name))


@pytest.mark.usefixtures("forbid_download")
def test_load_pretrained_file_name_as_model_name_raises():
    with pytest.raises(vcjax.VcjaxError, match="as file="):
        vcjax.load_pretrained("resnet18.pth")

import pytest

from vcjax.train import runtime


@pytest.mark.parametrize(("system", "expected"), [("Linux", 'pip install ".[cuda12]"'), ("Windows", "under WSL 2")])
def test_initialize_runtime_unused_nvidia_driver_logs_install_hint(tmp_path, monkeypatch, capsys, system, expected):
    executable = tmp_path / "nvidia-smi"
    executable.write_text("#!/bin/sh\n")
    executable.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(runtime.platform, "system", lambda: system)
    runtime.initialize_runtime()
    assert expected in capsys.readouterr().err

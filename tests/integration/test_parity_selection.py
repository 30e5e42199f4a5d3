"""Selection of the parity tests in an environment without timm."""

import sys
from types import SimpleNamespace

import pytest

from tests.parity.conftest import pytest_ignore_collect


@pytest.fixture(autouse=True)
def hide_timm(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)


def make_pytest_config(marker_expression):
    return SimpleNamespace(option=SimpleNamespace(markexpr=marker_expression))


@pytest.mark.parametrize(
    "marker_expression",
    ["slow", "export", "install", "gpu_compile", "export or browser or slow", "not parity and not gpu"],
)
def test_collection_other_markers_ignores_parity_directory(marker_expression):
    assert pytest_ignore_collect(make_pytest_config(marker_expression)) is True


@pytest.mark.parametrize(
    "marker_expression", ["", "parity", "gpu", "sweep", "not slow", "(full_size or install) and not sweep"]
)
def test_collection_parity_markers_raises_usage_error(marker_expression):
    with pytest.raises(pytest.UsageError, match="require timm"):
        pytest_ignore_collect(make_pytest_config(marker_expression))

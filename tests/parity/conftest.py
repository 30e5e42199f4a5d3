"""Collection of the parity tests, whose modules import PyTorch."""

import importlib.util
import os

import pytest
from _pytest.mark.expression import Expression

# With several pytest workers, PyTorch's threads would spin while waiting for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# Every combination of markers that a test in this directory has.
_MARKER_SETS = ({"parity"}, {"parity", "full_size"}, {"parity", "full_size", "sweep"}, {"gpu"}, {"gpu", "full_size"})


def selects_parity_tests(marker_expression):
    """Return whether the `-m` option `marker_expression` selects any test in this directory."""
    if not marker_expression:
        return True
    expression = Expression.compile(marker_expression)
    return any(expression.evaluate(lambda name, markers=markers, **_: name in markers) for markers in _MARKER_SETS)


def pytest_ignore_collect(config):
    """Import this directory only if `-m` selects one of its tests. In that case, a missing timm is an error."""
    if not selects_parity_tests(config.option.markexpr):
        return True
    if importlib.util.find_spec("timm") is None:
        raise pytest.UsageError(
            f'-m {config.option.markexpr!r} selects parity tests, which require timm: pip install -e ".[parity]"'
        )
    return None

"""Inference commands must not preallocate GPU memory, which a training process may be using."""

import os
from unittest import mock

import pytest

from tests.fixtures.processes import CliProcess

VARIABLE = "XLA_PYTHON_CLIENT_PREALLOCATE"


def exit_at_backend_initialization():
    """Print the variable when JAX creates its backends, which is when a CUDA plugin reads it."""

    def print_and_exit():
        print(os.environ.get(VARIABLE), flush=True)
        os._exit(0)

    return mock.patch("jax._src.xla_bridge._discover_and_register_pjrt_plugins", print_and_exit)


@pytest.mark.slow
@pytest.mark.parametrize(("command", "value", "expected"), [("predict", None, "false"), ("eval", "true", "true")])
def test_inference_command_disables_preallocation_unless_set(
    trained_run, color_dataset, monkeypatch, command, value, expected
):
    monkeypatch.delenv(VARIABLE, raising=False)
    if value:
        monkeypatch.setenv(VARIABLE, value)
    with CliProcess([command, trained_run, color_dataset], patch=exit_at_backend_initialization) as process:
        process.wait_for_exit()
        assert process.read_stdout().splitlines()[-1] == expected

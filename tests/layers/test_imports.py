"""Tests that the layers and models can be imported without the training dependencies."""

import subprocess
import sys

from tests.helpers import ROOT


def test_import_layers_and_models_loads_no_training_dependencies():
    code = "import sys, vcjax.layers, vcjax; vcjax.create_model; print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True)
    packages = {module_name.partition(".")[0] for module_name in result.stdout.split()}
    assert "flax" in packages
    assert not packages & {"grain", "tensorflow_datasets", "orbax", "matplotlib", "torch", "tensorflow"}

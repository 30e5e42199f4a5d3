"""Pytest options, process-wide settings and fixtures that all test directories use."""

import gc
import importlib.metadata
import os
import re
import shutil
import tempfile

import pytest
from hypothesis import settings

# Tracing allocates many long-lived objects, which the default thresholds make the garbage collector scan repeatedly.
gc.set_threshold(200_000, 20, 100)

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--on-cpu", action="store_true", help="run the tests marked gpu on the CPU")


def select_fast_compiler():
    """Trade run time for compile time, which dominates on small inputs. XLA_FLAGS="" keeps the default compiler."""
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    os.environ["JAX_INCLUDE_FULL_TRACEBACKS_IN_LOCATIONS"] = "0"
    if importlib.metadata.version("jaxlib").startswith("0.10."):  # later versions abort on this flag
        os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false"


def pytest_configure(config):
    """Select the platform and temporary caches. Workers and subprocesses inherit them through the environment."""
    if not hasattr(config, "workerinput"):
        temporary_directory = tempfile.mkdtemp(prefix="vcjax-tests-")
        config.add_cleanup(lambda: shutil.rmtree(temporary_directory, ignore_errors=True))
        os.environ["VCJAX_CACHE"] = f"{temporary_directory}/cache"
        selects_gpu_tests = re.search(r"(?<!not )\bgpu\b", config.option.markexpr)
        if selects_gpu_tests and not config.option.on_cpu:
            os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the workers share one GPU
        else:
            os.environ["JAX_PLATFORMS"] = "cpu"
            os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"  # or a CUDA plugin with no driver prints a traceback
            if "XLA_FLAGS" not in os.environ:
                select_fast_compiler()
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    os.environ["TFDS_DATA_DIR"] = f"{os.environ['VCJAX_CACHE']}-tfds-{os.getpid()}"


@pytest.fixture(autouse=True)
def optimize_codegen_tests(request):
    """Keep LLVM's optimizations for the tests marked `codegen`, whose subject is the generated code."""
    import jax

    was_disabled = jax.config.values["jax_disable_most_optimizations"]
    if request.node.get_closest_marker("codegen"):
        jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", was_disabled)


@pytest.fixture
def isolated_cache(tmp_path, monkeypatch):
    """An empty cache directory for one test."""
    monkeypatch.setenv("VCJAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def color_dataset(tmp_path_factory):
    """Three classes of 15 images each, which are split into 27 train, 9 val and 9 test images."""
    from tests.helpers import write_classification_dataset

    return write_classification_dataset(tmp_path_factory.mktemp("colors"), 15)


@pytest.fixture(scope="session")
def trained_run(color_dataset, tmp_path_factory):
    """A finished run on `color_dataset`. Copy it before changing it."""
    import vcjax
    from tests.helpers import make_small_config

    run_directory = tmp_path_factory.mktemp("trained") / "run"
    vcjax.fit(color_dataset, run_directory, make_small_config())
    return run_directory


@pytest.fixture
def run_cli(capsys):
    """A function that runs `vcjax` in this process, checks its exit status and returns the captured output."""
    from vcjax.cli.main import main

    def run(*args, status=0):
        capsys.readouterr()
        assert main([str(arg) for arg in args]) == status
        return capsys.readouterr()

    return run

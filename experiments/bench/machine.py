"""Device setup for both libraries, and the measurement of the hardware's peak FLOP/s."""

from typing import TYPE_CHECKING, Any

import jax

import vcjax
from experiments.bench import jax_steps
from experiments.bench.timing import measure_seconds
from experiments.machine import describe_hardware, get_versions
from vcjax.config.schema import Config
from vcjax.inference import memory
from vcjax.ops import dispatch
from vcjax.ops.devices import Devices
from vcjax.train import runtime

if TYPE_CHECKING:  # PyTorch is loaded late, so that it does not count toward vcjax's peak memory
    from experiments.bench.torch_steps import TorchSetup

_MATMUL_REPEAT_COUNT = 4


def initialize_devices() -> Devices:
    """Initialize JAX for a process that also runs PyTorch.

    Returns:
        The single device.

    Raises:
        VcjaxError: If more than one device is visible.
    """
    memory.disable_preallocation()  # leaves GPU memory for PyTorch
    runtime.keep_freed_memory()  # applies to the whole process, and therefore to PyTorch too
    devices = runtime.initialize_runtime()
    if devices.count > 1:
        raise vcjax.VcjaxError(
            f"The benchmark requires exactly one device; got {devices.count}. Select one with CUDA_VISIBLE_DEVICES."
        )
    return devices


def describe_environment() -> dict[str, Any]:
    """Return the header of a benchmark record: the hardware, its default precision and the package versions."""
    initialize_devices()
    return {
        "hardware": describe_hardware(),
        "precision": dispatch.resolve_compute_dtype("auto"),
        "versions": get_versions("torch", "timm"),
    }


def create_torch_setup(config: Config, model: Any) -> "TorchSetup":
    """Return the PyTorch setup with the same architecture, device and precision as `model` under `config`."""
    from experiments.bench.torch_steps import TorchSetup

    return TorchSetup(
        name=config.model,
        model=jax_steps.extract_model_fields(model),
        device="cpu" if dispatch.targets_cpu() else "cuda",
        mixed_precision=dispatch.resolve_compute_dtype(config.precision) == "bfloat16",
    )


def measure_peak_flops(setup: "TorchSetup") -> float:
    """Return the highest FLOP/s that JAX or PyTorch reaches on a large matmul, in the precision of `setup`."""
    from experiments.bench import torch_steps

    size, matmul_count = (2048, 1) if dispatch.targets_cpu() else (8192, 10)
    matrix = jax.random.normal(jax.random.key(0), (size, size), "bfloat16" if setup.mixed_precision else "float32")

    def run_jax_matmuls(count: int) -> object:
        return jax.block_until_ready([matrix @ matrix for _ in range(count)])

    best_seconds = min(
        measure_seconds(run_matmuls, matmul_count)
        for run_matmuls in (torch_steps.create_matmul_benchmark(setup, size), run_jax_matmuls)
        for _ in range(_MATMUL_REPEAT_COUNT)
    )
    return 2 * size**3 / best_seconds

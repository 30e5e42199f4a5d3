"""Static costs of the training and inference steps, compiled ahead of time for a GPU that need not be present."""

import dataclasses
import importlib.metadata
import os
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

from experiments.bench import inputs, jax_steps
from experiments.bench.cases import Case
from experiments.bench.hlo_cost import parse_entry_computation
from experiments.bench.timing import BenchmarkOptions
from experiments.machine import get_versions
from vcjax.config.schema import Config
from vcjax.errors import VcjaxError
from vcjax.models.variables import get_variable_shapes
from vcjax.ops import dispatch
from vcjax.train.program import get_steps_per_dispatch


@dataclasses.dataclass(frozen=True)
class GpuSpec:
    """The properties of an NVIDIA GPU that XLA's code generation needs, from its data sheet."""

    name: str
    compute_capability: tuple[int, int]
    multiprocessor_count: int
    threads_per_multiprocessor: int
    fpus_per_multiprocessor: int
    shared_memory_bytes: int
    shared_memory_bytes_per_block: int
    l2_cache_bytes: int
    memory_bytes: int
    bytes_per_second: int
    clock_ghz: float

    def get_target(self, disabled: Iterable[dispatch.GpuOptimization] = ()) -> dispatch.Target:
        """Return the dispatch target of this GPU, without the optimizations in `disabled`."""
        major, minor = self.compute_capability
        return dispatch.Target("gpu", float(f"{major}.{minor}"), dispatch.UNSUPPORTED_OPTIMIZATIONS.union(disabled))

    def create_device(self) -> Any:
        """Return a compile-only device, or raise `VcjaxError` if JAX's CUDA plugin is not installed."""
        packages = (distribution.name.lower().replace("_", "-") for distribution in importlib.metadata.distributions())
        if not any(package.startswith("jax-cuda") for package in packages):
            raise VcjaxError('Compiling for a GPU requires JAX\'s CUDA plugin, but no GPU: pip install -e ".[cuda12]"')
        os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"  # the plugin's version check needs a driver
        jax.config.update("jax_platforms", "cpu")
        major, minor = self.compute_capability
        fields = {
            "core_count": self.multiprocessor_count,
            "threads_per_core_limit": self.threads_per_multiprocessor,
            "fpus_per_core": self.fpus_per_multiprocessor,
            "shared_memory_per_core": self.shared_memory_bytes,
            "shared_memory_per_block_optin": self.shared_memory_bytes_per_block,
            "l2_cache_size": self.l2_cache_bytes,
            "device_memory_size": self.memory_bytes,
            "memory_bandwidth": self.bytes_per_second,
            "clock_rate_ghz": self.clock_ghz,
            "cuda_compute_capability": f"{{ major: {major} minor: {minor} }}",
        }
        description = " ".join(f"{name}: {value}" for name, value in (_CUDA_LIMITS | fields).items())
        proto = f'gpu_device_info {{ {description} }} platform_name: "CUDA" {_LIBRARY_VERSIONS}'
        return topologies.get_topology_desc(self.name, "cuda", target_config=proto, topology="1x1x1").devices[0]


_LIBRARY_VERSIONS = "dnn_version_info { major: 9 minor: 10 } runtime_version { major: 12 minor: 9 }"
_CUDA_LIMITS = {
    "driver_version": '"12.9.0"',
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "shared_memory_per_block": 48 << 10,
    "registers_per_core_limit": 1 << 16,
    "registers_per_block_limit": 1 << 16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}
H100 = GpuSpec("H100", (9, 0), 132, 2048, 128, 228 << 10, 227 << 10, 50 << 20, 84_942_979_072, 3_352_320_000_000, 1.98)
T4 = GpuSpec("T4", (7, 5), 40, 1024, 64, 64 << 10, 64 << 10, 4 << 20, 16_000_000_000, 320_000_000_000, 1.59)


def lower_training(config: Config, gpu: GpuSpec, disabled: Iterable[dispatch.GpuOptimization] = ()) -> Any:
    """Lower the program that the trainer runs in one dispatch.

    Args:
        config: The training config.
        gpu: The GPU to compile for.
        disabled: The GPU optimizations to disable.

    Returns:
        The `jax.stages.Lowered` program, whose `compile` method needs no GPU.
    """
    device = gpu.create_device()
    with dispatch.use_target(gpu.get_target(disabled)):
        model = jax_steps.create_model(config)
        program, batch = jax_steps.create_program(config, model)
        state = jax.eval_shape(
            lambda variables: jax_steps.create_state(program, config, variables), get_variable_shapes(model)
        )
        return _lower(program.run, (state, batch, np.int32(1)), device, donate_argnums=(0,))


def lower_inference(config: Config, gpu: GpuSpec) -> Any:
    """Return the `jax.stages.Lowered` of `Task.infer` for `gpu`, at the training batch size of `config`."""
    device = gpu.create_device()
    with dispatch.use_target(gpu.get_target()):
        model = jax_steps.create_model(config)
        batch = inputs.make_random_batch(config.batch_size, model.preprocessing, task_class=None)
        return _lower(jax_steps.create_task(config, model).infer, (get_variable_shapes(model), batch), device)


def _lower(function: Any, arguments: tuple[Any, ...], device: Any, donate_argnums: tuple[int, ...] = ()) -> Any:
    sharding = jax.sharding.SingleDeviceSharding(device)
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arguments)
    options = dispatch.get_compiler_options() | {"xla_gpu_autotune_level": 0}  # autotuning runs kernels
    return jax.jit(function, donate_argnums=donate_argnums, compiler_options=options).lower(*shapes)


def summarize_costs(compiled: Any, has_step_loop: bool = False) -> dict[str, int]:
    """Compute the static costs of one step.

    Args:
        compiled: A `jax.stages.Compiled` program for a GPU.
        has_step_loop: Whether the program runs several steps in a loop, whose body is then the step.

    Returns:
        The result of `Computation.summarize`, with the size of the temporary buffers, the number of arguments, and the
        number of kernel launches outside the step loop.
    """
    step = entry = parse_entry_computation(compiled.as_text())
    if has_step_loop:
        ((step, _),) = entry.loops
    return step.summarize() | {
        "temporary_bytes": compiled.memory_analysis().temp_size_in_bytes,
        "argument_count": len(jax.tree.leaves(compiled.args_info)),
        "launches_per_dispatch": len(entry.kernel_bytes) if has_step_loop else 0,
    }


def describe_environment() -> dict[str, Any]:
    """Return the header of a static cost record, after checking that compiling for a GPU is possible."""
    H100.create_device()
    return {"hardware": "Compiled for an NVIDIA H100, and not run", "precision": "bfloat16", "versions": get_versions()}


def measure_case(case: Case, options: BenchmarkOptions) -> dict[str, Any]:
    """Compile a case for an H100, and compute its static costs.

    Args:
        case: The model, input size and batch size.
        options: Unused, because nothing is timed.

    Returns:
        The costs of the training step, with those of `inference`. A case with a `target` also has the costs of the
        `portable` step, which uses no GPU optimization.
    """
    H100.create_device()  # must precede the initialization of any backend
    config = jax_steps.build_case_config(case)
    with dispatch.use_target(H100.get_target()):
        steps_per_dispatch = get_steps_per_dispatch(config, device_count=1)
    has_step_loop = steps_per_dispatch > 1
    result: dict[str, Any] = summarize_costs(lower_training(config, H100).compile(), has_step_loop)
    result["steps_per_dispatch"] = steps_per_dispatch
    result["inference"] = summarize_costs(lower_inference(config, H100).compile())
    if case.target:
        single_step_config = config.override({"runtime.steps_per_dispatch": 1})
        portable = lower_training(single_step_config, H100, disabled=dispatch.GPU_OPTIMIZATIONS)
        result["portable"] = summarize_costs(portable.compile())
    return result

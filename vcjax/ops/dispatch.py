"""Kernel selection: the only module that determines which platform a function is traced for."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, get_args

import jax

GpuOptimization = Literal[
    "convolution_graphs",
    "packed_state",
    "fused_norms",
    "pointwise_matmul",
    "biased_attention",
    "composed_inception",
    "indexed_max_pool",
    "dense_deformable",
    "loop_free_detection",
]
"""The GPU optimizations that a benchmark can turn off one at a time."""
GPU_OPTIMIZATIONS: tuple[GpuOptimization, ...] = get_args(GpuOptimization)
UNSUPPORTED_OPTIMIZATIONS: frozenset[GpuOptimization] = frozenset(
    # Earlier versions set cuDNN up during graph capture, which fails for an executable from the compile cache.
    ["convolution_graphs"] if jax.__version_info__ < (0, 12, 2) else []
)
"""The optimizations that the installed JAX cannot run safely."""


@dataclasses.dataclass(frozen=True)
class Target:
    """The platform that kernels and compiler options are selected for.

    Attributes:
        platform: `cpu`, `gpu` or `tpu`, as in `jax.default_backend`.
        compute_capability: CUDA compute capability, or 0 for a device that is not an NVIDIA GPU.
        disabled: GPU optimizations to replace with the portable implementation.
    """

    platform: str
    compute_capability: float = 0
    disabled: frozenset[GpuOptimization] = UNSUPPORTED_OPTIMIZATIONS


# JAX user contexts are part of `jit`'s cache key, so a trace for one target is never reused for another.
_TARGET = jax.make_user_context(default_value=None)
_REFERENCE_OPS = jax.make_user_context(default_value=False)


def get_target() -> Target:
    """Return the target of the enclosing `use_target`, or else that of JAX's default device."""
    if _TARGET.value:
        return _TARGET.value
    device = jax.local_devices()[0]
    is_cuda = "cuda" in device.client.platform_version.lower()
    return Target(device.platform, float(device.compute_capability) if is_cuda else 0)


@contextlib.contextmanager
def use_target(target: Target) -> Iterator[None]:
    """Select kernels for `target` in the current thread, regardless of the available devices.

    Args:
        target: Platform to select kernels for. Both tracing and lowering must happen inside the context.
    """
    with _TARGET(target):
        yield


@contextlib.contextmanager
def use_reference_ops() -> Iterator[None]:
    """Select each op's reference implementation instead of the one that is fastest on the target."""
    with _REFERENCE_OPS(True):
        yield


def reference_ops_enabled() -> bool:
    """Return whether the caller is inside `use_reference_ops`."""
    return _REFERENCE_OPS.value


def targets_cpu() -> bool:
    """Return whether the target platform is a CPU."""
    return get_target().platform == "cpu"


def cpu_kernels_enabled() -> bool:
    """Return whether ops should use the kernels in `vcjax.ops.cpu`."""
    return targets_cpu() and not reference_ops_enabled()


def gpu_optimization_enabled(name: GpuOptimization) -> bool:
    """Return whether the target is a GPU on which the optimization `name` should be used."""
    target = get_target()
    return target.platform == "gpu" and name not in target.disabled and not reference_ops_enabled()


def cudnn_enabled() -> bool:
    """Return whether ops should use cuDNN's fused attention."""
    return has_fast_bfloat16() and not reference_ops_enabled()


def has_fast_bfloat16() -> bool:
    """Return whether the target is NVIDIA Ampere or later, with bfloat16 tensor cores and fused attention."""
    return get_target().compute_capability >= 8


def get_compiler_options() -> dict[str, Any]:
    """Return the XLA compiler options for the target."""
    if targets_cpu():
        return {"xla_cpu_prefer_vector_width": 512}  # XLA defaults to 256 bits, even with AVX-512.
    options: dict[str, Any] = {"xla_gpu_enable_triton_gemm": False}  # cuBLAS is faster and needs no autotuning.
    if gpu_optimization_enabled("convolution_graphs"):
        # The option replaces XLA's default list, which is this one without CONVOLUTION.
        command_types = "CONDITIONAL,CONVOLUTION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,FUSION"
        options["xla_gpu_enable_command_buffer"] = command_types
    return options


def jit(function: Callable[..., Any], donate_argnums: Sequence[int] = ()) -> Callable[..., Any]:
    """Apply `jax.jit` with the target's compiler options.

    Args:
        function: Function to compile.
        donate_argnums: Indices of the arguments whose buffers may be reused for the outputs.

    Returns:
        The jitted function.
    """
    return jax.jit(function, donate_argnums=donate_argnums, compiler_options=get_compiler_options())


def resolve_compute_dtype(precision: str) -> str:
    """Resolve a precision setting to a dtype name.

    Args:
        precision: A dtype name, or `auto` for the fastest sufficiently accurate dtype on the target.

    Returns:
        The name of the compute dtype.
    """
    if precision != "auto":
        return precision
    return "bfloat16" if has_fast_bfloat16() else "float32"

"""The compiler options that capture convolutions in CUDA graphs, checked without a GPU."""

import jax
import jax.numpy as jnp
import pytest

from experiments.bench import static
from vcjax.ops import dispatch

pytestmark = pytest.mark.gpu_compile

CONVOLUTION_COUNT = 6


def apply_convolutions(x):
    for _ in range(CONVOLUTION_COUNT):
        x = jnp.sin(jax.lax.conv(x, x[..., :3, :3], (1, 1), "SAME"))
    return x


def list_top_level_thunks(disabled, dump_directory):
    """Compile `apply_convolutions` for an H100, and return the types of the thunks outside any command buffer."""
    sharding = jax.sharding.SingleDeviceSharding(static.H100.create_device())
    with dispatch.use_target(dispatch.Target("gpu", 9.0, frozenset(disabled))):
        options = dispatch.get_compiler_options() | {"xla_gpu_autotune_level": 0, "xla_dump_to": str(dump_directory)}
    x = jax.ShapeDtypeStruct((8, 8, 16, 16), jnp.bfloat16, sharding=sharding)
    jax.jit(apply_convolutions, compiler_options=options).lower(x).compile()
    # If XLA creates a command buffer, it writes a second dump with a longer name, and indents the buffer's thunks.
    dump_path = max(dump_directory.glob("*.thunk_sequence*"), key=lambda path: len(path.name))
    return [line.split()[1] for line in dump_path.read_text().splitlines() if line[:1].strip()]


def test_compiler_options_by_default_capture_convolutions(tmp_path):
    assert list_top_level_thunks([], tmp_path) == ["kCommandBuffer"]


def test_compiler_options_without_convolution_graphs_launch_each_convolution(tmp_path):
    assert list_top_level_thunks(["convolution_graphs"], tmp_path).count("kConvolution") == CONVOLUTION_COUNT

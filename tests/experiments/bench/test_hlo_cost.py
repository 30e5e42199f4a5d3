"""Static costs of a program whose kernels and loop are known."""

import jax
import jax.numpy as jnp
import pytest

from experiments.bench import static
from experiments.bench.hlo_cost import parse_entry_computation

pytestmark = pytest.mark.gpu_compile


def test_parse_entry_computation_counts_kernel_bytes_per_loop_iteration():
    def apply_loop(x, y):
        return jax.lax.fori_loop(0, 7, lambda _, z: jnp.sin(z), x + y)

    sharding = jax.sharding.SingleDeviceSharding(static.H100.create_device())
    x = jax.ShapeDtypeStruct((1000,), jnp.float32, sharding=sharding)
    entry = parse_entry_computation(jax.jit(apply_loop).lower(x, x).compile().as_text())

    ((body, trip_count),) = entry.loops
    assert trip_count == 7
    assert max(entry.kernel_bytes) == 3 * 4000
    assert max(body.kernel_bytes) == 2 * 4000
    assert entry.summarize()["traffic_bytes_with_loops"] == pytest.approx(12000 + 7 * 8000, abs=100)

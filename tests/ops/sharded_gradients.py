"""A program that prints, as JSON, the errors of gradients sharded over two devices."""

import functools
import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from tests.helpers import compute_relative_error, sample_normal
from tests.ops.references import xla_conv2d
from vcjax import layers, ops

BATCH_SPEC = jax.P(ops.BATCH_AXIS)


def compute_depthwise_errors(mesh):
    x, kernel = sample_normal(4, 7, 6, 3), sample_normal(3, 3, 1, 3, seed=1)

    def make_gradient(convolve):
        return jax.grad(lambda x, kernel: jnp.sin(convolve(x, kernel, 2, (1, 1))).sum(), (0, 1))

    gradient, specs = make_gradient(ops.depthwise_conv2d), (BATCH_SPEC, jax.P())
    d_x, d_kernel = jax.device_get(jax.pmap(gradient, in_axes=(0, None))(x.reshape(2, 2, *x.shape[1:]), kernel))
    actual = {
        "pmap": (d_x.reshape(x.shape), d_kernel.sum(0)),
        "shard_map": jax.jit(jax.shard_map(gradient, mesh=mesh, in_specs=specs, out_specs=specs))(x, kernel),
        "jit": jax.jit(gradient)(jax.device_put(x, jax.sharding.NamedSharding(mesh, BATCH_SPEC)), kernel),
    }
    expected = jax.jit(make_gradient(xla_conv2d))(x, kernel)
    return {name: list(map(compute_relative_error, gradients, expected)) for name, gradients in actual.items()}


def compute_batch_norm_error(mesh):
    x = sample_normal(6, 3, 4)
    params = {"scale": sample_normal(4, seed=1), "bias": sample_normal(4, seed=2)}

    def compute_loss(module, x, **options):
        return jnp.sin(module.apply({"params": params}, x, mutable=True, **options)[0]).sum()

    gradient = jax.grad(functools.partial(compute_loss, layers.BatchNorm(), train=True))
    actual = jax.jit(jax.shard_map(gradient, mesh=mesh, in_specs=BATCH_SPEC, out_specs=BATCH_SPEC))(x)
    expected = jax.jit(jax.grad(functools.partial(compute_loss, nn.BatchNorm(use_running_average=False))))(x)
    return float(np.abs(np.asarray(actual) - np.asarray(expected)).max())


def main():
    mesh = jax.sharding.Mesh(jax.devices(), ops.BATCH_AXIS)
    errors = {"depthwise": compute_depthwise_errors(mesh), "batch_norm": compute_batch_norm_error(mesh)}
    print(json.dumps({"device_count": mesh.size, **errors}))


if __name__ == "__main__":
    main()

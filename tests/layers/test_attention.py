"""Tests that apply to every attention block."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special

import vcjax
from tests.helpers import compute_relative_error, import_nnx, randomize_variables, sample_normal
from vcjax import layers, ops

for_all_blocks = pytest.mark.parametrize("block_name", sorted(layers.ATTENTION_BLOCKS))
KEY = jax.random.key(0)
TRAIN_OPTIONS = {"train": True, "rngs": {"dropout": KEY}, "mutable": ["batch_stats"]}


def create_block(block_name, x):
    block = layers.create_attention(block_name)
    return block, randomize_variables(jax.eval_shape(block.init, KEY, x))


@for_all_blocks
@pytest.mark.parametrize("shape", [(4, 1, 1, 24), (4, 3, 5, 3)])
def test_block_bfloat16_degenerate_input_is_accurate_and_finite(block_name, shape):
    x = (3 * sample_normal(*shape) + 1).astype(jnp.bfloat16)
    block, variables = create_block(block_name, x)

    def compute_sum_and_output(params, x):
        output, _ = block.apply(variables | {"params": params}, x, **TRAIN_OPTIONS)
        return output.astype(jnp.float32).sum(), output

    params = variables.get("params", {})
    compute_gradients = jax.jit(jax.grad(compute_sum_and_output, (0, 1), has_aux=True))
    _, actual = compute_gradients(params, x)
    _, expected = jax.jit(compute_sum_and_output)(params, x.astype(np.float32))
    assert (actual.shape, actual.dtype) == (shape, jnp.bfloat16)
    assert compute_relative_error(actual, expected) < 0.02
    for inputs in (x, np.zeros_like(x), np.full_like(x, 300)):
        results = jax.tree.leaves(compute_gradients(params, inputs))
        assert all(np.isfinite(np.asarray(result, np.float32)).all() for result in results)


@for_all_blocks
def test_block_sharded_batch_matches_whole_batch(block_name):
    x = sample_normal(4, 3, 4, 32)
    block, variables = create_block(block_name, x)

    def apply_block(x):
        return block.apply(variables, x, **TRAIN_OPTIONS)[0]

    shards = jax.jit(jax.vmap(apply_block, axis_name=ops.BATCH_AXIS))(x.reshape(2, 2, *x.shape[1:]))
    assert compute_relative_error(np.asarray(shards).reshape(x.shape), jax.jit(apply_block)(x)) < 1e-4


@pytest.mark.codegen
@pytest.mark.parametrize("block_name", ["cbam", "icbam"])
def test_block_float32_max_pooling_gradient_matches_float64(block_name):
    """If XLA recomputed the block's input with different rounding, no value would equal the maximum."""
    x, weights = sample_normal(4, 24, 24, 64), sample_normal(4, 24, 24, 64, seed=1)
    block, variables = create_block(block_name, x)

    def compute_loss(variables, x):
        return (block.apply(variables, x * weights[0, 0, 0] + weights[1, 0, 0]) * weights).sum()

    compute_gradient = jax.jit(jax.grad(compute_loss, 1))
    actual = np.asarray(compute_gradient(variables, x))
    with jax.enable_x64():
        expected = np.asarray(compute_gradient(*jax.tree.map(np.float64, (variables, x))))
    assert compute_relative_error(actual, expected) < 1e-5


class LinenRegressor(nn.Module):
    block_name: str

    @nn.compact
    def __call__(self, x, train=False):
        x = layers.ATTENTION_BLOCKS[self.block_name]()(nn.Dense(32)(x), train=train)
        return nn.Dense(1)(x).mean((1, 2, 3))


@for_all_blocks
def test_block_in_linen_model_reduces_loss(block_name):
    x, model = sample_normal(8, 3, 2, 4), LinenRegressor(block_name)
    variables = randomize_variables(jax.eval_shape(model.init, KEY, x))
    optimizer = optax.flatten(optax.adam(0.02))  # One flat update compiles faster than one update per parameter.

    def compute_loss(params):
        predictions, _ = model.apply(variables | {"params": params}, x, **TRAIN_OPTIONS)
        return jnp.square(predictions - x[:, 0, 0, 0]).mean()

    @jax.jit
    def train_step(params, optimizer_state):
        loss, gradients = jax.value_and_grad(compute_loss)(params)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state)
        return optax.apply_updates(params, updates), optimizer_state, loss

    params, losses = variables["params"], []
    optimizer_state = jax.jit(optimizer.init)(params)
    for _ in range(30):
        params, optimizer_state, loss = train_step(params, optimizer_state)
        losses.append(float(loss))
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.slow
@for_all_blocks
def test_block_in_nnx_model_matches_linen_and_trains(block_name):
    nnx = import_nnx()
    x, block = sample_normal(4, 3, 2, 32), layers.create_attention(block_name)

    class NnxRegressor(nnx.Module):
        def __init__(self, rngs):
            self.block = nnx.bridge.ToNNX(block, rngs=rngs).lazy_init(x)
            self.head = nnx.Linear(32, 1, rngs=rngs)

    def get_block_variables(model):
        return {
            "params": nnx.to_pure_dict(nnx.state(model.block, nnx.Param)),
            "batch_stats": nnx.to_pure_dict(nnx.state(model.block, nnx.BatchStat)),
        }

    def compute_loss(model):
        return jnp.square(model.head(model.block(x, train=True, mutable=["batch_stats"]))).mean()

    @jax.jit
    def run_model(x):
        # The default Threefry generator takes much longer to compile.
        model = NnxRegressor(nnx.Rngs(jax.random.key(0, impl="unsafe_rbg"), dropout=1))
        initial_variables = get_block_variables(model)
        outputs = nnx.jit(lambda model: model.block(x))(model), block.apply(initial_variables, x)
        gradients = nnx.jit(nnx.grad(compute_loss))(model)
        return outputs, jax.tree.leaves(gradients.get("block", {})), initial_variables, get_block_variables(model)

    (actual, expected), block_gradients, initial_variables, updated_variables = jax.device_get(run_model(x))
    assert compute_relative_error(actual, expected) < 1e-5
    assert len(block_gradients) == len(jax.tree.leaves(initial_variables["params"]))
    assert block_name == "simam" or any(map(np.any, block_gradients))

    initial_stats = jax.tree.leaves(initial_variables["batch_stats"])
    updated_stats = jax.tree.leaves(updated_variables["batch_stats"])
    assert not initial_stats or not all(map(np.array_equal, initial_stats, updated_stats))


@for_all_blocks
@pytest.mark.parametrize(
    ("model_name", "model_args", "expected"),
    [
        ("dsicbamnet", {"widths": (8, 16, 16)}, ["attention1", "attention2"]),
        ("mobilenetv2_100", {"depth": 0.1}, ["stage3_0", "stage4_0"]),
    ],
    ids=["dsicbamnet", "mobilenetv2"],
)
def test_create_model_attention_name_inserts_block(block_name, model_name, model_args, expected):
    def is_block_call(module, method_name):
        is_block = type(module) is layers.ATTENTION_BLOCKS[block_name] and module.name != "se"
        return is_block and method_name == "__call__"

    model = vcjax.create_model(model_name, image_size=32, attention=block_name.upper(), **model_args)
    initialize = functools.partial(model.init, capture_intermediates=is_block_call, mutable=True)
    variables = jax.eval_shape(initialize, KEY, sample_normal(1, 32, 32, 3))
    assert sorted(variables["intermediates"]) == expected


@pytest.mark.parametrize(("size", "regularizer"), [((1, 2), 7e-1), ((6, 5), 7e-1), ((3, 6), 7e-4)])
def test_simam_matches_equations_5_and_6(size, regularizer):
    apply_simam = jax.jit(layers.SimAM(regularizer).apply)
    for offset in (0, 100):
        x = sample_normal(2, *size, 3) + offset
        mean = x.mean((1, 2), np.float64, keepdims=True)
        variance = x.var((1, 2), np.float64, ddof=1, keepdims=True)
        energy = 4 * (variance + regularizer) / ((x - mean) ** 2 + 2 * variance + 2 * regularizer)
        assert compute_relative_error(apply_simam({}, x), x * scipy.special.expit(1 / energy)) < 1e-4


def test_create_attention_unknown_name_suggests_closest():
    with pytest.raises(vcjax.VcjaxError, match="Did you mean 'cbam'"):
        layers.create_attention("cbm")


def test_block_three_dimensional_input_raises():
    with pytest.raises(ValueError, match=r"\[batch, height, width, channels\]"):
        jax.eval_shape(layers.SE().init, KEY, sample_normal(2, 5, 8))


@pytest.mark.parametrize("block_class", [layers.CBAM, layers.ICBAM, layers.ECA])
def test_block_even_kernel_size_raises(block_class):
    with pytest.raises(ValueError, match="must be odd; got kernel_size=4"):
        jax.eval_shape(block_class(kernel_size=4).init, KEY, sample_normal(1, 1, 1, 1))

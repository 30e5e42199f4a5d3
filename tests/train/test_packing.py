import chex
import jax
import numpy as np
import pytest

from tests.helpers import make_small_config, sample_normal
from vcjax.ops import dispatch
from vcjax.tasks.base import LossAux
from vcjax.train import packing
from vcjax.train.program import TrainingProgram
from vcjax.train.step import TrainState, create_train_state

LAYERS = [["stem"], ["encoder"], ["block", "norm"], ["head"]]
SHAPES = {"kernel": (3, 2, 2, 4), "table": (2, 3), "bias": (4,), "gain": ()}


class QuadraticTask:
    """A task with a distinct gradient for each parameter, and batch statistics that depend on the parameters."""

    def augment(self, batch, key):
        return batch

    def compute_loss(self, variables, batch, key):
        loss = 0
        for seed, parameter in enumerate(jax.tree.leaves(variables["params"])):
            target = sample_normal(*parameter.shape, 1, seed=seed)[..., 0] * batch["x"]
            loss += ((parameter - target) ** 2).sum()
        stats = jax.tree.map(lambda old: 0.5 * old + variables["params"]["head"]["bias"], variables["batch_stats"])
        return loss, LossAux({}, {"batch_stats": stats, "queue": {"keys": variables["queue"]["keys"] + 1}})


def make_variables():
    rng = np.random.default_rng(0)
    names = [name for layer in LAYERS for name in layer]
    params = {name: {key: np.asarray(rng.normal(size=shape), "f") for key, shape in SHAPES.items()} for name in names}
    params["block"]["kernel"] = sample_normal(3, 3, 4, 5)
    params["head"]["kernel"] = sample_normal(20, 6)
    stats = {"norm": {"mean": sample_normal(4), "var": sample_normal(4, seed=1)}}
    return {"params": params, "batch_stats": stats, "queue": {"keys": sample_normal(2)}}


def run_training(config, target):
    """Return the unpacked state after six microbatches, and the number of arrays in the state during training."""
    with dispatch.use_target(target):
        program = TrainingProgram(QuadraticTask(), config, LAYERS, steps_per_epoch=2, device_count=1)
        state = program.prepare_state(create_train_state(make_variables(), program.optimizer, 0, config.optimizer.ema))
        array_count, run = len(jax.tree.leaves(state)), jax.jit(program.run)
        for step in range(6):
            state, _ = run(state, {"x": np.float32(step)}, 1)
    return packing.unpack_arrays(state), array_count


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"optimizer.decay": "kernels", "optimizer.weight_decay": 5, "optimizer.clip_norm": 1, "optimizer.ema": 0.9},
        {"optimizer.name": "sgd", "optimizer.layer_decay": 0.5, "optimizer.clip_norm": 1e6},
        {"optimizer.frozen": 2, "accumulate": 2},
        {"optimizer.heads_first": 0.3, "optimizer.name": "adam"},
    ],
    ids=lambda changes: ",".join(changes),
)
def test_training_packed_state_matches_unpacked_state(changes, monkeypatch):
    for name, limit in {"_MAX_ARRAY_SIZE": 100, "_MAX_BUFFER_SIZE": 110, "_MAX_BUFFER_ARRAYS": 5}.items():
        monkeypatch.setattr(packing, name, limit)
    config = make_small_config(**changes, **{"runtime.steps_per_dispatch": 1})
    actual, packed_count = run_training(config, dispatch.Target("gpu"))
    expected, unpacked_count = run_training(config, dispatch.Target("cpu"))
    chex.assert_trees_all_equal_structs(actual, expected)
    chex.assert_trees_all_close(actual, expected, rtol=1e-5, atol=1e-6)
    assert packed_count < 0.7 * unpacked_count


def test_pack_state_offsets_are_as_aligned_as_sizes():
    sizes = 98, 256, 1, 64, 507, 384, 192, 8
    params = {"head": {f"array{index}": np.full((size, 1), index, "f") for index, size in enumerate(sizes)}}
    packed = packing.pack_state(TrainState(0, 0, {"params": params}, ()), lambda path: None).variables
    (buffer,) = jax.tree.leaves(packed)
    for index, size in enumerate(sizes):
        assert buffer.tolist().index(index) % np.gcd(size, 128) == 0
    chex.assert_trees_all_equal(packing.unpack_arrays(packed), {"params": params})

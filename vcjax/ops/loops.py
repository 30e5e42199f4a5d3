"""Loops with a data-dependent trip count."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from vcjax.ops import dispatch

State = TypeVar("State")
_MAX_UNROLLED_ITERATIONS = 4


def run_bounded_loop(count: jax.Array, max_count: int, body: Callable[[Any, State], State], state: State) -> State:
    """Run `lax.fori_loop(0, count, body, state)`, given a static upper bound on `count`.

    On a GPU, every evaluation of a loop condition synchronizes with the host and ends a CUDA graph. A short loop is
    therefore unrolled to `max_count` iterations.

    Args:
        count: Number of iterations required.
        max_count: Static upper bound on `count`.
        body: Maps `(index, state)` to the next state. It must return `state` unchanged if `index >= count`.
        state: Initial state.

    Returns:
        The final state.
    """
    if max_count <= _MAX_UNROLLED_ITERATIONS and dispatch.gpu_optimization_enabled("loop_free_detection"):
        return lax.fori_loop(0, max_count, body, state, unroll=True)
    return lax.fori_loop(jnp.zeros_like(count), count, body, state)

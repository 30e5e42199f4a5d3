"""Benchmark of the training step with each GPU optimization enabled and disabled."""

import dataclasses
import statistics
from typing import Any

import jax

from experiments.bench import jax_steps, machine
from experiments.bench.cases import Case
from experiments.bench.isolation import acquire_exclusive_access
from experiments.bench.timing import BenchmarkFn, BenchmarkOptions, measure_seconds
from vcjax.models.variables import init_variables
from vcjax.ops import dispatch

_TIMED_STEP_COUNT = 20


def measure_case(case: Case, options: BenchmarkOptions) -> dict[str, Any]:
    """Time the default training step, and one variant for each optimization, in which it is toggled.

    Args:
        case: Its `arguments` are names from `dispatch.GPU_OPTIMIZATIONS`, or `multi_step` for running several steps
            per dispatch.
        options: The benchmark options.

    Returns:
        The median step time of each optimization with it `on` and `off`, under the key `milliseconds`.
    """
    devices = machine.initialize_devices()
    config = jax_steps.build_case_config(case)
    # Disabling the cache lets `dispatch.UNSUPPORTED_OPTIMIZATIONS` be timed too.
    jax.config.update("jax_enable_compilation_cache", False)
    variables = jax.device_get(init_variables(jax_steps.create_model(config)))

    def compile_variant(toggled_optimization: Any) -> BenchmarkFn:
        disabled = dispatch.UNSUPPORTED_OPTIMIZATIONS ^ {toggled_optimization}
        target = dataclasses.replace(dispatch.get_target(), platform="gpu", disabled=disabled)
        overrides = {"runtime.steps_per_dispatch": 1} if toggled_optimization == "multi_step" else {}
        with dispatch.use_target(target):
            training_steps = jax_steps.create_training_steps(config.override(overrides), devices, variables)

        def run_steps(count: int) -> None:
            with dispatch.use_target(target):
                training_steps(count)

        run_steps(1)
        return run_steps

    variants = {name: compile_variant(name) for name in ("default", *case.arguments)}
    acquire_exclusive_access()
    step_count = 1 if options.smoke_run else _TIMED_STEP_COUNT

    def time_round() -> dict[str, float]:
        return {name: measure_seconds(run_steps, step_count) for name, run_steps in variants.items()}

    time_round()  # instantiates the CUDA graphs
    rounds = [time_round() for _ in range(options.rounds)]
    medians = {name: round(1e3 * statistics.median(seconds[name] for seconds in rounds), 3) for name in variants}

    milliseconds = {}
    for name in case.arguments:
        default_state, toggled_state = ("off", "on") if name in dispatch.UNSUPPORTED_OPTIMIZATIONS else ("on", "off")
        milliseconds[name] = {default_state: medians["default"], toggled_state: medians[name]}
    return {"milliseconds": milliseconds}

"""Estimation of a run's remaining time from its first steps."""

import time
from typing import Any

import jax

from vcjax.console import get_logger

logger = get_logger(__name__)

_MIN_TIMED_STEPS = 3
_SECONDS_PER_UNIT = {"days": 86400, "hours": 3600, "minutes": 60}


class EtaEstimator:
    """Times the first few steps, and then logs one estimate of the remaining time.

    Args:
        remaining_steps: The remaining work, including evaluation, as an equivalent number of steps.
    """

    def __init__(self, remaining_steps: float) -> None:
        self._remaining_steps = remaining_steps
        self._timed_steps = 0
        self._start_time = 0.0

    def record_steps(self, results: Any, step_count: int = 1) -> None:
        """Record dispatched steps. The first call is not timed, because it includes compilation.

        Args:
            results: A pytree of the steps' output arrays, which are awaited before the clock is read.
            step_count: The number of steps that compute `results`.
        """
        if self._timed_steps >= _MIN_TIMED_STEPS:
            return
        self._remaining_steps -= step_count
        if not self._start_time:
            jax.block_until_ready(results)
            self._start_time = time.perf_counter()
            return
        self._timed_steps += step_count
        if self._timed_steps >= _MIN_TIMED_STEPS:
            jax.block_until_ready(results)
            seconds_per_step = (time.perf_counter() - self._start_time) / self._timed_steps
            eta = format_eta(seconds_per_step * self._remaining_steps)
            logger.info(f"Time estimate: {eta} more for training and evaluation.")


def format_eta(seconds: float) -> str:
    """Format a duration in the largest unit that it fills 1.5 times, such as "about 7 minutes"."""
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if seconds >= 1.5 * unit_seconds:
            return f"about {round(seconds / unit_seconds)} {unit}"
    return "about a minute" if seconds >= 45 else "under a minute"

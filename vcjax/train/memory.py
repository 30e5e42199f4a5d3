"""Translation of out-of-memory errors during training into suggested config changes."""

import contextlib
from collections.abc import Callable, Iterator

import jax

from vcjax.config.schema import Config
from vcjax.errors import VcjaxError
from vcjax.inference.memory import OutOfMemoryError, format_oom_message, get_oom_reason, suggest_smaller_batch
from vcjax.ops import dispatch


@contextlib.contextmanager
def translate_training_oom(config: Config, clean_up: Callable[[], None]) -> Iterator[None]:
    """Translate an out-of-memory error in a training run, including its validation and final evaluation.

    Args:
        config: The run's config, from which the suggestions are derived.
        clean_up: Called after an out-of-memory error, before the translated error is raised.

    Raises:
        VcjaxError: If memory runs out. The message lists options that reduce the memory use.
    """
    try:
        yield
    except OutOfMemoryError as error:
        clean_up()
        batch_size = error.inference_batch_size
        suggestions = [
            *suggest_smaller_batch("--config.runtime.eval_batch_size=", batch_size),
            *_suggest_host_data(config),
            *_suggest_smaller_model(config),
        ]
        raise VcjaxError(format_oom_message(batch_size, error.reason, suggestions)) from error
    except Exception as error:
        if not (reason := get_oom_reason(error)):
            raise
        clean_up()
        suggestions = _suggest_host_data(config) + _suggest_smaller_microbatch(config) + _suggest_smaller_model(config)
        raise VcjaxError(
            f"Out of memory with {config.microbatch_size} images of {config.image_size} pixels at a time ({reason}). "
            f"Try {'; or '.join(suggestions)}."
        ) from error


def _suggest_host_data(config: Config) -> list[str]:
    limit_gb = config.runtime.device_data_gb
    uses_device_data = not dispatch.targets_cpu() if limit_gb is None else limit_gb > 0
    return ["--config.runtime.device_data_gb=0, which keeps the dataset on the host"] if uses_device_data else []


def _suggest_smaller_microbatch(config: Config) -> list[str]:
    if config.microbatch_size % (2 * jax.device_count()) == 0:
        return [
            f"--config.accumulate={2 * config.accumulate}, which keeps the batch size and halves the memory",
            f"--batch-size {config.batch_size // 2}",
        ]
    return ["a smaller --batch-size"] if config.microbatch_size > jax.device_count() else []


def _suggest_smaller_model(config: Config) -> list[str]:
    return [f"--image-size {config.image_size * 3 // 4}", "a smaller --model"]

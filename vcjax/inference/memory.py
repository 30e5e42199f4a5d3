"""GPU memory allocation, and translation of out-of-memory errors during inference."""

import contextlib
import os
from collections.abc import Iterator

import jax

from vcjax.errors import VcjaxError
from vcjax.ops import dispatch

_OOM_MARKERS = ("resource_exhausted", "out of memory", "out_of_memory", "alloc_failed")


class OutOfMemoryError(VcjaxError):
    """An allocation failed during inference.

    Attributes:
        reason: The first line of the original error.
        inference_batch_size: The number of images in the failed batch.
    """

    def __init__(self, message: str, reason: str = "", inference_batch_size: int = 1) -> None:
        super().__init__(message)
        self.reason, self.inference_batch_size = reason, inference_batch_size


def disable_preallocation() -> None:
    """Allocate GPU memory on demand. JAX preallocates 75% by default, which fails while another process is training.

    This has an effect only before JAX initializes a device, and only if `XLA_PYTHON_CLIENT_PREALLOCATE` is unset.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@contextlib.contextmanager
def translate_inference_oom(batch_size: int = 1) -> Iterator[None]:
    """Translate an out-of-memory error while a model is loaded or run.

    Args:
        batch_size: The number of images in a forward pass, or 1 while loading.

    Raises:
        OutOfMemoryError: If memory runs out. The message lists options that reduce the memory use.
    """
    try:
        yield
    except Exception as error:
        if not (reason := get_oom_reason(error)):
            raise
        suggestions = suggest_smaller_batch("--batch-size ", batch_size) + _suggest_other_device()
        raise OutOfMemoryError(format_oom_message(batch_size, reason, suggestions), reason, batch_size) from error


def get_oom_reason(error: Exception) -> str | None:
    """Return the first line of `error` if it reports a failed allocation, and otherwise None."""
    is_jax_error = isinstance(error, RuntimeError | ValueError)
    if isinstance(error, MemoryError) or (is_jax_error and any(text in str(error).lower() for text in _OOM_MARKERS)):
        return str(error).partition("\n")[0][:200] or "on the host"
    return None


def format_oom_message(batch_size: int, reason: str, suggestions: list[str]) -> str:
    """Format the message of an out-of-memory error during inference.

    Args:
        batch_size: The number of images in the failed batch. It is omitted if it is 1.
        reason: The result of `get_oom_reason`.
        suggestions: Alternative remedies, each of which completes a sentence that starts with "Try".

    Returns:
        The message.
    """
    context = f" in inference on {batch_size} images at a time" if batch_size > 1 else ""
    return f"Out of memory{context} ({reason}). Try {'; or '.join(suggestions)}."


def suggest_smaller_batch(option: str, batch_size: int) -> list[str]:
    """Suggest halving the inference batch size.

    Args:
        option: The command-line option that sets the batch size, including its separator.
        batch_size: The global batch size that failed.

    Returns:
        One suggestion, or none if each device has only one image.
    """
    return [f"{option}{batch_size // 2}"] if batch_size > 1 and batch_size > jax.device_count() else []


def _suggest_other_device() -> list[str]:
    with contextlib.suppress(RuntimeError):  # a GPU backend that failed to initialize raises its error again
        if dispatch.targets_cpu():
            return ["ending other processes to free host memory"]
    return ["ending other processes that use the GPU", "JAX_PLATFORMS=cpu, to run on the CPU"]

"""Running a function over a sequence of images in batches, on all devices."""

import collections
import contextlib
import functools
import time
from collections.abc import Callable, Generator, Mapping
from typing import Any

import jax
import numpy as np

from vcjax import ops
from vcjax.console import show_progress
from vcjax.data.dataset import DecodedDataset
from vcjax.data.device_dataset import gather_images
from vcjax.data.loader import prefetch
from vcjax.inference.memory import translate_inference_oom
from vcjax.ops.devices import Devices
from vcjax.tasks.base import Batch, Scores, Task, Variables

_MAX_ACCELERATOR_BATCH_PIXELS = 1 << 23  # saturates a large GPU
_ACCELERATOR_BYTES_PER_PIXEL = 4096  # limits the batch on a smaller GPU
_CPU_BATCH_PIXELS = 32 * 224 * 224


def get_eval_batch_size(task: Task, devices: Devices) -> int:
    """Return the global batch size for inference.

    Args:
        task: Its config gives the input size, and `runtime.eval_batch_size`, which takes precedence.
        devices: The devices that share each batch.

    Returns:
        By default a power of two for each device, chosen from the input size and an accelerator's memory.
    """
    config = task.config
    if config.runtime.eval_batch_size:
        return config.runtime.eval_batch_size
    pixel_count = _CPU_BATCH_PIXELS
    if memory_bytes := devices.get_memory_bytes():
        pixel_count = min(_MAX_ACCELERATOR_BATCH_PIXELS, memory_bytes // _ACCELERATOR_BYTES_PER_PIXEL)
    image_count = pixel_count // max(config.image_size, task.min_memory_image_size) ** 2
    return devices.count << (max(image_count, 1).bit_length() - 1)


class BatchedInference:
    """Computes a function's outputs for each image exactly once, while the next batches load.

    Its methods take variables that `Devices.replicate` returned.
    """

    def __init__(
        self,
        function: Callable[..., Batch],
        devices: Devices,
        batch_size: int,
        options: Mapping[str, Any] | None = None,
        fixed_batch_size: bool = False,
    ) -> None:
        """Initialize the runner. Compilation happens on first use.

        Args:
            function: Maps the variables, a batch and keyword `options` to per-image outputs, as `Task.infer` does.
            devices: The devices that share each batch.
            batch_size: The global batch size, which is rounded up to a multiple of the device count.
            options: The default keyword arguments of `function`. They are traced.
            fixed_batch_size: Whether to pad even a few images to `batch_size`, so that `function` compiles only
                once. Otherwise they are padded to the next power of two.
        """

        def infer(variables: Variables, batch: Batch, options: Mapping[str, Any]) -> Batch:
            return jax.tree.map(ops.gather_batch, function(variables, batch, **options))

        self._devices, self._options, self._fixed_batch_size = devices, dict(options or {}), fixed_batch_size
        self._per_device_batch_size = -(-batch_size // devices.count)
        self._infer = devices.compile(infer, "the inference step")
        self._compiled_batch_sizes: set[int] = set()

    def iter_outputs(
        self,
        variables: Variables,
        count: int,
        load_batch: Callable[[np.ndarray], Batch],
        label: str,
        gather: Callable[[Batch], Batch] = lambda batch: batch,
        options: Mapping[str, Any] | None = None,
    ) -> Generator[tuple[np.ndarray, Batch], None, None]:
        """Run the function on the images with indices `range(count)`.

        Args:
            variables: The replicated variables.
            count: The number of images.
            load_batch: Loads the batch with the given indices on the host, in a worker thread.
            label: The progress bar's label.
            gather: Completes a loaded batch on the devices.
            options: Replaces the default keyword arguments of the function.

        Yields:
            The indices of each batch, and their outputs on the host.
        """
        devices, batch_size = self._devices, self._get_batch_size(count)
        device_options = devices.replicate(self._options if options is None else dict(options))
        index_batches = [np.arange(start, min(start + batch_size, count)) for start in range(0, count, batch_size)]

        def load_on_devices(indices: np.ndarray) -> Batch:
            # The last batch is padded with repeats, whose outputs are discarded below.
            return devices.shard(load_batch(devices.get_local_shard(np.resize(indices, batch_size))))

        pending: collections.deque[tuple[np.ndarray, Batch]] = collections.deque()
        with (
            translate_inference_oom(batch_size),
            show_progress(label, count) as progress_bar,
            prefetch(index_batches, load_on_devices) as batches,
        ):
            for batch_indices, batch in zip(index_batches, batches, strict=True):
                pending.append((batch_indices, self._infer(variables, gather(batch), device_options)))
                progress_bar.advance(len(batch_indices))
                # One batch stays in flight, so that the device computes while the host reads the previous outputs.
                in_flight_count = 0 if batch_indices is index_batches[-1] else 1
                while len(pending) > in_flight_count:
                    indices, outputs = pending.popleft()
                    yield indices, {name: x[: len(indices)] for name, x in devices.to_host(outputs).items()}

    def compute_outputs(
        self,
        variables: Variables,
        examples: DecodedDataset,
        label: str,
        after_batch: Callable[[], None] = lambda: None,
    ) -> tuple[Batch, Scores]:
        """Run the function on all of `examples`.

        Args:
            variables: The replicated variables.
            examples: The decoded images.
            label: The progress bar's label.
            after_batch: Called after each batch.

        Returns:
            The concatenated outputs, and the metric `time`, which excludes decoding and compilation.
        """
        gather = functools.partial(gather_images, examples)
        self._warm_up(variables, examples, gather)
        start_time = time.perf_counter()
        batch_outputs = []
        batches = self.iter_outputs(variables, len(examples), examples.read_batch, label, gather)
        with contextlib.closing(batches):
            for _, outputs in batches:
                batch_outputs.append(outputs)
                after_batch()
        seconds = time.perf_counter() - start_time
        timing = {"seconds": seconds, "images_per_second": len(examples) / seconds}
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *batch_outputs), {"time": timing}

    def _warm_up(self, variables: Variables, examples: DecodedDataset, gather: Callable[[Batch], Batch]) -> None:
        devices, batch_size = self._devices, self._get_batch_size(len(examples))
        if batch_size not in self._compiled_batch_sizes:
            with translate_inference_oom(batch_size):
                batch = devices.shard(examples.read_batch(devices.get_local_shard(np.zeros(batch_size, int))))
                jax.block_until_ready(self._infer(variables, gather(batch), devices.replicate(self._options)))
            self._compiled_batch_sizes.add(batch_size)

    def _get_batch_size(self, image_count: int) -> int:
        per_device_size = self._per_device_batch_size
        if not self._fixed_batch_size:
            per_device_count = -(-image_count // self._devices.count)
            per_device_size = min(per_device_size, 1 << (per_device_count - 1).bit_length())
        return self._devices.count * per_device_size

"""Data-parallel execution: `jit` on one device and `pmap` on several, in one or more processes."""

import collections
import functools
import json
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from vcjax.console import get_logger
from vcjax.errors import VcjaxError
from vcjax.ops import BATCH_AXIS, dispatch

logger = get_logger(__name__)

Tree = TypeVar("Tree")


def initialize_distributed(coordinator_address: str, process_count: int, process_id: int) -> None:
    """Connect to the other processes of a multi-process run. Call it before JAX initializes a device.

    Args:
        coordinator_address: The `host:port` on which process 0 listens.
        process_count: The number of processes.
        process_id: The index of this process.

    Raises:
        VcjaxError: If `process_id` is out of range.
    """
    if not 0 <= process_id < process_count:
        raise VcjaxError(
            f"With {process_count} processes, the process id must be from 0 to {process_count - 1}; got {process_id}."
        )
    # JAX's preemption service would intercept SIGTERM and only set a flag, which the training loop does not poll.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator_address,
        process_count,
        process_id,
        coordinator_bind_address=coordinator_address,  # the default is to listen on every interface
        cluster_detection_method="deactivate",
    )
    # The first collective has a short timeout, so it runs now, before opening the dataset can delay a process.
    multihost_utils.sync_global_devices("start")


class Devices:
    """The devices of all processes.

    With more than one device, device arrays have an extra leading axis over the local devices. This class adds and
    removes that axis, so callers do not depend on it.

    Attributes:
        count: The number of devices in all processes.
        is_main_process: Whether this is process 0.
        is_single_process: Whether there is no other process.
    """

    def __init__(self) -> None:
        self.count = jax.device_count()
        self.is_main_process = jax.process_index() == 0
        self.is_single_process = jax.process_count() == 1
        self._local_devices = jax.local_devices()
        self._local_sharding = NamedSharding(Mesh(self._local_devices, BATCH_AXIS), PartitionSpec(BATCH_AXIS))

    def __str__(self) -> str:
        counts = collections.Counter(device.device_kind for device in jax.devices())
        suffix = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
        return ", ".join(f"{count} x {device_kind}" for device_kind, count in counts.items()) + suffix

    def compile(
        self, function: Callable[..., Any], description: str = "", donate_first: bool = False
    ) -> Callable[..., Any]:
        """Compile a function to run on every device.

        Args:
            function: The per-device function. It may use collectives over `BATCH_AXIS`.
            description: A noun phrase that is logged whenever `function` is traced. If it is empty, nothing is logged.
            donate_first: Whether to donate the buffers of the first argument.

        Returns:
            A function whose arguments must come from `replicate` or `shard`.
        """

        @functools.wraps(function)
        def log_and_call(*args: Any) -> Any:
            if description:  # runs only during tracing
                logger.info(f"XLA is compiling {description}; later runs load it from the compilation cache.")
            return function(*args)

        donate_argnums = (0,) if donate_first else ()
        if self.count == 1:
            return dispatch.jit(log_and_call, donate_argnums=donate_argnums)
        return jax.pmap(log_and_call, BATCH_AXIS, donate_argnums=donate_argnums)

    def get_memory_bytes(self) -> int:
        """Return the smallest memory limit of any device, or 0 if the backend reports none.

        This is a collective operation: every process must call it.
        """
        local_limit = min((device.memory_stats() or {}).get("bytes_limit", 0) for device in self._local_devices)
        min_limit_mib = -self.all_reduce_max(-(local_limit >> 20))  # in MiB, to fit an int32
        return min_limit_mib << 20

    def get_local_shard(self, global_batch: np.ndarray) -> np.ndarray:
        """Return this process's slice of `global_batch`, along axis 0."""
        return np.split(global_batch, jax.process_count())[jax.process_index()]

    def shard(self, batch: Tree) -> Tree:
        """Split a batch among the local devices, and block until the transfer is complete.

        Blocking matters on a CPU: a step whose input is not ready would run in another thread, on newly mapped memory.

        Args:
            batch: A pytree of host arrays: this process's shard of the global batch.

        Returns:
            The pytree of device arrays, split along axis 0.
        """
        if self.count == 1:
            return jax.block_until_ready(jax.device_put(batch))
        local_count = len(self._local_devices)

        def shard_array(array: np.ndarray) -> jax.Array:
            return self._put_sharded(array.reshape(local_count, len(array) // local_count, *array.shape[1:]))

        return jax.block_until_ready(jax.tree.map(shard_array, batch))

    def replicate(self, tree: Tree) -> Tree:
        """Copy the arrays of `tree` to every local device."""
        if self.count == 1:
            return jax.block_until_ready(jax.device_put(tree))
        local_count = len(self._local_devices)
        return jax.tree.map(lambda x: self._put_sharded(np.broadcast_to(x, (local_count, *np.shape(x)))), tree)

    def to_host(self, tree: Tree) -> Tree:
        """Return NumPy copies of the replicated arrays of `tree`, which stay valid after those are donated."""
        if self.count == 1:
            return jax.tree.map(np.array, jax.device_get(tree))
        return jax.tree.map(lambda x: np.array(np.asarray(x.addressable_data(0))[0]), tree)

    def _put_sharded(self, stacked: np.ndarray) -> jax.Array:
        """Transfer `stacked[i]` to local device `i`."""
        shards = [
            jax.device_put(stacked[index : index + 1], device) for index, device in enumerate(self._local_devices)
        ]
        return jax.make_array_from_single_device_arrays(stacked.shape, self._local_sharding, shards)

    def all_reduce_max(self, value: int) -> int:
        """Return the maximum of the int32 `value` over all processes. Every process must call it."""
        if self.is_single_process:
            return value
        return int(multihost_utils.process_allgather(np.int32(value)).max())

    def broadcast_from_main(self, compute: Callable[[], Any]) -> Any:
        """Call a function in the main process only, and broadcast its result. Every process must call this method.

        Args:
            compute: A function with a JSON-serializable result.

        Returns:
            The result of `compute`, in every process.

        Raises:
            VcjaxError: In the other processes, if `compute` fails. The main process raises the original exception.
        """
        if self.is_single_process:
            return compute()
        main_error = None
        try:
            message = {"value": compute() if self.is_main_process else None}
        except Exception as error:  # the other processes are waiting for the broadcast
            main_error = error
            is_expected = isinstance(error, VcjaxError | OSError)
            message = {"error": str(error) if is_expected else f"Process 0 failed: {error!r}"}
        payload = np.frombuffer(json.dumps(message).encode(), np.uint8)
        payload_size = int(multihost_utils.broadcast_one_to_all(np.int32(len(payload))))
        received = multihost_utils.broadcast_one_to_all(np.resize(payload, payload_size))
        message = json.loads(np.asarray(received, np.uint8).tobytes())
        if "error" in message:
            raise main_error or VcjaxError(message["error"])
        return message["value"]

    def broadcast_arrays_from_main(self, load: Callable[[], Tree], shapes: Tree) -> Tree:
        """Load arrays in the main process only, and broadcast them. Errors propagate as in `broadcast_from_main`.

        Args:
            load: A function that returns a pytree of arrays.
            shapes: A pytree with the same structure, shapes and dtypes.

        Returns:
            The result of `load`, in every process.
        """
        results: list[Tree] = []
        self.broadcast_from_main(lambda: results.append(load()))
        if self.is_single_process:
            return results[0]
        tree = results[0] if self.is_main_process else jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        return multihost_utils.broadcast_one_to_all(tree)

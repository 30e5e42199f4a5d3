"""Process isolation for benchmarks, on Linux.

Each case runs in a separate process group. Several cases may compile concurrently, but all others are suspended while
one is being timed.
"""

import contextlib
import multiprocessing
import os
import re
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from vcjax.errors import VcjaxError

_GPU_DRAIN_SECONDS = 0.5  # lets the GPU finish the kernels that suspended processes have queued
_EXCLUSIVE_ACCESS_REQUEST = "exclusive access"
# In a worker that has not yet acquired exclusive access: the pipe to its parent.
_parent_connection: Connection | None = None


def get_peak_rss_megabytes() -> int:
    """Return this process's peak resident set size. `getrusage` would include the peak inherited from the parent."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return round(int(kibibytes) * 1024 / 1e6)


class WorkerPool:
    """The worker processes that run concurrently. Each leads a process group that contains its descendants.

    Attributes:
        process_group_ids: The process groups of the running workers.
        exclusive_lock: Held while a worker starts or has exclusive access.
        is_terminated: Whether `terminate` has been called.
    """

    def __init__(self) -> None:
        self.process_group_ids: set[int] = set()
        self.exclusive_lock = threading.Lock()
        self.is_terminated = False

    def terminate(self) -> None:
        """Kill all workers. Later calls of `run_in_subprocess` with this pool raise `TimeoutError`."""
        self.is_terminated = True
        _signal_process_groups(self.process_group_ids.copy(), signal.SIGKILL)

    @contextlib.contextmanager
    def pause_others(self, process_group_id: int) -> Iterator[None]:
        """Suspend all workers except `process_group_id` for the duration of the context."""
        with self.exclusive_lock:
            other_ids = self.process_group_ids - {process_group_id}
            try:
                if other_ids:
                    _signal_process_groups(other_ids, signal.SIGSTOP)
                    time.sleep(_GPU_DRAIN_SECONDS)
                yield
            finally:
                _signal_process_groups(other_ids, signal.SIGCONT)


def acquire_exclusive_access() -> None:
    """Block until the other workers of this process's pool are suspended. They resume when this process exits.

    Does nothing outside `run_in_subprocess`, or if this process already has exclusive access.
    """
    global _parent_connection
    if _parent_connection:
        _parent_connection.send(_EXCLUSIVE_ACCESS_REQUEST)
        _parent_connection.recv()
        _parent_connection = None


def run_in_subprocess(
    function: Callable[..., Any], *args: Any, deadline: float | None = None, worker_pool: WorkerPool | None = None
) -> Any:
    """Run `function(*args)` in a subprocess, and kill the subprocess's process group on exit.

    Args:
        function: A picklable function.
        *args: Its picklable arguments.
        deadline: The `time.monotonic` value at which to stop waiting, or None for no timeout.
        worker_pool: The pool to join, whose other workers `acquire_exclusive_access` suspends.

    Returns:
        The result of `function`.

    Raises:
        TimeoutError: If the deadline passed or the pool was terminated.
        VcjaxError: If `function` raised one, or the subprocess exited without a result.
    """
    worker_pool = worker_pool or WorkerPool()
    context = multiprocessing.get_context("spawn")
    # A nested subprocess stays in its worker's process group, so that it is suspended and killed with the worker.
    is_group_leader = multiprocessing.parent_process() is None
    connection, worker_connection = context.Pipe()
    process: Any = context.Process(target=_run_worker, args=(worker_connection, is_group_leader, function, args))

    def receive_message() -> Any:
        timeout = None if deadline is None else max(deadline - time.monotonic(), 0)
        if worker_pool.is_terminated or not connection.poll(timeout):
            raise TimeoutError
        try:
            return connection.recv()
        except (EOFError, ConnectionError):
            raise VcjaxError(
                "The subprocess exited without a result. If it printed no error above, it ran out of memory."
            ) from None

    with contextlib.ExitStack() as exit_stack:
        try:
            with worker_pool.exclusive_lock:
                process.start()
                worker_connection.close()
                receive_message()  # sent once the process group exists
                worker_pool.process_group_ids.add(process.pid)
            message = receive_message()
            if message == _EXCLUSIVE_ACCESS_REQUEST:
                exit_stack.enter_context(worker_pool.pause_others(process.pid))
                with contextlib.suppress(ConnectionError):  # `receive_message` reports a dead worker
                    connection.send(None)
                message = receive_message()
        finally:
            if process.pid:
                worker_pool.process_group_ids.discard(process.pid)
                _signal_process_groups([process.pid], signal.SIGKILL)
                process.kill()
                process.join()
    if isinstance(message, VcjaxError):
        raise message
    return message


def _signal_process_groups(process_group_ids: Iterable[int], signal_number: int) -> None:
    for process_group_id in process_group_ids:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process_group_id, signal_number)


def _run_worker(
    connection: Connection, is_group_leader: bool, function: Callable[..., Any], args: tuple[Any, ...]
) -> None:
    """Send a start-up message over `connection`, and then the result of `function` or its `VcjaxError`."""
    global _parent_connection
    if is_group_leader:
        os.setsid()
        _parent_connection = connection
    connection.send(None)
    try:
        connection.send(function(*args))
    except VcjaxError as error:
        connection.send(error)

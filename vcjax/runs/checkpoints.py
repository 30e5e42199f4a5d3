"""Orbax checkpoints of host arrays, which load on any number and type of devices."""

import contextlib
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from vcjax.errors import VcjaxError

_SAFE_PATH_PATTERN = re.compile(r"([A-Za-z]:)?[\w /.-]*")


class _CheckpointManager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """Return False. Orbax would query JAX's preemption service, which `initialize_distributed` disables."""
        return False


class CheckpointStore:
    """A directory that keeps only the latest checkpoint.

    A checkpoint consists of named pytrees that can be restored separately. Saving is atomic: the previous checkpoint is
    deleted only after the new one is complete.

    Args:
        directory: The checkpoint directory.
        writable: Whether to create `directory` and enable `save`. A writable store must be closed.
    """

    def __init__(self, directory: Path, *, writable: bool = False) -> None:
        self._directory = directory.resolve()  # Orbax rejects relative paths
        self._manager: Any = None
        self._resources = contextlib.ExitStack()
        if writable:
            self._directory.mkdir(parents=True, exist_ok=True)
            options = ocp.CheckpointManagerOptions(
                max_to_keep=1,
                create=False,
                cleanup_tmp_directories=True,
                multiprocessing_options=_make_single_process_options(),
            )
            handlers = {name: _make_handler() for name in ("variables", "trainer")}
            safe_path = self._resources.enter_context(_open_safe_path(self._directory))
            self._manager = _CheckpointManager(safe_path, options=options, item_handlers=handlers)

    def latest_step(self) -> int | None:
        """Return the step of the latest complete checkpoint on disk, or None if there is none."""
        # The name of an incomplete checkpoint has a suffix after the step number.
        return max((int(path.name) for path in self._directory.glob("*") if path.name.isdecimal()), default=None)

    def save(self, step: int, **trees: Any) -> None:
        """Start writing a checkpoint in the background.

        Args:
            step: The step number, which names the checkpoint.
            **trees: Pytrees of host arrays, named `variables` or `trainer`.

        Raises:
            VcjaxError: If this write or the previous one fails.
        """
        items = {name: ocp.args.PyTreeSave(tree) for name, tree in trees.items()}
        with self._translate_errors("write"):
            self._manager.save(step, args=ocp.args.Composite(**items), force=True)

    def wait(self) -> None:
        """Block until the pending write is complete, and raise `VcjaxError` if it failed."""
        with self._translate_errors("write"):
            self._manager.wait_until_finished()

    def close(self) -> None:
        """Finish the pending write and release the store's resources. Raise `VcjaxError` if the write failed."""
        with self._resources, self._translate_errors("write"):
            self._manager.close()

    def restore(self, name: str, shapes: Any) -> Any:
        """Restore one pytree of the latest checkpoint.

        Args:
            name: The keyword under which the pytree was passed to `save`.
            shapes: A pytree with the structure to restore.

        Returns:
            NumPy arrays in the structure of `shapes`.

        Raises:
            VcjaxError: If there is no checkpoint, or if it is unreadable.
        """
        step = self.latest_step()
        if step is None:
            raise VcjaxError(f"{self._directory} has no checkpoint yet. Run the training command again to create one.")
        restore_args = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), shapes)
        with (
            self._translate_errors("read"),
            _open_safe_path(self._directory) as safe_path,
            ocp.Checkpointer(_make_handler(), multiprocessing_options=_make_single_process_options()) as checkpointer,
        ):
            return checkpointer.restore(
                safe_path / str(step) / name, args=ocp.args.PyTreeRestore(shapes, restore_args=restore_args)
            )

    @contextlib.contextmanager
    def _translate_errors(self, operation: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax and TensorStore raise a plain Exception for a corrupt file or a full disk
            reason = str(error.__cause__ or error).partition("\n")[0][:300]
            raise VcjaxError(f"Cannot {operation} the checkpoint in {self._directory}: {reason}") from error


@contextlib.contextmanager
def _open_safe_path(directory: Path) -> Iterator[Path]:
    """Yield `directory`, or a temporary link to it if its path has special characters.

    Orbax passes paths to `glob` unescaped and rewrites `gs:/` in them, and TensorStore accepts only valid Unicode.
    """
    if _SAFE_PATH_PATTERN.fullmatch(directory.as_posix()):
        yield directory
        return
    with tempfile.TemporaryDirectory(prefix="vcjax-") as temporary_directory:
        link = Path(temporary_directory, "checkpoints")
        if sys.platform == "win32":  # where creating a symlink requires a privilege
            import _winapi

            _winapi.CreateJunction(str(directory), str(link))
        else:
            link.symlink_to(directory)
        yield link


def _make_single_process_options() -> Any:
    """Keep Orbax from synchronizing with other processes. Only one process accesses a run directory."""
    process_index = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=process_index, active_processes={process_index})


def _make_handler() -> Any:
    # Weights are nearly incompressible, and compression would occupy a CPU core during training.
    return ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=_make_single_process_options())

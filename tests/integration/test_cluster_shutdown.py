"""How errors and signals end a multi-process run."""

import contextlib
import signal
import threading
from unittest import mock

import jax
import pytest

import vcjax
from tests.fixtures.processes import make_cluster_flags, start_cluster
from tests.fixtures.training import make_train_arguments
from tests.helpers import start_cli, wait_for_exit
from vcjax.runs.checkpoints import CheckpointStore

pytestmark = pytest.mark.slow


def fail_checkpoint_writes():
    return mock.patch.object(CheckpointStore, "save", side_effect=OSError("No space left on device"))


@contextlib.contextmanager
def fail_main_process_while_worker_blocks():
    def open_dataset(data):
        if jax.process_index() == 0:
            raise OSError("Input/output error")
        threading.Event().wait()

    with (
        mock.patch("vcjax.data.sources.registry.open_dataset", open_dataset),
        mock.patch("vcjax.cli.common._SHUTDOWN_TIMEOUT_SECONDS", 0.1),
    ):
        yield


def test_user_error_ends_every_process_with_its_message(color_dataset, trained_run):
    """These are new interpreters, so that their exit handlers are tested too."""
    arguments = make_train_arguments(color_dataset, trained_run, epochs=9)
    with contextlib.ExitStack() as stack:
        processes = [start_cli(*arguments, *flags) for flags in make_cluster_flags()]
        for process in processes:
            stack.callback(process.kill)
        for process in processes:
            _, log = wait_for_exit(process, 1)
            assert "different config: epochs" in log


def test_checkpoint_error_in_main_process_ends_every_process(color_dataset, tmp_path):
    with start_cluster(make_train_arguments(color_dataset, tmp_path), patch=fail_checkpoint_writes) as processes:
        for process in processes:
            log = process.wait_for_exit(1)
            assert "error: No space left on device" in log
            assert "Traceback" not in log


def test_error_in_one_process_ends_it_while_peer_blocks(color_dataset, tmp_path):
    arguments = ["train", color_dataset, "--out", tmp_path]
    with start_cluster(arguments, patch=fail_main_process_while_worker_blocks) as (main, _):
        assert "Input/output error" in main.wait_for_exit(1, timeout=120)  # JAX's shutdown timeout is 300 s


def test_sigterm_before_training_loop_ends_process(color_dataset, tmp_path):
    with start_cluster(make_train_arguments(color_dataset, tmp_path, epochs=999)) as (_, worker):
        worker.wait_until(lambda: "Devices: " in worker.read_stderr())
        worker.terminate()
        worker.wait_for_exit(-signal.SIGTERM, timeout=30)


def test_sigterm_to_one_process_saves_and_ends_both(color_dataset, tmp_path):
    changes = {"epochs": 999, "patience": 999, "probe": True, "optimizer.ema": 0.9, "augment.cutmix": 0.5}
    with start_cluster(make_train_arguments(color_dataset, tmp_path, **changes)) as (main, worker):
        worker.wait_until(lambda: "Epoch 1/999 done" in worker.read_stderr())
        worker.terminate()
        for process in (main, worker):
            assert "Stopped and saved" in process.wait_for_exit(128 + signal.SIGTERM)
    assert len(vcjax.load_run(tmp_path).predict(color_dataset / "red")) == 15

"""Runs that are stopped by a signal, a full disk or SIGKILL must resume to the result of an uninterrupted run."""

import errno
import functools
import os
import resource
import signal
from types import SimpleNamespace
from unittest import mock

import orbax.checkpoint as ocp
import pytest
from orbax.checkpoint._src.path import deleter

import vcjax
from tests.fixtures.processes import CliProcess, run_cli_process
from tests.fixtures.training import (
    assert_variables_equal,
    capture_stderr,
    fit_without_report,
    list_checkpoints,
    make_train_arguments,
    skip_report,
)
from tests.helpers import make_small_config, read_logged_metric
from vcjax.cli.main import main
from vcjax.inference.batched import BatchedInference
from vcjax.train.callbacks import CheckpointCallback
from vcjax.train.eta import EtaEstimator

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def raise_signal_on_second_call(owner, method_name, signal_number):
    method, call_count = getattr(owner, method_name), 0

    def count_and_call(*args, **kwargs):
        nonlocal call_count
        call_count += 1
        if call_count == 2:
            signal.raise_signal(signal_number)
        return method(*args, **kwargs)

    return mock.patch.object(owner, method_name, count_and_call)


def kill_before_orbax_call(method_name, argument_text):
    """Send SIGKILL before Orbax calls `finalize` or `delete` with a path or step that contains `argument_text`."""
    owner = ocp.PyTreeCheckpointHandler if method_name == "finalize" else deleter.StandardCheckpointDeleter
    method = getattr(owner, method_name)

    def kill_or_call(self, argument):
        if argument_text in str(argument):
            os.kill(os.getpid(), signal.SIGKILL)
        return method(self, argument)

    return mock.patch.object(owner, method_name, kill_or_call)


@pytest.fixture(scope="module")
def signaled_run(color_dataset, tmp_path_factory):
    """A run that receives SIGINT during training and SIGTERM during validation, and then finishes."""
    directory = tmp_path_factory.mktemp("signaled")

    def train():
        with capture_stderr() as stderr, skip_report():
            status = main(list(map(str, make_train_arguments(color_dataset, directory))))
        return SimpleNamespace(status=status, log=stderr.getvalue(), checkpoints=list_checkpoints(directory))

    # A shell's background job inherits an ignored SIGINT, which training would leave ignored.
    inherited_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        initial_handlers, attempts = list(map(signal.getsignal, STOP_SIGNALS)), {}
        with raise_signal_on_second_call(EtaEstimator, "record_steps", signal.SIGINT):
            attempts[signal.SIGINT] = train()
        with raise_signal_on_second_call(BatchedInference, "iter_outputs", signal.SIGTERM):
            attempts[signal.SIGTERM] = train()
        return SimpleNamespace(
            directory=directory,
            attempts=attempts,
            last_attempt=train(),
            initial_handlers=initial_handlers,
            final_handlers=list(map(signal.getsignal, STOP_SIGNALS)),
        )
    finally:
        signal.signal(signal.SIGINT, inherited_handler)


@pytest.mark.parametrize(("signal_number", "expected_step"), [(signal.SIGINT, 2), (signal.SIGTERM, 8)])
def test_train_on_signal_saves_checkpoint(signaled_run, signal_number, expected_step):
    attempt = signaled_run.attempts[signal_number]
    assert attempt.status == 128 + signal_number
    assert f"Stopped and saved at step {expected_step} of 16" in attempt.log
    assert attempt.checkpoints == [str(expected_step)]


def test_train_after_signals_resumes_exactly(signaled_run, trained_run):
    assert signaled_run.last_attempt.status == 0
    assert read_logged_metric(signaled_run.directory, "val", "top1") == read_logged_metric(trained_run, "val", "top1")
    for checkpoint in ("last", "best"):
        assert_variables_equal(signaled_run.directory, trained_run, checkpoint)


def test_train_resumed_run_logs_time_estimate(signaled_run):
    assert "Time estimate: " in signaled_run.last_attempt.log


def test_train_restores_signal_handlers(signaled_run):
    assert signaled_run.final_handlers == signaled_run.initial_handlers


def test_fit_failed_checkpoint_commit_keeps_previous_checkpoint(color_dataset, trained_run, tmp_path, monkeypatch):
    finalize = ocp.PyTreeCheckpointHandler.finalize

    def fail_at_step_8(self, directory):
        if "last/8" in str(directory):
            raise OSError(errno.ENOSPC, "No space left on device")
        return finalize(self, directory)

    with monkeypatch.context() as patch:
        patch.setattr(ocp.PyTreeCheckpointHandler, "finalize", fail_at_step_8)
        with pytest.raises(vcjax.VcjaxError, match=r"Cannot write the checkpoint.*No space left"):
            vcjax.fit(color_dataset, tmp_path, make_small_config())
    assert (tmp_path / "checkpoints" / "last" / "4").is_dir()
    fit_without_report(color_dataset, tmp_path, make_small_config())
    assert_variables_equal(tmp_path, trained_run)


def test_train_failed_checkpoint_write_keeps_previous_checkpoint(
    color_dataset, trained_run, tmp_path, run_cli, monkeypatch
):
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    save, arguments = CheckpointCallback.save, make_train_arguments(color_dataset, tmp_path)

    def save_with_file_size_limit(self, step, *args):
        if step < 8:
            return save(self, step, *args)
        self.wait()
        self._log.sync()
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, hard_limit))  # Python ignores SIGXFSZ, so the write fails
        try:
            save(self, step, *args)
            self.wait()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))

    with monkeypatch.context() as patch:
        patch.setattr(CheckpointCallback, "save", save_with_file_size_limit)
        assert "Cannot write the checkpoint" in run_cli(*arguments, status=1).err
    with skip_report():
        assert "Resuming from step 4 of 16" in run_cli(*arguments).err
    assert_variables_equal(tmp_path, trained_run)


@pytest.mark.slow
def test_train_killed_repeatedly_resumes_exactly(color_dataset, trained_run, tmp_path):
    arguments = make_train_arguments(color_dataset, tmp_path, **{"runtime.checkpoint_steps": 3})
    log_path = tmp_path / "metrics.jsonl"

    def train_until_killed(method_name, argument_text):
        patch = functools.partial(kill_before_orbax_call, method_name, argument_text)
        return run_cli_process(arguments, -signal.SIGKILL, patch=patch)

    train_until_killed("finalize", "last/3")  # during the first save
    assert "Resuming" not in train_until_killed("finalize", "last/4")  # after the epoch's best checkpoint is saved
    assert "Resuming from step 3" in train_until_killed("delete", "6")  # after a save, before the old one is deleted

    with CliProcess(arguments) as process:
        process.wait_until(lambda: '"step": 10,' in log_path.read_text())
        process.kill()  # at an arbitrary instruction
        assert "Resuming from step 8" in process.wait_for_exit(-signal.SIGKILL)
    with log_path.open("a") as file:
        file.write('{"kind": "tra')

    run_cli_process(arguments)

    for checkpoint in ("last", "best"):
        assert_variables_equal(tmp_path, trained_run, checkpoint)
        assert len(list_checkpoints(tmp_path, checkpoint)) == 1
    for kind, name in [("train", "loss"), ("val", "top1")]:
        assert read_logged_metric(tmp_path, kind, name) == read_logged_metric(trained_run, kind, name)

"""Suspending and killing benchmark workers.

Only a process without a `multiprocessing` parent gives its workers process groups. Each scenario therefore runs in a
new interpreter, independently of how pytest was started.
"""

import concurrent.futures
import subprocess
import sys
import time
from pathlib import Path

import pytest

from experiments.bench.isolation import WorkerPool, acquire_exclusive_access, run_in_subprocess

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark requires Linux")


def run_scenario(scenario, path):
    """Call `scenario(path)` in a new interpreter, and raise if it fails."""
    script = f"import pathlib, sys, {__name__} as module; module.{scenario.__name__}(pathlib.Path(sys.argv[1]))"
    subprocess.run([sys.executable, "-c", script, path], check=True, cwd=Path(__file__).parents[3], timeout=200)


def write_heartbeats(path):
    for _ in range(10_000):
        with path.open("a") as file:
            file.write(".")
        time.sleep(0.01)


def count_heartbeats_during_exclusive_access(path):
    while not path.exists():
        time.sleep(0.01)
    acquire_exclusive_access()
    initial_size = path.stat().st_size
    time.sleep(0.3)
    return path.stat().st_size - initial_size


def check_heartbeats_pause_and_resume(path):
    worker_pool = WorkerPool()
    with concurrent.futures.ThreadPoolExecutor() as executor:
        executor.submit(run_in_subprocess, write_heartbeats, path, worker_pool=worker_pool)
        heartbeat_count = run_in_subprocess(count_heartbeats_during_exclusive_access, path, worker_pool=worker_pool)
        size_at_resume = path.stat().st_size
        time.sleep(1)
        worker_pool.terminate()
    assert heartbeat_count == 0
    assert path.stat().st_size > size_at_resume


def start_sleeping_process(pid_path):
    process = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    pid_path.write_text(str(process.pid))


def run_worker_with_descendant(pid_path):
    run_in_subprocess(start_sleeping_process, pid_path)


def check_deadline_raises(_):
    with pytest.raises(TimeoutError):
        run_in_subprocess(time.sleep, 600, deadline=time.monotonic() + 1)


@pytest.mark.slow
def test_acquire_exclusive_access_suspends_other_workers_until_exit(tmp_path):
    run_scenario(check_heartbeats_pause_and_resume, tmp_path / "heartbeats")


@pytest.mark.slow
def test_run_in_subprocess_on_return_kills_descendants(tmp_path):
    run_scenario(run_worker_with_descendant, tmp_path / "pid")
    status_path = Path("/proc", (tmp_path / "pid").read_text(), "status")
    assert not status_path.exists() or "zombie" in status_path.read_text()


@pytest.mark.slow
def test_run_in_subprocess_at_deadline_raises_timeout(tmp_path):
    run_scenario(check_deadline_raises, tmp_path)

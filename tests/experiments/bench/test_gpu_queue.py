"""The GPU queue's scheduling and records, with scripted measurements."""

import json
import re

import pytest

from experiments.bench import gpu_queue, runner
from vcjax import VcjaxError
from vcjax.ops import dispatch

H100 = {"hardware": "Xeon, 16 cores, 1 x NVIDIA H100 80GB HBM3", "versions": {"jax": "0.11.2"}}
H200 = H100 | {"hardware": "Xeon, 16 cores, 1 x NVIDIA H200"}
ALL_CASES = [case for cases in gpu_queue.CASE_GROUPS.values() for case in cases]


@pytest.fixture
def run_queue(tmp_path, monkeypatch, capsys):
    """Run the queue on `machine`, with a timeout after `case_count` cases. Return those cases' names and the output."""
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "cache"))

    def run(machine, case_count, failing_kinds=(), expected_status=0):
        measured_cases = []

        def run_in_subprocess(function, case, options, **_):
            if len(measured_cases) == case_count:
                raise TimeoutError
            measured_cases.append(str(case))
            if case.kind in failing_kinds:
                raise VcjaxError("failed")
            return {}

        monkeypatch.setattr(runner, "describe_machine", lambda: dict(machine))
        monkeypatch.setattr(runner, "run_in_subprocess", run_in_subprocess)
        options = {"rounds": 1, "compiled": True, "data": tmp_path, "smoke_run": False}
        status = gpu_queue.run_pending_cases(options, re.compile(""), tmp_path / "records", deadline=None, jobs=1)
        assert status == expected_status
        return measured_cases, capsys.readouterr().out

    return run


def test_queue_missing_dataset_is_skipped_and_reported(run_queue, tmp_path):
    (tmp_path / "tiny-vehicles").mkdir()
    actual, summary = run_queue(H100, 3)
    assert actual == ["tests:gpu", "default:classify", "training:dsicbamnet:224:32:2048"]
    assert "1. Tests and default runs: 2 of 4 recorded; --data lacks RDD2022, Vehicle-Re-ID" in summary


def test_queue_on_another_machine_resumes_at_first_unrecorded_case(run_queue, tmp_path):
    (tmp_path / "tiny-vehicles").mkdir()
    h100_cases, _ = run_queue(H100, 3)
    (tmp_path / "RDD2022").mkdir()
    h200_cases, summary = run_queue(H200, 2)
    assert h200_cases == ["default:detect", "training:simam_efficientnet_b4:224:32:2048"]
    assert "2. Epoch and step time against PyTorch: 2 of 5 recorded\n" in summary

    records = {path.name: json.loads(path.read_text()) for path in (tmp_path / "records").iterdir()}
    actual = {name: [row["case"] for row in record["rows"]] for name, record in records.items()}
    assert actual == {"nvidia-h100-80gb-hbm3.json": h100_cases, "nvidia-h200.json": h200_cases}


def test_queue_with_other_versions_starts_numbered_record(run_queue, tmp_path):
    run_queue(H200, 1)
    run_queue(H200 | {"versions": {"jax": "0.12.0"}}, 1)
    assert {path.name for path in (tmp_path / "records").iterdir()} == {"nvidia-h200.json", "nvidia-h200-2.json"}


def test_queue_failed_case_is_retried(run_queue):
    _, summary = run_queue(H100, 2, failing_kinds=["tests"], expected_status=1)
    assert "Some cases failed" in summary
    actual, _ = run_queue(H100, 1)
    assert actual == ["tests:gpu"]


def test_queue_without_gpu_raises(run_queue):
    with pytest.raises(VcjaxError, match="requires an NVIDIA GPU; got AMD EPYC"):
        run_queue({"hardware": "AMD EPYC"}, 1)


def test_queue_case_names_are_unique():
    assert len(set(map(str, ALL_CASES))) == len(ALL_CASES)


def test_queue_ablations_cover_every_gpu_optimization():
    actual = {name for case in ALL_CASES if case.kind == "ablation" for name in case.arguments}
    assert actual == {"multi_step", *dispatch.GPU_OPTIMIZATIONS}

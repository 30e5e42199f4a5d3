"""Saving and resuming a benchmark record, with scripted measurements."""

import json

import pytest

from experiments.bench import runner
from experiments.bench.cases import Case
from vcjax import VcjaxError

CASES = [Case("steps", "cnn", 32, batch_size) for batch_size in (1, 2, 3, 4)]
OPTIONS = {"rounds": 1, "compiled": False, "data": None}
INTERRUPTED_OUTCOMES = ({"ratio": 1}, VcjaxError("out of memory"), TimeoutError(), TimeoutError())


@pytest.fixture
def record_path(tmp_path):
    return tmp_path / "record.json"


@pytest.fixture
def run_cases(record_path, monkeypatch):
    """Run `CASES` on a machine with `core_count` cores. Each measurement returns or raises the next of `outcomes`."""

    def run(outcomes, core_count=2):
        remaining_outcomes = iter(outcomes)

        def run_in_subprocess(function, *args, **_):
            outcome = next(remaining_outcomes) if args else {"cores": core_count}
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

        monkeypatch.setattr(runner, "run_in_subprocess", run_in_subprocess)
        return runner.run_cases(CASES, OPTIONS, record_path, resume=True, deadline=None)

    return run


def test_run_cases_failure_and_timeout_keep_finished_results(run_cases, record_path):
    record, succeeded = run_cases(INTERRUPTED_OUTCOMES)
    assert not succeeded
    assert len(record["rows"]) == 1
    assert json.loads(record_path.read_text()) == record


def test_run_cases_resume_measures_only_missing_cases(run_cases):
    run_cases(INTERRUPTED_OUTCOMES)
    record, succeeded = run_cases([{"ratio": 2}, {"ratio": 3}, {"ratio": 4}])
    assert succeeded
    assert [(row["batch_size"], row["ratio"]) for row in record["rows"]] == [(1, 1), (2, 2), (3, 3), (4, 4)]


def test_run_cases_other_machine_raises_and_keeps_record(run_cases, record_path):
    expected, _ = run_cases(INTERRUPTED_OUTCOMES)
    with pytest.raises(VcjaxError, match="not a record of this machine"):
        run_cases([], core_count=4)
    assert json.loads(record_path.read_text()) == expected

"""The command line of `python -m experiments.bench`."""

import pytest

from experiments.bench import __main__ as bench_main
from experiments.bench import runner

pytestmark = pytest.mark.skipif("sys.platform != 'linux'", reason="the benchmark requires Linux")


@pytest.mark.parametrize(
    ("argument", "expected_message"),
    [
        ("--minutes=0", "--minutes must be greater than 0; got 0"),
        ("--rounds=0", "--rounds must be at least 1; got 0"),
        ("--steps=cnn:32:2:8", "expected MODEL:SIZE:BATCH; got 'cnn:32:2:8'"),
        ("--scoring=20", "expected QUERIES:GALLERY[:rerank]; got '20'"),
    ],
)
def test_main_invalid_option_exits_with_usage_error(capsys, argument, expected_message):
    with pytest.raises(SystemExit):
        bench_main.main([argument, "--only=no such case"])
    assert expected_message in capsys.readouterr().err


def test_main_explicit_cases_get_default_counts(monkeypatch):
    actual = []

    def record_cases(cases, *_):
        actual.extend(map(str, cases))
        return {"hardware": "", "precision": "", "versions": {}, "rows": []}, True

    monkeypatch.setattr(runner, "run_cases", record_cases)
    cases = ["--steps=cnn:32:2", "--epochs=cnn:32:4", "--commands=cnn:32:4:3", "--mirror=cnn:32:4", "--scoring=5:9"]
    # This suite needs no PyTorch, and `--only` excludes all of its cases.
    assert bench_main.main(["--suite=gpu-static", "--only=no such case", "--data=unused", *cases]) == 0
    expected = [
        "steps:cnn:32:2",
        "epochs:cnn:32:4:32",
        "commands:cnn:32:4:3",
        "mirror:cnn:32:4:10",
        "scoring:cosine:5:9",
    ]
    assert actual == expected

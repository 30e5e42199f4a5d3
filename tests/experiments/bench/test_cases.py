"""The benchmark suites."""

import pytest

import vcjax
from experiments.bench.cases import SUITES


@pytest.mark.parametrize("suite", SUITES)
def test_suite_case_names_are_unique(suite):
    names = [str(case) for case in SUITES[suite]]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize("suite", SUITES)
def test_suite_models_are_registered(suite):
    assert {case.model for case in SUITES[suite] if case.kind != "scoring"} <= set(vcjax.list_models())

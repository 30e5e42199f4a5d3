import shutil

import chex
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from sklearn.covariance import shrunk_covariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import vcjax
from tests.helpers import make_small_config, read_logged_metric, sample_normal
from vcjax.train import linear_probe

PROBE_ONLY_CONFIG = make_small_config(probe=True, epochs=0)


@pytest.fixture(scope="module")
def probe_only_run(color_dataset, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("probe")
    vcjax.fit(color_dataset, run_directory, PROBE_ONLY_CONFIG)
    return run_directory


@pytest.mark.parametrize("present_labels", [(0, 1, 2), (0, 2)])
def test_fit_logistic_regression_matches_sklearn_on_whitened_features(present_labels):
    labels = np.resize(present_labels, 90)
    embeddings = 5 + (sample_normal(90, 6) + sample_normal(90, 1, seed=1) + np.eye(6)[labels]) * np.arange(1, 7)
    standardized = StandardScaler().fit_transform(embeddings)
    covariance = LinearDiscriminantAnalysis(store_covariance=True).fit(standardized, labels).covariance_
    covariance = shrunk_covariance(covariance / covariance.diagonal().mean(), 0.2)
    whitened = standardized @ scipy.linalg.fractional_matrix_power(covariance, -0.5)
    expected = LogisticRegression(C=0.1).fit(whitened, labels).predict_proba(whitened)

    head = linear_probe._fit_logistic_regression(embeddings, labels, 3)

    actual = scipy.special.softmax(embeddings @ head["kernel"] + head["bias"], axis=-1)
    np.testing.assert_allclose(actual[:, present_labels], expected, atol=1e-3)


def test_fit_probe_without_epochs_writes_complete_run(probe_only_run):
    run = vcjax.load_run(probe_only_run)
    assert (run.results["top1"], run.results["step"], run.evaluate()["top1"]) == (1, 0, 1)
    assert (probe_only_run / "report.html").exists()


def test_fit_probe_without_epochs_resumes_without_validating_again(color_dataset, probe_only_run, tmp_path):
    run_directory = shutil.copytree(probe_only_run, tmp_path / "run")
    (run_directory / "results.json").unlink()
    actual = vcjax.fit(color_dataset, run_directory, PROBE_ONLY_CONFIG).variables
    chex.assert_trees_all_equal(actual, vcjax.load_run(probe_only_run).variables)
    assert read_logged_metric(run_directory, "val", "top1") == [1]

"""A linear probe: a classifier head that is fitted to frozen pretrained features before any training step.

The first gradients from a randomly initialized head distort the pretrained features (Kumar et al., 2022), and a short
run does not recover them.
"""

import warnings

import numpy as np

from vcjax.config.schema import Config
from vcjax.data.dataset import DecodedDataset
from vcjax.inference.batched import BatchedInference, get_eval_batch_size
from vcjax.ops.devices import Devices
from vcjax.tasks.base import Task, Variables
from vcjax.train.eta import EtaEstimator

_MAX_IMAGE_COUNT = 4000
_INVERSE_REGULARIZATION = 0.1
_COVARIANCE_SHRINKAGE = 0.2
_MISSING_CLASS_LOGIT = -20.0  # for a class with no training image


def fit_linear_probe(
    variables: Variables, task: Task, splits: dict[str, DecodedDataset], config: Config, devices: Devices
) -> Variables:
    """Fit the classifier's head by logistic regression on the embeddings of a sample of the training images.

    Args:
        variables: The model's variables, on the host.
        task: The task, which provides `embed`.
        splits: The decoded splits by name. Only `train` is used for fitting; the others count toward the time estimate.
        config: The run's config.
        devices: The devices that compute the embeddings.

    Returns:
        `variables` with new parameters for the module `head`.
    """
    sample = splits["train"].sample_round_robin(max(_MAX_IMAGE_COUNT, 2 * len(task.classes)))
    batch_size = get_eval_batch_size(task, devices)
    eval_image_count = sum(len(split) for name, split in splits.items() if name != "train")
    eta = EtaEstimator((len(sample) + eval_image_count + config.runtime.figure_images) / batch_size)

    inference = BatchedInference(task.embed, devices, batch_size)
    batches = inference.iter_outputs(devices.replicate(variables), len(sample), sample.read_batch, "Linear probe")
    embeddings = []
    for _, outputs in batches:
        embeddings.append(outputs["embedding"])
        if not config.epochs:  # otherwise the training loop estimates the time
            eta.record_steps(outputs)

    labels = np.array([record.label for record in sample.records])
    head = devices.broadcast_arrays_from_main(
        lambda: _fit_logistic_regression(np.concatenate(embeddings), labels, len(task.classes)),
        variables["params"]["head"],
    )
    return variables | {"params": variables["params"] | {"head": head}}


def _fit_logistic_regression(embeddings: np.ndarray, labels: np.ndarray, class_count: int) -> dict[str, np.ndarray]:
    """Fit a regression to whitened `embeddings`, and fold the whitening into a dense layer's `kernel` and `bias`."""
    from sklearn.linear_model import LogisticRegression  # slow to import

    present_labels, label_indices = np.unique(labels, return_inverse=True)
    kernel = np.zeros((embeddings.shape[1], class_count))
    bias = np.full(class_count, _MISSING_CLASS_LOGIT)
    bias[present_labels] = 0
    if len(present_labels) > 1:
        mean = embeddings.mean(0, np.float64)
        centered = embeddings - mean
        whitening = _compute_whitening_matrix(centered, label_indices)
        regression = LogisticRegression(C=_INVERSE_REGULARIZATION, max_iter=300)
        with warnings.catch_warnings(action="ignore"):  # scikit-learn's ConvergenceWarning
            regression.fit(centered @ whitening, labels)
        columns = present_labels[-len(regression.coef_) :]  # a binary regression has weights only for the second class
        kernel[:, columns] = whitening @ regression.coef_.T
        bias[columns] = regression.intercept_ - mean @ kernel[:, columns]
    return {"kernel": kernel.astype(np.float32), "bias": bias.astype(np.float32)}


def _compute_whitening_matrix(centered: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a matrix that standardizes the features and then whitens their within-class covariance.

    This attenuates variation within a class, such as color and viewpoint. `labels` must be consecutive from 0.
    """
    std = centered.std(0)
    std = np.maximum(std, 0.1 * std.mean() + 1e-6)
    standardized = centered / std
    class_means = np.stack([standardized[labels == label].mean(0) for label in range(labels.max() + 1)])
    residuals = standardized - class_means[labels]
    covariance = residuals.T @ residuals / (len(residuals) * residuals.var(0).mean() + 1e-6)
    covariance = (1 - _COVARIANCE_SHRINKAGE) * covariance + _COVARIANCE_SHRINKAGE * np.eye(len(covariance))
    return np.linalg.inv(np.linalg.cholesky(covariance)).T / std[:, None]

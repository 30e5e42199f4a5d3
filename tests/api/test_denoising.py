"""`data.denoise`, from training to prediction."""

import cv2
import jax
import numpy as np
import pytest
from PIL import Image

import vcjax
from tests.helpers import make_small_config, write_classification_dataset
from vcjax.api.training_plan import TrainingPlanner
from vcjax.data.augment import denoise
from vcjax.data.augment.images import evaluation_view
from vcjax.data.sources.registry import open_dataset
from vcjax.runs.directory import RunDirectory


@pytest.fixture(scope="module")
def denoised_training(tmp_path_factory):
    """Prepare one dataset three times: without denoising, with it to train a run, and with it again.

    Returns the run, and the image size of each call of `non_local_means`.
    """
    root = tmp_path_factory.mktemp("denoising")
    data_directory = write_classification_dataset(root / "data", 15, seed=21)  # not in any other test's cache
    config = make_small_config(epochs=1, **{"data.denoise": True})
    non_local_means = denoise.non_local_means
    image_sizes = []

    def record_call(image):
        image_sizes.append(image.size)
        return non_local_means(image)

    def load_images(config):
        planner = TrainingPlanner(open_dataset(data_directory), RunDirectory(root / "untrained"), config)
        planner.load_splits(planner.create_plan())

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(denoise, "non_local_means", record_call)
        load_images(config.override({"data.denoise": False}))
        vcjax.fit(data_directory, root / "run", config)
        load_images(config)
    return vcjax.load_run(root / "run"), image_sizes


def test_fit_with_denoise_denoises_each_original_image_once(denoised_training):
    _, image_sizes = denoised_training
    assert image_sizes == [(40, 36)] * 45


def test_predict_with_denoise_matches_opencv_preprocessing(denoised_training, tmp_path):
    run, _ = denoised_training
    path = tmp_path / "noisy.png"
    noisy = np.random.default_rng(0).normal((150, 100, 60), 8, (50, 70, 3)).astype(np.uint8)
    Image.fromarray(noisy).save(path)
    denoised = cv2.fastNlMeansDenoisingColored(cv2.imread(str(path)), None, 10, 10, 7, 21)[..., ::-1]

    variables = run.variables

    @jax.jit
    def compute_scores(images):
        logits = run.model.apply(variables, evaluation_view(images, run.model.preprocessing))
        return jax.nn.softmax(logits).max(axis=-1)

    resized = [Image.fromarray(pixels).resize((36, 36), Image.Resampling.BICUBIC) for pixels in (denoised, noisy)]
    denoised_score, noisy_score = compute_scores(np.stack(resized)).tolist()
    (prediction,) = run.predict(path)
    assert prediction["score"] == pytest.approx(denoised_score, abs=1e-6)
    assert prediction["score"] != pytest.approx(noisy_score, abs=1e-6)


def test_non_local_means_single_pixel_keeps_size():
    assert denoise.non_local_means(Image.new("RGB", (1, 1))).size == (1, 1)

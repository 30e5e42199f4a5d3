"""Training, evaluating and predicting with the detection task."""

import csv
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools.coco import COCO

import vcjax
from tests.fixtures.box_files import (
    format_voc_xml,
    make_annotated_image,
    make_small_detector_config,
    write_detection_dataset,
    write_file,
)
from vcjax import VcjaxError, ops
from vcjax.api import initialization
from vcjax.data.dataset import DecodedDataset
from vcjax.data.records import BOX_COLUMNS
from vcjax.data.sources.registry import open_dataset
from vcjax.tasks.base import StepContext
from vcjax.tasks.registry import create_task

PHOTO_NAME, PHOTO_SIZE, PHOTO_SCALE = "=large.png", (240, 120), 3


@pytest.fixture(scope="module")
def voc_dataset(tmp_path_factory):
    return write_detection_dataset(tmp_path_factory.mktemp("voc"), "voc", 96)


@pytest.fixture(scope="module")
def run_directory(voc_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("detector")
    vcjax.fit(voc_dataset, directory, make_small_detector_config())
    return directory


@pytest.fixture(scope="module")
def run(run_directory):
    return vcjax.load_run(run_directory)


@pytest.fixture
def upright_photo():
    """A validation image that is enlarged, and cropped to another aspect ratio."""
    image, _ = make_annotated_image(100)
    return image.resize((PHOTO_SCALE * image.width, PHOTO_SCALE * image.height)).crop((0, 0, *PHOTO_SIZE))


@pytest.fixture
def photo_directory(upright_photo, tmp_path):
    """`upright_photo`, stored rotated with an EXIF orientation, and an image without objects."""
    directory = write_file(tmp_path / "photos" / "empty.png", make_annotated_image(103)[0]).parent
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright_photo.transpose(Image.Transpose.ROTATE_90).save(directory / PHOTO_NAME, exif=exif)
    return directory


@pytest.fixture
def relabeled_dataset(voc_dataset, run_directory, tmp_path):
    """`voc_dataset`, with the boxes of one validation image changed after training."""
    annotation = voc_dataset / "Annotations" / "100.xml"
    backup = shutil.copy(annotation, tmp_path)
    write_file(annotation, format_voc_xml([("red", 1, 1, 9, 9)]))
    yield voc_dataset
    shutil.copy(backup, annotation)


@pytest.mark.slow
class TestTrainedDetector:
    def test_fit_reaches_high_average_precision(self, run):
        assert (run.results["count"], run.results["boxes"], run.results["split"]) == (8, 10, "val")
        assert run.results["ap50_voc07"] > 0.8

    def test_fit_writes_figures(self, run_directory):
        actual = {path.stem for path in (run_directory / "figures").iterdir()}
        assert actual == {"curves", "precision_recall", "detections", "grad_cam"}

    def test_fit_input_size_has_dataset_aspect_ratio(self, run):
        assert run.model.preprocessing.size == (38, 64)

    def test_evaluate_saved_split_reproduces_results(self, run):
        assert run.evaluate()["per_class"] == run.results["per_class"]

    def test_evaluate_coco_copy_reproduces_results(self, run, tmp_path):
        assert run.evaluate(write_detection_dataset(tmp_path, "coco"))["per_class"] == run.results["per_class"]

    def test_evaluate_saved_train_split_scores_every_image(self, run):
        assert run.evaluate(split="train")["count"] == 96

    def test_evaluate_training_images_as_new_dataset_raises(self, run, voc_dataset):
        with pytest.raises(VcjaxError, match="has seen all 96"):
            run.evaluate(voc_dataset, split="train")

    def test_evaluate_relabeled_image_uses_current_boxes(self, run, relabeled_dataset):
        scores = run.evaluate()
        assert scores["relabeled"] == 1
        assert scores["ap"] == run.evaluate(relabeled_dataset)["ap"] < run.results["ap"]

    def test_fit_relabeled_image_raises(self, run_directory, relabeled_dataset):
        with pytest.raises(VcjaxError, match="images or labels"):
            vcjax.fit(relabeled_dataset, run_directory, make_small_detector_config())

    def test_predict_returns_boxes_in_upright_image_pixels(self, run, photo_directory):
        _, [(expected_label, *coordinates)] = make_annotated_image(100)
        expected_box = np.minimum(PHOTO_SCALE * np.array(coordinates), PHOTO_SIZE * 2)
        top_row = run.predict(photo_directory / PHOTO_NAME)[0]
        assert top_row["label"] == expected_label
        assert ops.box_iou(np.array([top_row[column] for column in BOX_COLUMNS]), expected_box) > 0.5

    def test_predict_command_writes_coco_json_and_overlays(
        self, run, run_directory, photo_directory, upright_photo, run_cli
    ):
        top_row = run.predict(photo_directory / PHOTO_NAME)[0]
        json_path, overlay_directory = photo_directory / "boxes.json", photo_directory / "overlays"
        for _ in range(2):  # the second call must ignore the first one's outputs as inputs, and replace them
            run_cli("predict", run_directory, photo_directory, "--out", json_path, "--overlays", overlay_directory)

        coco = COCO(json_path)
        assert [(image["width"], image["height"]) for image in coco.imgs.values()] == [PHOTO_SIZE, (80, 48)]
        assert coco.anns[1]["bbox"][:2] == pytest.approx([top_row["xmin"], top_row["ymin"]], abs=0.01)
        overlay = Image.open(overlay_directory / f"{PHOTO_NAME}.boxes.jpg")
        assert overlay.size == PHOTO_SIZE
        assert np.abs(np.asarray(overlay, int) - upright_photo).max() > 100

    def test_predict_command_min_score_filters_rows(self, run_directory, photo_directory, run_cli):
        output = run_cli("predict", run_directory, photo_directory / PHOTO_NAME, "--min-score=0.3").out
        rows = list(csv.DictReader(output.splitlines()))
        assert list(rows[0]) == ["path", "label", "score", *BOX_COLUMNS]
        assert min(float(row["score"]) for row in rows) >= 0.3

    def test_predict_command_does_not_replace_ground_truth(self, run_directory, photo_directory, tmp_path, run_cli):
        labels = write_detection_dataset(tmp_path / "coco", "coco") / "annotations" / "instances_val2017.json"
        assert "may hold labels" in run_cli("predict", run_directory, photo_directory, "--out", labels, status=1).err

    def test_search_command_exits_with_error(self, run_directory, photo_directory, run_cli):
        assert "is a detector" in run_cli("search", run_directory, photo_directory, photo_directory, status=1).err


@pytest.fixture(scope="module")
def multi_scale_batches(tmp_path_factory):
    """The batches of 20 steps, each with one image of 350 boxes and one of none."""
    directory = tmp_path_factory.mktemp("crowded")
    boxes = [("car", x, y, x + 4, y + 4) for x in range(0, 75, 3) for y in range(0, 42, 3)]
    for stem, objects in {"a": boxes, "b": []}.items():
        write_file(directory / f"{stem}.png", make_annotated_image(len(objects))[0])
        write_file(directory / f"{stem}.xml", format_voc_xml(objects))
    task = create_task(make_small_detector_config(**{"augment.scales": (0.5, 1)}), ["car"])
    dataset = DecodedDataset.load(open_dataset(directory).records, task.model.preprocessing, 1)
    return [task.collate(dataset, np.arange(2), StepContext(0, (0, step))) for step in range(20)]


def test_collate_crowded_image_keeps_every_box(multi_scale_batches):
    assert np.asarray(ops.has_area(multi_scale_batches[0]["boxes"])).sum(1).tolist() == [350, 0]


def test_collate_multi_scale_has_one_input_size_per_scale(multi_scale_batches):
    assert {batch["input_size"].shape[1:3] for batch in multi_scale_batches} == {(32, 32), (64, 64)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "resnet18"}, "task='detect' requires a detector; got model='resnet18'"),
        ({"task": "classify"}, "task='classify' requires a classifier"),
        ({"task": "classify", "model": "resnet18"}, "boxes require a detector"),
        ({"data.classes": "red,rde"}, "names rde, which no box has"),
        ({"augment.rotation": 10}, r"augment\.rotation=10\.0 does not apply"),
        ({"prefinetune.mae": True}, r"no backbone for prefinetune\.mae"),
        ({"prefinetune.moby": True, "prefinetune.data": "missing"}, "must be a directory of images"),
        ({"prefinetune.moby": True, "prefinetune.batch_size": 3, "accumulate": 2}, r"batch_size \(3\) must be"),
    ],
)
def test_fit_invalid_config_raises_before_creating_run(changes, message, tmp_path, monkeypatch):
    monkeypatch.setattr(initialization, "init_variables", lambda *_: None)
    data = write_detection_dataset(tmp_path / "data", "yolo", 4, 2)
    with pytest.raises(VcjaxError, match=message):
        vcjax.fit(data, tmp_path / "run", make_small_detector_config(**changes))
    assert not (tmp_path / "run" / "run.json").exists()


def test_fit_dataset_without_boxes_raises(color_dataset, tmp_path):
    with pytest.raises(VcjaxError, match="has no boxes"):
        vcjax.fit(color_dataset, tmp_path, make_small_detector_config())

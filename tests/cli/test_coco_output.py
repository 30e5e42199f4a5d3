"""Tests for `predict --out FILE.json`, scored by pycocotools against the user's annotations."""

import json
import shutil
from pathlib import Path

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.fixtures.box_files import HEIGHT, WIDTH, make_annotated_image, write_detection_dataset, write_file
from tests.fixtures.run_directories import STORED_RUNS
from vcjax.api.run import Run
from vcjax.data.records import BOX_COLUMNS


@pytest.fixture
def predict(tmp_path, run_cli, monkeypatch):
    """A function that returns the JSON of a detector that finds exactly the boxes of the val split."""

    def detect(self, paths, on_error, min_score):
        for path in paths:
            objects = [
                {"label": label, "score": 0.9, **dict(zip(BOX_COLUMNS, box, strict=True))}
                for label, *box in make_annotated_image(100 + int(Path(path).stem))[1]
            ]
            yield {"path": path, "width": WIDTH, "height": HEIGHT, "objects": objects}

    def run(*arguments):
        run_cli("predict", STORED_RUNS["detect"], *arguments, "--out", tmp_path / "out.json")
        return json.loads((tmp_path / "out.json").read_text())

    monkeypatch.setattr(Run, "detect", detect)
    return run


@pytest.fixture
def annotation_path(tmp_path):
    """The val file of a dataset whose train split has the same file names under other ids."""
    path = write_detection_dataset(tmp_path / "data", "coco", 6, 4) / "annotations" / "instances_val2017.json"
    content = json.loads(path.read_text())
    for image in content["images"]:
        image["id"] = 900 - 7 * image["id"]
    for index, row in enumerate(content["annotations"], 1):
        row.update(id=index, image_id=900 - 7 * row["image_id"], iscrowd=0, area=row["bbox"][2] * row["bbox"][3])
    return write_file(path, json.dumps(content))


def compute_average_precision(annotation_path, predictions):
    ground_truth = COCO(annotation_path)
    evaluation = COCOeval(ground_truth, ground_truth.loadRes(predictions["annotations"]), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0]


def test_predict_json_coco_layout_scores_full_precision(predict, annotation_path, tmp_path):
    assert compute_average_precision(annotation_path, predict(tmp_path / "data" / "val2017")) == pytest.approx(1)


def test_predict_json_roboflow_layout_scores_full_precision(predict, annotation_path, tmp_path):
    directory = (tmp_path / "data" / "val2017").rename(tmp_path / "data" / "valid")
    content = json.loads(annotation_path.read_text())
    content["categories"].append({"id": 0, "name": "red"})
    annotation_path.unlink()
    path = write_file(directory / "_annotations.coco.json", json.dumps(content))
    assert compute_average_precision(path, predict(directory)) == pytest.approx(1)


def test_predict_json_annotations_option_scores_full_precision(predict, annotation_path, tmp_path):
    directory = shutil.copytree(tmp_path / "data" / "val2017", tmp_path / "a" / "b" / "c")
    predictions = predict(directory, "--annotations", annotation_path)
    assert compute_average_precision(annotation_path, predictions) == pytest.approx(1)


def test_predict_json_unlisted_image_gets_unused_id(predict, annotation_path, tmp_path):
    write_file(tmp_path / "data" / "val2017" / "009.png", make_annotated_image(109)[0])
    assert [image["id"] for image in predict(tmp_path / "data" / "val2017")["images"]] == [900, 893, 886, 879, 901]


def test_predict_json_without_annotations_numbers_from_one(predict, annotation_path, tmp_path):
    annotation_path.write_text("[1, 2]")
    predictions = predict(tmp_path / "data" / "val2017")
    assert [row["id"] for row in predictions["images"] + predictions["categories"]] == [1, 2, 3, 4, 1, 2, 3]

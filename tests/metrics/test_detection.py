"""Tests of the detection metrics against the VOC devkit's algorithm and pycocotools."""

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.fixtures.box_files import format_voc_xml, write_file
from vcjax.data.records import Box
from vcjax.data.sources.registry import open_dataset
from vcjax.metrics.detection import Detections, compute_detection_metrics


def compute_pixel_iou(first, second):
    """Return the devkit's IoU of integer boxes by counting pixels. A box includes its last row and column."""
    first_pixels, second_pixels = (
        {(x, y) for x in range(xmin, xmax + 1) for y in range(ymin, ymax + 1)}
        for xmin, ymin, xmax, ymax in (first, second)
    )
    return len(first_pixels & second_pixels) / len(first_pixels | second_pixels)


def compute_devkit_ap(detections, ground_truth, label):
    """Return one class's 11-point and all-point AP, computed like the devkit's `VOCevaldet`."""
    ranked = sorted(
        (-score, image_index, box.tolist())
        for image_index, image in enumerate(detections)
        for box, detected_label, score in zip(*image, strict=True)
        if detected_label == label
    )
    matched, is_true_positive = set(), []
    for _, image_index, box in ranked:
        candidates = [true_box for true_box in ground_truth[image_index] if true_box.label == label]
        ious = [compute_pixel_iou(box, candidate[1:5]) for candidate in candidates]
        if max(ious, default=0) < 0.5:
            is_true_positive.append(False)
        elif candidates[best_index := ious.index(max(ious))].kind != "difficult":
            is_true_positive.append((image_index, best_index) not in matched)
            matched.add((image_index, best_index))
    object_count = sum(box.label == label and box.kind == "object" for image in ground_truth for box in image)
    true_counts = np.cumsum(is_true_positive)
    precision = true_counts / np.arange(1, len(true_counts) + 1)

    def get_precision(recall):
        return precision[true_counts / object_count >= recall].max(initial=0)

    return tuple(
        np.mean([get_precision(recall) for recall in recalls])
        for recalls in (np.arange(11) / 10, np.arange(1, object_count + 1) / object_count)
    )


@pytest.mark.parametrize("seed", range(3))
def test_voc_ap_small_boxes_matches_devkit(seed):
    rng, ground_truth, detections = np.random.default_rng(seed), [], []
    for _ in range(20):
        corners, labels = rng.integers(3, 30, (6, 2)), rng.integers(2, size=6)
        boxes = np.concatenate([corners, corners + rng.integers(5, 10, (6, 2))], axis=1)
        kinds = rng.choice(["object", "difficult"], 6, p=[0.8, 0.2])
        ground_truth.append([Box(*row) for row in zip(labels.tolist(), *boxes.T.tolist(), kinds.tolist(), strict=True)])
        indices = rng.integers(6, size=9)
        detections.append(Detections(boxes[indices] + rng.integers(-2, 3, (9, 4)), labels[indices], rng.random(9)))
    per_class = compute_detection_metrics(detections, ground_truth, "ab")["per_class"]
    for label, row in enumerate(per_class.values()):
        assert (row["ap50_voc07"], row["ap50"]) == pytest.approx(compute_devkit_ap(detections, ground_truth, label))


@pytest.mark.parametrize(("xmax", "expected_ap"), [(15, 1), (14.9, 0)])
def test_voc_ap_xml_annotation_adds_one_pixel_once(tmp_path, xmax, expected_ap):
    """Columns 11 to 15 are half of columns 11 to 20. The IoU is 4/9 without the 1, and 6/11 with it added twice."""
    write_file(tmp_path / "a.png", Image.new("RGB", (80, 48)))
    write_file(tmp_path / "a.xml", format_voc_xml([("car", 11, 11, 20, 20)]))
    (record,) = open_dataset(tmp_path).records
    detections = Detections(np.array([[11.0, 11, xmax, 20]]), np.array([0]), np.array([0.9]))
    scores = compute_detection_metrics([detections], [record.boxes], ["car"])
    assert (scores["ap50_voc07"], scores["ap"]) == (expected_ap, 0)


def test_coco_ap_over_100_detections_matches_pycocotools():
    rng = np.random.default_rng(0)
    boxes = np.array([[x, y, x + 20, y + 20] for x in range(0, 450, 30) for y in range(0, 300, 30)], float)
    detections = Detections(boxes + rng.normal(0, 1, boxes.shape), np.zeros(len(boxes), int), rng.random(len(boxes)))

    def make_annotations(corners):
        return [{"image_id": 0, "category_id": 0, "bbox": [x0, y0, x1 - x0, y1 - y0]} for x0, y0, x1, y1 in corners]

    reference = COCO()
    annotations = [row | {"id": index, "area": 1, "iscrowd": 0} for index, row in enumerate(make_annotations(boxes), 1)]
    reference.dataset = {"info": {}, "images": [{"id": 0}], "categories": [{"id": 0}], "annotations": annotations}
    reference.createIndex()
    results = zip(make_annotations(detections.boxes), detections.scores, strict=True)
    evaluation = COCOeval(reference, reference.loadRes([row | {"score": score} for row, score in results]), "bbox")
    evaluation.params.maxDets = [len(boxes)]
    evaluation.evaluate()
    evaluation.accumulate()
    actual = compute_detection_metrics([detections], [[Box(0, *box) for box in boxes.tolist()]], ["car"])["ap"]
    assert actual == pytest.approx(evaluation.eval["precision"][..., 0, 0].mean(), abs=1e-9)

"""Average precision against hand calculations and pycocotools."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.helpers import make_random_boxes
from vcjax.data.records import Box
from vcjax.metrics.detection import Detections, compute_detection_metrics

seeds = st.integers(0, 10_000)


def make_detections(*rows):
    """Build `Detections` from rows of (label, xmin, ymin, xmax, ymax, score)."""
    table = np.array(rows, float).reshape(-1, 6)
    return Detections(table[:, 1:5], table[:, 0].astype(int), table[:, 5])


def make_ground_truth(seed):
    """Return five images with 0 to 4 boxes of the first two classes."""
    return [
        [Box(index % 2, *box) for index, box in enumerate(make_random_boxes(seed + count, count).tolist())]
        for count in range(5)
    ]


def get_mean_aps(metrics):
    return [metrics[name] for name in ("ap50_voc07", "ap50", "ap")]


def compute_coco_ap(detections, ground_truth, side_padding, **coco_params):
    """Return pycocotools' mean AP for three classes, after adding `side_padding` to every width and height."""

    def make_annotation(image_id, label, xmin, ymin, xmax, ymax):
        bbox = [xmin, ymin, xmax - xmin + side_padding, ymax - ymin + side_padding]
        return {"image_id": image_id, "category_id": int(label), "bbox": bbox}

    annotations = [make_annotation(image_id, *box[:5]) for image_id, boxes in enumerate(ground_truth) for box in boxes]
    results = [
        make_annotation(image_id, label, *box) | {"score": score}
        for image_id, image_detections in enumerate(detections)
        for box, label, score in zip(*image_detections, strict=True)
    ]
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(len(ground_truth))],
        "categories": [{"id": index} for index in range(3)],
        "annotations": [row | {"id": index, "area": 1, "iscrowd": 0} for index, row in enumerate(annotations, 1)],
    }
    coco.createIndex()
    evaluation = COCOeval(coco, coco.loadRes(results), "bbox")
    vars(evaluation.params).update(coco_params)
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation.eval["precision"][..., 0, -1].mean()


@given(seeds)
def test_detection_metrics_perfect_detections_score_one(seed):
    ground_truth = make_ground_truth(seed)
    detections = [make_detections(*((*box[:5], 0.9) for box in boxes)) for boxes in ground_truth]
    metrics = compute_detection_metrics(detections, ground_truth, "abc")
    assert get_mean_aps(metrics) == [1, 1, 1]
    assert metrics["per_class"]["c"]["ap50"] is None
    assert metrics["boxes"] == 10


@given(seeds)
def test_detection_metrics_no_detections_score_zero(seed):
    metrics = compute_detection_metrics([make_detections()] * 5, make_ground_truth(seed), "abc")
    assert get_mean_aps(metrics) == [0, 0, 0]


def test_detection_metrics_with_ignored_boxes_match_hand_calculation():
    """Precision is 1 up to a recall of 1/3, and 2/3 up to a recall of 2/3."""
    first, second, missed, difficult, crowd = ((x, 0, x + 10, 10) for x in (0, 20, 40, 60, 80))
    boxes = [Box(0, *first), Box(0, *second), Box(0, *missed), Box(0, *difficult, "difficult"), Box(0, *crowd, "crowd")]
    detections = make_detections(
        (0, *first, 0.9),  # true positive
        (0, *first, 0.8),  # duplicate
        (0, *difficult, 0.7),  # ignored
        (0, 82, 2, 84, 4, 0.6),  # ignored, because it is inside the crowd box
        (0, *second, 0.5),  # true positive
        (1, *missed, 0.4),  # wrong class
    )
    actual = get_mean_aps(compute_detection_metrics([detections], [boxes], "ab"))
    assert actual == pytest.approx([(4 + 3 * 2 / 3) / 11, 1 / 3 + 2 / 9, (34 + 33 * 2 / 3) / 101])


@pytest.mark.parametrize("seed", range(3))
def test_detection_metrics_match_pycocotools(seed):
    rng = np.random.default_rng(seed)
    boxes = np.array([[x, 0, x + 40, 50] for x in range(0, 400, 80)], float)
    ground_truth, detections = [], []
    for image_index in range(30):
        labels = rng.integers(3, size=5)
        image_boxes = [Box(label, *box) for label, box in zip(labels.tolist(), boxes.tolist(), strict=True)]
        ground_truth.append(image_boxes[: image_index % 6])
        indices = rng.integers(5, size=8)
        detections.append(Detections(boxes[indices] + rng.normal(0, 4, (8, 4)), labels[indices], rng.random(8)))

    def compute_voc_ap(recall_interval_count):
        # The VOC devkit counts each side as one pixel longer than COCO does.
        recalls = np.arange(recall_interval_count + 1) / recall_interval_count
        return compute_coco_ap(detections, ground_truth, 1, iouThrs=np.array([0.5]), recThrs=recalls)

    actual = compute_detection_metrics(detections, ground_truth, "abc")

    assert actual["ap"] == pytest.approx(compute_coco_ap(detections, ground_truth, 0), abs=1e-9)
    assert actual["ap50_voc07"] == pytest.approx(compute_voc_ap(10), abs=1e-9)
    assert actual["ap50"] == pytest.approx(compute_voc_ap(5000), abs=1e-3)

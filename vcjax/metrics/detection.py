"""Average precision (AP) of object detections, as defined by Pascal VOC and COCO."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_IOU_THRESHOLD = 0.5
_COCO_AREA_RANGES = {"any": [0, 1e10]}
_COCO_IGNORED_AREA = 1e11  # COCO ignores a non-crowd box only if its area is outside the evaluated range.
_TRUE_POSITIVE, _FALSE_POSITIVE, _IGNORED = 1, 0, -1


class Detections(NamedTuple):
    """The detections in one image.

    Attributes:
        boxes: `[count, 4]`, as `(xmin, ymin, xmax, ymax)`.
        labels: `[count]` class indices.
        scores: `[count]` confidence scores.
    """

    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray


GroundTruth = Sequence[tuple[int, float, float, float, float, str]]
"""The ground-truth boxes of one image, as `(label, xmin, ymin, xmax, ymax, kind)`.

Only boxes of kind `object` count toward recall. A detection that matches a `difficult` box or lies within a `crowd`
box is ignored: it is neither a true nor a false positive.
"""


def compute_detection_metrics(
    detections: Sequence[Detections], ground_truth: Sequence[GroundTruth], classes: Sequence[str]
) -> dict[str, Any]:
    """Compute the per-class and mean average precision. There is no limit on the number of detections.

    Args:
        detections: The detections of each image.
        ground_truth: The ground-truth boxes of each image.
        classes: Class names.

    Returns:
        A JSON-serializable dictionary with these keys:

        - `count` and `boxes`: the numbers of images and of ground-truth objects.
        - `ap50_voc07` (11-point), `ap50` (all-point) and `ap` (COCO): means over the classes that have objects.
        - `classes_without_images`: the names of the classes that have no objects.
        - `per_class`: each class's object `count` and three APs, which are None if it has no objects.
    """
    object_counts = _count_objects(ground_truth)
    coco_aps = _compute_coco_aps(detections, ground_truth, len(classes))
    class_aps = {
        label: {
            "ap50_voc07": _compute_11_point_ap(precision, recall),
            "ap50": _compute_all_point_ap(precision, recall),
            "ap": coco_aps[label],
        }
        for label, (precision, recall) in compute_precision_recall_curves(detections, ground_truth).items()
    }
    ap_names = ("ap50_voc07", "ap50", "ap")
    mean_aps = {name: float(np.mean([aps[name] for aps in class_aps.values()] or [0])) for name in ap_names}
    per_class = {
        name: {"count": object_counts[label], **class_aps.get(label, dict.fromkeys(ap_names))}
        for label, name in enumerate(classes)
    }
    return {
        "count": len(ground_truth),
        "boxes": object_counts.total(),
        **mean_aps,
        "classes_without_images": [name for label, name in enumerate(classes) if not object_counts[label]],
        "per_class": per_class,
    }


def compute_precision_recall_curves(
    detections: Sequence[Detections], ground_truth: Sequence[GroundTruth]
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Compute interpolated precision-recall curves at an IoU threshold of 0.5.

    Args:
        detections: The detections of each image.
        ground_truth: The ground-truth boxes of each image.

    Returns:
        For each label that has objects, `(precision, recall)` with one entry per detection, by descending score.
        Each precision is the maximum over that and all later entries.
    """
    outcomes = np.concatenate([_match_detections(*image) for image in zip(detections, ground_truth, strict=True)])
    labels = np.concatenate([image.labels for image in detections])
    scores = np.concatenate([image.scores for image in detections])
    order = np.argsort(-scores, kind="stable")
    labels, outcomes = labels[order], outcomes[order]
    curves = {}
    for label, object_count in sorted(_count_objects(ground_truth).items()):
        true_positives = (outcomes[(labels == label) & (outcomes != _IGNORED)] == _TRUE_POSITIVE).cumsum()
        precision = true_positives / np.arange(1, len(true_positives) + 1)
        curves[label] = np.maximum.accumulate(precision[::-1])[::-1], true_positives / object_count
    return curves


def count_detection_errors(detections: Detections, ground_truth: GroundTruth, min_score: float) -> tuple[int, int]:
    """Count the errors in one image at an IoU threshold of 0.5.

    Args:
        detections: The image's detections.
        ground_truth: The image's ground-truth boxes.
        min_score: Detections with a lower score are discarded.

    Returns:
        The numbers of false negatives and of false positives.
    """
    is_confident = detections.scores >= min_score
    outcomes = _match_detections(Detections(*(field[is_confident] for field in detections)), ground_truth)
    false_negatives = _count_objects([ground_truth]).total() - int((outcomes == _TRUE_POSITIVE).sum())
    return false_negatives, int((outcomes == _FALSE_POSITIVE).sum())


def _count_objects(ground_truth: Sequence[GroundTruth]) -> collections.Counter[int]:
    return collections.Counter(label for boxes in ground_truth for label, *_, kind in boxes if kind == "object")


def _compute_11_point_ap(precision: np.ndarray, recall: np.ndarray) -> float:
    return float(np.append(precision, 0)[np.searchsorted(recall, np.arange(11) / 10)].mean())


def _compute_all_point_ap(precision: np.ndarray, recall: np.ndarray) -> float:
    return round(float(precision @ np.diff(recall, prepend=0)), 12)


def _convert_to_xywh(boxes: Any) -> np.ndarray:
    """Convert `(xmin, ymin, xmax, ymax)` to COCO's `(x, y, width, height)`."""
    boxes = np.asarray(boxes, float).reshape(-1, 4)
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], axis=1)


def _convert_to_inclusive_xywh(boxes: Any) -> np.ndarray:
    """Convert to `(x, y, width, height)` by the VOC devkit's convention, where a side is `max - min + 1` pixels long.

    The dataset readers keep annotation coordinates unshifted, so only this function adds the 1.
    """
    return _convert_to_xywh(boxes) + np.array([0, 0, 1, 1])


def _match_detections(detections: Detections, ground_truth: GroundTruth) -> np.ndarray:
    """Classify each detection of one image as `_TRUE_POSITIVE`, `_FALSE_POSITIVE` (duplicates too) or `_IGNORED`."""
    from faster_coco_eval.core import mask

    outcomes = np.full(len(detections.boxes), _FALSE_POSITIVE)
    if not len(ground_truth) or not len(outcomes):
        return outcomes
    labels = np.array([label for label, *_ in ground_truth])
    kinds = np.array([kind for *_, kind in ground_truth])
    is_crowd = kinds == "crowd"
    detected_boxes = _convert_to_inclusive_xywh(detections.boxes)
    true_boxes = _convert_to_inclusive_xywh([box[1:5] for box in ground_truth])
    ious = mask.iou(detected_boxes, true_boxes, is_crowd.astype(int).tolist())
    ious = np.where(detections.labels[:, None] == labels, ious, 0)
    outcomes[(ious * is_crowd >= _IOU_THRESHOLD).any(1)] = _IGNORED

    best_matches = (ious * ~is_crowd).argmax(1)
    matched = set()
    for index in np.argsort(-detections.scores, kind="stable"):
        match = best_matches[index]
        if ious[index, match] >= _IOU_THRESHOLD and not is_crowd[match] and match not in matched:
            if kinds[match] == "object":
                outcomes[index] = _TRUE_POSITIVE
                matched.add(match)
            else:
                outcomes[index] = _IGNORED
    return outcomes


def _compute_coco_aps(
    detections: Sequence[Detections], ground_truth: Sequence[GroundTruth], class_count: int
) -> list[float]:
    """Return each class's AP averaged over IoU thresholds from 0.5 to 0.95, without COCO's detection limit."""
    from faster_coco_eval import COCO, COCOeval_faster

    def build_coco_dataset(annotations: list[dict[str, Any]]) -> Any:
        return COCO(
            {
                "images": [{"id": image_id} for image_id in range(len(ground_truth))],
                "categories": [{"id": label} for label in range(class_count)],
                "annotations": [annotation | {"id": number} for number, annotation in enumerate(annotations, 1)],
            }
        )

    true_annotations = [
        {
            "image_id": image_id,
            "category_id": label,
            "bbox": bbox,
            "iscrowd": int(kind == "crowd"),
            "area": _COCO_IGNORED_AREA if kind == "difficult" else 1,
        }
        for image_id, boxes in enumerate(ground_truth)
        for (label, *_, kind), bbox in zip(boxes, _convert_to_xywh([box[1:5] for box in boxes]).tolist(), strict=True)
    ]
    predicted_annotations = [
        {"image_id": image_id, "category_id": label, "bbox": bbox, "score": score, "area": 1, "iscrowd": 0}
        for image_id, (boxes, labels, scores) in enumerate(detections)
        for bbox, label, score in zip(_convert_to_xywh(boxes).tolist(), labels.tolist(), scores.tolist(), strict=True)
    ]
    if not true_annotations or not predicted_annotations:
        return [0.0] * class_count
    evaluation = COCOeval_faster(
        build_coco_dataset(true_annotations),
        build_coco_dataset(predicted_annotations),
        "bbox",
        ranges=_COCO_AREA_RANGES,
        print_function=lambda *_: None,
    )
    evaluation.params.maxDets = [max(len(image.boxes) for image in detections)]
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation.eval["precision"][..., 0, -1].mean((0, 1)).round(12).tolist()

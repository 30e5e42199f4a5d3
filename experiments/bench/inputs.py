"""Synthetic benchmark inputs: random batches, and datasets of generated JPEG files. This module does not load JAX."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from vcjax.data.decode import make_image_batch
from vcjax.preprocessing import Preprocessing

if TYPE_CHECKING:
    from vcjax.tasks.base import Task

NUM_CLASSES = 16
NUM_DETECTION_CLASSES = 4
BOXES_PER_IMAGE = 6
_FRAME_WIDTH, _FRAME_HEIGHT = 640, 480


def make_random_detection_targets(batch_size: int, image_size: float) -> tuple[np.ndarray, np.ndarray]:
    """Generate random ground-truth boxes with a fixed seed.

    Args:
        batch_size: The number of images.
        image_size: The side length of the square images.

    Returns:
        Boxes `[batch_size, BOXES_PER_IMAGE, 4]` as `(x1, y1, x2, y2)`, and labels `[batch_size, BOXES_PER_IMAGE]`.
    """
    rng = np.random.default_rng(0)
    top_left, box_sizes = image_size * rng.uniform(0.05, 0.5, (2, batch_size, BOXES_PER_IMAGE, 2))
    labels = rng.integers(NUM_DETECTION_CLASSES, size=(batch_size, BOXES_PER_IMAGE))
    return np.concatenate([top_left, top_left + box_sizes], -1).astype(np.float32), labels


def make_random_batch(batch_size: int, preprocessing: Preprocessing, task_class: "type[Task] | None") -> dict[str, Any]:
    """Generate a host batch of random pixels with a fixed seed.

    Args:
        batch_size: The number of images.
        preprocessing: Determines the image size.
        task_class: The task to generate targets for, or None for an inference batch.

    Returns:
        A batch with the structure that `Task.collate` returns.
    """
    images = np.random.default_rng(0).integers(0, 256, (batch_size, *preprocessing.decoded_size, 3), np.uint8)
    batch = make_image_batch(images, [preprocessing.size] * batch_size, preprocessing)
    if task_class is None:
        return batch
    if task_class.uses_boxes:
        boxes, labels = make_random_detection_targets(batch_size, preprocessing.size[0])
        return batch | {"boxes": boxes, "labels": labels.astype(np.int32), "input_size": images[..., :0]}
    return batch | {"label": np.arange(batch_size, dtype=np.int32) // 2 % NUM_CLASSES}


def write_synthetic_dataset(root: Path, task_class: "type[Task]", train_count: int, test_count: int) -> Path:
    """Write a dataset of distinct JPEG files, with enough noise to be as large as a camera's files.

    Args:
        root: The directory to create.
        task_class: Selects the format: YOLO with 640 x 640 images for detection, and otherwise one directory per class
            or identity with 640 x 480 images.
        train_count: The number of training images.
        test_count: The number of test images.

    Returns:
        The path to pass to `open_dataset`.
    """
    rng = np.random.default_rng(0)
    width, height = _FRAME_WIDTH, _FRAME_WIDTH if task_class.uses_boxes else _FRAME_HEIGHT
    noise = rng.integers(0, 24, (height, width, 3), np.uint8)
    boxes, box_labels = make_random_detection_targets(train_count + test_count, image_size=1)
    for index in range(train_count + test_count):
        split = "train" if index < train_count else "test"
        label = index // 2 % NUM_CLASSES
        if task_class.uses_boxes:
            directory = root / "images" / split
            _write_yolo_labels(root / "labels" / split / f"{index}.txt", boxes[index], box_labels[index])
        elif task_class.uses_identities:  # the splits must have disjoint identities
            directory = root / split / f"{split}{label}"
        else:
            directory = root / split / str(label)
        coarse_image = Image.fromarray(rng.integers(0, 232, (12, 16, 3), np.uint8))
        pixels = np.asarray(coarse_image.resize((width, height), Image.Resampling.BILINEAR)) + noise
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(directory / f"{index}.jpg", quality=90)

    if not task_class.uses_boxes:
        return root
    class_names = [f"object{label}" for label in range(NUM_DETECTION_CLASSES)]
    (root / "data.yaml").write_text(f"train: images/train\ntest: images/test\nnames: {class_names}\n")
    return root / "data.yaml"


def _write_yolo_labels(path: Path, boxes: np.ndarray, labels: np.ndarray) -> None:
    top_left, bottom_right = boxes[:, :2], boxes[:, 2:]
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, np.column_stack([labels, (top_left + bottom_right) / 2, bottom_right - top_left]), "%g")

"""Tests for the synthetic `demo` datasets."""

import collections

import numpy as np
import pytest

from vcjax.data.sources import synthetic
from vcjax.data.sources.registry import open_dataset

SAMPLE = slice(None, None, 47)  # Covers every class and camera.


@pytest.fixture(scope="module")
def demo_dataset():
    return open_dataset("demo")


def compute_dark_mask(record):
    """Return a `[height, width]` mask of the vehicles' tires and outlines."""
    return np.asarray(record.image_source.open()).max(axis=-1) < 45


def render_sample(dataset):
    return [record.image_source.open().tobytes() for record in dataset.records[SAMPLE]]


def test_demo_identities_have_one_image_per_camera(demo_dataset):
    image_counts = collections.Counter(record.identity for record in demo_dataset.records)
    assert set(image_counts.values()) == {synthetic.CAMERA_COUNT}


def test_generate_dataset_with_same_seed_renders_same_images(demo_dataset):
    assert render_sample(synthetic.generate_dataset()) == render_sample(demo_dataset)


def test_generate_dataset_with_other_seed_renders_other_images(demo_dataset):
    image_pairs = zip(render_sample(synthetic.generate_dataset(1)), render_sample(demo_dataset), strict=True)
    assert all(first != second for first, second in image_pairs)


def test_compute_box_encloses_rendered_vehicle(demo_dataset):
    for record in demo_dataset.records[SAMPLE]:
        box = record.image_source.compute_box()
        rows, columns = np.nonzero(compute_dark_mask(record))
        assert 0 <= box.xmin < columns.min() + 2
        assert columns.max() - 1 < box.xmax <= synthetic.IMAGE_SIZE
        assert 0 <= box.ymin < rows.min() + 2
        assert abs(rows.max() - box.ymax) < 3


def test_scene_boxes_enclose_all_rendered_vehicles(demo_dataset):
    for record in demo_dataset.select_annotations(use_boxes=True).records[:12]:
        mask = compute_dark_mask(record)
        for box in record.boxes:
            rows = slice(max(0, int(box.ymin) - 1), int(box.ymax) + 2)
            columns = slice(max(0, int(box.xmin) - 1), int(box.xmax) + 2)
            assert mask[rows, columns].any()
            mask[rows, columns] = False
        assert not mask.any()

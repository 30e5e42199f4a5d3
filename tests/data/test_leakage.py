"""Splits of datasets that contain duplicates, augmented exports and video frames."""

import numpy as np
import pytest

from tests.fixtures.images import (
    DUPLICATE_TRANSFORMS,
    add_noise,
    compute_signatures,
    crop_fraction,
    make_duplicates,
    make_frames,
    make_photo,
)
from tests.helpers import require_dataset
from vcjax.config.data import DataConfig
from vcjax.data.duplicates import Signatures
from vcjax.data.records import NO_LABEL, Box, Record
from vcjax.data.sources.registry import open_dataset
from vcjax.data.splits import split_records


def split_images(images, labels, splits=None, **config):
    rows = enumerate(zip(labels, splits or [None] * len(labels), strict=True))
    records = [Record(f"frame{index}.jpg", None, label, split) for index, (label, split) in rows]
    return split_records(records, compute_signatures(images), DataConfig(**config))


def split_detection_frames(frames, boxes):
    records = [
        Record(f"frame{index}.jpg", None, 0 if box else NO_LABEL, boxes=(Box(0, *box),) if box else (), size=(100, 120))
        for index, box in enumerate(boxes)
    ]
    return split_records(records, compute_signatures(frames), DataConfig())


def split_names(names, splits=None):
    pairs = zip(names, splits or [None] * len(names), strict=True)
    records = [Record(name, None, 0, split) for name, split in pairs]
    return split_records(records, Signatures.from_digests(names), DataConfig())


def compute_leak_fraction(split, sources):
    """Return the fraction of held-out images whose entry in `sources` is also a training image's."""
    train_sources = {sources[index] for index in split["train"]}
    return np.mean([sources[index] in train_sources for index in split["val"] + split["test"]])


def test_random_split_keeps_edited_copies_together():
    order = np.random.default_rng(0).permutation(120)
    images = [make_photo(index) for index in range(60)]
    images += make_duplicates(images)
    split = split_images([images[index] for index in order], (order % 2).tolist())
    assert compute_leak_fraction(split, order % 60) == 0
    assert [len(indices) for indices in split.values()] == [72, 24, 24]


def test_random_split_of_real_shifted_and_mirrored_copies_leaks_under_one_percent():
    records = open_dataset(require_dataset("tiny-vehicles/tiny-vehicles.tar.gz")).records[::9]
    originals = [record.image_source.open() for record in records]
    images = [
        crop_fraction(image, shift, shift, 0.9 + shift, 0.9 + shift) for shift in (0, 0.03, 0.06) for image in originals
    ]
    images[400:] = map(DUPLICATE_TRANSFORMS["mirrored"], images[400:])
    split = split_images(images, [record.label for record in records] * 3)
    assert compute_leak_fraction(split, np.arange(600) % 200) < 0.01
    assert len(split["test"]) == pytest.approx(120, abs=12)


@pytest.mark.parametrize("shuffled", [False, True])
def test_random_split_keeps_parked_car_in_train(shuffled):
    images = [add_noise(make_photo(0), seed) for seed in range(200)] + [make_photo(seed) for seed in range(1, 101)]
    order = np.random.default_rng(0).permutation(300) if shuffled else np.arange(300)
    split = split_images([images[index] for index in order], ((order >= 200) * order % 2).tolist())
    assert np.count_nonzero(order[split["train"]] < 200) == 200
    assert [len(indices) for indices in split.values()] == pytest.approx([260, 20, 20], abs=2)


@pytest.mark.parametrize("vehicle_size", [20, 1])
def test_random_split_cuts_fixed_camera_into_blocks_with_gaps(vehicle_size):
    split = split_detection_frames(*make_frames(200, vehicle_size=vehicle_size))
    assert split == {"train": list(range(108)), "val": list(range(118, 154)), "test": list(range(164, 200))}


def test_random_split_of_sequence_gives_every_block_boxes():
    frames, boxes = make_frames(100)
    split = split_detection_frames(frames, boxes[:30] + [None] * 70)
    assert all(min(indices) < 30 for indices in split.values())


def test_random_split_cuts_each_class_of_one_camera():
    split = split_images(make_frames(160)[0], [0] * 80 + [1] * 80)
    assert all({index // 80 for index in indices} == {0, 1} for indices in split.values())
    assert max(split["train"]) + 4 < min(index for index in split["val"] if index >= 80)


def test_random_split_keeps_short_clips_whole():
    frames = [frame for clip in range(10) for frame in make_frames(8, background_seed=clip)[0]]
    split = split_images(frames, [0] * 80)
    assert [len({index // 8 for index in indices}) for indices in split.values()] == [6, 2, 2]


def test_random_split_of_one_constant_scene_per_class_has_every_class_in_every_split():
    split = split_images([add_noise(make_photo(seed // 40), seed) for seed in range(80)], [0] * 40 + [1] * 40)
    assert all({index // 40 for index in indices} == {0, 1} for indices in split.values())


def test_random_split_of_repeating_sequence_is_chronological():
    frames, boxes = make_frames(25)
    split = split_detection_frames([add_noise(frame, seed) for seed, frame in enumerate(frames * 2)], boxes * 2)
    assert max(split["train"]) < min(split["val"]) <= max(split["val"]) < min(split["test"])


@pytest.mark.parametrize("transform_name", ["recompressed", "shifted", "zoomed", "mirrored"])
def test_official_split_drops_duplicates_from_earlier_splits(transform_name):
    images = [make_photo(seed) for seed in range(8)]
    images[0], images[1], images[4] = (DUPLICATE_TRANSFORMS[transform_name](images[index]) for index in (5, 6, 7))
    split = split_images(images, [0, 1] * 4, ["train"] * 4 + ["val"] * 2 + ["test"] * 2)
    assert split == {"train": [2, 3], "val": [5], "test": [6, 7]}


def test_official_split_drops_whole_identity_of_training_duplicate():
    images = [DUPLICATE_TRANSFORMS["mirrored"](make_photo(5)), *map(make_photo, range(1, 6))]
    records = [
        Record(str(index), None, 0, "train" if index < 4 else "test", identity=str(index // 2)) for index in range(6)
    ]
    assert split_records(records, compute_signatures(images), DataConfig(), by_identity=True)["train"] == [2, 3]


def test_official_split_of_fixed_camera_keeps_distinct_frames():
    splits = ["train", "train", "test"] * 10
    assert [len(indices) for indices in split_images(make_frames(30)[0], [0] * 30, splits).values()] == [20, 0, 10]


def test_random_split_keeps_roboflow_augmentations_together():
    split = split_names([f"car/{index % 20}_jpg.rf.{index:032x}.jpg" for index in range(60)])
    assert [len({index % 20 for index in indices}) for indices in split.values()] == [12, 4, 4]


def test_official_split_drops_roboflow_augmentations_of_held_out_images():
    names = ["train/a_jpg.rf.01.jpg", "train/b_jpg.rf.02.jpg", "train/a_jpg.rf.03.jpg", "valid/a_jpg.rf.04.jpg"]
    assert split_names(names, ["train"] * 3 + ["val"]) == {"train": [1], "val": [3], "test": []}


def test_random_split_ignores_generic_roboflow_name():
    split = split_names([f"image_jpg.rf.{index:032x}.jpg" for index in range(100)])
    assert [len(indices) for indices in split.values()] == [60, 20, 20]

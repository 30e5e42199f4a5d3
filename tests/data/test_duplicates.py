"""Detection of exact duplicates, near duplicates and scenes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.fixtures.box_files import make_annotated_image
from tests.fixtures.images import DUPLICATE_TRANSFORMS, compute_signatures, make_duplicates, make_frames, make_photo
from tests.helpers import require_dataset
from vcjax.data.duplicates import Signatures
from vcjax.data.registration import Window, compare_thumbnails, compute_thumbnail
from vcjax.data.sources.registry import open_dataset


@given(st.integers(0, 10**6), st.sampled_from(sorted(DUPLICATE_TRANSFORMS)))
def test_near_duplicates_edited_copy_is_the_only_set(seed, transform_name):
    images = [make_photo([seed, index]) for index in range(30)]
    signatures = compute_signatures([*images, DUPLICATE_TRANSFORMS[transform_name](images[7]), images[7], images[9]])
    assert signatures.find_near_duplicates() == [[7, 30, 31]]
    assert signatures.find_exact_duplicates() == [[7, 31], [9, 32]]


@pytest.mark.parametrize("transform_name", DUPLICATE_TRANSFORMS)
def test_has_duplicate_in_matches_in_both_directions(transform_name):
    originals = compute_signatures([make_photo(index) for index in range(6)])
    edited = compute_signatures([make_photo(10), DUPLICATE_TRANSFORMS[transform_name](make_photo(4))])
    assert edited.has_duplicate_in(originals).tolist() == [False, True]
    assert np.flatnonzero(originals.has_duplicate_in(edited)).tolist() == [4]


def test_compare_thumbnails_faint_texture_on_gradient_matches_itself():
    pixels = np.linspace(80, 160, 96)[:, None] + np.random.default_rng(0).normal(0, 3, (96, 96))
    thumbnail = compute_thumbnail(Image.fromarray(pixels.astype(np.uint8)).convert("RGB"))
    comparison = compare_thumbnails(thumbnail, thumbnail, Window(), mirrored=False, min_correlation=0)
    assert comparison.correlation > 0.98
    assert comparison.peak_error < 0.01


def test_near_duplicates_exclude_small_object_of_other_color():
    images = [make_photo(0), make_photo(0)]
    for image, color in zip(images, [(170, 90, 90), (70, 130, 140)], strict=True):  # of equal luma
        image.paste(color, (50, 40, 66, 52))
    assert compute_signatures(images).find_near_duplicates() == []


def test_near_duplicates_exclude_equal_shapes_on_different_backgrounds():
    assert compute_signatures([make_annotated_image(seed)[0] for seed in range(200)]).find_near_duplicates() == []


def test_has_duplicate_in_without_thumbnails_matches_digests():
    queries = compute_signatures([make_photo(0), make_photo(1)])
    assert queries.has_duplicate_in(Signatures.from_digests(queries.digests[1:])).tolist() == [False, True]
    assert not queries.has_duplicate_in(Signatures.from_digests([])).any()


def test_near_duplicates_exclude_blank_images_and_other_colors():
    blanks = [Image.new("RGB", (9, 9), (level,) * 3) for level in range(5)]
    luma, blue, red = make_photo(0).convert("YCbCr").split()
    recolored = Image.merge("YCbCr", (luma, red, blue)).convert("RGB")
    assert compute_signatures([*blanks, make_photo(0), recolored]).find_near_duplicates() == []


def test_fixed_camera_frames_are_one_scene_without_duplicates():
    signatures = compute_signatures([*make_frames(40)[0], make_photo(1)])
    assert signatures.find_near_duplicates() == []
    assert np.bincount(signatures.label_scenes(range(41))).tolist() == [40, 1]


def test_near_duplicates_of_real_vehicles_at_one_site_have_high_precision_and_recall():
    dataset = open_dataset(require_dataset("tiny-vehicles/tiny-vehicles.tar.gz"))
    images = [record.image_source.open() for record in dataset.records]
    edited = make_duplicates(images[::6])
    sets = compute_signatures(images + edited).find_near_duplicates()
    expected_pairs = [{6 * index, 1800 + index} for index in range(300)]
    detected_count = sum(any(pair.issubset(members) for members in sets) for pair in expected_pairs)
    assert detected_count >= 0.98 * len(expected_pairs)
    # The truck and the minibus are each one vehicle in two frames. The cars have at least the same model and color.
    originals = ([dataset.records[index].name for index in members if index < 1800] for members in sets)
    assert {tuple(names) for names in originals if len(names) > 1} <= {
        ("car/car219.jpg", "car/car267.jpg"),
        ("juggernaut/juggernaut397.jpg", "juggernaut/juggernaut417.jpg"),
        ("minibus/minibus67.jpg", "minibus/minibus69.jpg"),
    }

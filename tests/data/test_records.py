"""The kind of labels that a `Dataset` has."""

import pytest

from tests.fixtures.box_files import write_detection_dataset
from tests.helpers import write_classification_dataset, write_veri
from vcjax.data.sources.registry import open_dataset


@pytest.mark.parametrize(
    ("write_dataset", "has_boxes", "has_identities"),
    [
        pytest.param(lambda root: write_classification_dataset(root, 1), False, False, id="classes"),
        pytest.param(lambda root: write_detection_dataset(root, "voc", 2, 2), True, False, id="boxes"),
        pytest.param(write_veri, False, True, id="identities"),
    ],
)
def test_dataset_label_properties_match_layout(tmp_path, write_dataset, has_boxes, has_identities):
    dataset = open_dataset(write_dataset(tmp_path))
    assert (dataset.has_boxes, dataset.has_identities) == (has_boxes, has_identities)

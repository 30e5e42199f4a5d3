"""Dataset subsets that several experiments use."""

import functools

from experiments.tables.specs import SubsetSpec

make_tiny_vehicles_subset = functools.partial(
    SubsetSpec,
    title="Traffic-camera vehicles",
    layout="folders",
    train_image_count=1080,
    name="tiny-vehicles",
    description="6 classes with 300 images each, split 6:2:2.",
)

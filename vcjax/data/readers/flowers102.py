"""Reader for Oxford Flowers-102: `imagelabels.mat`, `setid.mat`, and `jpg/` or `102flowers.tgz`."""

from pathlib import Path

import numpy as np

from vcjax.data.decode import ImageFile
from vcjax.data.readers.annotations import open_matlab_file, report_missing_images
from vcjax.data.readers.archives import extract_archive
from vcjax.data.records import Dataset, Record

_CLASSES = tuple(str(class_id) for class_id in range(1, 103))  # The release has class ids but no class names.
_SPLITS_BY_VARIABLE = {"trnid": "train", "valid": "val", "tstid": "test"}


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` contains `imagelabels.mat`."""
    return (directory / "imagelabels.mat").is_file()


def read_dataset(directory: Path) -> Dataset:
    """Read Flowers-102 with its official splits, extracting the images if necessary.

    Args:
        directory: The directory with the `.mat` files.

    Returns:
        The dataset. Its class names are the ids "1" to "102".

    Raises:
        VcjaxError: If a `.mat` file is missing or corrupt, or none of the images exists.
    """
    image_directory = directory / "jpg"
    if not image_directory.is_dir() and (directory / "102flowers.tgz").is_file():
        image_directory = extract_archive(directory / "102flowers.tgz") / "jpg"
    with open_matlab_file(directory / "setid.mat") as variables:
        splits = {
            int(image_id): split
            for variable, split in _SPLITS_BY_VARIABLE.items()
            for image_id in np.atleast_1d(variables[variable])
        }
    with open_matlab_file(directory / "imagelabels.mat") as variables:
        class_ids = np.atleast_1d(variables["labels"])
        labels = {image_id: _CLASSES.index(str(int(class_ids[image_id - 1]))) for image_id in sorted(splits)}
    records = []
    for image_id, label in labels.items():
        path = image_directory / f"image_{image_id:05d}.jpg"
        if path.exists():
            records.append(Record(f"jpg/{path.name}", ImageFile(path), label, splits[image_id]))
    report_missing_images(len(records), len(labels), directory, "jpg/image_00001.jpg")
    return Dataset("flowers102", records, _CLASSES)

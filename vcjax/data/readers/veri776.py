"""Reader for VeRi-776: `image_train`, `image_query` and `image_test`, with identity and camera in the file names."""

import re
from pathlib import Path

from vcjax.data.decode import ImageFile
from vcjax.data.listing import list_images
from vcjax.data.readers.annotations import build_identity_dataset
from vcjax.data.records import GALLERY, QUERY, Dataset, Record
from vcjax.errors import VcjaxError

# Maps each directory name to its split and evaluation sets.
_SUBSETS = {"image_train": ("train", ()), "image_query": ("test", (QUERY,)), "image_test": ("test", (GALLERY,))}
_FILE_NAME_PATTERN = re.compile(r"(\d+)_(c\d+)")


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` has one of VeRi-776's image directories, with a file named as in VeRi-776."""
    return any(_FILE_NAME_PATTERN.match(path.name) for subset in _SUBSETS for path in (directory / subset).glob("*"))


def read_dataset(directory: Path) -> Dataset:
    """Read VeRi-776 as a re-identification dataset.

    Args:
        directory: The parent of the image directories, any of which may be missing.

    Returns:
        The dataset. `image_query` and `image_test` are the query set and the gallery of the test split.

    Raises:
        VcjaxError: If an image's name does not start with an identity and a camera, or there are no images.
    """
    records = []
    for subset, (split, evaluation_sets) in _SUBSETS.items():
        if not (directory / subset).is_dir():
            continue
        for path in list_images(directory / subset):
            match = _FILE_NAME_PATTERN.match(path.name)
            if not match:
                raise VcjaxError(f"{path} is not named as IDENTITY_cCAMERA_*, such as 0001_c001_00016450_0.jpg.")
            identity, camera = match.groups()
            records.append(
                Record(
                    f"{subset}/{path.name}",
                    ImageFile(path),
                    label=0,
                    split=split,
                    identity=identity,
                    camera=camera,
                    evaluation_sets=evaluation_sets,
                )
            )
    return build_identity_dataset("veri776", records, directory)

"""Reader for VehicleID: images in `image/`, and lists of `<image> <vehicle>` rows in `train_test_split/`."""

import re
from collections.abc import Iterator
from pathlib import Path

from vcjax.data.decode import ImageFile
from vcjax.data.listing import list_images
from vcjax.data.readers.annotations import build_identity_dataset, read_file_prefix, report_missing_images
from vcjax.data.readers.text import read_lines
from vcjax.data.records import Dataset, Record
from vcjax.errors import VcjaxError

_LIST_FILES = {"train": "train_list.txt", **{size: f"test_list_{size}.txt" for size in ("800", "1600", "2400")}}


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` contains one of VehicleID's list files."""
    # VERI-Wild also has a train_list.txt, whose rows are `<vehicle>/<image>`.
    return any(not re.match(rb"\s*\d+/\d+", read_file_prefix(path)) for path in _find_list_files(directory).values())


def read_dataset(directory: Path) -> Dataset:
    """Read VehicleID as a re-identification dataset.

    Args:
        directory: The directory with `image` and `train_test_split`.

    Returns:
        The dataset. The `evaluation_sets` of a test image are its test lists: "800", "1600" or "2400".

    Raises:
        VcjaxError: If a row is malformed or conflicts with another, or none of the listed images exists.
    """
    annotations = _read_annotations(directory)
    image_directory = directory / "image"
    paths_by_stem = {path.stem: path for path in list_images(image_directory)} if image_directory.is_dir() else {}
    records = []
    for stem in sorted(annotations.keys() & paths_by_stem.keys()):
        identity, list_names = annotations[stem]
        split, evaluation_sets = ("train", ()) if "train" in list_names else ("test", tuple(list_names))
        path = paths_by_stem[stem]
        records.append(Record(path.name, ImageFile(path), 0, split, identity=identity, evaluation_sets=evaluation_sets))
    example_stem = next(iter(annotations), "0000001")
    report_missing_images(len(records), len(annotations), image_directory, f"{example_stem}.jpg")
    return build_identity_dataset("vehicleid", records, directory)


def _find_list_files(directory: Path) -> dict[str, Path]:
    paths = {list_name: directory / "train_test_split" / file_name for list_name, file_name in _LIST_FILES.items()}
    return {list_name: path for list_name, path in paths.items() if path.is_file()}


def _read_annotations(directory: Path) -> dict[str, tuple[str, list[str]]]:
    """Map each image stem to its identity and the names of the lists that contain it."""
    annotations: dict[str, tuple[str, list[str]]] = {}
    for list_name, path in _find_list_files(directory).items():
        for line_number, stem, identity in _read_list_rows(path):
            previous_identity, list_names = annotations.setdefault(stem, (identity, []))
            if previous_identity != identity or (list_name != "train" and "train" in list_names):
                raise VcjaxError(
                    f"{path}, line {line_number}: {stem} is already vehicle {previous_identity} "
                    f"of {_LIST_FILES[list_names[0]]}."
                )
            if list_name not in list_names:
                list_names.append(list_name)
    return annotations


def _read_list_rows(path: Path) -> Iterator[tuple[int, str, str]]:
    """Yield the line number, the image stem and the identity of each non-blank line."""
    for line_number, line in enumerate(read_lines(path), 1):
        fields = line.split()
        if len(fields) == 2:
            yield line_number, fields[0].removesuffix(".jpg"), fields[1]
        elif fields:
            raise VcjaxError(
                f"{path}, line {line_number}: expected an image and a vehicle, as in '0000001 7'; got {line[:80]!r}."
            )

"""Reader for both releases of Stanford Cars, which number their image files differently.

The split release has `cars_train`, `cars_test` and a devkit. The pooled release has `car_ims` and `cars_annos.mat`.
"""

from pathlib import Path
from typing import NamedTuple

from vcjax.console import get_logger
from vcjax.data.decode import ImageFile
from vcjax.data.readers.annotations import open_matlab_file, report_missing_images, to_struct_list
from vcjax.data.readers.archives import extract_archive
from vcjax.data.records import Dataset, Record
from vcjax.errors import VcjaxError

logger = get_logger(__name__)

_POOLED_LABEL_FILE = "cars_annos.mat"
_CLASS_NAME_FILE = "cars_meta.mat"
_SPLIT_LABEL_FILES = {"train": "cars_train_annos.mat", "test": "cars_test_annos_withlabels.mat"}


class _AnnotatedImage(NamedTuple):
    name: str
    path: Path
    label: int
    split: str


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` contains an annotation file of either release."""
    file_names = (_POOLED_LABEL_FILE, _CLASS_NAME_FILE, *_SPLIT_LABEL_FILES.values())
    return any(_find_annotation_file(directory, name).is_file() for name in file_names)


def read_dataset(directory: Path) -> Dataset:
    """Read Stanford Cars with its official splits, extracting any `.tgz` archives.

    Args:
        directory: The root of either release.

    Returns:
        The dataset. Images are not cropped to their bounding boxes.

    Raises:
        VcjaxError: If files are missing or corrupt, or the images and the annotations are from different releases.
    """
    has_split_images = any(_find_image_directory(directory, f"cars_{split}").is_dir() for split in _SPLIT_LABEL_FILES)
    if has_split_images and _find_annotation_file(directory, _CLASS_NAME_FILE).is_file():
        classes, images = _read_split_release(directory)
    elif has_split_images and not _find_image_directory(directory, "car_ims").is_dir():
        raise VcjaxError(
            f"{directory} has cars_train or cars_test but no devkit/{_CLASS_NAME_FILE}. Those directories require the "
            f"devkit; {_POOLED_LABEL_FILE} numbers the images differently, and applies only to car_ims."
        )
    elif _find_annotation_file(directory, _POOLED_LABEL_FILE).is_file():
        classes, images = _read_pooled_release(directory)
    else:
        raise VcjaxError(f"{directory} must contain cars_train and cars_test, or car_ims and {_POOLED_LABEL_FILE}.")
    records = [Record(name, ImageFile(path), label, split) for name, path, label, split in images if path.exists()]
    report_missing_images(len(records), len(images), directory, images[0].name)
    return Dataset("stanford_cars", records, classes)


def _read_split_release(directory: Path) -> tuple[list[str], list[_AnnotatedImage]]:
    """Return the class names and the annotated images of `cars_train` and `cars_test`."""
    with open_matlab_file(_find_annotation_file(directory, _CLASS_NAME_FILE)) as variables:
        classes = [str(name) for name in variables["class_names"]]
    images: list[_AnnotatedImage] = []
    for split, file_name in _SPLIT_LABEL_FILES.items():
        image_directory = _find_image_directory(directory, f"cars_{split}")
        label_file = _find_annotation_file(directory, file_name)
        if not image_directory.is_dir():
            continue
        if split == "test" and not label_file.is_file() and images:
            logger.warning(f"Skipped cars_test, because its label file {file_name} is missing from {directory}.")
            continue
        with open_matlab_file(label_file) as variables:
            for row in to_struct_list(variables["annotations"]):
                name = Path(row["fname"]).name
                label = _parse_label(row, classes)
                images.append(_AnnotatedImage(f"cars_{split}/{name}", image_directory / name, label, split))
    return classes, images


def _read_pooled_release(directory: Path) -> tuple[list[str], list[_AnnotatedImage]]:
    """Return the class names and the annotated images of `car_ims`."""
    image_directory = _find_image_directory(directory, "car_ims")
    images = []
    with open_matlab_file(_find_annotation_file(directory, _POOLED_LABEL_FILE)) as variables:
        classes = [str(name) for name in variables["class_names"]]
        for row in to_struct_list(variables["annotations"]):
            name = Path(row["relative_im_path"]).name
            split = "test" if row["test"] else "train"
            images.append(_AnnotatedImage(f"car_ims/{name}", image_directory / name, _parse_label(row, classes), split))
    return classes, images


def _parse_label(row: dict, classes: list[str]) -> int:
    """Convert the 1-based class id of `row` to a label. Raises `ValueError` if it is out of range."""
    return range(1, len(classes) + 1).index(int(row["class"]))


def _find_annotation_file(directory: Path, name: str) -> Path:
    """Search `directory`, the devkit and the devkit's archive for `name`. Defaults to `directory / name`."""
    search_directories = [directory, directory / "devkit", directory / "car_devkit" / "devkit"]
    if (directory / "car_devkit.tgz").is_file():
        search_directories.append(extract_archive(directory / "car_devkit.tgz") / "devkit")
    return next((parent / name for parent in search_directories if (parent / name).is_file()), directory / name)


def _find_image_directory(directory: Path, name: str) -> Path:
    """Return `name`, `name/name` as some extraction tools create it, or the extracted content of `name.tgz`."""
    if not (directory / name).is_dir() and (directory / f"{name}.tgz").is_file():
        directory = extract_archive(directory / f"{name}.tgz")
    nested_directory = directory / name / name
    return nested_directory if nested_directory.is_dir() else directory / name

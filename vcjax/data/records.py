"""The types that every dataset reader returns."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from PIL import Image

SPLITS = ("train", "val", "test")
QUERY, GALLERY = "query", "gallery"
NO_LABEL = -1
BOX_COLUMNS = ("xmin", "ymin", "xmax", "ymax")
BoxKind = Literal["object", "difficult", "crowd"]
_SPLIT_ALIASES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def get_canonical_split(name: str) -> str | None:
    """Map the name of a directory or a TFDS split to one of `SPLITS`.

    Args:
        name: A name such as `train` or `Validation`, in any case.

    Returns:
        The member of `SPLITS`, or None if `name` does not denote a split.
    """
    name = _SPLIT_ALIASES.get(name.lower(), name.lower())
    return name if name in SPLITS else None


def parse_split_and_evaluation_sets(name: str) -> tuple[str | None, tuple[str, ...]]:
    """Parse a split name, treating `query` and `gallery` as the two evaluation sets of the test split.

    Args:
        name: A name that `get_canonical_split` accepts, or `query` or `gallery`, in any case.

    Returns:
        The values for `Record.split` and `Record.evaluation_sets`.
    """
    if name.lower() in (QUERY, GALLERY):
        return "test", (name.lower(),)
    return get_canonical_split(name), ()


class ImageSource(Protocol):
    """An image that has not been decoded yet."""

    def open(self) -> Image.Image:
        """Decode the image as RGB, with its EXIF orientation applied."""

    def get_cache_key(self) -> str:
        """Return a string that is cheap to compute and changes whenever the pixels may have changed."""


class Box(NamedTuple):
    """A ground-truth bounding box, in pixels from the top left corner of the image after EXIF orientation.

    Attributes:
        label: The class index.
        xmin: The left coordinate.
        ymin: The top coordinate.
        xmax: The right coordinate.
        ymax: The bottom coordinate.
        kind: An `object` is used in training and evaluation, a `difficult` box only in training, and a `crowd` in
            neither.
    """

    label: int
    xmin: float
    ymin: float
    xmax: float
    ymax: float
    kind: BoxKind = "object"


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    """One example. A reader sets the fields that its format provides.

    Attributes:
        name: An identifier that is unique in the dataset and independent of the dataset's location.
        image_source: The undecoded image.
        label: An index into `Dataset.classes`, or `NO_LABEL` for an image with no objects.
        split: One of `SPLITS`, if the dataset has official splits.
        group: A key such as a frame or track id. Records with equal keys stay in one split.
        identity: The vehicle's id, for re-identification.
        camera: The id of the camera that took the image.
        boxes: The ground-truth bounding boxes.
        evaluation_sets: The test lists that contain the record: `QUERY`, `GALLERY`, or VehicleID's lists, which are
            named by their sizes.
        size: The (height, width), after EXIF orientation, that the coordinates of `boxes` refer to.
        split_groups: Keys that act like `group`, but only in a random split, such as a manifest's `group` column.
        used_in_pretraining: Whether the initial weights were trained on this image, which excludes it from evaluation.
    """

    name: str
    image_source: ImageSource
    label: int
    split: str | None = None
    group: str | None = None
    identity: str | None = None
    camera: str | None = None
    boxes: tuple[Box, ...] = ()
    evaluation_sets: tuple[str, ...] = ()
    size: tuple[int, int] | None = None
    split_groups: tuple[str, ...] = ()
    used_in_pretraining: bool = False

    @property
    def labels(self) -> set[int]:
        """The class indices of the image and of its boxes."""
        return {self.label, *(box.label for box in self.boxes)} - {NO_LABEL}


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Records and their class names.

    Attributes:
        layout: The reader's name, such as `cifar10` or `folders`.
        records: The examples, in an order that is the same on every machine.
        classes: The class names, indexed by label.
        native_size: The side length of every image, for a dataset of small squares that is best cached unresized.
        source: The argument with which `open_dataset` opens this dataset again.
        task: The id of the only task that the labels suit, if the layout determines one. Test it through `has_boxes`
            and `has_identities`.
        warnings: A description of each problem that the reader repaired or skipped, mapped to the affected files.
        alternate_reader: For files with both boxes and class directories, a function that reads the other annotations.
    """

    layout: str
    records: Sequence[Record]
    classes: Sequence[str]
    native_size: int | None = None
    source: str = ""
    task: str | None = None
    warnings: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    alternate_reader: Callable[[], "Dataset"] | None = dataclasses.field(default=None, compare=False)

    @property
    def has_boxes(self) -> bool:
        """Whether the labels are bounding boxes."""
        return self.task == "detect"

    @property
    def has_identities(self) -> bool:
        """Whether the labels are vehicle identities."""
        return self.task == "reid"

    def select_annotations(self, use_boxes: bool) -> "Dataset":
        """Select bounding boxes or image-level labels, for files that have both.

        Args:
            use_boxes: Whether to select the bounding boxes.

        Returns:
            The dataset with the requested annotations, or this dataset if its files offer no alternative.
        """
        if self.alternate_reader is None or use_boxes == self.has_boxes:
            return self
        return dataclasses.replace(self.alternate_reader(), source=self.source)

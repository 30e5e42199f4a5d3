"""TensorFlow Datasets (TFDS) builders for the datasets in the catalog. Importing this module registers them."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from PIL import ExifTags, Image

from vcjax.data import catalog
from vcjax.data.decode import ImageFile, decode_image
from vcjax.data.readers.layouts import read_path
from vcjax.data.records import Record

PREFIX = "vcjax_"
"""The prefix that turns a catalog name into a builder name."""


class ReaderBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Base class of the builders, which convert the records of a vcjax reader to TFDS examples.

    The builder `vcjax_NAME` reads `manual_dir/NAME` if that exists, and otherwise downloads the dataset. A dataset
    with no official splits has only `train`.

    Args:
        file_format: The format of the prepared files. Unlike TFRecord, the default does not require TensorFlow.
        **kwargs: Passed to `tfds.core.GeneratorBasedBuilder`.

    Attributes:
        TEXT_FEATURES: The string features that an example has in addition to `image` and `label`.
    """

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "For the builder vcjax_NAME, put the dataset's files in manual_dir/NAME."
    TEXT_FEATURES: tuple[str, ...] = ("name", "group")

    def __init__(self, *, file_format: str | None = "array_record", **kwargs: Any) -> None:
        super().__init__(file_format=file_format, **kwargs)

    def _info(self) -> tfds.core.DatasetInfo:
        entry = catalog.CATALOG[self.name.removeprefix(PREFIX)]
        features = {
            "image": tfds.features.Image(shape=(None, None, 3)),
            "label": tfds.features.ClassLabel(),
            **{name: tfds.features.Text() for name in self.TEXT_FEATURES},
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=entry.attribution,
            homepage=entry.homepage,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator[Any]]:
        name = self.name.removeprefix(PREFIX)
        dataset = read_path(_find_manual_download(dl_manager, name) or catalog.download_dataset(name))
        self.info.features["label"].names = list(dataset.classes)
        records_by_split: dict[str, list[Record]] = {}
        for record in dataset.records:
            split = "validation" if record.split == "val" else record.split or "train"
            records_by_split.setdefault(split, []).append(record)
        return {split: self._generate_examples(records) for split, records in records_by_split.items()}

    def _generate_examples(self, records: Sequence[Record]) -> Iterator[tuple[str, dict[str, Any]]]:
        for record in records:
            texts = {
                "name": record.name,
                "group": record.group,
                "camera": record.camera,
                "lists": " ".join(record.evaluation_sets),
            }
            text_features = {name: texts[name] or "" for name in self.TEXT_FEATURES}
            yield record.name, {"image": _encode_image(record), "label": record.label, **text_features}


def _find_manual_download(download_manager: tfds.download.DownloadManager, name: str) -> Path | None:
    """Return `manual_dir/name` if it exists."""
    try:
        path = Path(download_manager.manual_dir) / name
    except AssertionError:  # TFDS raises this if `manual_dir` is missing or empty.
        return None
    return path if path.exists() else None


def _encode_image(record: Record) -> io.BytesIO:
    """Return the record's original JPEG if it needs no conversion, and otherwise a PNG of the decoded image.

    TFDS is given an encoded file because it requires TensorFlow to encode an array.
    """
    source = record.image_source
    image = decode_image(record.name, source)
    if isinstance(source, ImageFile) and source.box is None:
        with Image.open(source.path) as original:
            has_default_orientation = original.getexif().get(ExifTags.Base.Orientation, 1) == 1
            if original.format == "JPEG" and original.mode == "RGB" and has_default_orientation:
                return io.BytesIO(source.path.read_bytes())
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    buffer.seek(0)
    return buffer


class VcjaxBitVehicle(ReaderBuilder):
    """BIT-Vehicle, with one cropped image per vehicle. `group` is the name of the frame."""


class VcjaxCaltech101(ReaderBuilder):
    """Caltech-101 without its background class."""


class VcjaxCifar10(ReaderBuilder):
    """CIFAR-10 with its official splits."""


class VcjaxFlowers102(ReaderBuilder):
    """Flowers-102 with its official splits."""


class VcjaxMioTcd(ReaderBuilder):
    """The labeled crops of the MIO-TCD classification dataset."""


class VcjaxStanfordCars(ReaderBuilder):
    """Stanford Cars, uncropped, with its official splits."""


class VcjaxVehicleid(ReaderBuilder):
    """VehicleID. `label` is the identity, and `lists` has the names of the test lists that contain the image."""

    TEXT_FEATURES = ("name", "group", "camera", "lists")


class VcjaxVeri776(ReaderBuilder):
    """VeRi-776. `label` is the identity, and `lists` is `query` or `gallery` in the test split."""

    TEXT_FEATURES = VcjaxVehicleid.TEXT_FEATURES

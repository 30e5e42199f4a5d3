"""Loading of any TensorFlow Datasets (TFDS) dataset that has an image feature and a class label."""

import contextlib
import dataclasses
import io
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from PIL import Image

from vcjax.console import get_logger
from vcjax.data.decode import get_file_cache_key, open_image
from vcjax.data.records import Dataset, Record, get_canonical_split
from vcjax.data.tfds_builders import PREFIX, ReaderBuilder
from vcjax.errors import VcjaxError

logger = get_logger(__name__)


@dataclasses.dataclass(frozen=True, slots=True)
class _TfdsImage:
    """An `ImageSource` for the encoded image of example `index` in a TFDS data source."""

    data_source: Sequence[dict[str, Any]]
    index: int
    image_key: str
    split_cache_key: str

    def open(self) -> Image.Image:
        return open_image(io.BytesIO(self.data_source[self.index][self.image_key]))

    def get_cache_key(self) -> str:
        return f"{self.split_cache_key}:{self.index}"


def read_dataset(name: str) -> Dataset:
    """Read a TFDS dataset, first downloading and preparing it as ArrayRecord files if necessary.

    Args:
        name: The TFDS name, without the `tfds:` prefix.

    Returns:
        The labeled examples of the train, validation and test splits, sorted by name.

    Raises:
        VcjaxError: If the dataset is unknown, cannot be prepared without TensorFlow, lacks a unique image or label
            feature, or has no labeled examples.
    """
    builder = _prepare_builder(name)
    info = builder.info
    image_key = _find_feature_key(name, info, tfds.features.Image)
    label_key = _find_feature_key(name, info, tfds.features.ClassLabel)
    is_vcjax_builder = isinstance(builder, ReaderBuilder)
    text_keys = builder.TEXT_FEATURES if is_vcjax_builder else ()
    records: list[Record] = []
    for split in sorted(info.splits):
        if get_canonical_split(split):
            records += _read_split(builder, split, image_key, label_key, text_keys)
        else:
            logger.warning(f"Skipped the split {split!r} of tfds:{name}, which is not train, validation or test.")
    if not records:
        raise VcjaxError(f"tfds:{name} has no labeled images in a train, validation or test split.")
    records.sort(key=lambda record: record.name)

    layout = builder.name.removeprefix(PREFIX) if is_vcjax_builder else "tfds"
    height, width, _ = info.features[image_key].shape
    native_size = height if height == width else None
    if layout == "cifar10":  # `ReaderBuilder` declares no image size.
        native_size = 32
    task = "reid" if "lists" in text_keys else None
    return Dataset(layout, records, info.features[label_key].names, native_size, task=task)


def _read_split(builder: Any, split: str, image_key: str, label_key: str, text_keys: Sequence[str]) -> Iterator[Record]:
    """Yield a record for each labeled example of `split`, without decoding its image."""
    data_source = builder.as_data_source(split, decoders={image_key: tfds.decode.SkipDecoding()})
    cache_key = f"{get_file_cache_key(Path(builder.data_dir, 'dataset_info.json'))}:{split}"
    for index in range(len(data_source)):
        example = data_source[index]
        if example[label_key] < 0:  # TFDS marks withheld labels with -1.
            continue
        texts = {key: _decode_text(example[key]) for key in text_keys}
        yield Record(
            texts.get("name") or f"{split}#{index}",
            _TfdsImage(data_source, index, image_key, cache_key),
            int(example[label_key]),
            get_canonical_split(split),
            group=texts.get("group") or None,
            camera=texts.get("camera") or None,
            evaluation_sets=tuple(texts.get("lists", "").split()),
        )


def _decode_text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _prepare_builder(name: str) -> Any:
    """Return the builder for `name`, with its files prepared in a random-access format."""
    try:
        builder = tfds.builder(name)
        if name == "cifar10" and not builder.is_prepared():
            builder = tfds.builder(f"{PREFIX}cifar10")  # The same images. The TFDS builder requires TensorFlow.
        if not builder.is_prepared():
            _find_feature_key(name, builder.info, tfds.features.Image)  # Fail before downloading.
            with contextlib.redirect_stdout(sys.stderr):
                config = tfds.download.DownloadConfig(try_download_gcs=False)
                builder.download_and_prepare(download_config=config, file_format="array_record")
    except VcjaxError:
        raise
    except tfds.core.registered.DatasetNotFoundError:
        raise VcjaxError(f"TFDS has no dataset named {name!r}.") from None
    except Exception as error:  # Builders are third-party code, and may require TensorFlow or a manual download.
        raise VcjaxError(f"TFDS cannot prepare {name}: {str(error).strip()}") from error
    file_formats = {builder.info.file_format, *builder.info.alternative_file_formats}
    if not file_formats & tfds.core.FileFormat.with_random_access():
        raise VcjaxError(
            f"{builder.data_dir} contains TFRecord files, which require TensorFlow. "
            "Set TFDS_DATA_DIR to another directory to prepare the dataset again as ArrayRecord files."
        )
    return builder


def _find_feature_key(name: str, info: Any, feature_type: type) -> str:
    """Return the key of the supervised feature of `feature_type`, or else of the only feature of that type."""
    keys = [key for key, feature in info.features.items() if isinstance(feature, feature_type)]
    keys = [key for key in keys if key in (info.supervised_keys or ())] or keys
    if len(keys) != 1:
        raise VcjaxError(f"tfds:{name} must have exactly one {feature_type.__name__} feature; got {len(keys)}.")
    return keys[0]

"""Reader for the binary release of CIFAR-10."""

import dataclasses
from pathlib import Path

import numpy as np
from PIL import Image

from vcjax.data.decode import get_file_cache_key
from vcjax.data.records import Dataset, Record
from vcjax.errors import VcjaxError

_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_IMAGE_SIZE = 32
_RECORD_BYTES = 1 + 3 * _IMAGE_SIZE**2  # One label byte, then the red, green and blue planes.


@dataclasses.dataclass(frozen=True, slots=True)
class _BatchImage:
    """An `ImageSource` for record `index` of the batch file at `path`."""

    path: Path
    index: int
    file_cache_key: str

    def open(self) -> Image.Image:
        with self.path.open("rb") as file:
            file.seek(self.index * _RECORD_BYTES + 1)
            planes = np.frombuffer(file.read(_RECORD_BYTES - 1), np.uint8).reshape(3, _IMAGE_SIZE, _IMAGE_SIZE)
        return Image.fromarray(planes.transpose(1, 2, 0))

    def get_cache_key(self) -> str:
        return f"{self.file_cache_key}:{self.index}"


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` contains CIFAR-10 batch files, either binary or pickled."""
    return bool(_list_batch_files(directory)) or (directory / "data_batch_1").is_file()


def read_dataset(directory: Path) -> Dataset:
    """Read CIFAR-10 with its official train and test splits.

    Args:
        directory: The directory with `data_batch_*.bin` and `test_batch.bin`.

    Returns:
        The dataset.

    Raises:
        VcjaxError: If `directory` contains the pickled release, or a batch file is corrupt.
    """
    batch_files = _list_batch_files(directory)
    if not batch_files:
        raise VcjaxError(
            f"{directory} contains the pickled release of CIFAR-10, which is not supported. "
            "Pass the binary release, or the name cifar10."
        )
    records = []
    for path in batch_files:
        split = "test" if path.stem == "test_batch" else "train"
        cache_key = get_file_cache_key(path)
        for index, label in enumerate(_read_labels(path)):
            records.append(Record(f"{path.name}#{index}", _BatchImage(path, index, cache_key), label, split))
    return Dataset("cifar10", records, _CLASSES, native_size=_IMAGE_SIZE)


def _list_batch_files(directory: Path) -> list[Path]:
    return sorted([*directory.glob("data_batch_*.bin"), *directory.glob("test_batch.bin")])


def _read_labels(path: Path) -> list[int]:
    size = path.stat().st_size
    if size == 0 or size % _RECORD_BYTES:
        raise VcjaxError(
            f"{path} is corrupt: its size, {size} bytes, is not a positive multiple of the CIFAR-10 record size, "
            f"{_RECORD_BYTES} bytes."
        )
    labels = np.memmap(path, np.uint8, "r")[::_RECORD_BYTES].tolist()
    if max(labels) >= len(_CLASSES):
        raise VcjaxError(f"{path} is not CIFAR-10: labels must be less than {len(_CLASSES)}; got {max(labels)}.")
    return labels

"""The PyTorch input pipeline: a `DataLoader` with one worker per core. This module does not load JAX."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision import io, tv_tensors
from torchvision.transforms import v2

from vcjax.config.data import AugmentConfig
from vcjax.data.decode import ImageFile
from vcjax.data.records import Record
from vcjax.errors import VcjaxError
from vcjax.preprocessing import Preprocessing

ImageLookupFn = Callable[[np.ndarray], np.ndarray]
"""Maps record indices to decoded uint8 images `[count, height, width, 3]`."""


def _build_transforms(preprocessing: Preprocessing, augment: AugmentConfig | None) -> list[Any]:
    """Return the torchvision equivalents of the transforms that vcjax applies on the device, after resizing."""
    size = preprocessing.size
    if augment is None:
        return [v2.CenterCrop(size)]
    mean_color = [255 * value for value in preprocessing.mean]
    optional_transforms = [
        (augment.pad, v2.RandomCrop(size, round(augment.pad * size[0]))),
        (augment.flip, v2.RandomHorizontalFlip(augment.flip)),
        (augment.rotation, v2.RandomRotation(augment.rotation)),
        (augment.grayscale, v2.RandomGrayscale(augment.grayscale)),
        (augment.posterize, v2.RandomPosterize(4, augment.posterize)),
        (augment.brightness, v2.ColorJitter(augment.brightness)),
        (augment.erase, v2.RandomErasing(augment.erase, (0.02, 0.4), value=mean_color)),
    ]
    crop = v2.RandomCrop(size) if augment.random_crop else v2.CenterCrop(size)
    return [crop, *(transform for strength, transform in optional_transforms if strength)]


def _get_box_scale(image: torch.Tensor) -> torch.Tensor:
    """Return `(width, height, width, height)` of a `[channels, height, width]` image."""
    _, height, width = image.shape
    return torch.tensor((width, height, width, height))


class _RecordDataset:
    """A map-style dataset that decodes and resizes uint8 tensors, which is faster than using Pillow.

    Detection images are stretched to the input size instead of being letterboxed.
    """

    def __init__(
        self,
        records: Sequence[Record],
        preprocessing: Preprocessing,
        augment: AugmentConfig | None,
        read_images: ImageLookupFn | None,
    ) -> None:
        self._records = records
        self._has_boxes = preprocessing.letterbox
        self._read_images = read_images
        resize = v2.Resize(preprocessing.resized_size, v2.InterpolationMode(preprocessing.interpolation))
        self._transform = v2.Compose([resize, *_build_transforms(preprocessing, augment)])

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        record: Any = self._records[index]
        if self._read_images:
            (pixels,) = self._read_images(np.array([index]))
            return self._transform(torch.tensor(pixels).permute(2, 0, 1)), record.label

        image = io.decode_image(str(record.image_source.path), "RGB", apply_exif_orientation=True)
        if record.image_source.box:
            left, top, right, bottom = record.image_source.box
            image = image[:, max(top, 0) : bottom, max(left, 0) : right]
        if not self._has_boxes:
            return self._transform(image), record.label

        annotations = torch.tensor([box[:5] for box in record.boxes]).reshape(-1, 5).float()  # label, x1, y1, x2, y2
        boxes = tv_tensors.BoundingBoxes(annotations[:, 1:], format="XYXY", canvas_size=image.shape[1:])
        resized_image, boxes = self._transform(image, boxes)
        target = {
            "boxes": boxes.as_subclass(torch.Tensor),
            "labels": 1 + annotations[:, 0].long(),  # torchvision reserves 0 for the background
            "scale": _get_box_scale(image) / _get_box_scale(resized_image),
        }
        return resized_image, target


def _collate_examples(examples: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    """Stack the images and class labels. Detection targets stay a list of dictionaries."""
    images = torch.utils.data.default_collate([image for image, _ in examples])
    targets = [target for _, target in examples]
    return images, targets if isinstance(targets[0], dict) else torch.tensor(targets)


class TorchLoader:
    """Loads batches with persistent workers. Images are transferred as uint8, and normalized on the device."""

    def __init__(
        self,
        records: Sequence[Record],
        preprocessing: Preprocessing,
        augment: AugmentConfig | None,
        device: str,
        read_images: ImageLookupFn | None = None,
    ) -> None:
        """Create the loader.

        Args:
            records: The examples.
            preprocessing: The input size, interpolation and normalization.
            augment: The training augmentation, or None for a center crop.
            device: The PyTorch device of the batches.
            read_images: Supplies decoded images, which are then read without worker processes. If None, the workers
                decode the image files.

        Raises:
            VcjaxError: If `read_images` is None and a record is not stored as an image file.
        """
        if not read_images:
            for record in records:
                if not isinstance(record.image_source, ImageFile):
                    raise VcjaxError(f"The PyTorch loader requires one file per image; {record.name} is not a file.")
        # A forked worker retains a copy of the heap, which after an earlier training run can be half of the memory.
        worker_count = len(os.sched_getaffinity(0)) if len(records) > 1 and not read_images else 0
        self._record_count = len(records)
        self._device = device
        self._mean = 255 * torch.tensor(preprocessing.mean, device=device)[:, None, None]
        self._std = 255 * torch.tensor(preprocessing.std, device=device)[:, None, None]
        self._batch_indices: list[list[int]] = []  # the batch sampler, which `iterate_batches` refills in place
        self._loader = DataLoader(
            _RecordDataset(records, preprocessing, augment, read_images),
            batch_sampler=self._batch_indices,
            num_workers=worker_count,
            collate_fn=_collate_examples,
            pin_memory=device == "cuda",
            persistent_workers=worker_count > 0,
        )

    def iterate_batches(self, batch_indices: list[list[int]]) -> Iterator[tuple[Any, Any]]:
        """Yield normalized channels-last images and their targets, for each list of record indices."""
        self._batch_indices[:] = batch_indices
        with warnings.catch_warnings():
            # JAX warns about every fork, but the workers never call JAX.
            warnings.filterwarnings("ignore", r"os\.fork\(\) was called")
            batches = iter(self._loader)
        for batch in batches:
            images, targets = torch.utils._pytree.tree_map(lambda x: x.to(self._device, non_blocking=True), batch)
            yield (images.contiguous(memory_format=torch.channels_last) - self._mean) / self._std, targets

    def iterate_sequential_batches(self, batch_size: int) -> Iterator[tuple[Any, Any]]:
        """Yield all records in order, as `iterate_batches` does. The last batch may be smaller than `batch_size`."""
        indices = list(range(self._record_count))
        return self.iterate_batches([indices[start : start + batch_size] for start in indices[::batch_size]])

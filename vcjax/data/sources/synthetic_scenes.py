"""A synthetic detection dataset: scenes with several of the vehicles from `synthetic`, and their bounding boxes."""

import dataclasses
from pathlib import Path

import numpy as np
from PIL import Image

from vcjax.data.decode import get_file_cache_key
from vcjax.data.records import NO_LABEL, Box, Dataset, Record
from vcjax.data.sources import synthetic

SCENE_COUNT = 400
HEIGHT, WIDTH = 96, 128

_VEHICLE_PROBABILITY = 0.6  # Per quadrant.
_LAYOUT_STREAM, _RENDER_STREAM = 0, 1
_MODULE_CACHE_KEY = get_file_cache_key(Path(__file__)) + synthetic.MODULE_CACHE_KEY


@dataclasses.dataclass(frozen=True, slots=True)
class _Scene:
    """An `ImageSource` for a scene with at most one vehicle per quadrant, seeded by `index`."""

    index: int

    def sample_vehicles(self) -> list[tuple[synthetic.VehicleView, Box]]:
        rng = np.random.default_rng([self.index, _LAYOUT_STREAM])
        counts = [len(synthetic.CLASSES), synthetic.VEHICLES_PER_CLASS, synthetic.CAMERA_COUNT]
        quadrant_size = np.array([WIDTH, HEIGHT]) / 2
        vehicles = []
        for row, column in np.ndindex(2, 2):
            label, vehicle_index, camera_index = rng.integers(counts).tolist()
            view = synthetic.VehicleView(0, label, vehicle_index, camera_index)
            box = view.compute_box()
            size = np.array([box.xmax - box.xmin, box.ymax - box.ymin]) * rng.uniform(0.5, 0.78)
            top_left = quadrant_size * (column, row) + rng.random(2) * (quadrant_size - size)
            if rng.random() < _VEHICLE_PROBABILITY:
                coordinates = np.round([*top_left, *(top_left + size)], 2).tolist()
                vehicles.append((view, Box(label, *coordinates)))
        return vehicles

    def open(self) -> Image.Image:
        rng = np.random.default_rng([self.index, _RENDER_STREAM])
        return synthetic.render_scene((WIDTH, HEIGHT), self.sample_vehicles(), rng)

    def get_cache_key(self) -> str:
        return f"{_MODULE_CACHE_KEY}:{self!r}"


def generate_dataset() -> Dataset:
    """Generate the detection dataset. Images are rendered when they are opened.

    Returns:
        `SCENE_COUNT` scenes, each with zero to four boxes.
    """
    records = []
    for index in range(SCENE_COUNT):
        scene = _Scene(index)
        boxes = tuple(box for _, box in scene.sample_vehicles())
        records.append(Record(f"scene_{index:03d}", scene, NO_LABEL, boxes=boxes, size=(HEIGHT, WIDTH)))
    return Dataset("demo", records, synthetic.CLASSES, source="demo", task="detect")

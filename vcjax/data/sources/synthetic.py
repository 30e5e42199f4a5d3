"""A seeded, procedurally rendered vehicle dataset with classes, identities and cameras. It needs no download."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from vcjax.data.decode import get_file_cache_key
from vcjax.data.records import Box, Dataset, Record

IMAGE_SIZE = 96
VEHICLES_PER_CLASS = 50
CAMERA_COUNT = 4
MODULE_CACHE_KEY = get_file_cache_key(Path(__file__))
"""Part of every image's cache key, so that editing this file invalidates the cached images."""

_SUPERSAMPLING_FACTOR = 3
# Ids of the independent random streams of one vehicle.
_POSE_STREAM, _PROPORTION_STREAM, _SCENE_STREAM, _COLOR_STREAM = 1, 2, 3, 4


@dataclasses.dataclass(frozen=True)
class _VehicleShape:
    """The side view of a right-facing vehicle. Coordinates are normalized to its bounding box, with y pointing down.

    Attributes:
        length: The box's width as a fraction of the image's width.
        aspect_ratio: The box's height divided by its width.
        outline: The (x, y) vertices of the body.
        windows: The (xmin, ymin, xmax, ymax) of each window.
        axles: The x coordinate of each wheel.
        wheel_radius: The radius as a fraction of the box's height.
    """

    length: float
    aspect_ratio: float
    outline: tuple[tuple[float, float], ...]
    windows: tuple[tuple[float, float, float, float], ...]
    axles: tuple[float, ...]
    wheel_radius: float


_SHAPES = {
    "bus": _VehicleShape(
        length=0.78,
        aspect_ratio=0.42,
        outline=((0, 0), (0.98, 0), (1, 0.4), (1, 0.85), (0, 0.85)),
        windows=tuple((0.04 + 0.16 * index, 0.12, 0.16 + 0.16 * index, 0.42) for index in range(6)),
        axles=(0.2, 0.8),
        wheel_radius=0.16,
    ),
    "car": _VehicleShape(
        length=0.62,
        aspect_ratio=0.38,
        outline=((0, 0.45), (0.15, 0.4), (0.3, 0), (0.62, 0), (0.76, 0.38), (1, 0.5), (1, 0.8), (0, 0.8)),
        windows=((0.3, 0.1, 0.45, 0.38), (0.49, 0.1, 0.64, 0.38)),
        axles=(0.2, 0.8),
        wheel_radius=0.22,
    ),
    "motorcycle": _VehicleShape(
        length=0.42,
        aspect_ratio=0.9,
        outline=((0.05, 0.5), (0.35, 0.5), (0.4, 0.15), (0.55, 0.15), (0.85, 0.42), (0.7, 0.75), (0.3, 0.75)),
        windows=((0.42, 0, 0.6, 0.16),),
        axles=(0.2, 0.8),
        wheel_radius=0.22,
    ),
    "pickup": _VehicleShape(
        length=0.7,
        aspect_ratio=0.42,
        outline=((0, 0.42), (0.48, 0.42), (0.48, 0), (0.72, 0), (0.8, 0.38), (1, 0.44), (1, 0.78), (0, 0.78)),
        windows=((0.53, 0.09, 0.71, 0.36),),
        axles=(0.2, 0.82),
        wheel_radius=0.23,
    ),
    "truck": _VehicleShape(
        length=0.78,
        aspect_ratio=0.58,
        outline=(
            (0, 0),
            (0.7, 0),
            (0.7, 0.68),
            (0.75, 0.68),
            (0.75, 0.3),
            (0.95, 0.3),
            (1, 0.55),
            (1, 0.82),
            (0, 0.82),
        ),
        windows=((0.82, 0.36, 0.95, 0.54),),
        axles=(0.12, 0.31, 0.86),
        wheel_radius=0.14,
    ),
    "van": _VehicleShape(
        length=0.6,
        aspect_ratio=0.56,
        outline=((0, 0), (0.74, 0), (0.9, 0.42), (1, 0.52), (1, 0.84), (0, 0.84)),
        windows=((0.58, 0.1, 0.76, 0.4),),
        axles=(0.2, 0.8),
        wheel_radius=0.17,
    ),
}
CLASSES = tuple(_SHAPES)


@dataclasses.dataclass(frozen=True, slots=True)
class VehicleView:
    """An `ImageSource` for one vehicle as seen by one camera.

    Colors and proportions depend only on the vehicle. Position, scale and lighting also depend on the camera.

    Attributes:
        seed: The dataset's seed.
        label: An index into `CLASSES`.
        vehicle_index: The index of the vehicle within its class.
        camera_index: The index of the camera. Odd indices mirror the vehicle horizontally.
    """

    seed: int
    label: int
    vehicle_index: int
    camera_index: int

    def compute_box(self) -> Box:
        """Return the vehicle's bounding box in the image that `open` renders."""
        shape = _SHAPES[CLASSES[self.label]]
        pose_rng = self._create_rng(_POSE_STREAM, self.camera_index)
        width = IMAGE_SIZE * shape.length * pose_rng.uniform(0.88, 1.08)
        height = width * shape.aspect_ratio * self._create_rng(_PROPORTION_STREAM).uniform(0.92, 1.08)
        left = (IMAGE_SIZE - width) / 2 + pose_rng.uniform(-0.06, 0.06) * IMAGE_SIZE
        bottom = IMAGE_SIZE * pose_rng.uniform(0.7, 0.84)
        return Box(self.label, left, bottom - height, left + width, bottom)

    def open(self) -> Image.Image:
        """Render the vehicle in a square RGB image of side `IMAGE_SIZE`."""
        rng = self._create_rng(_SCENE_STREAM, self.camera_index)
        return render_scene((IMAGE_SIZE, IMAGE_SIZE), [(self, self.compute_box())], rng)

    def draw(self, canvas: ImageDraw.ImageDraw, box: Box) -> None:
        """Draw the vehicle.

        Args:
            canvas: The drawing context of the supersampled image.
            box: The vehicle's bounding box, in pixels of the final image.
        """
        shape = _SHAPES[CLASSES[self.label]]
        body_color, stripe_color = map(tuple, self._create_rng(_COLOR_STREAM).integers(20, 256, (2, 3)).tolist())
        left, top, right, bottom = (value * _SUPERSAMPLING_FACTOR for value in (box.xmin, box.ymin, box.xmax, box.ymax))
        is_mirrored = self.camera_index % 2 == 1

        def to_pixels(x: float, y: float) -> tuple[float, float]:
            return left + (1 - x if is_mirrored else x) * (right - left), top + y * (bottom - top)

        def to_polygon(x0: float, y0: float, x1: float, y1: float) -> list[tuple[float, float]]:
            return [to_pixels(x0, y0), to_pixels(x1, y0), to_pixels(x1, y1), to_pixels(x0, y1)]

        canvas.polygon([to_pixels(x, y) for x, y in shape.outline], fill=body_color, outline=(30, 30, 30), width=3)
        canvas.polygon(to_polygon(0.3, 0.56, 0.68, 0.64), fill=stripe_color)
        for window in shape.windows:
            canvas.polygon(to_polygon(*window), fill=(35, 50, 70))
        radius = shape.wheel_radius * (bottom - top)
        for axle in shape.axles:
            center = to_pixels(axle, 1 - shape.wheel_radius)
            canvas.circle(center, radius, fill=(20, 20, 20))
            canvas.circle(center, radius * 0.4, fill=(200, 200, 200))

    def get_cache_key(self) -> str:
        """Return a key that changes with the fields and with this module's source file."""
        return f"{MODULE_CACHE_KEY}:{self!r}"

    def _create_rng(self, *stream_ids: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.label, self.vehicle_index, *stream_ids])


def render_scene(
    size: tuple[int, int], vehicles: Sequence[tuple[VehicleView, Box]], rng: np.random.Generator
) -> Image.Image:
    """Render vehicles in front of a sky and a road.

    Args:
        size: The image's (width, height).
        vehicles: Each vehicle with its bounding box.
        rng: The source of the background colors, the horizon, the brightness and the pixel noise.

    Returns:
        The RGB image.
    """
    width, height = size
    canvas_width, canvas_height = width * _SUPERSAMPLING_FACTOR, height * _SUPERSAMPLING_FACTOR
    sky_color = tuple(rng.integers((150, 180, 200), (200, 220, 250)).tolist())
    horizon = canvas_height * rng.uniform(0.55, 0.66)
    road_color = (int(rng.integers(100, 150)),) * 3
    image = Image.new("RGB", (canvas_width, canvas_height), sky_color)
    canvas = ImageDraw.Draw(image)
    canvas.rectangle((0, horizon, canvas_width, canvas_height), fill=road_color)
    for view, box in vehicles:
        view.draw(canvas, box)
    brightness = rng.uniform(0.8, 1.1)
    noise = rng.normal(0, 4, (height, width, 3))
    pixels = np.asarray(image.reduce(_SUPERSAMPLING_FACTOR)) * brightness + noise
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def generate_dataset(seed: int = 0) -> Dataset:
    """Generate the single-vehicle dataset. Images are rendered when they are opened.

    Args:
        seed: Determines every image.

    Returns:
        `CAMERA_COUNT` views of `VEHICLES_PER_CLASS` vehicles per class. A record's `group` is its identity.
    """
    records = []
    for label, vehicle_index, camera_index in np.ndindex(len(CLASSES), VEHICLES_PER_CLASS, CAMERA_COUNT):
        view = VehicleView(seed, label, vehicle_index, camera_index)
        identity, camera = f"{CLASSES[label]}_{vehicle_index:02d}", f"c{camera_index}"
        records.append(Record(f"{identity}_{camera}", view, label, group=identity, identity=identity, camera=camera))
    return Dataset("demo", records, CLASSES, source="demo")

"""Synthetic datasets, small configs and numerical utilities for all tests."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.io
from PIL import Image

import vcjax
from vcjax.models.variables import get_variable_shapes

ROOT = Path(__file__).parent.parent
CLASSES = ("blue", "green", "red")
STANFORD_CARS_CLASSES = ["AM General Hummer SUV 2000", "Audi S5 Coupe 2012", "Ram C/V Cargo Van Minivan 2012"]
MIO_TCD_CLASSES = [
    "articulated_truck",
    "background",
    "bicycle",
    "bus",
    "car",
    "motorcycle",
    "non-motorized_vehicle",
    "pedestrian",
    "pickup_truck",
    "single_unit_truck",
    "work_van",
]

SMALL_CONFIG_OVERRIDES = {
    "pretrained": False,
    "image_size": 32,
    "batch_size": 8,
    "epochs": 4,
    "optimizer.learning_rate": 0.01,
    "runtime.log_steps": 1,
    "runtime.checkpoint_seconds": 0,
    "runtime.figure_images": 0,
    "model_args.depths": [1],
    "model_args.width": 8,
    "model_args.dropout": 0.1,
}
SMALL_INDVIT_ARGS = {"width": 32, "depth": 4, "heads": 2, "cnn_widths": (16, 16, 16)}


def make_small_config(**changes):
    """Return the config of a tiny ResNet classifier, with `changes` as overrides."""
    return vcjax.recipe("resnet18").override(SMALL_CONFIG_OVERRIDES | changes)


def make_small_reid_config(**changes):
    """Return the config of a tiny re-identification model, with `changes` as overrides."""
    overrides = {
        "image_size": 16,
        "model_args.depths": [1, 1],
        "model_args.width": 2,
        "model_args.attention_stages": [2],
    }
    return vcjax.recipe("reid_multiscale").override(SMALL_CONFIG_OVERRIDES | overrides | changes)


def format_config_flags(settings):
    """Convert a dict of config overrides to `--config.KEY=VALUE` arguments."""
    return [f"--config.{key}={value}" for key, value in settings.items()]


def make_image(seed, color=0, size=(40, 36)):
    """Return a noise image of `size` (width, height), in which the channel `CLASSES[color]` is brighter."""
    pixels = np.random.default_rng(seed).integers(0, 120, (size[1], size[0], 3), np.uint8)
    pixels[..., 2 - color] += 130
    return Image.fromarray(pixels)


def write_classification_dataset(root, count, seed=0, classes=CLASSES):
    """Write `count` PNG images to `root/NAME` for each name in `classes`, and return `root`."""
    for name in classes:
        label = CLASSES.index(name) if name in CLASSES else 0
        (root / name).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            make_image([seed, index, *name.encode()], label).save(root / name / f"{index:02d}.png")
    return root


def write_stanford_cars(root, pooled=False):
    """Write six training and three test images in the layout of Stanford Cars, and return `root`.

    With `pooled`, use the release that has all images in `car_ims` and one annotation file.
    """
    rows = {"cars_train": [], "cars_test": [], "car_ims": []}
    for index in range(9):
        directory = "car_ims" if pooled else "cars_test" if index >= 6 else "cars_train"
        name = f"{len(rows[directory]) + 1:0{5 + pooled}d}.jpg"
        (root / directory).mkdir(parents=True, exist_ok=True)
        make_image(index, index % 3).save(root / directory / name)
        rows[directory].append((f"car_ims/{name}" if pooled else name, np.uint8(index % 3 + 1), np.uint8(index >= 6)))
    fields = [(name, "O") for name in ("relative_im_path" if pooled else "fname", "class", "test")]
    tables = {directory: {"annotations": np.array(entries, fields)} for directory, entries in rows.items()}
    names = {"class_names": np.array(STANFORD_CARS_CLASSES, "O")}
    if pooled:
        scipy.io.savemat(root / "cars_annos.mat", tables["car_ims"] | names)
    else:
        (root / "devkit").mkdir()
        scipy.io.savemat(root / "devkit" / "cars_meta.mat", names)
        scipy.io.savemat(root / "devkit" / "cars_train_annos.mat", tables["cars_train"])
        scipy.io.savemat(root / "cars_test_annos_withlabels.mat", tables["cars_test"])
    return root


def make_vehicle_image(identity, view):
    """Return a 32x32 image of four quadrants whose colors depend on `identity`, with noise that depends on `view`."""
    quadrants = np.random.default_rng(identity).integers(0, 200, (2, 2, 3)).repeat(16, 0).repeat(16, 1)
    noise = np.random.default_rng([identity, view]).integers(0, 56, (32, 32, 3))
    return Image.fromarray((quadrants + noise).astype(np.uint8))


def write_veri(root):
    """Write a dataset in the layout of VeRi-776, and return `root`.

    Identities 1 to 6 are in the train split and 7 to 10 in the test split, each with two images from each of two
    cameras. As in VeRi-776, every query is also in the gallery. Identity 11 has a query but only one camera.
    """
    for directory in ("image_train", "image_query", "image_test"):
        (root / directory).mkdir(parents=True)
    for identity, view in itertools.product(range(1, 12), range(4)):
        name = f"{identity:04d}_c00{1 if identity == 11 else 1 + view // 2}_{view:08d}_0.jpg"
        directories = ["image_train" if identity <= 6 else "image_test"]
        if identity > 6 and view == 0:
            directories.append("image_query")
        for directory in directories:
            make_vehicle_image(identity, view).save(root / directory / name)
    return root


def write_vehicleid(root):
    """Write a dataset in the layout of VehicleID, and return `root`.

    Each identity has three images. The test lists overlap, and have 3, 4 and 5 identities.
    """
    (root / "image").mkdir(parents=True)
    (root / "train_test_split").mkdir()
    lists = {"train_list": range(6), "test_list_800": (6, 7, 8), "test_list_1600": range(7, 11)}
    for name, identities in (lists | {"test_list_2400": range(6, 11)}).items():
        views = list(itertools.product(identities, range(3)))
        lines = [f"{10 * identity + view:07d} {identity}\r\n" for identity, view in views]
        (root / "train_test_split" / f"{name}.txt").write_text("".join(lines), newline="")
        for identity, view in views:
            make_vehicle_image(identity, view).save(root / "image" / f"{10 * identity + view:07d}.jpg")
    make_vehicle_image(99, 0).save(root / "image" / "9999999.jpg")  # VehicleID has many unlisted images
    return root


def require_dataset(relative):
    """Return the path of a real dataset under `../shared/data`, or skip the test if it is absent."""
    path = ROOT.parent / "shared" / "data" / relative
    if not path.exists():
        pytest.skip(f"the real data ({relative}) is absent")
    return path


def import_nnx():
    """Return `flax.nnx`, or skip the test if the installed JAX cannot import it."""
    try:
        from flax import nnx
    except (ImportError, AttributeError) as error:
        pytest.skip(f"flax.nnx does not load on this JAX: {error}")
    return nnx


def start_cli(*args, devices=1, module="vcjax", cwd=ROOT):
    """Start `python -m module *args` with `devices` CPU devices and piped output, and return the process."""
    env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", module, *map(str, args)]
    return subprocess.Popen(command, env=env, cwd=cwd, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def wait_for_exit(process, status=0):
    """Wait for `process`, assert that its exit code is `status`, and return its stdout and stderr."""
    try:
        stdout, stderr = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == status, stderr
    return stdout, stderr


def read_logged_metric(run, kind, name):
    """Return the values of `name` in the entries of type `kind` in `run/metrics.jsonl`."""
    entries = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return [entry[name] for entry in entries if entry["kind"] == kind]


def drop_timing_fields(scores):
    """Return `scores` without the `time` key, which differs between runs."""
    return {key: value for key, value in scores.items() if key != "time"}


def make_random_variables(model, seed=0):
    """Return `randomize_variables` for the shapes of `model`, without compiling its `init`."""
    return randomize_variables(get_variable_shapes(model), seed)


def randomize_variables(shapes, seed=0):
    """Fill a tree of `shapes` with random values. The usual zeros and ones could hide a bug in a branch."""
    rng = np.random.default_rng(seed)

    def sample_leaf(path, leaf):
        if path[-1].key in ("scale", "var"):
            return rng.uniform(0.5, 1.5, leaf.shape).astype(np.float32)
        std = np.prod(leaf.shape[:-1]) ** -0.5 if path[-1].key == "kernel" else 0.1
        return rng.normal(0, std, leaf.shape).astype(np.float32)

    return jax.tree.map_with_path(sample_leaf, shapes)


def sample_normal(*shape, seed=0):
    """Return float32 samples from the standard normal distribution."""
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def compute_value_and_gradients(function, *args):
    """Return `function(*args)` and its VJP for each argument, with a cotangent that every float dtype holds exactly."""

    def compute_vjp(*args):
        value, vjp_function = jax.vjp(function, *args)
        cotangent = np.round(16 * sample_normal(*value.shape, seed=9)) / 16
        return value, *vjp_function(jax.numpy.asarray(cotangent, value.dtype))

    return jax.jit(compute_vjp)(*args)


def compute_relative_error(actual, expected):
    """Return the maximum absolute difference, divided by the maximum absolute value of `expected`."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return np.abs(actual - expected).max() / max(np.abs(expected).max(), 1e-30)


def make_random_boxes(seed, count, image_size=100):
    """Return float32 `[count, 4]` boxes, as (xmin, ymin, xmax, ymax), in a square of side `image_size`."""
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 0.6 * image_size, (count, 2))
    sizes = rng.uniform(0.03 * image_size, 0.4 * image_size, (count, 2))
    return np.hstack([corners, corners + sizes]).astype(np.float32)

"""Resolution of the DATA argument to a dataset."""

import dataclasses
import os

from vcjax.data import catalog
from vcjax.data.readers.layouts import read_path
from vcjax.data.records import Dataset
from vcjax.data.sources import synthetic, synthetic_scenes
from vcjax.errors import VcjaxError
from vcjax.files import PathLike, expand_home


def open_dataset(data: PathLike) -> Dataset:
    """Open a dataset by path or by name, downloading it if necessary.

    Args:
        data: A directory, an archive, a manifest, a YOLO YAML file, a COCO JSON file, `tfds:NAME`, a name in
            `catalog.CATALOG`, or `demo`. An existing path takes precedence over a catalog name and `demo`.

    Returns:
        The dataset. Its `source` reopens it from any working directory.

    Raises:
        VcjaxError: If `data` is none of these, or cannot be downloaded or read.
    """
    source = os.fspath(data)
    path = expand_home(source)
    if source.startswith("tfds:"):
        from vcjax.data.sources import tfds  # Slow to import.

        dataset = tfds.read_dataset(source.removeprefix("tfds:"))
    elif source and path.exists():
        source = str(path.resolve())
        dataset = read_path(path.resolve())
    elif source == "demo":
        dataset = generate_demo_dataset()
    elif source in catalog.CATALOG:
        dataset = read_path(catalog.download_dataset(source))
    else:
        names = ", ".join(["demo", *catalog.CATALOG, "tfds:NAME"])
        raise VcjaxError(f"There is no file or directory {source!r}, and it is not a dataset name ({names}).")
    return dataclasses.replace(dataset, source=source)


def generate_demo_dataset() -> Dataset:
    """Generate the `demo` dataset.

    Returns:
        Images of single vehicles. `alternate_reader` generates scenes with bounding boxes, for detection.
    """
    return dataclasses.replace(synthetic.generate_dataset(), alternate_reader=synthetic_scenes.generate_dataset)

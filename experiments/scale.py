"""Measure CLI start-up time, and how the time and peak memory of check, caching and predict scale with dataset size."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

_BUILD_CACHE_SCRIPT = """
import sys
from vcjax.data.dataset import DecodedDataset
from vcjax.data.sources.registry import open_dataset
from vcjax.preprocessing import Preprocessing
DecodedDataset.load(open_dataset(sys.argv[1]).records, Preprocessing((56, 56)), 20)
"""
_VCJAX = ("-m", "vcjax")
_SMALL_RUN_OPTIONS = (
    "--model=resnet18",
    "--image-size=32",
    "--epochs=1",
    "--config.pretrained=false",
    "--config.model_args.depths=[1]",
    "--config.model_args.width=8",
    "--config.runtime.figure_images=0",
)


def write_images(directory: Path, count: int) -> None:
    """Write `count` smooth 64 x 64 JPEGs in ten class directories. Every 100th is a near-duplicate of the previous."""
    for index in range(count):
        is_duplicate = index % 100 == 99
        seed = index - 1 if is_duplicate else index
        pixels = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)
        path = directory / str(index % 10) / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((64, 64)).save(path, quality=60 if is_duplicate else 90)


def measure_command(*arguments: object) -> dict[str, float]:
    """Run the Python interpreter in a subprocess.

    Args:
        *arguments: The interpreter's arguments, which are converted with `str`.

    Returns:
        The wall time (`seconds`) and the peak resident set size (`peak_mb`).

    Raises:
        SystemExit: If the subprocess fails.
    """
    command = [sys.executable, *map(str, arguments)]
    start_time = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        raise SystemExit(f"{command} exited with status {os.waitstatus_to_exitcode(wait_status)}.")
    return {"seconds": round(time.perf_counter() - start_time, 2), "peak_mb": round(usage.ru_maxrss / 1024)}


def _measure_warm_seconds(*arguments: object) -> float:
    """Return the median time of three runs of a `vcjax` command, after one run that fills the caches."""
    measure_command(*_VCJAX, *arguments)
    return statistics.median(measure_command(*_VCJAX, *arguments)["seconds"] for _ in range(3))


def main() -> None:
    """Run the measurements, and print them as JSON."""
    parser = argparse.ArgumentParser(prog="python -m experiments.scale", description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10_000, 100_000], help="the dataset sizes, in images")
    parser.add_argument("--run", type=Path, help="the run for the single-image prediction; by default a small new run")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        scratch_directory = Path(directory)
        os.environ["VCJAX_CACHE"] = str(scratch_directory / "cache")
        train_directory, run_directory = scratch_directory / "train", scratch_directory / "run"
        write_images(train_directory, 200)
        measure_command(*_VCJAX, "train", train_directory, "--out", run_directory, *_SMALL_RUN_OPTIONS)
        results: dict[str, object] = {
            "help": _measure_warm_seconds("--help"),
            "one_image": _measure_warm_seconds("predict", args.run or run_directory, train_directory / "0" / "0.jpg"),
        }
        for count in args.counts:
            data_directory = scratch_directory / str(count)
            write_images(data_directory, count)
            results[str(count)] = {
                "check": measure_command(*_VCJAX, "check", data_directory),
                "cache": measure_command("-c", _BUILD_CACHE_SCRIPT, data_directory),
                "predict": measure_command(*_VCJAX, "predict", run_directory, data_directory),
            }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()

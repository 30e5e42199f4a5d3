"""Choosing the output path of the figure for each input image."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from vcjax.errors import VcjaxError


def get_output_paths(
    files: Sequence[str], output_directory: Path, suffix: str, is_replaceable: Callable[[Path], bool]
) -> dict[str, Path]:
    """Map each input file to a path with the same position relative to the inputs' common directory.

    Args:
        files: The input images.
        output_directory: The root of the outputs.
        suffix: Appended to each file name, as in `a/b.png` to `output_directory/a/b.png.boxes.jpg`.
        is_replaceable: Returns whether an existing file is an earlier output.

    Returns:
        The output path of each of `files`.

    Raises:
        VcjaxError: If an output would replace any other file.
    """
    absolute_paths = {file: Path(os.path.normpath(Path(file).absolute())) for file in files}
    common_directory = os.path.commonpath({path.parent for path in absolute_paths.values()} or {output_directory})
    output_paths = {
        file: output_directory / f"{path.relative_to(common_directory)}{suffix}"
        for file, path in absolute_paths.items()
    }
    for path in output_paths.values():
        if path.exists() and not is_replaceable(path):
            raise VcjaxError(f"A figure would replace {path}. Choose another output directory.")
    return output_paths

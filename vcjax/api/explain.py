"""Writing a saliency figure for each of a user's images."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vcjax.data.decode import UnreadableImageError
from vcjax.inference.files import ErrorHandler, read_image_file
from vcjax.tasks.base import Task, Variables
from vcjax.visualization.figures import is_vcjax_figure, truncate_label
from vcjax.visualization.interpretability import draw_panels
from vcjax.visualization.output_paths import get_output_paths

_SUFFIX = ".explained.png"
_MAX_TITLE_LENGTH = 60


def explain_files(
    task: Task, variables: Variables, files: list[str], output_directory: Path, on_error: ErrorHandler
) -> Iterator[dict[str, Any]]:
    """Write a figure for each image file.

    Args:
        task: Computes the saliency maps.
        variables: The model's variables.
        files: The images. Figures from an earlier call are skipped.
        output_directory: Receives the figures, in the same relative layout as `files`.
        on_error: Receives the error for each unreadable file. If it is None, the first error is raised.

    Yields:
        The `path`, `label`, `score` and `figure` of each readable image.
    """
    files = [file for file in files if not (file.endswith(_SUFFIX) and is_vcjax_figure(Path(file)))]
    figure_paths = get_output_paths(files, output_directory, _SUFFIX, is_vcjax_figure)
    explain_image = task.create_explainer(variables)
    for file in files:
        try:
            image = read_image_file(file)
        except UnreadableImageError as error:
            if not on_error:
                raise
            on_error(error)
            continue
        prediction, panels = explain_image(image)
        figure_paths[file].parent.mkdir(parents=True, exist_ok=True)
        draw_panels(panels, truncate_label(Path(file).name, _MAX_TITLE_LENGTH), figure_paths[file])
        yield {"path": file, "label": "", "score": "", **prediction, "figure": str(figure_paths[file])}

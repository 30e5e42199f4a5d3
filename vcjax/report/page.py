"""A run's report: one self-contained HTML file without scripts."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2
from PIL import Image

from vcjax.files import open_atomic
from vcjax.formatting import replace_unprintable
from vcjax.report import text
from vcjax.tasks.base import ClassTableSpec, Scores, get_scalar_metric_names
from vcjax.tasks.evaluation_result import ErrorCase

_MAX_CONFUSION_TABLE_CLASSES = 30
# The heading and the description of each figure, by file name.
_FIGURES = {
    "confusion": ("Confusion matrix", "Rows are ground-truth classes, and columns are predicted classes."),
    "precision_recall": (
        "Precision and recall",
        "A curve that stays high toward the right means few missed objects and few false positives.",
    ),
    "cmc": ("Matches by rank", "The fraction of queries with a correct match within each rank (the CMC curve)."),
    "matches": (
        "Ranked matches",
        "Each query with its closest gallery images. Correct matches are green, and incorrect ones dashed red.",
    ),
    "detections": ("Box overlays", "Random images, with their ground-truth boxes and their detections."),
    "grad_cam": ("Grad-CAM", "Red marks the regions that contribute most to the prediction: ideally the object."),
    "reconstructions": ("Reconstructions", "Original images, the visible patches, and the model's reconstructions."),
    "curves": ("Training curves", "A val score that falls while the loss still falls is a sign of overfitting."),
    "tsne": ("Classes by depth", "The classes should separate from the first layers to the last."),
    "feature_maps": ("Feature maps", "One image's feature maps at several depths."),
}


def write_report(
    path: Path,
    title: str,
    summary: Mapping[str, str],
    scores: Scores,
    class_table: ClassTableSpec | None,
    errors: Sequence[ErrorCase] | None,
    figures_directory: Path,
) -> None:
    """Write the report.

    Args:
        path: The HTML file.
        title: The page's title.
        summary: Labels and values that describe the run.
        scores: The content of `results.json`.
        class_table: The layout of the per-class metrics, or None if there are none.
        errors: The worst errors, or None to omit that section.
        figures_directory: The figures in it are embedded in the page.
    """
    has_confusion_table = 0 < len(scores.get("confusion", ())) <= _MAX_CONFUSION_TABLE_CLASSES
    figure_names = [name for name in _FIGURES if not (name == "confusion" and has_confusion_table)]
    figure_paths = {name: figures_directory / f"{name}.png" for name in figure_names}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vcjax.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: replace_unprintable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_url"] = _encode_data_url
    chunks = environment.get_template("page.html").generate(
        title=title,
        notice=text.DEMO_NOTICE if scores["demo"] else "",
        summary=summary,
        scores=scores,
        metrics={name: scores[name] for name in get_scalar_metric_names(scores)},
        classes=text.format_class_rows(scores, class_table) if class_table else [],
        confusion=list(zip(scores["per_class"], scores["confusion"], strict=True)) if has_confusion_table else [],
        unscored_classes=text.format_classes_without_images(scores, class_table) if class_table else "",
        errors=errors,
        figures=[(name, *_FIGURES[name], file) for name, file in figure_paths.items() if file.exists()],
    )
    with open_atomic(path) as file:
        file.writelines(chunks)


def _encode_data_url(source: Image.Image | Path) -> str:
    buffer = io.BytesIO()
    with Image.open(source) if isinstance(source, Path) else source.copy() as image:
        image.convert("RGB").save(buffer, "JPEG", quality=88, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"

"""Formatting results as plain text and CSV."""

import csv
from collections.abc import Iterable, Sequence
from typing import IO, TYPE_CHECKING, Any

from vcjax.errors import format_truncated_list
from vcjax.formatting import format_table, replace_unprintable

if TYPE_CHECKING:
    from vcjax.tasks.base import ClassTableSpec, Task

DEMO_NOTICE = "This is a demo: the vehicles are drawn by code, and the scores say nothing about real images."
MAX_LISTED_ITEMS = 20
_EXCLUSION_REASONS = {"seen_in_training": "the run has seen them", "unreadable": "they cannot be read"}
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def format_scores(scores: dict[str, Any], task: "Task | type[Task]") -> str:
    """Format the results of training or evaluation for a terminal.

    Args:
        scores: `Run.results`, or the result of `Run.evaluate`.
        task: The task that computed them.

    Returns:
        The metrics, the throughput, the counts of excluded images, and any per-class table.
    """
    lines = task.format_metrics(scores)
    if timing := scores.get("time"):
        lines.append(f"  time: {timing['seconds']:.2f} s, {timing['images_per_second']:,.1f} images/s")
    for key, reason in _EXCLUSION_REASONS.items():
        if scores.get(key):
            lines.append(f"  {scores[key]:,} images are left out because {reason}")
    lines += [f"    {replace_unprintable(name)}" for name in scores.get("unreadable_files", ())[:MAX_LISTED_ITEMS]]
    if count := scores.get("relabeled"):
        lines.append(f"  {count:,} images were relabeled after the run started; the current labels are scored")
    if task.class_table:
        if notice := format_classes_without_images(scores, task.class_table):
            lines.append(f"  {notice}")
        lines += ["", *format_table(format_class_rows(scores, task.class_table))]
    if scores["demo"]:
        lines += ["", DEMO_NOTICE]
    return "\n".join(lines)


def format_classes_without_images(scores: dict[str, Any], table: "ClassTableSpec") -> str:
    """Return a line that names the `classes_without_images` of `scores`, or an empty string if there are none."""
    if not (names := scores.get("classes_without_images")):
        return ""
    subject = f"{len(names):,} of {len(scores['per_class']):,} classes {'has' if len(names) == 1 else 'have'}"
    listed_names = replace_unprintable(format_truncated_list(names, MAX_LISTED_ITEMS))
    return f"{subject} {table.missing_description}: {listed_names}"


def format_class_rows(scores: dict[str, Any], table: "ClassTableSpec") -> list[list[str]]:
    """Return the cells of the per-class table: a header, and a row for each class that has ground truth."""
    rows = [["class", table.count_header, *table.columns.values()]]
    for name, metrics in scores["per_class"].items():
        if metrics["count"]:
            cells = ["-" if metrics.get(key) is None else f"{metrics[key]:.2%}" for key in table.columns]
            rows.append([name, f"{metrics['count']:,}", *cells])
    return rows


def write_csv(rows: Iterable[dict[str, Any]], columns: Sequence[str], file: IO[str]) -> None:
    """Write a header and `rows` to `file`. Text that a spreadsheet would evaluate as a formula is escaped."""
    writer = csv.DictWriter(file, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _format_cell(value) for name, value in row.items()} for row in rows)


def _format_cell(value: str | float) -> str:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(_FORMULA_PREFIXES) else value
    return f"{value:.6f}" if isinstance(value, float) else str(value)

"""Formatting the result of `vcjax.check` as plain text."""

from typing import Any

from vcjax.data import validation
from vcjax.errors import format_truncated_list, format_warning_lines
from vcjax.formatting import format_table, replace_unprintable
from vcjax.report.text import MAX_LISTED_ITEMS
from vcjax.tasks.registry import get_task_class

_MAX_TABLE_ROWS = 200


def format_check_report(report: dict[str, Any]) -> str:
    """Format a dataset's statistics and warnings for a terminal.

    Args:
        report: The result of `vcjax.check`.

    Returns:
        A summary, the counts by split and by class, the unreadable files, the duplicates and the warnings. Long lists
        are truncated.
    """
    has_boxes = get_task_class(report["task"]).uses_boxes
    count_headers = {"count": "images", "boxes": "boxes"} if has_boxes else {"count": "images"}
    lines = [
        *_format_summary(report, count_headers, has_boxes),
        *_format_count_table("split", report["splits"], count_headers, split_names=[]),
        *_format_count_table("class", report["classes"], count_headers, split_names=list(report["splits"])),
        "",
        *_format_unreadable_files(report),
        *_format_duplicates(report["duplicates"]),
        *format_warning_lines(report["notes"]),
    ]
    if report["sheet"]:
        lines.append(f"Contact sheet: {report['sheet']}")
    return "\n".join(map(replace_unprintable, lines))


def _format_summary(report: dict[str, Any], count_headers: dict[str, str], has_boxes: bool) -> list[str]:
    totals = ", ".join(f"{report[key]:,} {header}" for key, header in count_headers.items())
    lines = [f"{report['source']}: {totals}; layout {report['layout']}, task {report['task']}"]
    if report["sizes"]:
        sizes = (f"{name} {size['width']}x{size['height']}" for name, size in report["sizes"].items())
        lines.append(f"  image sizes: {', '.join(sizes)}")
    if has_boxes:
        lines.append(f"  images with no object: {report['without_objects']:,}")
        lines.append(f"  excluded boxes of other classes: {report['boxes_left_out']:,}")
    if not report["splits"]:
        lines.append("  no predefined splits; training creates them")
    return lines


def _format_count_table(
    name_header: str, counts_by_name: dict[str, Any], count_headers: dict[str, str], split_names: list[str]
) -> list[str]:
    """Return a blank line and a table with a row for each split or class, or nothing if there are none."""
    if not counts_by_name:
        return []
    rows = [[name_header, *count_headers.values(), *split_names]]
    for name, counts in counts_by_name.items():
        values = [counts[key] for key in count_headers] + [counts["splits"][split] for split in split_names]
        rows.append([name, *(f"{value:,}" for value in values)])
    return ["", *_truncate_lines(format_table(rows), 1 + _MAX_TABLE_ROWS)]


def _format_unreadable_files(report: dict[str, Any]) -> list[str]:
    heading = f"Unreadable images: {len(report['unreadable']):,}"
    if report["too_many_unreadable"]:
        heading += "; this is over 1% of the images, so training would stop"
    return [heading, *_truncate_lines([f"  {name}" for name in report["unreadable"]])]


def _format_duplicates(duplicates: dict[str, list[dict[str, Any]]]) -> list[str]:
    lines = []
    for match_type, duplicate_sets in duplicates.items():
        conflicts = f" ({validation.format_conflict_counts(duplicate_sets)})" if duplicate_sets else ""
        lines.append(f"Sets of {match_type} duplicates: {len(duplicate_sets):,}{conflicts}")
        lines += _truncate_lines([_format_duplicate_set(duplicate_set) for duplicate_set in duplicate_sets])
    return lines


def _format_duplicate_set(duplicate_set: dict[str, Any]) -> str:
    line = f"  {format_truncated_list(duplicate_set['files'])}"
    conflicts = [
        f"across {key} {format_truncated_list(duplicate_set[key])}"
        for key in ("splits", "labels")
        if duplicate_set[f"across_{key}"]
    ]
    return f"{line} ({'; '.join(conflicts)})" if conflicts else line


def _truncate_lines(lines: list[str], limit: int = MAX_LISTED_ITEMS) -> list[str]:
    if len(lines) <= limit:
        return lines
    return [*lines[:limit], f"  and {len(lines) - limit:,} more, which --json lists"]

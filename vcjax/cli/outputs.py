"""Validating output paths, writing CSV rows, and reporting unreadable inputs."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from vcjax.cli.output_file import check_replaceable, write_output
from vcjax.errors import VcjaxError


def validate_output_path(option: str, path: Path | None, *suffixes: str) -> None:
    """Validate the value of an output option, before any slow work starts.

    Args:
        option: The option's name, for the error message.
        path: Its value, or None if it was omitted.
        *suffixes: The allowed suffixes, in lowercase.

    Raises:
        VcjaxError: If `path` has another suffix, is in a directory that does not exist, or is a CSV or JSON file that
            must not be replaced.
    """
    if path is None:
        return
    suffix = path.suffix.lower()
    if suffix not in suffixes or not path.parent.is_dir():
        raise VcjaxError(f"{option} must name a {' or '.join(suffixes)} file in an existing directory; got {path}.")
    if suffix in (".csv", ".json"):
        check_replaceable(path)


def write_rows(
    rows: Iterable[dict[str, Any]], columns: Sequence[str], path: Path | None, failures: Sequence[VcjaxError]
) -> bool:
    """Write rows as CSV.

    Args:
        rows: Dicts with the keys `columns`.
        columns: The header.
        path: The output file, or None for standard output.
        failures: The errors of unreadable inputs. Iterating over `rows` may append to it.

    Returns:
        False if `write_output` kept an earlier, more complete file at `path`, and otherwise True.
    """
    from vcjax.report.text import write_csv

    if path:
        return write_output(path, lambda file: write_csv(rows, columns, file), failures)
    write_csv(rows, columns, sys.stdout)
    return True


def report_failures(failures: Sequence[VcjaxError]) -> int:
    """Print `failures` to standard error, and return the exit status: 1 if there are any, and otherwise 0."""
    for failure in failures:
        print(f"error: {failure}", file=sys.stderr)
    return 1 if failures else 0

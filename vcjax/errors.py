"""The exception for user errors, and functions that format error and warning messages."""

import difflib
from collections.abc import Iterable, Mapping, Sequence


class VcjaxError(Exception):
    """An error that the user can fix, such as an invalid input. The CLI prints its message without a traceback."""


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """Suggest a replacement for an unknown name.

    Args:
        name: The unknown name.
        choices: The valid names. A dotted one that ends in `.NAME` is preferred to a similar spelling.

    Returns:
        A sentence with the closest choice, or with all choices if none is close.
    """
    choices = sorted(choices)
    matches = [choice for choice in choices if choice.endswith(f".{name}")]
    matches = matches or difflib.get_close_matches(name, choices, n=1)
    if matches:
        return f"Did you mean {matches[0]!r}?"
    return f"Choose from: {', '.join(choices) or '(none)'}."


def format_truncated_list(items: Sequence[str], limit: int = 5) -> str:
    """Join the first items of a list with commas, and count the rest.

    Args:
        items: The strings to list.
        limit: The maximum number of items to show.

    Returns:
        Text such as `a, b and 3 more`.
    """
    suffix = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + suffix


def format_warning_lines(warnings: Mapping[str, Sequence[str]]) -> list[str]:
    """Format warnings that each apply to a list of files.

    Args:
        warnings: The affected files, by the description of the problem.

    Returns:
        One line per warning, with the file count and the first file names.
    """
    return [f"{warning} ({len(files):,}): {format_truncated_list(files)}." for warning, files in warnings.items()]

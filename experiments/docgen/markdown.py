"""Markdown table formatting."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

EMPTY_CELL = "-"


def format_markdown_table(header: Sequence[object], rows: Sequence[Sequence[object]], alignment: str = "--:") -> str:
    """Format a Markdown table.

    Args:
        header: The column titles.
        rows: The cells of each row, which are converted with `str`.
        alignment: The Markdown delimiter of every column but the first: `--:` aligns right and `---` left.

    Returns:
        The table, ending with a newline.
    """
    delimiters = ["---"] + [alignment] * (len(header) - 1)
    return "".join("| " + " | ".join(map(str, cells)) + " |\n" for cells in (header, delimiters, *rows))


def format_cell(value: Any) -> str:
    """Format one table cell.

    Args:
        value: A string, a number, or a list of fractions with one entry per seed.

    Returns:
        The cell text. A list becomes its mean in percent, followed by its sample standard deviation if it has several
        entries.
    """
    if isinstance(value, list):
        mean = f"{100 * statistics.mean(value):.2f}"
        return f"{mean} ± {100 * statistics.stdev(value):.2f}" if len(value) > 1 else mean
    if isinstance(value, float):
        return f"{value:,.2f}"
    if isinstance(value, int):
        return f"{value:,}"
    return value


def format_dict_rows(rows: Sequence[Mapping[str, Any]], titles: Mapping[str, str] | None = None) -> str:
    """Format dictionaries as a Markdown table, with one column for each key that occurs in any of them.

    Args:
        rows: The rows. The row with the most keys determines the column order.
        titles: Column titles that replace the corresponding keys.

    Returns:
        The table, with `EMPTY_CELL` where a row lacks a key.
    """
    keys = list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))
    header = [(titles or {}).get(key, key) for key in keys]
    return format_markdown_table(header, [[format_cell(row.get(key, EMPTY_CELL)) for key in keys] for row in rows])

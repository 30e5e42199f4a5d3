"""Plain-text formatting for terminal output."""

from collections.abc import Sequence


def replace_unprintable(text: str) -> str:
    """Return `text` with each control character and undecodable byte replaced by a question mark."""
    return "".join(character if character.isprintable() else "?" for character in text)


def format_table(rows: Sequence[Sequence[str]], alignments: str | None = None, indent: str = "  ") -> list[str]:
    """Format rows of cells as aligned columns.

    Args:
        rows: The cells, with the same number in each row. Unprintable characters are replaced.
        alignments: `<` (left) or `>` (right) for each column. By default only the first column is left-aligned.
        indent: The prefix of each line.

    Returns:
        One line for each row.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    alignments = alignments or "<".ljust(len(widths), ">")
    lines = []
    for row in rows:
        columns = zip(map(replace_unprintable, row), alignments, widths, strict=True)
        lines.append(indent + "  ".join(f"{cell:{alignment}{width}}" for cell, alignment, width in columns).rstrip())
    return lines

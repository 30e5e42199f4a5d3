"""Parsing of tables as spreadsheet programs save them: delimited text and Excel workbooks."""

import csv
import io
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from vcjax.console import get_logger
from vcjax.data.readers.annotations import MAX_DATASET_FILE_BYTES, check_file_size
from vcjax.data.readers.text import read_text
from vcjax.errors import VcjaxError, format_truncated_list

logger = get_logger(__name__)

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")

_HEADER_SEARCH_ROW_COUNT = 20
# Formula errors in any locale, such as #N/A, #DIV/0!, #NAME?, #NV and #¡REF!.
_FORMULA_ERROR_PATTERN = re.compile(r"#([¡¿]?[^\W\d][\w/]*[!?]|N[/.]?[ABDV]|NÃO\.DISP|I/T|SAKNAS|Н/Д)")  # noqa: RUF001
_WORKBOOK_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError, TypeError, SyntaxError, OSError)

Rows = Iterator[tuple[str, Sequence[object]]]
"""An iterator of (location, cells) pairs. The location identifies the row in error messages."""


class Table(NamedTuple):
    """A table whose header has been located.

    Attributes:
        header: The normalized column names.
        required_columns: The schema that `header` matches, directly or through synonyms.
        rows: The rows below the header.
    """

    header: list[str]
    required_columns: tuple[str, ...]
    rows: Rows


def open_table(path: Path, schemas: Collection[tuple[str, ...]], synonyms: Mapping[str, Collection[str]]) -> Table:
    """Locate the header of a table, skipping any title rows above it.

    Args:
        path: A delimited text file or an Excel workbook.
        schemas: Alternative tuples of required columns, in order of precedence.
        synonyms: The other accepted names of each column.

    Returns:
        The table whose header is the first row that has all the columns of a schema.

    Raises:
        VcjaxError: If the file cannot be parsed, has no such header, or has one on several worksheets.
    """
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    candidates = read_worksheets(path) if is_workbook else _read_delimited_text(path)
    tables = {}
    for title_or_delimiter, rows in candidates.items():
        if table := _find_header(rows, schemas, synonyms):
            tables[title_or_delimiter] = table
            if not is_workbook:
                break
    if not tables:
        expected_columns = ", or ".join(" and ".join(schema) for schema in schemas)
        raise VcjaxError(f"{path} needs a header with the columns {expected_columns}.")
    if len(tables) > 1:
        raise VcjaxError(
            f"{path} lists images on several worksheets: {format_truncated_list(list(tables))}. Merge them into one."
        )
    return next(iter(tables.values()))


def read_rows(
    path: Path, table: Table, optional_columns: Collection[str], synonyms: Mapping[str, Collection[str]]
) -> Iterator[tuple[str, dict[str, str]]]:
    """Parse the non-blank rows of a table.

    Args:
        path: The table's file, for messages.
        table: The result of `open_table`.
        optional_columns: The columns to read in addition to `table.required_columns`.
        synonyms: The other accepted names of each column.

    Yields:
        The row's location, and its values by column. Optional columns that the header lacks are omitted.

    Raises:
        VcjaxError: If a column is duplicated, a row has too many cells, or a cell is missing or invalid.
    """
    header, required_columns, rows = table
    column_indices = _find_column_indices(path, header, [*required_columns, *optional_columns], synonyms)
    for location, cells in rows:
        texts = [str(cell).strip() for cell in cells]
        if not any(texts) or _normalize_column_names(texts) == header:  # Concatenated files repeat the header.
            continue
        if any(texts[len(header) :]):
            raise VcjaxError(f"{location} has more cells than the header. Quote any value that contains the delimiter.")
        values = {
            column: _parse_cell(
                cells[index] if index < len(cells) else "", column, column in required_columns, location
            )
            for column, index in column_indices.items()
        }
        yield location, values


def read_worksheets(path: Path) -> dict[str, Rows]:
    """Read the visible worksheets of an Excel workbook.

    Args:
        path: The workbook.

    Returns:
        The non-empty rows of each worksheet, by title. A formula cell has its last computed value.

    Raises:
        VcjaxError: If the workbook is corrupt or encrypted, or exceeds `MAX_DATASET_FILE_BYTES` once decompressed.
    """
    import openpyxl  # Slow to import.

    rows_by_title: dict[str, list[tuple[str, Sequence[object]]]] = {}
    try:
        with check_file_size(path, MAX_DATASET_FILE_BYTES).open("rb") as file, warnings.catch_warnings(action="ignore"):
            if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > MAX_DATASET_FILE_BYTES:
                raise VcjaxError(f"{path} decompresses to over the limit of {MAX_DATASET_FILE_BYTES / 1e6:,.0f} MB.")
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # Some writers declare too small a range, which would drop rows.
                    rows_by_title[sheet.title] = [
                        (f"{path}, {sheet.title} row {row_number}", ["" if cell is None else cell for cell in cells])
                        for row_number, cells in enumerate(sheet.values, 1)
                        if any(cell is not None for cell in cells)
                    ]
    except _WORKBOOK_ERRORS as error:
        raise VcjaxError(f"{path} is corrupt, encrypted or not an Excel workbook ({error!r}).") from None
    return {title: iter(rows) for title, rows in rows_by_title.items()}


def _read_delimited_text(path: Path) -> dict[str, Rows]:
    """Return the lazily parsed rows of a text file for each candidate delimiter."""
    text = read_text(path)

    def parse_rows(delimiter: str) -> Rows:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                yield f"{path}, line {reader.line_num}", cells
        except csv.Error as error:
            raise VcjaxError(f"{path} is not a CSV file ({error}).") from None

    return {delimiter: parse_rows(delimiter) for delimiter in ",;\t"}


def _find_header(
    rows: Rows, schemas: Collection[tuple[str, ...]], synonyms: Mapping[str, Collection[str]]
) -> Table | None:
    """Consume `rows` up to and including the first row that has all the columns of one of `schemas`."""
    for _, cells in itertools.islice(rows, _HEADER_SEARCH_ROW_COUNT):
        header = _normalize_column_names(cells)
        for required_columns in schemas:
            if all({column, *synonyms.get(column, ())}.intersection(header) for column in required_columns):
                return Table(header, required_columns, rows)
    return None


def _find_column_indices(
    path: Path, header: Sequence[str], columns: Sequence[str], synonyms: Mapping[str, Collection[str]]
) -> dict[str, int]:
    """Return the index in `header` of each of `columns` that is present, and warn about the unused columns."""
    column_indices = {}
    for column in columns:
        accepted_names = [column] if column in header else synonyms.get(column, ())
        indices = [index for index, name in enumerate(header) if name in accepted_names]
        if len(indices) > 1:
            duplicate_names = " or ".join(dict.fromkeys(header[index] for index in indices))
            raise VcjaxError(f"{path} has two columns called {duplicate_names}. Name exactly one column {column!r}.")
        if indices:
            column_indices[column] = indices[0]
    unused_names = [name for index, name in enumerate(header) if name and index not in column_indices.values()]
    if unused_names:
        logger.warning(
            f"{path}: only the columns {', '.join(columns)} are read, not {format_truncated_list(unused_names)}."
        )
    return column_indices


def _normalize_column_names(cells: Iterable[object]) -> list[str]:
    return [re.sub(r"[\s_-]+", "_", str(cell).strip().lower()) for cell in cells]


def _parse_cell(cell: object, column: str, is_required: bool, location: str) -> str:
    """Return the text of `cell`. A formula error is treated as a missing value."""
    if not isinstance(cell, str | int | float) and column != "group":
        raise VcjaxError(f"{location}: a spreadsheet has converted the {column} to the date {cell}. Store it as text.")
    value = str(cell).upper() if isinstance(cell, bool) else str(cell).strip()
    if not value or _FORMULA_ERROR_PATTERN.fullmatch(value):
        if is_required:
            detail = f", only the formula error {value}" if value else ""
            raise VcjaxError(f"{location} has no {column}{detail}.")
        return ""
    if re.search(r"[\0-\x1f]", value):
        raise VcjaxError(f"{location}: the {column} has a line break or control code. Check for a quote left open.")
    if re.fullmatch(r"\d([.,]\d+)?[Ee]\+\d\d", value):
        raise VcjaxError(f"{location}: a spreadsheet has rounded the {column} to {value}. Store it as text.")
    return value

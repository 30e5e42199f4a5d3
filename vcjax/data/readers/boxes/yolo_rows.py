"""Parsing of the rows of YOLO label files.

A row with more than five numbers is either a box with extra columns or a polygon. A single row is ambiguous, so the
interpretation is inferred from the rows of the whole dataset.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath

from vcjax.data.readers.boxes.assembly import RawBox
from vcjax.data.readers.text import read_lines
from vcjax.errors import VcjaxError

Row = tuple[float, ...]

BOX_COLUMN_COUNT = 5
"""The number of columns in `class x y width height`."""
_KEYPOINT_MARGIN = 0.1  # How far a keypoint may be outside its box, as a fraction of the box's side.


def read_rows(path: Path) -> list[Row]:
    """Read a label file, accepting decimal commas.

    Args:
        path: The file.

    Returns:
        The numbers of each non-blank line.

    Raises:
        ValueError: If a cell is not a number.
        VcjaxError: If the file cannot be decoded as text.
    """
    return [tuple(float(cell.replace(",", ".")) for cell in line.split()) for line in read_lines(path) if line]


def detect_extra_columns(rows_by_file: Mapping[PurePath, Sequence[Row]]) -> str | None:
    """Infer what the columns after `class x y width height` contain.

    Args:
        rows_by_file: The rows of every label file in the dataset.

    Returns:
        A description of the extra columns, or `None` if there are none or the rows are polygons.

    Raises:
        VcjaxError: If the rows are unsupported, or have several plausible interpretations.
    """
    long_rows = [row for rows in rows_by_file.values() for row in rows if len(row) > BOX_COLUMN_COUNT]
    if not long_rows:
        return None
    first_row = long_rows[0]
    file = next(file for file, rows in rows_by_file.items() if first_row in rows)
    row_text = " ".join(f"{value:g}" for value in first_row)
    example = f"{file} has the row `{row_text}`"
    lengths = set(map(len, long_rows))
    if lengths == {6} and all(row[1].is_integer() for row in long_rows):
        raise VcjaxError(f"{example}, whose second column is a track id. Remove it: rows are `class x y width height`.")
    if lengths <= {6, 7} and all(len(row) == 6 or row[6].is_integer() for row in long_rows):
        has_confidences = all(0 <= row[5] <= 1 for row in long_rows)
        has_track_ids = all(row[5] >= 0 and row[5].is_integer() for row in long_rows)
        if has_confidences or has_track_ids:
            return "a confidence or a track id"
        raise VcjaxError(
            f"{example}, and the sixth column is neither a confidence nor a track id. "
            "Convert rotated boxes to four corner points, or remove the column."
        )
    if len(lengths) > 1:
        return None
    # Keypoints with visibility are (x, y, visibility) triples, where visibility is 0, 1 or 2.
    if len(first_row) % 3 == 2 and all(set(row[7::3]) <= {0, 1, 2} for row in long_rows):
        return "keypoints"
    if len(first_row) % 2 and 2 * sum(map(_resembles_keypoints, long_rows)) > len(long_rows):
        raise VcjaxError(
            f"{example}, which is ambiguous: a box with keypoints, or a polygon. In a YAML file with the class "
            "`names`, add `kpt_shape: [COUNT, 2]` for keypoints or `task: segment` for polygons."
        )
    return None


def parse_row(row: Row, classes: Mapping[int, str] | None, has_extra_columns: bool) -> RawBox:
    """Convert a row to a box in normalized coordinates.

    Args:
        row: A class id, followed by `x y width height` or by the vertices of a polygon.
        classes: The class names by id. If there are none, the id is used as the name.
        has_extra_columns: Whether to ignore the columns after the box, instead of reading the row as a polygon.

    Returns:
        The box, or the polygon's bounding box.

    Raises:
        ValueError: If the row is malformed, its coordinates are not normalized, or its class id is unknown.
    """
    class_id, *values = row[:BOX_COLUMN_COUNT] if has_extra_columns else row
    if len(values) < 4 or len(values) % 2 or not class_id.is_integer():
        raise ValueError(f"expected `class x y width height`; got class {class_id:g} and {len(values)} coordinates")
    if invalid_values := [value for value in values if not -0.5 <= value <= 1.5]:
        raise ValueError(f"coordinates must be normalized, from 0 to 1; got {invalid_values[0]:g}")
    if class_id < 0 or (classes and class_id not in classes):
        raise ValueError(f"class {class_id:g} has no name")
    if len(values) == 4:
        x, y, width, height = values
        values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    xs, ys = values[::2], values[1::2]
    class_name = classes[int(class_id)] if classes else str(int(class_id))
    return RawBox(class_name, (min(xs), min(ys), max(xs), max(ys)))


def _resembles_keypoints(row: Row) -> bool:
    """Return whether `row` can be a box inside the image, followed by points inside that box."""
    axes = row[1::2], row[2::2]
    if len(row) == 9 and all(abs(a + c - b - d) <= 0.2 * (max(a, b, c, d) - min(a, b, c, d)) for a, b, c, d in axes):
        return False  # The four corners of an oriented box, whose diagonals bisect each other.
    for center, size, *points in axes:
        is_box_in_image = abs(center - 0.5) + size / 2 <= 0.52
        # An unlabeled keypoint has the coordinate 0.
        are_points_in_box = all(
            point == 0 or abs(point - center) <= size * (0.5 + _KEYPOINT_MARGIN) for point in points
        )
        if not (is_box_in_image and are_points_in_box):
            return False
    return True

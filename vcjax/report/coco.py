"""Converting detections to the COCO format, which pycocotools and labeling tools read."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from vcjax.data.readers.boxes.coco import PREDICTION_FILE_DESCRIPTION


def convert_to_coco(
    images: Iterable[dict[str, Any]],
    classes: Sequence[str],
    image_ids: Mapping[str, Any],
    category_ids: Mapping[str, Any],
    first_unused_id: int,
) -> dict[str, Any]:
    """Convert detections to the content of a COCO file.

    Args:
        images: The result of `Run.detect`.
        classes: The detector's class names.
        image_ids: The existing image ids, by path.
        category_ids: The existing category ids, by class name.
        first_unused_id: Images and classes without an existing id are numbered from this value.

    Returns:
        A JSON-serializable dict of `info`, `images`, `annotations` and `categories`.
    """
    new_image_ids, new_category_ids = itertools.count(first_unused_id), itertools.count(first_unused_id)
    ids_by_class = {name: category_ids[name] if name in category_ids else next(new_category_ids) for name in classes}
    image_entries: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image in images:
        path = image["path"]
        image_id = image_ids[path] if path in image_ids else next(new_image_ids)
        image_entries.append({"id": image_id, "file_name": path, "width": image["width"], "height": image["height"]})
        for row in image["objects"]:
            width, height = row["xmax"] - row["xmin"], row["ymax"] - row["ymin"]
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": ids_by_class[row["label"]],
                    "bbox": [round(value, 3) for value in (row["xmin"], row["ymin"], width, height)],
                    "area": round(width * height, 3),
                    "iscrowd": 0,
                    "score": round(row["score"], 6),
                }
            )
    return {
        "info": {"description": PREDICTION_FILE_DESCRIPTION},
        "images": image_entries,
        "annotations": annotations,
        "categories": [{"id": category_id, "name": name} for name, category_id in ids_by_class.items()],
    }

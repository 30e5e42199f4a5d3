"""Tests for the conversion of annotations to records: invalid annotations and EXIF orientation."""

import pytest
from PIL import ExifTags, Image, ImageOps

from tests.fixtures.box_files import (
    HEIGHT,
    WIDTH,
    format_voc_xml,
    format_warning_files,
    format_yolo_labels,
    list_boxes,
    make_annotated_image,
    write_file,
)
from tests.helpers import CLASSES
from vcjax.data.sources.registry import open_dataset

IMAGE, OBJECTS = make_annotated_image(1)
VALID_ANNOTATIONS = {".xml": format_voc_xml(OBJECTS), ".txt": format_yolo_labels(OBJECTS)}
INVALID_ANNOTATIONS = {
    "voc_not_xml": (".xml", format_yolo_labels(OBJECTS)),
    "voc_empty": (".xml", ""),
    "voc_truncated": (".xml", format_voc_xml(OBJECTS)[:-30]),
    "voc_nan": (".xml", format_voc_xml([("red", "nan", 1, 5, 5)])),
    "voc_no_class": (".xml", format_voc_xml([("", 1, 1, 5, 5)])),
    "voc_zero_area": (".xml", format_voc_xml([("red", 0, 0, 0, 0)])),
    "voc_other_aspect_ratio": (".xml", format_voc_xml([("red", 20, 20, 150, 90)], (160, 160))),
    "voc_entity": (".xml", '<!DOCTYPE a [<!ENTITY e "red">]>' + format_voc_xml([("&e;", 1, 1, 5, 5)])),
    "yolo_zero_area": (".txt", "0 0 0 0 0\n0 0 0 0 0"),
    "yolo_pixels": (".txt", "0 20 20 40 40"),
    "yolo_unknown_class": (".txt", "3 0.5 0.5 0.2 0.2"),
    "yolo_missing_column": (".txt", "0 0.5 0.5 0.2"),
    "yolo_class_name": (".txt", "red 0.5 0.5 0.2 0.2"),
    "yolo_utf16_without_bom": (".txt", format_yolo_labels(OBJECTS).encode("utf-16-le")),
}


@pytest.mark.parametrize(("suffix", "content"), INVALID_ANNOTATIONS.values(), ids=INVALID_ANNOTATIONS)
def test_invalid_annotation_skips_image_with_warning(tmp_path, capsys, suffix, content):
    write_file(tmp_path / "good.png", IMAGE)
    write_file(tmp_path / f"good{suffix}", VALID_ANNOTATIONS[suffix])
    write_file(tmp_path / "bad.png", IMAGE)
    write_file(tmp_path / f"bad{suffix}", content)
    write_file(tmp_path / "classes.txt", "\n".join(CLASSES))
    assert list_boxes(open_dataset(tmp_path)) == [OBJECTS]
    assert f"bad{suffix}" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("annotated_pixels", ["stored", "oriented"])
def test_boxes_with_any_exif_orientation_match_decoded_image(tmp_path, annotated_pixels, suffix):
    stored_image = Image.new("RGB", (WIDTH, HEIGHT))
    stored_image.paste("white", (8, 16, 32, 24))
    for orientation in range(1, 9):
        stored_image.getexif()[ExifTags.Base.Orientation] = orientation
        stored_image.save(tmp_path / f"{orientation}{suffix}", exif=stored_image.getexif())
        annotated_image = stored_image if annotated_pixels == "stored" else ImageOps.exif_transpose(stored_image)
        xml = format_voc_xml([("car", *annotated_image.getbbox())], annotated_image.size)
        write_file(tmp_path / f"{orientation}.xml", xml)
    dataset = open_dataset(tmp_path)
    assert len(dataset.records) == 8
    for record in dataset.records:
        image = record.image_source.open()
        assert record.boxes[0][1:5] == image.point(lambda value: value > 128).getbbox()
        assert record.size == (image.height, image.width)
    # Orientations 2 to 4 preserve the image size, so the declared size does not determine the orientation.
    assert format_warning_files(dataset) == "2.xml 3.xml 4.xml"

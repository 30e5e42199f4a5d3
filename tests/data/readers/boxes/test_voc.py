"""Tests for the Pascal VOC reader: declared sizes, coordinate formats and encodings."""

import pytest
from PIL import ExifTags, Image

from tests.fixtures.box_files import (
    HEIGHT,
    WIDTH,
    format_voc_xml,
    format_warning_files,
    list_boxes,
    make_annotated_image,
    write_file,
)
from tests.helpers import require_dataset
from vcjax.data.sources.registry import open_dataset

IMAGE, OBJECTS = make_annotated_image(1)


def write_example(root, image_size, coordinates, stem="a", declared_size=(200, 100)):
    write_file(root / f"{stem}.png", Image.new("RGB", image_size))
    write_file(root / f"{stem}.xml", format_voc_xml([("car", *coordinates)], declared_size))
    return root


@pytest.mark.parametrize(
    ("image_size", "coordinates", "expected"),
    [
        ((100, 50), (10, 10, 50, 40), (5, 5, 25, 20)),
        ((100, 50), (120, 10, 180, 90), (60, 5, 90, 45)),
        ((400, 200), (10, 10, 50, 50), (20, 20, 100, 100)),
        ((133, 67), (0, 0, 200, 100), (0, 0, 133, 67)),
    ],
)
def test_voc_resized_image_scales_boxes(tmp_path, image_size, coordinates, expected):
    assert list_boxes(open_dataset(write_example(tmp_path, image_size, coordinates))) == [[("car", *expected)]]


def test_voc_resized_image_with_exif_rotation_transforms_boxes(tmp_path):
    image = Image.new("RGB", (100, 50))
    image.paste("white", (10, 5, 30, 15))
    image.getexif()[ExifTags.Base.Orientation] = 6
    image.save(tmp_path / "a.png", exif=image.getexif())
    write_file(tmp_path / "a.xml", format_voc_xml([("car", 20, 10, 60, 30)], (200, 100)))
    (record,) = open_dataset(tmp_path).records
    assert record.boxes[0][1:5] == record.image_source.open().getbbox()


def test_voc_stale_size_with_many_boxes_inside_smaller_images_keeps_boxes(tmp_path):
    for index in range(10):
        write_example(tmp_path, (100, 50), (10, 10, 50, 40), str(index))
    assert list_boxes(open_dataset(tmp_path)) == [[("car", 10, 10, 50, 40)]] * 10


def test_voc_stale_size_with_one_box_outside_it_keeps_all_boxes(tmp_path):
    write_example(tmp_path, (400, 200), (10, 10, 50, 40))
    write_example(tmp_path, (400, 200), (210, 10, 350, 140), "b")
    assert list_boxes(open_dataset(tmp_path)) == [[("car", 10, 10, 50, 40)], [("car", 210, 10, 350, 140)]]


def test_voc_resized_images_with_other_aspect_ratio_are_skipped(tmp_path):
    write_example(tmp_path, (200, 100), (10, 10, 50, 40))
    write_example(tmp_path, (64, 64), (10, 10, 50, 40), "inside")
    write_example(tmp_path, (64, 64), (110, 10, 150, 40), "outside")
    dataset = open_dataset(tmp_path)
    assert [record.name for record in dataset.records] == ["a.png"]
    assert "inside.xml (declared size 200x100, image size 64x64)" in format_warning_files(dataset)


@pytest.mark.parametrize("declared_size", [(200, 100), (1, 1), None])
def test_voc_normalized_coordinates_are_scaled_to_pixels(tmp_path, declared_size):
    write_example(tmp_path, (200, 100), (0.1, 0.1, 0.5, 1), declared_size=declared_size)
    assert list_boxes(open_dataset(tmp_path)) == [[("car", 20, 10, 100, 100)]]


@pytest.mark.parametrize(
    ("declared_encoding", "encoding", "name"),
    [("GB2312", "gb2312", "卡车"), ("GB2312", "gbk", "貨車"), ("Shift_JIS", "shift_jis", "バス")],
)
def test_voc_multibyte_encoding_is_decoded_as_declared(tmp_path, declared_encoding, encoding, name):
    xml = f'<?xml version="1.0" encoding="{declared_encoding}"?>{format_voc_xml([(name, 1, 1, 9, 9)], None)}'
    write_file(write_example(tmp_path, (20, 20), (1, 1, 9, 9)) / "a.xml", xml.encode(encoding))
    assert list(open_dataset(tmp_path).classes) == [name]


EQUIVALENT_FILES = {
    "zero_size": format_voc_xml(OBJECTS, (0, 0)),
    "no_size": format_voc_xml(OBJECTS, None),
    "empty_size": format_voc_xml(OBJECTS, ("", "")),
    "whitespace": format_voc_xml([(f" {name}\n", *(f" {value}.0 " for value in box)) for name, *box in OBJECTS]),
    "decimal_comma": format_voc_xml([(name, *(f"{value},0" for value in box)) for name, *box in OBJECTS]),
    "swapped_corners": format_voc_xml([(name, x1, y1, x0, y0) for name, x0, y0, x1, y1 in OBJECTS]),
    "part_element": format_voc_xml(OBJECTS, extra_xml="<part><name>wheel</name><bndbox><xmin>1</xmin></bndbox></part>"),
    "utf8_bom_crlf": format_voc_xml(OBJECTS).replace("><", ">\r\n<").encode("utf-8-sig"),
    "utf16": format_voc_xml(OBJECTS).encode("utf-16"),
}
REPAIRABLE_FILES = {
    "incorrect_size": format_voc_xml(OBJECTS, (640, 480)),
    "duplicate_boxes": format_voc_xml(OBJECTS * 2),
    "empty_boxes": format_voc_xml([*OBJECTS, ("red", 5, 5, 5, 20), ("red", 90, 5, 99, 20)]),
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES | REPAIRABLE_FILES)
def test_voc_file_variant_gives_same_boxes_as_standard_file(tmp_path, variant):
    write_file(tmp_path / "Straße (1).v2.PNG", IMAGE)
    write_file(tmp_path / "Straße (1).v2.XML", (EQUIVALENT_FILES | REPAIRABLE_FILES)[variant])
    write_file(tmp_path / "other.jpg", make_annotated_image(2)[0])  # The <filename> element names this image.
    dataset = open_dataset(tmp_path)
    assert list_boxes(dataset) == [OBJECTS]
    assert ("v2.XML" in format_warning_files(dataset)) == (variant in REPAIRABLE_FILES)
    assert "other.jpg" in format_warning_files(dataset)


def test_voc_box_slightly_outside_image_is_clipped_without_warning(tmp_path):
    xml = format_voc_xml([("car", -1, 2.25, WIDTH + 1, HEIGHT + 0.5)], extra_xml="<difficult>1</difficult>")
    write_file(tmp_path / "a.png", IMAGE)
    write_file(tmp_path / "a.png.xml", xml)
    dataset = open_dataset(tmp_path)
    assert dataset.records[0].boxes == ((0, 0, 2.25, WIDTH, HEIGHT, "difficult"),)
    assert not dataset.warnings


def test_voc_rdd2022_release_skips_unlabeled_test_images(tmp_path):
    countries = ("Czech", "Japan")
    for country in countries:
        root = tmp_path / "RDD2022" / country / country
        write_file(root / "train" / "images" / f"{country}_0.png", IMAGE)
        write_file(root / "test" / "images" / f"{country}_1.png", IMAGE)
        write_file(root / "train" / "annotations" / "xmls" / f"{country}_0.xml", format_voc_xml([("D00", 1, 1, 9, 9)]))
    dataset = open_dataset(tmp_path)
    actual = [(record.name, record.split, len(record.boxes)) for record in dataset.records]
    expected = [(f"{country}/{country}/train/images/{country}_0.png", "train", 1) for country in countries]
    assert actual == expected
    assert dataset.layout == "rdd2022"


def test_real_voc_malformed_files_are_repaired_or_reported():
    dataset = open_dataset(require_dataset("quirks/voc"))
    records = {record.name: record for record in dataset.records}
    assert len(records) == 3
    assert len(records["Pias (359).PNG"].boxes) == 14
    assert records["Pias (359).PNG"].size == (614, 1125)
    assert len(records["Navid_153.jpg"].boxes) == 1
    assert "231.xml (not XML" in format_warning_files(dataset)

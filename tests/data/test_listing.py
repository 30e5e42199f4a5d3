"""Listing the images in a directory, by suffix and by content."""

import shutil

import pytest

from tests.fixtures.image_formats import encode_image
from tests.helpers import ROOT, make_image
from vcjax.data.listing import image_files, list_images, list_subdirectories, walk_images

MP4_HEADER = b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom" + bytes(64)
SIDECARS = {
    "README": b"Name: gate camera\n",
    "classes": b"BMW X5\nAudi A4\n" * 9,
    "LICENSE.md": b"P1 is the first parking level.\n",
    "Thumbs.db": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600),
    "desktop.ini": "[ViewState]".encode("utf-16"),
    "a.txt": b"0 0.5 0.5 0.1 0.1\n",
    "features.h5": b"\x89HDF\r\n\x1a\n" + bytes(64),
    "paper.pdf": b"%PDF-1.7\n" + bytes(64),
    "empty": b"",
}


def encode_sample_image(image_format):
    return encode_image(make_image(0), image_format)


@pytest.mark.parametrize(
    ("name", "image_format"),
    [
        ("a.avif", "AVIF"),
        ("a.HEIC", "HEIF"),
        ("a.jpe", "JPEG"),
        ("a", "JPEG"),
        ("a", "HEIF"),
        ("a", "TGA"),
        ("frame.0001", "PNG"),
        ("a.jpg_large", "WEBP"),
        ("a.rgb", "SGI"),
    ],
)
def test_listing_supported_format_includes_file(tmp_path, name, image_format):
    path = tmp_path / name
    path.write_bytes(encode_sample_image(image_format))
    assert image_files(tmp_path) == [str(path)]
    assert list_images(tmp_path) == list(walk_images(tmp_path)) == [path]


def test_listing_truncated_image_without_suffix_includes_file(tmp_path):
    (tmp_path / "a").write_bytes(encode_sample_image("JPEG")[:100])
    assert list_images(tmp_path) == [tmp_path / "a"]


@pytest.mark.parametrize("name", ["a.jxl", "a.NEF", "a.eps", "a.svg", "a.mp4", "clip"])
def test_listing_unsupported_media_is_only_in_image_files(tmp_path, name):
    (tmp_path / name).write_bytes(MP4_HEADER if name == "clip" else b"content")
    assert image_files(tmp_path) == [str(tmp_path / name)]
    assert list_images(tmp_path) == []


def test_image_files_sidecars_are_skipped(tmp_path):
    for name, content in SIDECARS.items():
        (tmp_path / name).write_bytes(content)
    make_image(0).save(tmp_path / "a.png")
    assert image_files(tmp_path) == [str(tmp_path / "a.png")]


def test_list_subdirectories_run_json_of_another_tool_keeps_directory(tmp_path):
    for name in ("van", "run"):
        (tmp_path / name).mkdir()
    (tmp_path / "van" / "run.json").write_text("{}")
    shutil.copy(ROOT / "tests" / "stored" / "format1-detect" / "run.json", tmp_path / "run")
    assert list_subdirectories(tmp_path) == [tmp_path / "van"]


def test_predict_directory_with_video_reports_it_and_exits_with_1(trained_run, tmp_path, run_cli):
    for name, image_format in {"a.avif": "AVIF", "b.heic": "HEIF", "c.jpe": "JPEG", "d": "PNG"}.items():
        (tmp_path / name).write_bytes(encode_sample_image(image_format))
    (tmp_path / "clip.mp4").write_bytes(MP4_HEADER)
    output = run_cli("predict", trained_run, tmp_path, status=1)
    predicted_paths = [line.split(",")[0] for line in output.out.splitlines()[1:]]
    assert predicted_paths == [str(tmp_path / name) for name in ("a.avif", "b.heic", "c.jpe", "d")]
    assert "clip.mp4" in output.err

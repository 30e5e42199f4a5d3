"""Tests for archive extraction: nested archives, path validation and size limits."""

import io
import tarfile
import zipfile

import pytest

from tests.fixtures.box_files import format_voc_xml, make_annotated_image, write_file
from vcjax import VcjaxError
from vcjax.data.readers import archives
from vcjax.data.sources.registry import open_dataset

pytestmark = pytest.mark.usefixtures("isolated_cache")


def make_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def make_tar(member):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(member)
    return buffer.getvalue()


def extract_members(tmp_path, members):
    """Write `members` to `outer.zip`, extract it, and return the relative paths of the extracted files."""
    directory = archives.extract_archive(write_file(tmp_path / "outer.zip", make_zip(members)))
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()}


def read_annotations(path):
    return [(record.name, record.split, record.boxes) for record in open_dataset(path).records]


def test_open_dataset_rdd2022_zip_of_zips_equals_extracted_directory(tmp_path):
    root = tmp_path / "RDD2022"
    inner_archives = {}
    for seed, country in enumerate(("China_Drone", "Czech")):
        image, objects = make_annotated_image(seed)
        files = {
            f"{country}/train/images/{country}_000000.jpg": image,
            f"{country}/train/annotations/xmls/{country}_000000.xml": format_voc_xml(objects),
            f"{country}/test/images/{country}_000001.jpg": make_annotated_image(seed + 2)[0],
        }
        members = {name: write_file(root / name, content).read_bytes() for name, content in files.items()}
        inner_archives[f"RDD2022/{country}.zip"] = make_zip(members)
    actual = read_annotations(write_file(tmp_path / "RDD2022.zip", make_zip(inner_archives)))
    assert actual == read_annotations(root)
    assert sum(len(boxes) for _, _, boxes in actual) == 3


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"car.zip": make_zip({"a.jpg": ""})}, {"car/a.jpg"}),
        ({"car_devkit.tgz": make_tar(tarfile.TarInfo("devkit/a.mat"))}, {"devkit/a.mat"}),
        ({"train.zip": make_zip({"car/a.jpg": ""})}, {"train/car/a.jpg"}),
        ({name: make_zip({"images/a.jpg": ""}) for name in ("a.zip", "b.zip")}, {"a/images/a.jpg", "b/images/a.jpg"}),
        ({"a.zip": make_zip({"b.txt": ""}), "a/b.txt": ""}, {"a.zip/b.txt", "a/b.txt"}),
        ({"backup.zip": make_zip({"a.jpg": ""}), "a.jpg": bytes(100)}, {"backup.zip", "a.jpg"}),
    ],
    ids=["flat", "wrapper", "split", "same_wrapper", "name_collision", "backup"],
)
def test_extract_archive_with_inner_archive_gives_expected_paths(tmp_path, members, expected):
    assert extract_members(tmp_path, members) == expected


@pytest.mark.parametrize("name", ["../escaped.png", "a\\..\\..\\escaped.png", "{tmp_path}/escaped.png"])
def test_extract_archive_with_path_outside_archive_raises_without_writing(tmp_path, name):
    with pytest.raises(VcjaxError, match="points outside"):
        open_dataset(write_file(tmp_path / "data.zip", make_zip({name.format(tmp_path=tmp_path): "x"})))
    assert not list(tmp_path.rglob("escaped.png"))


def test_extract_archive_with_inner_path_outside_archive_raises(tmp_path):
    with pytest.raises(VcjaxError, match=r"outer\.zip/a\.zip contains '\.\./a\.jpg'"):
        extract_members(tmp_path, {"a.zip": make_zip({"../a.jpg": ""})})


def test_extract_archive_with_link_outside_archive_raises(tmp_path):
    link = tarfile.TarInfo("car/a.png")
    link.type = tarfile.SYMTYPE
    link.linkname = str(tmp_path / "external.png")
    with pytest.raises(VcjaxError, match="a link"):
        open_dataset(write_file(tmp_path / "link.tar.gz", make_tar(link)))


def test_extract_archive_with_truncated_file_raises(tmp_path):
    with pytest.raises(VcjaxError, match="Cannot extract"):
        open_dataset(write_file(tmp_path / "truncated.tar.gz", b"\x1f\x8b\x08 and no more"))


def test_extract_archive_over_compression_ratio_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MIN_EXTRACTION_LIMIT_BYTES", 0)
    with pytest.raises(VcjaxError, match="100 times"):
        open_dataset(write_file(tmp_path / "data.zip", make_zip({"car/a.png": bytes(10**6)})))


def test_extract_archive_with_nested_total_over_limit_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MIN_EXTRACTION_LIMIT_BYTES", 10**6)
    with pytest.raises(VcjaxError, match=r"outer\.zip decompresses to over 100 times"):
        extract_members(tmp_path, {name: make_zip({"a.jpg": bytes(600_000)}) for name in ("a.zip", "b.zip")})


def test_extract_archive_over_nesting_limit_raises(tmp_path):
    members = {"a.jpg": ""}
    for _ in range(4):
        members = {"a.zip": make_zip(members)}
    with pytest.raises(VcjaxError, match="nested in more than 3 archives"):
        extract_members(tmp_path, members)

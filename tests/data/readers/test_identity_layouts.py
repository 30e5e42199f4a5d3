"""The readers of re-identification datasets: VeRi-776, VehicleID, directories and manifests."""

import collections
import shutil

import pytest

from tests.helpers import make_vehicle_image, require_dataset, write_classification_dataset, write_vehicleid, write_veri
from vcjax import VcjaxError
from vcjax.data.label_maps import assign_identity_labels
from vcjax.data.sources.registry import open_dataset

pytestmark = pytest.mark.usefixtures("isolated_cache")
MANIFEST = """path,identity,camera,split
a/1.png,007,gate,train
a/2.png,Zoë,ramp,val
b 1.png,7,gate,query
b2.png,7,ramp,gallery
"""
MANIFEST_VARIANTS = {
    "bom_and_crlf": "\ufeff" + MANIFEST.replace("\n", "\r\n"),
    "semicolons": "sep=;\n" + MANIFEST.replace(",", ";"),
    "tabs_and_cr": MANIFEST.replace(",", "\t").replace("\n", "\r"),
    "title_and_empty_cells": "Gate 3, March\n\n" + MANIFEST.replace("\n", ",,\n,,,,\n\n"),
    "case_and_spaces": (
        MANIFEST.replace("path,identity", ' Path , "IDENTITY"').replace(",", ", ").replace("query", "Query")
    ),
    "backslashes_and_nfd": MANIFEST.replace("a/", ".\\a\\").replace("val", "validation").replace("ë", "e\u0308"),
    "concatenated": MANIFEST + MANIFEST,
    "index_column": "".join(f"{number},{line}" for number, line in enumerate(MANIFEST.splitlines(keepends=True))),
}
CP1251_MANIFEST = MANIFEST.replace("Zoë", "Зоя").encode("cp1251")

Annotation = collections.namedtuple("Annotation", ["identity", "camera", "split", "evaluation_sets"])


def get_annotations(dataset):
    """Return the `Annotation` of each record, by name."""
    dataset = assign_identity_labels(dataset)
    return {
        record.name: Annotation(dataset.classes[record.label], record.camera, record.split, record.evaluation_sets)
        for record in dataset.records
    }


def open_manifest(directory, content):
    path = directory / "list.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return open_dataset(path)


def test_veri_file_names_give_identity_and_camera(tmp_path):
    write_veri(tmp_path / "outer" / "VeRi")
    actual = get_annotations(open_dataset(tmp_path / "outer"))
    assert actual["image_train/0002_c002_00000003_0.jpg"] == ("0002", "c002", "train", ())
    assert actual["image_query/0007_c001_00000000_0.jpg"] == ("0007", "c001", "test", ("query",))
    set_sizes = collections.Counter(annotation.evaluation_sets for annotation in actual.values())
    assert set_sizes == {(): 24, ("query",): 5, ("gallery",): 20}


def test_veri_without_train_directory_reads_test_split(tmp_path):
    root = write_veri(tmp_path / "VeRi")
    shutil.rmtree(root / "image_train")
    assert len(open_dataset(root).records) == 25


def test_veri_invalid_file_name_raises(tmp_path):
    root = write_veri(tmp_path / "VeRi")
    make_vehicle_image(0, 0).save(root / "image_test" / "extra.jpg")
    with pytest.raises(VcjaxError, match=r"extra\.jpg is not named as"):
        open_dataset(root)


def test_vehicleid_image_can_be_in_several_test_lists(tmp_path):
    actual = get_annotations(open_dataset(write_vehicleid(tmp_path / "data")))
    assert actual["0000051.jpg"] == ("5", None, "train", ())
    assert actual["0000072.jpg"] == ("7", None, "test", ("800", "1600", "2400"))


def test_vehicleid_missing_image_is_skipped_with_warning(tmp_path, capsys):
    root = write_vehicleid(tmp_path / "data")
    (root / "image" / "0000000.jpg").unlink()
    assert len(get_annotations(open_dataset(root))) == 32
    assert "32 of the 33" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [("0000051 5", "already vehicle 5 of train_list"), ("0000051", "line 2: expected an image")],
)
def test_vehicleid_invalid_list_line_raises(tmp_path, line, message):
    root = write_vehicleid(tmp_path / "data")
    (root / "train_test_split" / "test_list_800.txt").write_text(f"\n{line}\n")
    with pytest.raises(VcjaxError, match=message):
        open_dataset(root)


def test_directories_with_query_and_gallery_splits_have_identities(tmp_path):
    for split, identities in {"train": "ab", "Query": "c", "gallery": "cd"}.items():
        write_classification_dataset(tmp_path / "data" / split, 1, classes=identities)
    dataset = open_dataset(tmp_path / "data")
    assert dataset.has_identities
    assert get_annotations(dataset)["Query/c/00.png"] == ("c", None, "test", ("query",))


def test_directories_with_classes_named_query_and_gallery_have_no_task(tmp_path):
    root = write_classification_dataset(tmp_path / "data", 1, classes=("query", "gallery"))
    assert open_dataset(root).task is None


@pytest.mark.parametrize("variant", MANIFEST_VARIANTS)
def test_manifest_format_variant_gives_same_annotations(tmp_path, variant):
    dataset = open_manifest(tmp_path, MANIFEST_VARIANTS[variant])
    assert dataset.records[0].image_source.path == tmp_path / "a" / "1.png"
    assert get_annotations(dataset) == {
        "a/1.png": ("007", "gate", "train", ()),
        "a/2.png": ("Zoë", "ramp", "val", ()),
        "b 1.png": ("7", "gate", "test", ("query",)),
        "b2.png": ("7", "ramp", "test", ("gallery",)),
    }


def test_manifest_unknown_column_is_ignored_with_warning(tmp_path, capsys):
    (tmp_path / "manifest.csv").write_text("identity,path,cam\n1,a.png,gate\n")
    assert get_annotations(open_dataset(tmp_path)) == {"a.png": ("1", None, None, ())}
    assert "are read, not cam" in capsys.readouterr().err


def test_manifest_image_can_be_in_query_and_gallery(tmp_path):
    actual = get_annotations(open_manifest(tmp_path, MANIFEST + "b 1.png,7,gate,gallery"))
    assert actual["b 1.png"].evaluation_sets == ("gallery", "query")


def test_manifest_beside_class_directories_with_invalid_encoding_raises(tmp_path):
    write_classification_dataset(tmp_path, 1)
    (tmp_path / "manifest.csv").write_bytes(CP1251_MANIFEST)
    with pytest.raises(VcjaxError, match="not UTF-8"):
        open_dataset(tmp_path)


INVALID_MANIFESTS = {
    "empty": ("", "needs a header with the columns path and identity"),
    "no_rows": ("path,identity\n", "lists no images"),
    "repeated_column": ("path,identity,Path\n", "two columns called path"),
    "cp1251": (CP1251_MANIFEST, "not UTF-8"),
    "utf16_without_bom": (MANIFEST.encode("utf-16-le"), "no byte order mark"),
    "missing_identity": (MANIFEST + "c.png,,gate,train", "line 6 has no identity"),
    "nul_character": (MANIFEST + "c\0.png,8,gate,train", "control code"),
    "unknown_split": (MANIFEST + "c.png,8,gate,later", "line 6: the split is 'later'"),
    "missing_split": (MANIFEST + "c.png,8,gate", "line 6: some rows have a split"),
    "missing_camera": (MANIFEST + "c.png,8,,train", "line 6: some rows have a camera"),
    "extra_cell": (MANIFEST + "c,d.png,8,gate,train", "line 6 has more cells"),
    "conflicting_rows": (MANIFEST + "./b2.png,8,ramp,gallery", "line 6: b2.png is listed above"),
    "rounded_identity": (MANIFEST + "c.png,1.23457E+11,gate,train", "has rounded the identity"),
    "unclosed_quote": (MANIFEST + 'c.png,"8,gate,train\nd.png,8,gate,train', "quote left open"),
}


@pytest.mark.parametrize("case", INVALID_MANIFESTS)
def test_manifest_invalid_content_raises_with_cause(tmp_path, case):
    content, message = INVALID_MANIFESTS[case]
    with pytest.raises(VcjaxError, match=message):
        open_manifest(tmp_path, content)


def test_manifest_in_real_archive_has_expected_split_sizes():
    dataset = open_dataset(require_dataset("vehicle-reid-2cam/vehicle-reid-2cam.tar.gz"))
    actual = collections.Counter((record.split, *record.evaluation_sets) for record in dataset.records)
    assert actual == {("train",): 648, ("test", "query"): 129, ("test", "gallery"): 129}

"""Tests for manifests in the text and workbook formats that Excel saves."""

import datetime
import zipfile

import openpyxl
import pytest

from tests.fixtures.box_files import write_file
from vcjax import VcjaxError
from vcjax.data.readers import spreadsheet
from vcjax.data.sources.registry import open_dataset


def format_manifest(labels, delimiter=",", header=("path", "label")):
    rows = [header, *((f"{index}.jpg", label) for index, label in enumerate(labels))]
    return "".join(delimiter.join(row) + "\r\n" for row in rows)


def read_labels(path):
    dataset = open_dataset(path)
    return [dataset.classes[record.label] for record in dataset.records]


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize(
    ("name", "delimiter", "encoding"),
    [
        ("manifest.csv", ";", "cp1252"),
        ("manifest.csv", ",", "utf-16"),
        ("manifest.tsv", "\t", "utf-8"),
        ("manifest.txt", "\t", "utf-16"),
        ("Manifest.CSV", ",", "utf-8"),
    ],
)
def test_manifest_in_excel_text_format_gives_labels(tmp_path, name, delimiter, encoding):
    labels = ["Citroën", "Škoda"]
    path = write_file(tmp_path / name, format_manifest(labels, delimiter).encode(encoding))
    assert read_labels(path) == read_labels(tmp_path) == labels


@pytest.mark.parametrize("label", ["rød", "Müll", "camión", "véhicule léger", "caminhão", "Straßenbahn"])
def test_manifest_with_one_row_in_windows_1252_gives_label(tmp_path, label):
    assert read_labels(write_file(tmp_path / "a.csv", format_manifest([label]).encode("cp1252"))) == [label]


@pytest.mark.parametrize(
    ("encoding", "label"),
    [
        ("cp1250", "ciężarówka"),
        ("cp1250", "nákladní vůz"),
        ("cp1251", "такси"),
        ("cp1253", "φορτηγό"),
        ("cp1254", "iş aracı"),  # noqa: RUF001
        ("cp1254", "traktör_ğ"),
        ("gbk", "货车"),
        ("cp932", "乗用車"),
        ("cp949", "트럭"),
        ("cp850", "Müll"),
        ("mac_roman", "Anhänger"),
    ],
)
def test_manifest_with_one_row_in_other_code_page_raises(tmp_path, encoding, label):
    with pytest.raises(VcjaxError, match=r"a\.csv is not UTF-8.*CSV UTF-8"):
        open_dataset(write_file(tmp_path / "a.csv", format_manifest([label]).encode(encoding)))


@pytest.mark.parametrize("header", [("filename", "class"), ("Image Path", "Category"), ("file_name", "label")])
def test_manifest_with_column_synonyms_gives_labels(tmp_path, header):
    write_file(tmp_path / "manifest.csv", format_manifest(["red", "blue"], header=header))
    assert read_labels(tmp_path) == ["red", "blue"]


def test_manifest_with_standard_column_and_synonym_reads_standard_column(tmp_path):
    assert read_labels(write_file(tmp_path / "a.csv", "image,path,class,label\nx,a.jpg,3,car")) == ["car"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\na.jpg,#N/A", "line 2 has no label, only the formula error #N/A"),
        ("path;label\na.jpg;#WERT!", "line 2 has no label"),
        ("path,class,category\na.jpg,car,vehicle", "two columns called class or category"),
        ("filename,class,xmin,ymin,xmax,ymax\na.jpg,car,1,2,3,4", "CSV of boxes"),
    ],
)
def test_manifest_with_ambiguous_content_raises(tmp_path, content, message):
    with pytest.raises(VcjaxError, match=message):
        open_dataset(write_file(tmp_path / "a.csv", content))


def test_manifest_with_formula_error_as_group_gives_no_group(tmp_path):
    (record,) = open_dataset(write_file(tmp_path / "a.csv", "path,label,group\na.jpg,#1,#N/A")).records
    assert record.split_groups == ()


def test_workbook_with_mixed_cell_types_gives_displayed_text(tmp_path):
    rows = [["Gate 4"], [], ["Path", "Label"], ["a.jpg", "货车"], ["b.jpg", 7], [], ["c.jpg", "007"], ["d.jpg", True]]
    path = write_workbook(tmp_path / "manifest.xlsx", notes=[["nothing"]], labels=rows)
    assert read_labels(path) == read_labels(tmp_path) == ["货车", "7", "007", "TRUE"]


@pytest.mark.parametrize(
    ("cell", "message"), [(datetime.date(2024, 3, 1), "converted the label to the date"), ("#N/A", "has no label")]
)
def test_workbook_with_invalid_label_raises_with_row_number(tmp_path, cell, message):
    with pytest.raises(VcjaxError, match=f"gate row 2.*{message}"):
        open_dataset(write_workbook(tmp_path / "a.xlsx", gate=[["path", "label"], ["a.jpg", cell]]))


def test_workbook_with_two_manifests_raises(tmp_path):
    rows = [["path", "label"], ["a.jpg", "car"]]
    with pytest.raises(VcjaxError, match="several worksheets: train, test"):
        open_dataset(write_workbook(tmp_path / "a.xlsx", train=rows, test=rows))


def test_workbook_with_corrupt_content_raises(tmp_path):
    with pytest.raises(VcjaxError, match=r"a\.xlsx is corrupt"):
        open_dataset(write_file(tmp_path / "a.xlsx", "path,label"))


def test_workbook_over_decompressed_size_limit_raises(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(2_000_000))
    monkeypatch.setattr(spreadsheet, "MAX_DATASET_FILE_BYTES", 1_000_000)
    with pytest.raises(VcjaxError, match="decompresses to over the limit of 1 MB"):
        open_dataset(tmp_path / "a.xlsx")

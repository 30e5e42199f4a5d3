"""Tests for layout detection: directory names are labels only if no unread file may contain the labels."""

import json

import openpyxl
import pytest

from tests.fixtures.box_files import make_annotated_image, write_file
from vcjax import VcjaxError
from vcjax.data.sources.registry import open_dataset

IMAGE, _ = make_annotated_image(1)


def write_images(root, *directories, name="img1.png"):
    for directory in directories:
        write_file(root / directory / name, IMAGE)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("annotations/img1.txt", "684,8,273,116,0,0,0,0\n", "VisDrone"),
        ("label_2/img1.txt", "Car 0.00 0 -1.5 35 7 60 20 1.5 1.6 3.9 1 1.7 20 -1.5\n", "KITTI"),
        ("day/gt/gt.txt", "1,1,399,182,121.5,229,1,-1,-1,-1\n", "MOTChallenge"),
        ("export.xml", '<annotations><image name="img1.png"><box xtl="1"/></image></annotations>', "CVAT XML"),
        ("MVI_1.xml", '<sequence name="day"><frame num="1"><box left="1"/></frame></sequence>', "UA-DETRAC"),
        ("day/img1.json", '{"shapes": [{"label": "car", "points": [[1, 2], [3, 4]]}]}', "LabelMe"),
        ("_annotations.csv", "filename,class,xmin,ymin,xmax,ymax\nimg1.png,car,1,2,3,4\n", "CSV of boxes"),
        ("train_test_split/train_list.txt", "00001/000010\n", "VERI-Wild"),
        ("license_plates.csv", "path,label\nday/img1.png,red\n", "itself as DATA"),
        ("splits.csv", "path,label,split\nday/img1.png,day,test\n", "itself as DATA"),
        ("truth.csv", "id,make\nimg1,audi\nimg1,fiat\n", "itself as DATA"),
        ("wide.txt", "day/img1.png 3\n".encode("utf-16"), "itself as DATA"),
        ("metadata.jsonl", '{"file_name": "day/img1.png", "make": "audi"}', "itself as DATA"),
        ("annos.mat", b"MATLAB", "itself as DATA"),
    ],
)
def test_class_directories_with_unread_annotations_raise_with_file_name(tmp_path, name, content, message):
    write_images(tmp_path, "day", "night")
    write_file(tmp_path / name, content)
    with pytest.raises(VcjaxError, match=message) as error:
        open_dataset(tmp_path)
    assert name in str(error.value)


def test_class_directories_with_label_workbook_raise_with_file_name(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["img1.png", "audi"])
    workbook.save(tmp_path / "makes.xlsx")
    write_images(tmp_path, "day", "night")
    with pytest.raises(VcjaxError, match=r"makes\.xlsx"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("README.txt", "For example, day/img1.png"),
        ("classes.txt", "day\nnight\n"),
        ("md5sums.txt", "d41d8cd98f00b204e9800998ecf8427e  day/img1.png\n"),
        ("predictions.csv", "path,label,score\nday/img1.png,night,0.6\n"),
        ("matches.csv", "query,rank,gallery,score\nday/img1.png,1,night/img1.png,0.6\n"),
        ("history.csv", "epoch,loss,top1,top5\n1,0.5,0.7,0.9\n"),
        ("labels.csv", "path,label\nday/img1.png,day\nnight/img1.png,night\n"),
        ("day/img1.png.json", json.dumps({"title": "img1.png", "photoTakenTime": 1})),
        ("~$open.xlsx", b"lock file"),
    ],
)
def test_class_directories_with_unrelated_files_are_read(tmp_path, name, content):
    write_images(tmp_path, "day", "night")
    write_file(tmp_path / name, content)
    dataset = open_dataset(tmp_path)
    actual = [(record.split, dataset.classes[record.label]) for record in dataset.records]
    assert actual == [(None, "day"), (None, "night")]


def test_market1501_layout_raises_with_format_name(tmp_path):
    write_images(tmp_path, "bounding_box_train", "bounding_box_test", "query", name="0001_c1s1_000151_00.png")
    with pytest.raises(VcjaxError, match="Market-1501"):
        open_dataset(tmp_path)

"""Tests for which `--out` files `predict` and `search` replace, and for the encoding of standard output."""

import csv
import io
import shutil
import sys
from pathlib import Path

import pytest

import vcjax
from tests.fixtures.run_directories import STORED_RUNS
from tests.helpers import make_small_config, write_classification_dataset
from vcjax.api.run import Run
from vcjax.cli.main import main


@pytest.fixture(params=["predict", "search", "detect"])
def write_output(request, run_cli, monkeypatch, tmp_path):
    """A function that runs one command on the images in `tmp_path/images`, with a fake model."""

    def iter_readable_paths(paths, on_error):
        for path in paths:
            if Path(path).read_bytes().startswith(b"\x89PNG"):
                yield str(path)
            else:
                on_error(vcjax.VcjaxError(f"Cannot read {path}."))

    def predict(self, paths, on_error):
        return ({"path": path, "label": "red", "score": 0.5} for path in iter_readable_paths(images, on_error))

    def search(self, queries, gallery, top, on_error):
        return [
            {"query": path, "rank": 1, "gallery": path, "score": 1.0} for path in iter_readable_paths(queries, on_error)
        ]

    def detect(self, paths, on_error, min_score):
        return (
            {"path": path, "width": 40, "height": 36, "objects": []} for path in iter_readable_paths(paths, on_error)
        )

    directory = write_classification_dataset(tmp_path / "images", 2, classes=("red",))
    images = sorted(directory.rglob("*.png"))
    for name, function in {"iter_predictions": predict, "search": search, "detect": detect}.items():
        monkeypatch.setattr(Run, name, function)
    monkeypatch.setattr("vcjax.tasks.reid.figures.draw_search_results", lambda rows, path: None)
    arguments = {
        "predict": ("predict", STORED_RUNS["classify"], directory),
        "search": ("search", STORED_RUNS["reid"], directory, directory),
        "detect": ("predict", STORED_RUNS["detect"], directory),
    }[request.param]

    def run(status=0):
        return run_cli(*arguments, "--out", run.path, status=status)

    run.path, run.images = tmp_path / ("out.json" if request.param == "detect" else "out.csv"), images
    return run


def test_output_foreign_file_is_kept(write_output):
    write_output.path.write_text("path,label\na.png,red\n")
    assert "would replace" in write_output(status=1).err
    assert write_output.path.read_text() == "path,label\na.png,red\n"


def test_output_edited_by_user_is_kept(write_output):
    write_output()
    expected = write_output.path.read_text().replace("00.png", "07.png")
    write_output.path.write_text(expected)
    write_output(status=1)
    assert write_output.path.read_text() == expected


def test_output_unmodified_is_replaced_without_the_cache(write_output, isolated_cache):
    write_output()
    expected = write_output.path.read_bytes()
    shutil.rmtree(isolated_cache, ignore_errors=True)
    write_output()
    assert write_output.path.read_bytes() == expected


def test_output_all_inputs_unreadable_keeps_earlier_result(write_output):
    write_output()
    expected = {path: path.read_bytes() for path in write_output.path.parent.glob("*out*")}
    for image in write_output.images:
        image.write_text("truncated")
    write_output(status=1)
    assert {path: path.read_bytes() for path in write_output.path.parent.glob("*out*")} == expected


def test_output_one_input_unreadable_keeps_both_results(write_output):
    write_output()
    expected = write_output.path.read_text()
    write_output.images[0].write_text("truncated")
    write_output(status=1)
    assert write_output.path.read_text() == expected
    assert "01.png" in write_output.path.with_stem("out.incomplete").read_text()


def test_output_same_input_unreadable_again_is_replaced(write_output):
    write_output.images[0].write_text("truncated")
    write_output(status=1)
    assert "unchanged" not in write_output(status=1).err
    assert not write_output.path.with_stem("out.incomplete").exists()


def test_output_longest_file_name_is_written(write_output):
    write_output.path = write_output.path.with_stem("a" * 250)
    for _ in range(2):
        write_output()
    assert "00.png" in write_output.path.read_text()


def test_predict_output_used_for_training_is_kept(color_dataset, tmp_path, run_cli, monkeypatch):
    rows = [
        {"path": str(path), "label": path.parent.name, "score": 1.0} for path in sorted(color_dataset.glob("*/*.png"))
    ]
    monkeypatch.setattr(Run, "iter_predictions", lambda *_: rows)
    monkeypatch.setattr(
        "vcjax.api.fit._execute_plan", lambda plan, planner, dataset, directory, *_: directory.create(plan.info, {})
    )
    arguments = "predict", STORED_RUNS["classify"], color_dataset, "--out", tmp_path / "labels.csv"
    run_cli(*arguments)
    vcjax.fit(tmp_path / "labels.csv", tmp_path / "run", make_small_config())
    assert "would replace" in run_cli(*arguments, status=1).err


@pytest.mark.parametrize(("is_terminal", "expected"), [(False, "货车.png"), (True, r"\u8d27\u8f66.png")])
def test_predict_cp1252_stdout_prints_chinese_name(monkeypatch, is_terminal, expected):
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    stdout.isatty = lambda: is_terminal
    monkeypatch.setattr(Run, "iter_predictions", lambda *_: [{"path": "货车.png", "label": "red", "score": 0.5}])
    monkeypatch.setattr(sys, "stdout", stdout)
    assert main(["predict", str(STORED_RUNS["classify"]), "货车.png"]) == 0
    assert next(csv.DictReader(stdout.buffer.getvalue().decode().splitlines()))["path"] == expected


def test_check_cp1252_stdout_prints_chinese_class(tmp_path, monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr("vcjax.visualization.dataset.draw_contact_sheet", lambda *arguments: arguments[-1])
    monkeypatch.setattr(sys, "stdout", stdout)
    assert main(["check", str(write_classification_dataset(tmp_path, 1, classes=("货车", "red")))]) == 0
    assert "货车" in stdout.buffer.getvalue().decode()

"""Installs the package outside the checkout, with only its declared dependencies, and follows the guide."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.helpers import ROOT, require_dataset
from vcjax.data.sources.registry import open_dataset

pytestmark = pytest.mark.install


def read_code_blocks(page_name, language):
    text = (ROOT / "docs" / page_name).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def run_command(directory, *command, venv="venv"):
    """Run `command` in `directory` with that directory's `venv` first on the PATH, and return its standard output."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env["PATH"] = f"{directory / venv / 'bin'}{os.pathsep}{env['PATH']}"
    process = subprocess.run(list(map(str, command)), cwd=directory, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def write_guide_inputs(directory):
    """Copy a few real images of each task to the paths that the guide uses."""
    names = ("tiny-vehicles", "vehicle-reid-2cam", "rdd2022-china-motorbike")
    classification, reid, detection = (open_dataset(require_dataset(f"{name}/{name}.tar.gz")) for name in names)

    def copy_file(source, target):
        (directory / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, directory / target)

    for record in classification.records[::45]:
        copy_file(record.image_source.path, f"photos/{record.name}")
    for record in classification.records[7::600]:
        copy_file(record.image_source.path, f"new-photos/{record.image_source.path.name}")

    rows = [("path", "identity", "camera")]
    for index, record in enumerate(record for record in reid.records if record.label < 12):
        copy_file(record.image_source.path, f"exit-camera/{index}.jpg")
        rows.append((f"exit-camera/{index}.jpg", record.identity, record.camera or ""))
    (directory / "vehicles.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    copy_file(directory / "exit-camera" / "3.jpg", "suspect.jpg")

    single_class_records = [record for record in detection.records if {box.label for box in record.boxes} == {0}]
    for record in single_class_records[:5]:
        image_path = record.image_source.path
        for path in (image_path, next(image_path.parent.parent.rglob(f"{image_path.stem}.xml"))):
            copy_file(path, f"labeled/{path.name}")


def test_installed_package_runs_guide_on_real_images(tmp_path):
    def run(*command, **options):
        return run_command(tmp_path, *command, **options)

    def read_csv(name):
        return list(csv.DictReader(io.StringIO((tmp_path / name).read_text())))

    run(sys.executable, "-m", "venv", "venv")
    run("pip", "wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
    (wheel,) = (tmp_path / "dist").iterdir()
    packages = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name}
    assert packages == {"vcjax"}

    run("pip", "install", "--no-compile", f"git+{ROOT.as_uri()}")
    assert "25,557,032" in run("vcjax", "models")

    run("pip", "uninstall", "--yes", "vcjax")
    run("pip", "install", "--no-compile", wheel)
    assert "This is a demo" in run("vcjax", "train", "demo", "--out", "demo-run")
    assert json.loads(run("vcjax", "eval", "demo-run", "--json"))["top1"] > 0.9

    write_guide_inputs(tmp_path)
    run("pip", "install", "--no-compile", f"{wheel}[export]")
    run("bash", "-ec", "".join(read_code_blocks("guide.md", "sh")))
    expected_rows = read_csv("labels.csv")
    assert len(list(tmp_path.glob("runs/*/report.html"))) == len(list(tmp_path.glob("*.onnx"))) == 3
    explanations, overlays = list(tmp_path.glob("explanations/*")), list(tmp_path.glob("overlays/*"))
    assert len(explanations) == len(overlays) == len(expected_rows) == 3
    assert read_csv("matches.csv")[0]["gallery"] == "exit-camera/3.jpg"

    run(sys.executable, "-m", "venv", "onnx-only")
    run("pip", "install", "--no-compile", "onnxruntime", "numpy", "pillow", venv="onnx-only")
    script = read_code_blocks("export.md", "py")[0]
    output = run("python", "-c", script, "gate.onnx", *(row["path"] for row in expected_rows), venv="onnx-only")
    for (path, label, score), expected in zip(csv.reader(output.splitlines()), expected_rows, strict=True):
        assert (path, label) == (expected["path"], expected["label"])
        assert float(score) == pytest.approx(float(expected["score"]), abs=1e-4)

"""Tests for `Run.export`. The files are run with the code in `docs/export.md`, and compared with the run's results."""

import json
import re
import shutil
import sys
from typing import Any, NamedTuple

import numpy as np
import pytest
from PIL import Image

import vcjax
import vcjax.export
from tests.export.runtimes import assert_portable
from tests.fixtures.box_files import write_detection_dataset
from tests.fixtures.run_directories import STORED_RUNS, create_random_run
from tests.helpers import CLASSES, ROOT, SMALL_INDVIT_ARGS, make_image
from vcjax.data.records import BOX_COLUMNS
from vcjax.recipes import msptf

# The model arguments and the preprocessing fields of each classifier.
CLASSIFIERS = {
    "indvit_tiny": (SMALL_INDVIT_ARGS | {"depth": 3}, {}),
    "simam_efficientnet_b4": ({"width": 0.25, "depth": 0.1}, {"keep_aspect": True}),
    "dsicbamnet": ({"widths": (8, 64, 64)}, {"reduce_to": 20}),
    "vit_small_patch14_dinov2": ({"width": 24, "depth": 1}, {"interpolation": "bilinear"}),
}
MSPTF_OVERRIDES = {
    "image_size": 64,
    "model_args.head": "conv",
    "model_args.stages": 2,
    "model_args.backbone.depths": (1, 0, 0, 1),  # a map of several windows, and one that is smaller than a window
    "model_args.vit.depth": 3,  # two windowed blocks and a global one
}
COMPARED_DETECTION_COUNT = 5


class OnnxResult(NamedTuple):
    session: Any
    metadata: dict
    inputs: dict
    outputs: list


@pytest.fixture
def image_files(tmp_path):
    for seed, size in enumerate([(90, 70), (50, 120), (64, 64), (333, 100), (31, 30)]):
        make_image(seed, seed % 3, (9, 9)).resize(size).save(tmp_path / f"{seed}.png")
    return sorted(map(str, tmp_path.glob("*.png")))


@pytest.fixture
def onnx_path(tmp_path):
    return tmp_path / "model.onnx"


def make_config(model_name, model_args):
    overrides = {f"model_args.{key}": value for key, value in model_args.items()}
    return vcjax.recipe(model_name).override({"image_size": 64, **overrides})


def make_empty_onnx(producer_name):
    import onnx

    return onnx.ModelProto(producer_name=producer_name).SerializeToString()


def read_docs_code(substring):
    """Return the Python block of `docs/export.md` that contains `substring`."""
    blocks = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "export.md").read_text("utf-8"), re.DOTALL)
    return next(block for block in blocks if substring in block)


def run_documented_inference(onnx_path, image_files):
    """Run all `image_files` as one batch, prepared by the documented `prepare` function."""
    namespace = {}
    exec(read_docs_code("def prepare").partition("\n\n\nsession =")[0], namespace)
    session = namespace["onnxruntime"].InferenceSession(onnx_path)
    metadata = session.get_modelmeta().custom_metadata_map
    resizing = json.loads(metadata["resize"])
    (image_input,) = session.get_inputs()
    assert image_input.type == "tensor(uint8)"
    assert image_input.shape == ["batch", resizing["height"], resizing["width"], 3]
    pixels, extents = zip(*(namespace["prepare"](file, resizing) for file in image_files), strict=True)
    inputs = {"image": np.stack(pixels)}
    if resizing["mode"] == "letterbox":
        inputs["extent"] = np.int32(extents)
    return OnnxResult(session, metadata, inputs, session.run(None, inputs))


def read_op_types(onnx_path):
    """Validate the file with ONNX's checker, and return its operator types."""
    import onnx

    onnx.checker.check_model(onnx_path)
    return {node.op_type for node in onnx.load(onnx_path).graph.node}


def assert_same_detections(result, run, image_files):
    boxes, labels, scores, valid = result.outputs
    assert valid.sum() > COMPARED_DETECTION_COUNT
    for index, image in enumerate(run.detect(image_files)):
        rows = image["objects"][:COMPARED_DETECTION_COUNT]
        slots = np.flatnonzero(valid[index])[:COMPARED_DETECTION_COUNT]
        extent_height, extent_width = result.inputs["extent"][index]
        scale = np.tile([image["width"] / extent_width, image["height"] / extent_height], 2)
        assert [run.classes[label] for label in labels[index, slots]] == [row["label"] for row in rows]
        np.testing.assert_allclose(scores[index, slots], [row["score"] for row in rows], atol=1e-3)
        expected_boxes = np.reshape([[row[column] for column in BOX_COLUMNS] for row in rows], (-1, 4))
        np.testing.assert_allclose(boxes[index, slots] * scale, expected_boxes, atol=0.1)


def assert_extent_defaults_to_input_size(session, input_size, image_files):
    pixels = np.stack([Image.open(file).resize(input_size[::-1]) for file in image_files[:2]])
    actual_boxes, *_ = session.run(None, {"image": pixels})
    expected_boxes, *_ = session.run(None, {"image": pixels, "extent": np.int32([input_size, input_size])})
    np.testing.assert_array_equal(actual_boxes, expected_boxes)


@pytest.mark.export
@pytest.mark.parametrize("model_name", CLASSIFIERS)
def test_export_classifier_matches_predict(tmp_path, onnx_path, image_files, run_cli, model_name):
    model_args, preprocessing_fields = CLASSIFIERS[model_name]
    run = create_random_run(tmp_path / "run", make_config(model_name, model_args), **preprocessing_fields)
    onnx_path.write_bytes(make_empty_onnx("vcjax"))  # an earlier export is replaced
    assert "scores, logits" in run_cli("export", tmp_path / "run", onnx_path).out
    result, expected = run_documented_inference(onnx_path, image_files), run.predict(image_files)
    scores, _ = result.outputs
    assert json.loads(result.metadata["classes"]) == list(CLASSES)
    assert [CLASSES[label] for label in scores.argmax(1)] == [row["label"] for row in expected]
    np.testing.assert_allclose(scores.max(1), [row["score"] for row in expected], atol=1e-4)
    assert "Conv" in read_op_types(onnx_path)
    assert_portable(onnx_path, result.inputs)


@pytest.mark.export
def test_export_reid_matches_embed_without_identity_names(tmp_path, onnx_path, image_files):
    config = make_config("reid_multiscale", {"depths": (1, 1), "width": 4, "attention_stages": (2,)})
    run = create_random_run(tmp_path / "run", config, crop_fraction=1)
    run.export(onnx_path)
    result = run_documented_inference(onnx_path, image_files)
    (embeddings,) = result.outputs
    np.testing.assert_allclose(embeddings, run.embed(image_files), atol=1e-4)
    assert result.metadata["classes"] == "[]"
    assert "Conv" in read_op_types(onnx_path)
    assert_portable(onnx_path, result.inputs)


@pytest.mark.export
@pytest.mark.parametrize("detector", ["msptf", "trained"])
def test_export_detector_matches_detect(tmp_path, onnx_path, image_files, detector):
    if detector == "trained":
        run = vcjax.load_run(STORED_RUNS["detect"])
        image_files += map(str, sorted(write_detection_dataset(tmp_path / "voc", "voc", 2, 2).rglob("*.png")))
    else:
        config = msptf.get_demo_config().override(MSPTF_OVERRIDES)
        run = create_random_run(tmp_path / "run", config, crop_fraction=1, letterbox=True)
    run.export(onnx_path)
    result = run_documented_inference(onnx_path, image_files)
    assert {"Conv", "NonMaxSuppression"} <= read_op_types(onnx_path)
    assert_same_detections(result, run, image_files)
    assert_extent_defaults_to_input_size(result.session, run.model.preprocessing.size, image_files)
    assert_portable(onnx_path, {"image": result.inputs["image"]})

    namespace = {}
    exec(read_docs_code("def require_extent"), namespace)
    namespace["require_extent"](onnx_path, tmp_path / "required_extent.onnx")
    assert_portable(tmp_path / "required_extent.onnx", result.inputs)


@pytest.mark.export
def test_export_verification_failure_keeps_earlier_file(onnx_path, run_cli, monkeypatch):
    from vcjax.export import rewrite

    monkeypatch.setitem(rewrite._ACTIVATION_OPS, "relu", ("Abs",))
    expected = make_empty_onnx("vcjax")
    onnx_path.write_bytes(expected)
    assert "onnxruntime differs from JAX" in run_cli("export", STORED_RUNS["classify"], onnx_path, status=1).err
    assert [path.read_bytes() for path in onnx_path.parent.iterdir()] == [expected]


@pytest.mark.export
@pytest.mark.parametrize("is_onnx", [True, False])
def test_export_onto_foreign_file_is_refused(onnx_path, run_cli, is_onnx):
    expected = make_empty_onnx("pytorch") if is_onnx else b"my notes"
    onnx_path.write_bytes(expected)
    assert "vcjax did not write" in run_cli("export", STORED_RUNS["detect"], onnx_path, status=1).err
    assert onnx_path.read_bytes() == expected


def test_export_other_suffix_is_refused(tmp_path, run_cli):
    assert "must be a .onnx file" in run_cli("export", STORED_RUNS["classify"], tmp_path / "a.jpg", status=1).err


def test_export_denoising_run_is_refused(trained_run, tmp_path, onnx_path, run_cli):
    info_path = shutil.copytree(trained_run, tmp_path / "run") / "run.json"
    info_path.write_text(info_path.read_text().replace('"denoise": false', '"denoise": true'))
    assert "Non-local means" in run_cli("export", tmp_path / "run", onnx_path, status=1).err


def test_export_missing_extra_prints_install_command(onnx_path, run_cli, monkeypatch):
    monkeypatch.delattr(vcjax.export, "convert", raising=False)
    monkeypatch.delitem(sys.modules, "vcjax.export.convert", raising=False)
    monkeypatch.setitem(sys.modules, "jax2onnx", None)
    assert 'pip install "vcjax[export]"' in run_cli("export", STORED_RUNS["classify"], onnx_path, status=1).err

"""Checks that the documentation agrees with the code and the recorded results."""

import re
import shutil

import jax
import pytest

import vcjax
from experiments.pages import regenerate_sections
from tests.fixtures.training import skip_report
from tests.helpers import ROOT, import_nnx, make_image


def read_page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def run_examples(page_name):
    """Execute a page's `python` blocks and return their globals. Blocks marked `py` are skipped."""
    namespace = {"__name__": __name__}
    for block in re.findall(r"```python\n(.*?)```", read_page(page_name), re.DOTALL):
        exec(block, namespace)
    return namespace


def test_config_page_lists_every_key_with_its_default():
    documented_values = dict(re.findall(r"^\| `([\w.]+)` \| `(.*?)` \|", read_page("config.md"), re.MULTILINE))
    config = vcjax.recipe("indvit")
    assert documented_values.keys() == config._to_flat_dict().keys()
    assert config.override(documented_values) == config


@pytest.mark.parametrize("page_name", sorted(path.name for path in (ROOT / "docs").glob("*.md")))
def test_generated_sections_are_up_to_date(page_name):
    assert regenerate_sections(read_page(page_name)) == read_page(page_name), "Run python -m experiments.pages"


def test_performance_pages_show_every_record():
    text = read_page("performance.md") + read_page("gpu.md")
    expected = {path.name for path in (ROOT / "experiments" / "results").glob("*.json")}
    expected.remove("baselines.json")  # measured with an earlier version, so it is cited instead of tabulated
    assert "experiments/results/baselines.json" in text
    assert set(re.findall(r"<!-- generated: bench (\S+) -->", text)) == expected


def test_regenerate_sections_edited_speedup_is_restored():
    text = read_page("performance.md")
    edited_text = text.replace("x** (1.", "x** (2.")
    assert edited_text != text
    assert regenerate_sections(edited_text) == text


@pytest.mark.slow
def test_python_page_examples_run(color_dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(color_dataset, "photos")
    make_image(0).save("car.jpg")
    with skip_report():
        namespace = run_examples("python.md")
    assert namespace["feature_map"].shape == (2, 64, 64, 32)
    assert namespace["images"].shape == (1, 224, 224, 3)
    assert namespace["rows"][0].keys() == {"path", "label", "score"}
    assert namespace["prediction"].label in range(len(namespace["predictor"].classes))
    assert namespace["heatmaps"].shape == (1, 4, 4)


@pytest.mark.slow
def test_detection_page_examples_trace():
    def get_outputs():
        namespace = run_examples("detection.md")
        return namespace["detections"], namespace["heatmaps"], namespace["loss"]

    detections, heatmaps, loss = jax.eval_shape(get_outputs)  # traces the examples without compiling them
    assert (detections.boxes.shape, heatmaps.shape, loss.shape) == ((1, 100, 4), (1, 16, 24), ())


def test_readme_example_runs():
    assert run_examples("../README.md")["maps"].shape == (1, 56, 56, 32)


def test_attention_page_examples_run():
    import_nnx()
    assert run_examples("attention.md")["outputs"].shape == (2, 14, 10, 64)

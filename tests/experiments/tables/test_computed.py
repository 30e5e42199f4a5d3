"""The tables that require no training."""

import json
import shutil

import pytest

from experiments import pages
from experiments.run import main
from experiments.tables.records import get_computed_table_path
from tests.helpers import MIO_TCD_CLASSES, ROOT, write_classification_dataset
from vcjax.files import read_json


@pytest.fixture
def run_table(tmp_path, capsys):
    """Run a table of a copy of the experiment file, so that the committed records stay unchanged. Return its rows."""

    def run(name, table_key, *options):
        path = shutil.copy(ROOT / "experiments" / f"{name}.py", tmp_path)
        assert main([f"--config={path}", f"--table={table_key}", "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)["rows"]

    return run


def read_committed_rows(name, table_key):
    return read_json(get_computed_table_path(pages.load_experiment(name), table_key))["rows"]


def test_attention_table_counts_match_formulas(run_table):
    rows = run_table("simam", "1")
    assert rows == read_committed_rows("simam", "1")
    actual = {row["block"]: row["28x28x192"] for row in rows}
    bottleneck = 2 * 192**2 // 16
    assert (actual["SimAM"], actual["SE"], actual["ECA"], actual["SRM"]) == (0, bottleneck, 5, 4 * 192)
    assert actual["CBAM"] == bottleneck + 2 * 7**2 + (12 + 192) + 2  # including the biases and BatchNorm
    assert actual["GC"] == bottleneck + 192 + (1 + 12 + 192) + 2 * 12  # including the biases and LayerNorm


@pytest.mark.parametrize(
    ("name", "table_key", "expected_parameters", "expected_last_shape"),
    [("simam", "2", 17_900_044, "7x7x1792"), ("dsicbam", "1", 254_547, "14x14x512")],
)
def test_layer_table_includes_every_parameter(run_table, name, table_key, expected_parameters, expected_last_shape):
    rows = run_table(name, table_key)
    assert rows == read_committed_rows(name, table_key)
    assert sum(row["parameters"] for row in rows) == expected_parameters
    assert rows[-2]["output"] == expected_last_shape


def test_model_cost_record_matches_paper():
    for row in read_committed_rows("simam", "3-sizes"):
        assert round(row["vcjax, parameters"] / 1e6, 2) == row["paper, millions"]
        is_understated_in_paper = row["model"].startswith(("deit", "crossvit"))
        assert (row["vcjax, GMACs"] == pytest.approx(row["paper, GFLOPs"], rel=0.08)) != is_understated_in_paper


def test_class_count_table_on_partial_dataset_applies_protocol_without_record(run_table, tmp_path):
    data_directory = write_classification_dataset(tmp_path / "mio", 7, classes=MIO_TCD_CLASSES)
    small_model = ("--image-size=16", "--config.model_args.widths=[8,16]")  # planning initializes the model
    actual = run_table("dsicbam", "2", f"--data={data_directory}", "--config.data.per_class=5", *small_model)
    assert actual == [{"class": name, "train": 4, "test": 1} for name in MIO_TCD_CLASSES]
    assert not (tmp_path / "results").exists()

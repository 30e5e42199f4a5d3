"""Training a table's variants with `python -m experiments.run --table`, and the records that this saves."""

import contextlib
import io
import shutil
import statistics

import jax
import pytest

import vcjax
from experiments.run import main
from experiments.tables import render
from experiments.tables.specs import Experiment
from vcjax.files import read_json, write_json

EXPERIMENT_SOURCE = """
from experiments.tables import DatasetSpec, SubsetSpec, TrainedTable, Variant
from tests.helpers import make_small_config

def get_config(layout, model):
    return make_small_config()

short = Variant("Short", "resnet18", {"epochs": 1}, {"folders": 12.5})
long = Variant("Long", "resnet18", {"epochs": 4})
equivalent = Variant("Equivalent to short", "resnet18", {"epochs": 1, "model_args.drop_path": 0.0})
datasets = [DatasetSpec("Colors", "folders", 27), DatasetSpec("More colors", "folders", 2700, "more")]
TABLES = {
    2: TrainedTable("Durations", [short, long], datasets=datasets, claimed_improvements=[("Long", "Short")]),
    3: TrainedTable("Validation", [equivalent], ["val.top1"], datasets=datasets),
}
# The override does not change the training step, so all runs of "Short" use the same compilation.
SUBSETS = [
    SubsetSpec("Quick", "folders", 27, "quick", tables=[2], overrides={"data.split_seed": 1}, variant_labels=["Short"])
]
"""
TWO_SEEDS = ("--table=2", "--seeds=2")
NO_RESULTS_NOTE = "vcjax has no results yet on Colors or More colors."


class Workspace:
    """A directory with a user-defined experiment file, its runs and its records."""

    def __init__(self, directory, data_directory):
        self.directory = directory
        self.data_directory = data_directory
        self.runs_directory = directory / "runs"
        self.record_path = directory / "results" / "custom" / "folders" / "short-seed-1.json"
        self.stdout = self.stderr = ""
        (directory / "custom.py").write_text(EXPERIMENT_SOURCE)
        self.experiment = Experiment(directory / "custom.py")

    def run(self, *arguments, expected_status=0):
        """Run `experiments.run`, and keep its output in `stdout` and `stderr`."""
        paths = (f"--config={self.experiment.path}", f"--data={self.data_directory}", f"--out={self.runs_directory}")
        with (
            contextlib.redirect_stdout(io.StringIO()) as stdout,
            contextlib.redirect_stderr(io.StringIO()) as stderr,
            pytest.MonkeyPatch.context() as monkeypatch,
        ):
            monkeypatch.setattr(jax, "clear_caches", lambda: None)  # would make later tests compile again
            status = main([*paths, *arguments])
        self.stdout, self.stderr = stdout.getvalue(), stderr.getvalue()
        assert status == expected_status, self.stderr

    def load_short_run(self, seed):
        return vcjax.load_run(self.runs_directory / "short" / f"seed-{seed}")


@pytest.fixture
def empty(color_dataset, tmp_path):
    return Workspace(tmp_path, color_dataset)


@pytest.fixture(scope="module")
def trained(color_dataset, tmp_path_factory):
    """A read-only workspace in which table 2 has been trained with two seeds."""
    workspace = Workspace(tmp_path_factory.mktemp("trained_table"), color_dataset)
    workspace.run(*TWO_SEEDS)
    return workspace


@pytest.fixture
def trained_copy(trained, tmp_path):
    return Workspace(shutil.copytree(trained.directory, tmp_path / "copy"), trained.data_directory)


def format_expected_cell(workspace):
    scores = [100 * workspace.load_short_run(seed).results["top1"] for seed in (0, 1)]
    return f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}"


def test_paper_tables_without_records_have_one_note_each(empty):
    actual = render.render_paper_tables(empty.experiment)
    assert actual.count(NO_RESULTS_NOTE) == 2
    assert "| Short | 12.50 |\n" in actual


@pytest.mark.slow
def test_table_with_two_seeds_trains_each_seed_with_variant_overrides(trained):
    configs = [trained.load_short_run(seed).config for seed in (0, 1)]
    assert [(config.seed, config.epochs) for config in configs] == [(0, 1), (1, 1)]


@pytest.mark.slow
def test_table_output_has_mean_deviation_and_published_score(trained):
    assert "| variant | count |" in trained.stdout
    assert f"| Short | 9 | {format_expected_cell(trained)} |" in trained.stdout
    assert "12.50" in trained.stdout


@pytest.mark.slow
def test_paper_tables_show_records_only_for_matching_dataset(trained):
    actual = render.render_paper_tables(trained.experiment)
    assert f"| Short | 12.50 | {format_expected_cell(trained)} |\n" in actual
    assert actual.count("vcjax has no results yet on More colors.") == 2


@pytest.mark.slow
def test_record_describes_run_without_local_paths(trained, tmp_path_factory):
    record = read_json(trained.record_path)
    run_info = read_json(trained.runs_directory / "short" / "seed-1" / "run.json")
    assert record["seed"] == 1
    assert record["data"]["fingerprint"] == run_info["data"]["fingerprint"]
    assert record["data"]["images"] == {"train": 27, "val": 9, "test": 9}
    assert record["seconds"] > 0
    assert "cores" in record["hardware"]
    assert str(tmp_path_factory.getbasetemp()) not in trained.record_path.read_text()


@pytest.mark.slow
def test_record_validation_score_matches_evaluate(trained):
    expected = trained.load_short_run(1).evaluate(split="val")["top1"]
    assert read_json(trained.record_path)["scores"]["val.top1"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
def test_table_rerun_reuses_finished_runs_and_records(trained, trained_copy):
    trained_copy.run(*TWO_SEEDS)
    assert trained_copy.stdout == trained.stdout
    assert trained_copy.stderr.count("has finished") == 4
    assert read_json(trained_copy.record_path) == read_json(trained.record_path)


@pytest.mark.slow
def test_table_with_equivalent_variant_reuses_other_tables_run(trained_copy):
    trained_copy.run("--table=3")
    assert sorted(path.name for path in trained_copy.runs_directory.iterdir()) == ["long", "short"]
    assert len(list(trained_copy.record_path.parent.iterdir())) == 4


@pytest.mark.slow
def test_table_with_missing_flag_skips_recorded_runs(trained, trained_copy):
    shutil.rmtree(trained_copy.runs_directory)
    trained_copy.run(*TWO_SEEDS, "--missing", "--config.runtime.figure_images=0")
    assert trained_copy.stdout == trained.stdout
    assert not trained_copy.runs_directory.exists()


@pytest.mark.slow
def test_record_with_changed_config_is_not_rendered(trained_copy):
    record = read_json(trained_copy.record_path)
    record["config"]["optimizer"]["learning_rate"] *= 2
    write_json(trained_copy.record_path, record)
    seed_0_score = 100 * trained_copy.load_short_run(0).results["top1"]
    assert f"| Short | 12.50 | {seed_0_score:.2f} |" in render.render_paper_tables(trained_copy.experiment)
    assert len(render.list_rendered_records(trained_copy.experiment)) == 4  # seed 0 in both tables, and 2 long runs


@pytest.mark.slow
def test_paper_tables_with_unrecorded_variant_name_it_in_note(trained_copy):
    for path in trained_copy.record_path.parent.glob("long-*.json"):
        path.unlink()
    actual = render.render_paper_tables(trained_copy.experiment)
    assert "| Long | - | - |\n" in actual
    assert "vcjax has no results yet on Colors (Long) or More colors." in actual


def test_subset_run_fills_only_subset_table(empty):
    empty.run("--table=2", "--subset=quick")
    expected_score = 100 * empty.load_short_run(0).results["top1"]
    assert [path.parent.name for path in empty.experiment.results_directory.glob("*/*.json")] == ["quick"]
    assert f"| Short | {expected_score:.2f} | 1 |" in render.render_subset_tables(empty.experiment)
    assert render.render_paper_tables(empty.experiment).count(NO_RESULTS_NOTE) == 2


def test_run_with_changed_recipe_fills_no_table(empty):
    empty.run("--table=3", "--config.data.split_seed=1")
    assert [path.parent.name for path in empty.experiment.results_directory.glob("*/*.json")] == ["other"]
    assert render.render_paper_tables(empty.experiment).count(NO_RESULTS_NOTE) == 2


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--table=4"], "has no table 4. Available tables: 2, 3."),
        (["--table=2", "--epochs=3"], "Cannot override epochs: the variants of table 2 set that key."),
        (["--table=3", "--subset=quick"], "has no subset quick. Available subsets: none."),
        (["--table=2", "--subset=quick", "--data=demo"], "has the layout demo, but table 2 expects folders (Quick)."),
        (["--table=2", "--twin"], "--twin requires a --subset"),
        (["--table=2", "--missing", "--batch-size=4"], "--missing requires the recipe of the table in the docs; got"),
    ],
)
def test_table_invalid_request_fails_before_training(empty, arguments, expected_message):
    empty.run(*arguments, expected_status=1)
    assert expected_message in empty.stderr
    assert not empty.runs_directory.exists()
    assert not (empty.directory / "results").exists()

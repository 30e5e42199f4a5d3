"""The benchmark's measurements against PyTorch, and `--twin`, with a small CNN."""

import gc
import multiprocessing
import os

import jax
import pytest

from experiments import run as experiments_run
from experiments.bench import __main__ as bench_main
from experiments.bench import commands, runner, tables, timing
from experiments.bench.torch_loader import TorchLoader
from tests.helpers import start_cli, wait_for_exit
from vcjax.data.dataset import DecodedDataset
from vcjax.data.sources.registry import open_dataset
from vcjax.files import read_json
from vcjax.preprocessing import Preprocessing
from vcjax.train import runtime

pytestmark = pytest.mark.parity

QUICK_OPTIONS = ("--rounds=1", "--eager-only")
EXPERIMENT_SOURCE = """
from experiments.dsicbam import get_config
from experiments.tables import SubsetSpec, TrainedTable, Variant

TABLES = {1: TrainedTable("One model", [Variant("CNN", "cnn")], ["top1", "val.top1"])}
SUBSETS = [
    SubsetSpec(
        "Small",
        "folders",
        27,
        "small",
        tables=[1],
        overrides={"image_size": 32, "batch_size": 8, "epochs": 12, "runtime.figure_images": 0},
        multi_seed_labels=["CNN"],
        torch_variant_label="CNN",
        torch_seed_count=1,
    )
]
"""


@pytest.fixture(scope="module")
def isolated_benchmark(tmp_path_factory):
    """The record and the output of the real command, which runs each case in a subprocess."""
    record_path = tmp_path_factory.mktemp("bench") / "record.json"
    cases = ("--steps=cnn:32:2", "--scoring=20:200:rerank")
    stdout, _ = wait_for_exit(start_cli(*cases, *QUICK_OPTIONS, "--out", record_path, module="experiments.bench"))
    return read_json(record_path), stdout


@pytest.fixture
def measure_case(color_dataset, tmp_path, monkeypatch, capsys):
    """Run one case in this process, which has already imported both libraries, and return its result."""
    # Each case changes these process-wide settings, which must not affect later tests.
    runtime.initialize_runtime()
    monkeypatch.setenv("VCJAX_CACHE", os.environ["VCJAX_CACHE"])
    monkeypatch.setattr(runtime, "keep_freed_memory", lambda: None)
    monkeypatch.setattr(runner, "run_in_subprocess", lambda function, *args, **_: function(*args))

    def measure(case_option):
        record_path = tmp_path / "record.json"
        assert bench_main.main([case_option, *QUICK_OPTIONS, f"--data={color_dataset}", f"--out={record_path}"]) == 0
        record = read_json(record_path)
        assert tables.format_record(record) in capsys.readouterr().out
        (result,) = record["rows"]
        return result

    yield measure
    gc.collect()  # stops the workers of the case's data loaders


def test_bench_prints_saved_record(isolated_benchmark):
    record, stdout = isolated_benchmark
    assert tables.format_record(record) in stdout


def test_steps_case_reports_speedup_and_memory(isolated_benchmark):
    record, _ = isolated_benchmark
    result = record["rows"][0]
    assert result["ratio"] == pytest.approx(result["milliseconds"]["eager"] / result["milliseconds"]["vcjax"], rel=0.02)
    assert min(result["megabytes"].values()) > 100


def test_steps_case_mfu_matches_analytic_flops(isolated_benchmark):
    record, _ = isolated_benchmark
    result = record["rows"][0]
    macs_per_image = 32 * 32 * 27 * 32 + 16 * 16 * 288 * 64 + 8 * 8 * 576 * 128
    gflops_per_second = 6 * 2 * macs_per_image / result["milliseconds"]["vcjax"] / 1e6
    assert result["ceiling_share"] == pytest.approx(gflops_per_second / result["ceiling_gflops"], abs=0.002)


def test_scoring_case_with_rerank_is_labeled_reranked(isolated_benchmark):
    record, _ = isolated_benchmark
    assert record["rows"][1]["model"] == "reranked"


def test_epochs_case_times_cached_streamed_and_torch_epochs(measure_case):
    result = measure_case("--epochs=cnn:32:8")
    assert (result["images"], result["evaluation"]["images"]) == (27, 9)
    assert result["milliseconds"].keys() == {"vcjax", "streamed", "eager"}


def test_commands_case_predicts_one_and_all_images(measure_case, monkeypatch):
    def time_without_warmup(implementations, rounds, warmup_rounds):
        return timing.time_interleaved(implementations, rounds)

    monkeypatch.setattr(commands, "time_interleaved", time_without_warmup)  # halves the number of subprocesses
    result = measure_case("--commands=cnn:32:8:3")
    assert [timings["images"] for timings in result["predictions"]] == [1, 3]


def test_accuracy_parity_case_both_implementations_learn(measure_case):
    assert measure_case("--mirror=cnn:32:8:12")["scores"] == {"vcjax": 1, "twin": 1}


def test_table_with_twin_trains_torch_reference_once_on_same_data(color_dataset, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # would make later tests compile again
    (tmp_path / "custom.py").write_text(EXPERIMENT_SOURCE)
    paths = (f"--config={tmp_path / 'custom.py'}", f"--data={color_dataset}", f"--out={tmp_path / 'runs'}")
    records_directory = tmp_path / "results" / "custom" / "small"

    def run_table():
        assert experiments_run.main([*paths, "--subset=small", "--table=1", "--twin"]) == 0
        assert "| CNN (PyTorch) | 9 | 100.00 | 100.00 |" in capsys.readouterr().out
        return read_json(records_directory / "cnn-twin-seed-0.json")

    torch_record = run_table()
    assert run_table() == torch_record
    assert len(list(records_directory.iterdir())) == 3 + 1  # three seeds in vcjax, and one in PyTorch
    jax_record = read_json(records_directory / "cnn-seed-0.json")
    assert (torch_record["data"], torch_record["config"]) == (jax_record["data"], jax_record["config"])


def test_torch_loader_with_decoded_images_starts_no_workers(color_dataset):
    preprocessing = Preprocessing((8, 8), crop_fraction=1)
    dataset = DecodedDataset.load(open_dataset(color_dataset).records, preprocessing, cache_gb=1)
    existing_processes = set(multiprocessing.active_children())
    loader = TorchLoader(dataset.records, preprocessing, None, "cpu", dataset.read_images)
    actual = [label for _, labels in loader.iterate_sequential_batches(16) for label in labels.tolist()]
    assert actual == [record.label for record in dataset.records]
    assert set(multiprocessing.active_children()) <= existing_processes

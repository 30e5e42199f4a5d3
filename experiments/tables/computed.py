"""Tables that require no training: parameter counts, layer summaries, latencies and class counts."""

import collections
import functools
import statistics
import tempfile
from typing import Any

import jax

from experiments.bench import jax_steps
from experiments.bench.timing import measure_seconds
from experiments.tables import records
from experiments.tables.specs import ClassCountTable, ComputedTable, Experiment, Row
from vcjax.api.training_plan import TrainingPlanner, prepare_dataset
from vcjax.config.schema import Config
from vcjax.console import get_logger
from vcjax.data.records import Dataset
from vcjax.models.variables import count_parameters, get_variable_shapes
from vcjax.runs.directory import RunDirectory
from vcjax.train import runtime

logger = get_logger(__name__)

_WARMUP_PASS_COUNT = 5
_TIMED_PASS_COUNT = 50


def run_computed_table(experiment: Experiment, table_key: str, table: ComputedTable) -> list[Row]:
    """Compute a table and save its record. Only a timed table depends on the hardware, and records its provenance.

    Args:
        experiment: The experiment that defines the table.
        table_key: The table's key in `experiment.tables`.
        table: The table.

    Returns:
        The rows.
    """
    rows = table.compute_rows()
    provenance = records.collect_provenance() if table.is_timed else {}
    records.save_record(records.get_computed_table_path(experiment, table_key), {"rows": rows, **provenance})
    return rows


def run_class_count_table(
    experiment: Experiment, table_key: str, table: ClassCountTable, dataset: Dataset, config: Config
) -> list[Row]:
    """Count the images of each class in each split. A record is saved only for the paper's complete dataset.

    Args:
        experiment: The experiment that defines the table.
        table_key: The table's key in `experiment.tables`.
        table: The table.
        dataset: The dataset to count.
        config: Determines the labels and the split.

    Returns:
        One row per class, with a column for each non-empty split.
    """
    dataset = prepare_dataset(dataset, config)
    with tempfile.TemporaryDirectory() as directory:
        plan = TrainingPlanner(dataset, RunDirectory(directory), config).create_plan()
    counts_by_split = {
        split: collections.Counter(entry.label for entry in entries) for split, entries in plan.split.items() if entries
    }
    rows = [
        {"class": class_name} | {split: counts[label] for split, counts in counts_by_split.items()}
        for label, class_name in enumerate(dataset.classes)
    ]
    if table.dataset.matches_dataset(dataset.layout, len(plan.split["train"])):
        record = {"rows": rows, "fingerprint": plan.info.data.fingerprint, **records.collect_provenance()}
        records.save_record(records.get_computed_table_path(experiment, table_key), record)
    return rows


def summarize_layers(model: Any) -> list[Row]:
    """Summarize the stages of an EfficientNet or a DSICBAMNet.

    Args:
        model: The Linen module.

    Returns:
        One row per stage, from the stem to the logits, with its output shape at the model's default input size and its
        parameter count.
    """
    variables = get_variable_shapes(model)
    images = jax.ShapeDtypeStruct((1, *model.preprocessing.size, 3), "float32")
    features = jax.eval_shape(functools.partial(model.apply, method="features"), variables, images)
    stage_names = sorted(features.keys() - {"embedding", "stem", "logits"})
    rows = []
    for name in ("stem", *stage_names, "logits"):
        params = {module: values for module, values in variables["params"].items() if _get_feature_name(module) == name}
        output_shape = "x".join(map(str, features[name].shape[1:]))
        rows.append({"part": name, "output": output_shape, "parameters": count_parameters({"params": params})})
    return rows


def _get_feature_name(module_name: str) -> str:
    """Return the feature that a top-level module contributes to, such as `stage3` for `stage3_1` or `attention3`."""
    if module_name == "head":
        return "logits"
    return module_name.replace("attention", "stage").partition("_")[0]


def measure_latency_ms(config: Config) -> float:
    """Return the median latency of the model of `config`, with random weights, for one image that is on the device."""
    logger.info(f"Timing {config.model}")
    run_passes = jax_steps.create_inference_steps(config.override({"batch_size": 1}), runtime.initialize_runtime())
    run_passes(_WARMUP_PASS_COUNT)
    return round(1e3 * statistics.median(measure_seconds(run_passes) for _ in range(_TIMED_PASS_COUNT)), 2)

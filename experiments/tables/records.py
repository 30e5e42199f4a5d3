"""Result records of the tables' runs, and the matching of records to table cells."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

from flax import traverse_util

from experiments import machine
from experiments.slugs import slugify
from experiments.tables.specs import DatasetSpec, Experiment, TrainedTable, Variant
from vcjax.config.schema import PATH_KEYS, Config
from vcjax.files import read_json, write_json
from vcjax.models import create_model
from vcjax.ops import dispatch
from vcjax.runs.directory import RunInfo, SavedSplit

RunRecord = dict[str, Any]
JAX_LIBRARY, TORCH_LIBRARY = "vcjax", "PyTorch"
"""The values of a record's `library`."""
UNLISTED_DIRECTORY = "other"
"""The subdirectory for records that match no cell of any table."""
_PATH_PLACEHOLDER = "given"  # replaces user-specific paths when configs are compared


def collect_provenance(*packages: str) -> RunRecord:
    """Return the Git commit, the hardware, and the versions of vcjax, Python, JAX and `packages`."""
    return {
        "commit": machine.get_git_commit(),
        "hardware": machine.describe_hardware(),
        "versions": machine.get_versions(*packages),
    }


def create_run_record(
    library: str, info: RunInfo, split: SavedSplit, scores: Mapping[str, Any], metrics: Iterable[str], seconds: float
) -> RunRecord:
    """Create the result record of a finished run.

    Args:
        library: `JAX_LIBRARY` or `TORCH_LIBRARY`.
        info: The run's config and dataset description.
        split: The members of each split.
        scores: The evaluation results, including `split` and `count`. All top-level floats are kept.
        metrics: Dotted keys of the nested results to keep as well.
        seconds: The wall time of the run.

    Returns:
        A JSON-serializable record. Paths in its config are reduced to their last component.
    """
    config = info.config
    flat_config = traverse_util.flatten_dict(config.model_dump(), sep=".")
    base_names = {key: PurePath(flat_config[key]).name or "." for key in PATH_KEYS if flat_config[key]}
    extra_packages = ("torch", "timm") if library == TORCH_LIBRARY else ()
    return {
        "library": library,
        "seed": config.seed,
        "split": scores["split"],
        "count": scores["count"],
        "scores": _select_scores(scores, metrics),
        "seconds": round(seconds, 1),
        "data": {
            "layout": info.data.layout,
            "fingerprint": info.data.fingerprint,
            "classes": len(info.classes),
            "images": {name: len(members) for name, members in split.items()},
        },
        **collect_provenance(*extra_packages),
        "precision": dispatch.resolve_compute_dtype(config.precision),
        "config": config.override(base_names).model_dump(mode="json", exclude={"runtime"}),
    }


def _select_scores(scores: Mapping[str, Any], metrics: Iterable[str]) -> dict[str, float]:
    """Return the top-level floats of `scores` and the nested values that `metrics` names, rounded."""
    selected = {key: value for key, value in scores.items() if isinstance(value, float)}
    # Releases of the same dataset differ in the punctuation of their class names.
    flat_scores = traverse_util.flatten_dict(dict(scores), sep=".")
    normalized_scores = {_strip_punctuation(key): value for key, value in flat_scores.items()}
    for metric in metrics:
        value = normalized_scores.get(_strip_punctuation(metric))
        if value is not None:
            selected[metric] = value
    return {key: round(value, 6) for key, value in selected.items()}


def _strip_punctuation(key: str) -> str:
    return re.sub(r"[\W_]+", "", key)


def is_record_of_run(record: RunRecord, info: RunInfo) -> bool:
    """Return whether `record` has the normalized config and the dataset fingerprint of `info`."""
    has_same_config = _normalize_record_config(record) == normalize_config(info.config)
    return has_same_config and record["data"]["fingerprint"] == info.data.fingerprint


def normalize_config(config: Config) -> RunRecord:
    """Reduce a config to the values that determine which table cell its run belongs to.

    Args:
        config: The config of a run or of a variant.

    Returns:
        The config as JSON values, without `seed`, `rerank`, `runtime`, and the `model_args` that equal the model's
        defaults. For `prefinetune.data`, it retains only whether a path is set.
    """
    if config.prefinetune.data:
        config = config.override({"prefinetune.data": _PATH_PLACEHOLDER})
    values = config.model_dump(mode="json", exclude={"seed", "rerank", "runtime"})
    default_model = create_model(config.model)
    model_args = {
        key: value for key, value in values["model_args"].items() if value != getattr(default_model, key, ...)
    }
    return values | {"model_args": model_args}


def _normalize_record_config(record: RunRecord) -> RunRecord:
    return normalize_config(Config.model_validate(record["config"]))


class RecordStore:
    """The run records of one experiment.

    A record belongs to a table cell if it has the cell's dataset and normalized config. Its file name is irrelevant.

    Attributes:
        by_path: The records by file path, excluding those in `UNLISTED_DIRECTORY`.
    """

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        paths = sorted(experiment.results_directory.glob("*/*.json"))
        self.by_path: dict[Path, RunRecord] = {
            path: read_json(path) for path in paths if path.parent.name != UNLISTED_DIRECTORY
        }

    def find_records(
        self, table: TrainedTable, variant: Variant, dataset_spec: DatasetSpec, library: str = JAX_LIBRARY
    ) -> list[RunRecord]:
        """Find the records of one table cell.

        Args:
            table: The table.
            variant: The row of `table`.
            dataset_spec: The dataset or subset.
            library: The library that trained the runs.

        Returns:
            The matching records, sorted by seed.
        """
        candidates = [record for record in self.by_path.values() if record["library"] == library]
        matches = self._filter_records(candidates, table, variant, dataset_spec)
        return sorted(matches, key=lambda record: record["seed"])

    def add_record(self, record: RunRecord, table_key: str, variant: Variant) -> Path:
        """Save a record, replacing any record with the same cell, library and seed.

        Args:
            record: The result of `create_run_record`.
            table_key: The table that was run.
            variant: The variant that was trained.

        Returns:
            The path of the record, which is in `UNLISTED_DIRECTORY` if it matches none of the table's datasets.
        """
        results_directory = self._experiment.results_directory
        table = self._experiment.get_trained_tables()[table_key]
        library_suffix = "-twin" if record["library"] == TORCH_LIBRARY else ""
        file_name = f"{slugify(variant.label)}{library_suffix}-seed-{record['seed']}.json"

        for dataset_spec in self._experiment.get_dataset_specs(table_key):
            if self._filter_records([record], table, variant, dataset_spec):
                cell_records = self.find_records(table, variant, dataset_spec, record["library"])
                existing_paths = (
                    path
                    for path, existing in self.by_path.items()
                    if existing in cell_records and existing["seed"] == record["seed"]
                )
                path = next(existing_paths, results_directory / slugify(dataset_spec.name) / file_name)
                self.by_path[path] = record
                break
        else:
            digest = hashlib.sha256(ascii((record["config"], record["data"])).encode()).hexdigest()[:8]
            path = results_directory / UNLISTED_DIRECTORY / f"{slugify(record['data']['layout'])}-{digest}-{file_name}"
        save_record(path, record)
        return path

    def _filter_records(
        self, records: Iterable[RunRecord], table: TrainedTable, variant: Variant, dataset_spec: DatasetSpec
    ) -> list[RunRecord]:
        """Return the `records` that were trained on `dataset_spec` with the config of `variant`."""
        placeholders = dict.fromkeys(table.required_keys, _PATH_PLACEHOLDER)
        config = self._experiment.build_variant_config(variant, dataset_spec.layout, dataset_spec, placeholders)
        expected_config = normalize_config(config)
        return [
            record
            for record in records
            if dataset_spec.matches_dataset(record["data"]["layout"], record["data"]["images"]["train"])
            and _normalize_record_config(record) == expected_config
        ]


def get_computed_table_path(experiment: Experiment, table_key: str) -> Path:
    """Return the record path of the `ComputedTable` or `ClassCountTable` that `table_key` selects."""
    return experiment.results_directory / f"table-{table_key}.json"


def save_record(path: Path, record: RunRecord) -> None:
    """Write `record` to `path` as JSON, creating the parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, record)

"""Training of a table's variants, with one run directory per variant and seed."""

import dataclasses
import importlib.util
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

import vcjax
from experiments.slugs import slugify
from experiments.tables import records
from experiments.tables.records import JAX_LIBRARY, TORCH_LIBRARY, RunRecord
from experiments.tables.specs import MULTI_SEED_COUNT, Experiment, Row, SubsetSpec, TrainedTable, Variant
from vcjax.config.schema import Config
from vcjax.console import get_logger
from vcjax.data.records import Dataset
from vcjax.errors import VcjaxError
from vcjax.files import read_json
from vcjax.runs.directory import RunDirectory
from vcjax.runs.metrics_log import read_entries

logger = get_logger(__name__)

# Prefixes of the config keys that the PyTorch trainer does not read.
_TORCH_UNSUPPORTED_PREFIXES = (
    "augment.cutmix",
    "augment.mixup",
    "loss.",
    "optimizer.ema",
    "optimizer.frozen",
    "optimizer.layer_decay",
    "patience",
    "probe",
    "report",
)
_EVALUATION_TIME_METRIC = "time.seconds"


@dataclasses.dataclass(frozen=True)
class TableRequest:
    """The command-line options that select the runs of a `TrainedTable`.

    Attributes:
        table_key: The table to run (`--table`).
        subset: The subset to use (`--subset`), or None for the paper's recipe.
        overrides: The user's config overrides.
        seed_count: The number of seeds per variant (`--seeds`). If None, the subset's number, or 1.
        train_torch_reference: Whether to also train the PyTorch reference (`--twin`).
        only_missing: Whether to skip the runs that already have a record (`--missing`).
    """

    table_key: str
    subset: SubsetSpec | None
    overrides: Mapping[str, Any]
    seed_count: int | None
    train_torch_reference: bool
    only_missing: bool


def validate_request(table: TrainedTable, request: TableRequest) -> None:
    """Check a request before any data is read.

    Args:
        table: The table that `request.table_key` selects.
        request: The request to check.

    Raises:
        VcjaxError: If the runs would fail, or their results would be misleading.
    """
    if missing_keys := [key for key in table.required_keys if key not in request.overrides]:
        raise VcjaxError(f"Table {request.table_key} requires --config.{missing_keys[0]}=VALUE.")

    user_keys = request.overrides.keys() - set(table.required_keys)
    variant_keys = {"model", *(key for variant in table.variants for key in variant.overrides)}
    if conflicting_keys := user_keys & variant_keys:
        raise VcjaxError(
            f"Cannot override {min(conflicting_keys)}: the variants of table {request.table_key} set that key."
        )

    recipe_keys = [key for key in user_keys if key != "seed" and not key.startswith("runtime.")]
    if request.only_missing and recipe_keys:
        raise VcjaxError(f"--missing requires the recipe of the table in the docs; got --config.{min(recipe_keys)}.")

    if request.train_torch_reference:
        _validate_torch_request(table, request)


def _validate_torch_request(table: TrainedTable, request: TableRequest) -> None:
    if not table.has_torch_variant(request.subset):
        subset_option = f"--subset={request.subset.name}" if request.subset else "no --subset"
        raise VcjaxError(
            "--twin requires a --subset and a --table for which the docs show a PyTorch reference; "
            f"got {subset_option} and --table={request.table_key}."
        )
    if not importlib.util.find_spec("timm"):
        raise VcjaxError('--twin requires PyTorch and timm: pip install -e ".[parity]"')
    if unsupported_keys := [key for key in request.overrides if key.startswith(_TORCH_UNSUPPORTED_PREFIXES)]:
        raise VcjaxError(
            f"--twin does not support --config.{min(unsupported_keys)}: the PyTorch trainer would ignore it."
        )


class TableRunner:
    """Trains the variants of one table and saves their records.

    A finished run in the output directory is reused, even if another table with the same config created it.
    """

    def __init__(self, experiment: Experiment, request: TableRequest, dataset: Dataset, output_directory: Path) -> None:
        """Prepare to run `request`.

        Args:
            experiment: The experiment that defines the table.
            request: A request that has passed `validate_request`.
            dataset: The dataset to train on.
            output_directory: The parent of the run directories, which are named `{variant}/seed-{seed}`.

        Raises:
            VcjaxError: If `--subset` or `--missing` requires a different dataset layout.
        """
        self._experiment = experiment
        self._request = request
        self._dataset = dataset
        self._output_directory = output_directory
        self._store = records.RecordStore(experiment)

        tables = experiment.get_trained_tables()
        self._table = tables[request.table_key]
        # A record keeps the metrics of every table, because tables reuse one another's runs.
        self._metrics = [_EVALUATION_TIME_METRIC, *(metric for table in tables.values() for metric in table.metrics)]

        candidates = [request.subset] if request.subset else self._table.datasets
        self._dataset_spec = next((spec for spec in candidates if spec.layout == dataset.layout), None)
        if (request.subset or request.only_missing) and not self._dataset_spec:
            expected = " or ".join(f"{spec.layout} ({spec.title})" for spec in candidates) or "none"
            raise VcjaxError(
                f"{dataset.source} has the layout {dataset.layout}, but table {request.table_key} expects {expected}."
            )

    def run_variants(self) -> list[Row]:
        """Train every variant with each of its seeds.

        Returns:
            One row per variant and library. In multi-process training, only the main process gets rows.
        """
        request, subset = self._request, self._request.subset
        # Build all configs first, so that an invalid one fails before any training.
        planned_runs = [(variant, self._build_configs(variant)) for variant in self._table.select_variants(subset)]
        rows = []
        for variant, configs in planned_runs:
            configs_by_library = {JAX_LIBRARY: configs}
            if request.train_torch_reference and subset and variant.label == subset.torch_variant_label:
                configs_by_library[TORCH_LIBRARY] = configs[: request.seed_count or subset.torch_seed_count]
            for library, library_configs in configs_by_library.items():
                results = [self._run_variant(variant, config, library) for config in library_configs]
                if run_records := [record for record in results if record]:
                    rows.append(self._build_row(variant, run_records))
        return rows

    def _build_configs(self, variant: Variant) -> list[Config]:
        """Return the config of `variant` for each seed."""
        subset = self._request.subset
        config = self._experiment.build_variant_config(variant, self._dataset.layout, subset, self._request.overrides)
        default_seed_count = MULTI_SEED_COUNT if subset and variant.label in subset.multi_seed_labels else 1
        seed_count = self._request.seed_count or default_seed_count
        return [config.override({"seed": config.seed + offset}) for offset in range(seed_count)]

    def _run_variant(self, variant: Variant, config: Config, library: str) -> RunRecord | None:
        """Return the record of one run, training it if necessary. Only the main process gets a new record."""
        library_note = " in PyTorch" if library == TORCH_LIBRARY else ""
        logger.info(f"{self._table.title}: {variant.label}{library_note}, seed {config.seed}")
        if self._request.only_missing and self._dataset_spec:
            for existing in self._store.find_records(self._table, variant, self._dataset_spec, library):
                if existing["seed"] == config.seed:
                    logger.info("Skipping this run, which already has a record.")
                    return existing

        run_directory, config = self._resolve_run_directory(variant, config)
        train = self._train_with_torch if library == TORCH_LIBRARY else self._train_with_jax
        record = train(run_directory, config)
        if record:
            path = self._store.add_record(record, self._request.table_key, variant)
            logger.info(f"Saved the record to {path}")
        return record

    def _resolve_run_directory(self, variant: Variant, config: Config) -> tuple[RunDirectory, Config]:
        """Return an existing run that is equivalent to `config` with its config, or else the default directory.

        An equivalent run may differ from `config` in which `model_args` it sets explicitly to their defaults.
        """
        seed_name = f"seed-{config.seed}"
        default_directory = RunDirectory(self._output_directory / slugify(variant.label) / seed_name)
        if default_directory.exists():
            candidates = [default_directory]
        else:
            candidates = [RunDirectory(path) for path in sorted(self._output_directory.glob(f"*/{seed_name}"))]

        for candidate in candidates:
            if not candidate.exists():
                continue
            saved_config = candidate.read_info().config
            resume_config = config.model_copy(update={"model_args": saved_config.model_args})
            if saved_config.format_differences(resume_config):
                continue
            if records.normalize_config(saved_config) == records.normalize_config(config):
                return candidate, resume_config
        return default_directory, config

    def _train_with_jax(self, run_directory: RunDirectory, config: Config) -> RunRecord | None:
        # This copy of the record preserves the original commit and hardware when a finished run is reused.
        record_path = run_directory.path.with_suffix(".json")
        is_resumed = run_directory.exists()
        was_finished = run_directory.results_path.exists()
        start_time = time.monotonic()
        run = vcjax.fit(self._dataset, run_directory.path, config)
        jax.clear_caches()  # otherwise the compiled steps of every variant stay in memory
        if run is None:
            return None

        if not (was_finished and record_path.exists()):
            validations = [entry for entry in read_entries(run_directory.metrics_path) if entry["kind"] == "val"]
            scores = run.results | {"val": validations[-1] if validations else {}}
            info, split = run_directory.read_info(), run_directory.read_split()
            seconds = time.monotonic() - start_time
            record = records.create_run_record(JAX_LIBRARY, info, split, scores, self._metrics, seconds)
            records.save_record(record_path, record | {"resumed": is_resumed})
        return read_json(record_path)

    def _train_with_torch(self, run_directory: RunDirectory, config: Config) -> RunRecord | None:
        from experiments.bench.trainers import TorchTrainer, TrainingJob

        record_path = run_directory.path.with_name(f"{run_directory.path.name}-twin.json")
        job = TrainingJob(self._dataset, config, self._output_directory / ".twin")
        plan = job.plan
        if not (record_path.exists() and records.is_record_of_run(read_json(record_path), plan.info)):
            start_time = time.monotonic()
            trainer = TorchTrainer(job, compiled=False, from_cache=True)
            trainer.train()
            scores = trainer.evaluate() | {"split": job.eval_split}
            scores["val"] = trainer.evaluate("val") if "val" in job.splits else {}
            seconds = time.monotonic() - start_time
            record = records.create_run_record(TORCH_LIBRARY, plan.info, plan.split, scores, self._metrics, seconds)
            records.save_record(record_path, record)
        return read_json(record_path)

    def _build_row(self, variant: Variant, run_records: Sequence[RunRecord]) -> Row:
        """Return the output row of `variant`, in which each metric is a list with one score per seed."""
        first_record = run_records[0]
        label = f"{variant.label} (PyTorch)" if first_record["library"] == TORCH_LIBRARY else variant.label
        row = {"arm": label, "count": first_record["count"]}
        for metric in self._table.metrics:
            if metric in first_record["scores"]:
                row[metric] = [record["scores"][metric] for record in run_records]
        if _EVALUATION_TIME_METRIC in first_record["scores"]:
            row["test_seconds"] = statistics.mean(record["scores"][_EVALUATION_TIME_METRIC] for record in run_records)
        if published_percent := self._find_published_score(variant.label):
            row[f"published_{self._table.metrics[0]}"] = [published_percent / 100]
        return row

    def _find_published_score(self, label: str) -> float | None:
        """Return the paper's score for the variant `label`, from this table or another with the same first metric."""
        metric = self._table.metrics[0]
        for table in (self._table, *self._experiment.get_trained_tables().values()):
            if table.metrics[0] != metric:
                continue
            for variant in table.variants:
                score = table.get_published_scores(variant, self._dataset.layout).get(metric)
                if variant.label == label and score:
                    return score
        return None

"""Resolving and validating a run's data, splits and initial weights before anything is written."""

import dataclasses
import functools

import vcjax
from vcjax.api import initialization
from vcjax.api.seen_images import load_seen_signatures
from vcjax.api.warm_start import find_source_run
from vcjax.config.base import Settings
from vcjax.config.schema import Config
from vcjax.console import get_logger
from vcjax.data import validation
from vcjax.data.dataset import DecodedDataset
from vcjax.data.duplicates import Signatures
from vcjax.data.groups import merge_by_keys
from vcjax.data.label_maps import subsample_per_class
from vcjax.data.records import Dataset
from vcjax.data.splits import is_random_split
from vcjax.errors import VcjaxError, format_truncated_list
from vcjax.preprocessing import Preprocessing
from vcjax.runs.checkpoints import CheckpointStore
from vcjax.runs.directory import DataInfo, RunDirectory, RunInfo, SavedSplit, SplitEntry
from vcjax.tasks.base import Variables
from vcjax.tasks.registry import get_task_class

logger = get_logger(__name__)


def prepare_dataset(dataset: Dataset, config: Config) -> Dataset:
    """Return the records of `dataset` that a run with `config` uses, with the labels of its task."""
    return subsample_per_class(get_task_class(config.task).prepare_labels(dataset, config.data), config.data)


class TrainingPlan(Settings):
    """The state that the main process resolves and broadcasts to the others.

    Attributes:
        info: The content of `run.json`.
        split: The content of `split.json`.
        step: The step of the last checkpoint; 0 for a new run.
        is_finished: Whether the run already has results.
    """

    info: RunInfo
    split: SavedSplit
    step: int
    is_finished: bool


class TrainingPlanner:
    """Plans a new or resumed run, and caches the images and weights that it loads for training to use."""

    def __init__(self, dataset: Dataset, run_directory: RunDirectory, config: Config) -> None:
        self._dataset, self._run_directory, self._config = dataset, run_directory, config
        self._task_class = get_task_class(config.task)
        self._initialize_model = functools.cache(lambda: initialization.initialize_model(config, dataset))
        self._load_examples = functools.cache(
            lambda preprocessing: DecodedDataset.load(dataset.records, preprocessing, config.runtime.cache_gb)
        )

    def create_plan(self) -> TrainingPlan:
        """Return the plan of the existing run in the directory, or else that of a new run.

        Raises:
            VcjaxError: If the data differs from an existing run's, or its splits do not suit the config.
        """
        run_directory, config = self._run_directory, self._config
        saved_info = run_directory.read_info() if run_directory.exists() else None
        preprocessing = saved_info.preprocessing if saved_info else self._initialize_model()[0]
        examples = self._load_unchanged_examples(saved_info) if saved_info else self._load_examples(preprocessing)
        split = self._read_saved_split(examples) if run_directory.has_split() else self._create_split(examples)
        classes = self._task_class.get_output_classes(self._dataset, (entry.label for entry in split["train"]))
        info = saved_info or self._create_info(preprocessing, classes)
        if info.classes != classes:
            raise self._make_data_mismatch_error()
        if (config.report == "best" or config.patience) and not (split["val"] and split["test"]):
            setting = f"patience={config.patience}" if config.patience else "report=best"
            raise VcjaxError(
                f"{setting} needs a val split to choose the epoch and a test split to report. "
                "Add the missing split, or create new ones with --config.data.split=random."
            )
        step = CheckpointStore(run_directory.get_checkpoint_directory("last")).latest_step() or 0
        return TrainingPlan(info=info, split=split, step=step, is_finished=run_directory.results_path.exists())

    def load_splits(self, plan: TrainingPlan) -> dict[str, DecodedDataset]:
        """Return the decoded images of each non-empty split of `plan`."""
        examples = self._load_unchanged_examples(plan.info)
        indices = {record.name: index for index, record in enumerate(examples.records)}
        splits = {}
        for name, entries in plan.split.items():
            if entries:
                selected = examples.select(indices[entry.name] for entry in entries)
                records = list(map(SplitEntry.restore_record, entries, selected.records))
                splits[name] = dataclasses.replace(selected, records=records)
        return splits

    def create_run(self, plan: TrainingPlan, splits: dict[str, DecodedDataset]) -> None:
        """Write `plan` to the run directory, with the signatures by which later commands recognize seen images."""
        if not self._run_directory.has_split():
            signatures = {
                name: splits[name].read_signatures() if name in splits else Signatures.from_digests([])
                for name in ("train", "val")
            }
            self._run_directory.create(plan.info, plan.split, signatures | {"inherited": self._inherited_signatures})

    def take_initial_variables(self, plan: TrainingPlan) -> Variables:
        """Return the initial variables and drop the cached copy, so that it does not occupy device memory."""
        _, variables = self._initialize_model()
        self._initialize_model.cache_clear()
        return initialization.truncate_heads(variables, len(plan.info.classes))

    @functools.cached_property
    def _inherited_signatures(self) -> Signatures:
        """The signatures of the images that the source run, if any, was trained or selected on."""
        if source_run := find_source_run(self._config):
            return load_seen_signatures(source_run, source_run.read_info().config.report)
        return Signatures.from_digests([])

    def _load_unchanged_examples(self, info: RunInfo) -> DecodedDataset:
        examples = self._load_examples(info.preprocessing)
        if info.data.fingerprint != examples.fingerprint:
            raise self._make_data_mismatch_error()
        return examples

    def _make_data_mismatch_error(self) -> VcjaxError:
        return VcjaxError(
            f"{self._run_directory.path} was started on other images or labels than {self._dataset.source} holds. "
            "Choose another --out."
        )

    def _read_saved_split(self, examples: DecodedDataset) -> SavedSplit:
        """Read the saved split, and check the splits, cameras and groups, which the fingerprint does not cover."""
        run_path, source = self._run_directory.path, self._dataset.source
        records_by_name = {record.name: record for record in examples.records}
        is_official_split = not is_random_split(examples.records, self._config.data)

        def has_changed(entry: SplitEntry, split_name: str) -> bool:
            record = records_by_name[entry.name]
            is_moved = (record.split or "train", record.evaluation_sets) != (split_name, tuple(entry.evaluation_sets))
            has_other_camera = self._task_class.uses_identities and record.camera != entry.camera
            return (is_official_split and is_moved) or has_other_camera

        split = self._run_directory.read_split()
        changed_names = [entry.name for name, entries in split.items() for entry in entries if has_changed(entry, name)]
        if changed_names:
            raise VcjaxError(
                f"{run_path} was started with another split or camera for {format_truncated_list(changed_names)} "
                f"than {source} gives. Choose another --out."
            )
        if not is_official_split:
            split_names = {entry.name: name for name, entries in split.items() for entry in entries}
            records = [record for record in examples.records if record.name in split_names]
            for group in merge_by_keys([record.split_groups for record in records]):
                names = [records[index].name for index in group]
                if len({split_names[name] for name in names}) > 1:
                    raise VcjaxError(
                        f"{source} now has a group that spans the saved splits of {run_path}: "
                        f"{format_truncated_list(names)}. Choose another --out to split by group."
                    )
        return split

    def _create_info(self, preprocessing: Preprocessing, classes: list[str]) -> RunInfo:
        dataset, examples = self._dataset, self._load_examples(preprocessing)
        return RunInfo(
            vcjax_version=vcjax.__version__,
            config=self._config,
            classes=classes,
            preprocessing=preprocessing,
            derived_model_args=self._task_class.derive_model_args(self._config, examples.records),
            initial_weights=initialization.describe_initial_weights(self._config),
            data=DataInfo(
                source=dataset.source,
                layout=dataset.layout,
                fingerprint=examples.fingerprint,
                unreadable=examples.decoded.unreadable,
            ),
        )

    def _create_split(self, examples: DecodedDataset) -> SavedSplit:
        data_config, signatures = self._config.data, examples.read_signatures()
        self._log_data_warnings(examples, signatures)
        is_seen = signatures.has_duplicate_in(self._inherited_signatures).tolist()
        records = [
            dataclasses.replace(record, used_in_pretraining=is_record_seen)
            for record, is_record_seen in zip(examples.records, is_seen, strict=True)
        ]
        if data_config.split == "random":  # evaluation sets belong to the official split
            records = [dataclasses.replace(record, evaluation_sets=()) for record in records]
        entries = [
            SplitEntry(record.name, record.label, digest, record.camera, record.evaluation_sets, record.boxes)
            for record, digest in zip(records, examples.digests, strict=True)
        ]
        split = self._task_class.split_dataset(records, signatures, data_config)
        return {name: [entries[index] for index in indices] for name, indices in split.items()}

    def _log_data_warnings(self, examples: DecodedDataset, signatures: Signatures) -> None:
        records, classes = examples.records, self._dataset.classes
        if not is_random_split(records, self._config.data):
            # Exact duplicates only: splitting searches official splits against each other, and logs what it finds.
            signatures = Signatures.from_digests(examples.digests)
        duplicates = validation.find_duplicate_sets(records, signatures, classes)
        for line in validation.format_validation_summary(duplicates, validation.collect_warnings(records, classes)):
            logger.warning(line)

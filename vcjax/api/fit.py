"""Training a new run, or resuming one, through to its results and report."""

import contextlib
from pathlib import Path

import jax

from vcjax.api import prefinetune
from vcjax.api.evaluation import add_split_metadata, summarize_unreadable_files
from vcjax.api.resolve_config import resolve_config
from vcjax.api.run import Run, build_run_model
from vcjax.api.training_plan import TrainingPlan, TrainingPlanner, prepare_dataset
from vcjax.config.schema import Config
from vcjax.console import get_logger
from vcjax.data.dataset import DecodedDataset
from vcjax.data.device_dataset import upload_splits
from vcjax.data.records import Dataset
from vcjax.data.sources.registry import open_dataset
from vcjax.data.splits import get_reported_split
from vcjax.errors import format_truncated_list
from vcjax.files import PathLike, get_digest_path, write_json
from vcjax.models.variables import count_parameters, get_variable_shapes, list_layer_groups
from vcjax.ops.devices import Devices
from vcjax.runs.checkpoints import CheckpointStore
from vcjax.runs.directory import RunDirectory, format_split_sizes
from vcjax.tasks.base import Task, Variables
from vcjax.tasks.evaluation_result import EvaluationResult, log_figure_error
from vcjax.tasks.registry import create_task, get_task_class
from vcjax.train import runtime
from vcjax.train.callbacks import CheckpointCallback, restore_state
from vcjax.train.linear_probe import fit_linear_probe
from vcjax.train.loop import Trainer
from vcjax.train.memory import translate_training_oom
from vcjax.train.packing import pack_like, unpack_arrays
from vcjax.train.signals import defer_stop_signals
from vcjax.train.step import TrainState, create_train_state

logger = get_logger(__name__)

_REPORT_PENDING_FILE = ".report-pending"
"""Exists in the run directory while the figures are drawn, so that a killed run draws them when it resumes."""


def fit(data: PathLike | Dataset, out: PathLike, config: Config | None = None) -> Run | None:
    """Train a model. A second call with the same arguments resumes the run.

    Args:
        data: A directory, an archive, a manifest, a YOLO YAML or COCO JSON file, a dataset's name, `tfds:NAME` or
            `demo`.
        out: The run directory. It must be new, empty, or a run with the same config and data.
        config: By default, the config that `vcjax train` selects when no model is named.

    Returns:
        The finished run. In multi-process training, all processes but the first get None.
    """
    runtime.keep_freed_memory()
    if config:
        get_task_class(config.task).validate_config(config)  # before any download
    dataset = data if isinstance(data, Dataset) else open_dataset(data)
    config = config or resolve_config(dataset, out, {})
    dataset = prepare_dataset(dataset, config)
    run_directory, devices = RunDirectory(out), runtime.initialize_runtime()
    planner = TrainingPlanner(dataset, run_directory, config)

    def discard_untrained_run() -> None:
        if devices.is_main_process:
            run_directory.discard_if_untrained()

    # Only the main process accesses the run directory and the pretrained weights, and it broadcasts the results.
    with contextlib.ExitStack() as stack:
        devices.broadcast_from_main(lambda: stack.enter_context(run_directory.lock_for_training(config)))
        plan = TrainingPlan.model_validate(devices.broadcast_from_main(lambda: planner.create_plan().model_dump()))
        devices.broadcast_from_main(lambda: _protect_training_data(dataset))
        if plan.is_finished and not devices.broadcast_from_main((run_directory.path / _REPORT_PENDING_FILE).exists):
            devices.broadcast_from_main(lambda: _verify_checkpoint(run_directory))
            logger.info(f"{run_directory.path} has finished; these are its results.")
        else:
            with translate_training_oom(config, discard_untrained_run):
                _execute_plan(plan, planner, dataset, run_directory, config, devices)
    return Run(run_directory) if devices.is_main_process else None


def _protect_training_data(dataset: Dataset) -> None:
    """Prevent commands from replacing a label file that `predict` wrote, because this run now depends on it."""
    if (source := Path(dataset.source)).is_absolute():  # otherwise it is a dataset's name
        with contextlib.suppress(OSError):  # the digest file is missing, or is read-only like the labels
            get_digest_path(source / "manifest.csv" if source.is_dir() else source).unlink()


def _verify_checkpoint(run_directory: RunDirectory) -> None:
    """Raise `VcjaxError` unless the reported checkpoint can be restored."""
    _ = Run(run_directory).variables


def _execute_plan(
    plan: TrainingPlan,
    planner: TrainingPlanner,
    dataset: Dataset,
    run_directory: RunDirectory,
    config: Config,
    devices: Devices,
) -> None:
    """Run any pre-fine-tuning stages, train the remaining steps, and write the results."""
    splits = planner.load_splits(plan)
    task = create_task(config, plan.info.classes, build_run_model(plan.info))
    needs_layer_groups = config.optimizer.frozen or config.optimizer.layer_decay < 1
    trainer = Trainer(task, config, devices, splits, list_layer_groups(task.model) if needs_layer_groups else ())
    stages = [] if plan.step else prefinetune.plan_stages(config, dataset, splits, run_directory)
    devices.broadcast_from_main(lambda: planner.create_run(plan, splits))
    for stage in stages:
        logger.info(f"Pre-fine-tuning, in {stage.out}")
        fit(*stage)

    def create_state(variables: Variables) -> TrainState:
        return create_train_state(variables, trainer.program.optimizer, config.seed, config.optimizer.ema)

    def load_initial_variables() -> Variables:
        variables = planner.take_initial_variables(plan)
        return prefinetune.load_stage_encoders(variables, config, run_directory) if stages else variables

    def load_state() -> TrainState:
        if plan.step:
            return devices.broadcast_arrays_from_main(lambda: restore_state(run_directory, shapes), shapes)
        variables = devices.broadcast_arrays_from_main(load_initial_variables, shapes.variables)
        return create_state(fit_linear_probe(variables, task, splits, config, devices) if config.probe else variables)

    shapes = jax.eval_shape(create_state, get_variable_shapes(task.model))
    _log_run_summary(plan, dataset, task, splits["train"], count_parameters(shapes.variables), trainer.total_steps)
    state = devices.replicate(trainer.program.prepare_state(load_state()))
    if plan.step < trainer.total_steps:
        trainer.splits = upload_splits(splits, devices, config.runtime.device_data_gb)
    variables = _train(trainer, state, plan.step, run_directory, devices).eval_variables
    if config.report == "best":
        store = CheckpointStore(run_directory.get_checkpoint_directory("best"))
        best_variables = devices.broadcast_arrays_from_main(
            lambda: store.restore("variables", shapes.variables), shapes.variables
        )
        variables = devices.replicate(pack_like(variables, best_variables))

    split_name = str(get_reported_split(set(splits)))
    examples = splits[split_name]
    outputs, timing = trainer.inference.compute_outputs(variables, examples, f"Scoring {split_name}")
    scores = add_split_metadata(task.compute_metrics(outputs, examples) | timing, split_name, dataset)

    def write_results() -> None:
        _verify_checkpoint(run_directory)
        step = CheckpointStore(run_directory.get_checkpoint_directory(config.report)).latest_step()
        results = scores | {"checkpoint": config.report, "step": step}
        results |= summarize_unreadable_files(plan.info.data.unreadable)
        (run_directory.path / _REPORT_PENDING_FILE).touch()
        write_json(run_directory.results_path, results)  # before the figures, which can exhaust the memory
        with log_figure_error(run_directory.report_path.name):
            from vcjax.report.run import write_run_report  # slow to import

            host_variables, directory = unpack_arrays(devices.to_host(variables)), run_directory.figures_directory
            result = EvaluationResult(
                config, task.classes, task.model, host_variables, examples, outputs, results, directory
            )
            write_run_report(run_directory, task, result)
        (run_directory.path / _REPORT_PENDING_FILE).unlink()

    devices.broadcast_from_main(write_results)


def _train(trainer: Trainer, state: TrainState, step: int, run_directory: RunDirectory, devices: Devices) -> TrainState:
    """Train from `step` to the end. The main process writes the checkpoints and the metrics log."""
    callback: CheckpointCallback | None = None
    with defer_stop_signals() as stop_request, contextlib.ExitStack() as stack:

        def open_callback() -> None:
            nonlocal callback
            callback = stack.enter_context(contextlib.closing(CheckpointCallback(run_directory, step)))

        devices.broadcast_from_main(open_callback)
        return trainer.train(state, step, callback, stop_request)


def _log_run_summary(
    plan: TrainingPlan,
    dataset: Dataset,
    task: Task,
    train_split: DecodedDataset,
    parameter_count: int,
    total_steps: int,
) -> None:
    info, config = plan.info, plan.info.config
    labels = f"{len(info.classes):,} {task.label_noun}" if info.classes else "no labels"
    logger.info(f"Data: {dataset.source}, {labels}; {format_split_sizes(plan.split)}")
    trained_classes = {dataset.classes[label] for record in train_split.records for label in record.labels}
    if missing_classes := [name for name in info.classes if name not in trained_classes]:
        logger.warning(f"These classes have no training image: {format_truncated_list(missing_classes)}.")
    model_name = config.model if info.classes else f"the {config.task} stage of {config.model}"
    height, width = info.preprocessing.size
    input_size = width if width == height else f"{width}x{height}"
    logger.info(
        f"Model: {model_name}, {parameter_count:,} parameters, from {info.initial_weights or 'scratch'}; "
        f"{input_size} px, {task.dtype}, batch {config.batch_size}, {config.duration_description}"
    )
    if plan.step:
        logger.info(f"Resuming from step {plan.step:,} of {total_steps:,}.")

"""Writing the figures and the HTML report of a finished run."""

from pathlib import Path

from vcjax.report import page
from vcjax.runs.directory import RunDirectory, RunInfo, format_split_sizes
from vcjax.runs.metrics_log import read_entries
from vcjax.tasks.base import Scores, Task
from vcjax.tasks.evaluation_result import EvaluationResult, log_figure_error
from vcjax.visualization import charts

_MAX_ERROR_CASES = 12


def write_run_report(run_directory: RunDirectory, task: Task, result: EvaluationResult) -> None:
    """Write the training curves, the task's figures and `report.html`. A figure that fails is logged and skipped.

    Args:
        run_directory: The finished run.
        task: Its task.
        result: Its results on the reported split.
    """
    config, info = result.config, run_directory.read_info()
    if config.epochs:
        with log_figure_error("curves.png"):
            entries = read_entries(run_directory.metrics_path)
            charts.draw_training_curves(
                entries, task.curve_metrics, result.title, result.figures_directory / "curves.png"
            )
    with log_figure_error("the remaining figures"):
        task.plot_results(result)
    errors = None
    if error_count := min(config.runtime.figure_images, _MAX_ERROR_CASES):
        with log_figure_error("the report's worst errors"):
            errors = task.collect_errors(result, error_count)
    page.write_report(
        run_directory.report_path,
        f"{config.model} on {Path(info.data.source).name}",
        _summarize_run(run_directory, info, result.scores),
        result.scores,
        task.class_table,
        errors,
        result.figures_directory,
    )


def _summarize_run(run_directory: RunDirectory, info: RunInfo, scores: Scores) -> dict[str, str]:
    """Return the report's summary. It has file names instead of paths, because reports are sent to other people."""
    config = info.config
    initial_weights = info.initial_weights or "scratch"
    for path in filter(None, (config.weights, config.vit_weights)):
        initial_weights = initial_weights.replace(path, Path(path).name)
    image_counts = format_split_sizes(run_directory.read_split())
    if scores["unreadable"]:
        image_counts += f"; {scores['unreadable']:,} unreadable"
    return {
        "Scored": f"the {scores['split']} split, with the {scores['checkpoint']} checkpoint (step {scores['step']:,})",
        "Images": image_counts,
        "Task": config.task,
        "Started from": initial_weights,
        "Training": f"{config.duration_description}, at {config.image_size} pixels, batch {config.batch_size}",
        "Version": f"vcjax {info.vcjax_version}",
    }

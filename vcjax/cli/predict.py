"""The `vcjax predict` subcommand."""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import vcjax
from vcjax.cli import outputs
from vcjax.cli.output_file import write_output
from vcjax.errors import VcjaxError

if TYPE_CHECKING:
    from vcjax.api.run import Run


def run_predict_command(args: argparse.Namespace) -> int:
    """Write a run's predictions as CSV or as a COCO file, and return the exit status."""
    outputs.validate_output_path("--out", args.out, ".csv", ".json")
    as_json = args.out is not None and args.out.suffix.lower() == ".json"
    if args.min_score is not None and not 0 <= args.min_score <= 1:
        raise VcjaxError(f"--min-score must be between 0 and 1; got {args.min_score}.")
    if args.annotations and not as_json:
        raise VcjaxError(f"--annotations requires --out FILE.json; got --out {args.out}.")

    failures: list[VcjaxError] = []
    run = vcjax.load_run(args.run, args.checkpoint, args.batch_size)
    if run.task_class.uses_boxes:
        _write_detections(run, args, as_json, failures)
    elif as_json or args.overlays or args.min_score is not None:
        raise VcjaxError(
            f"--out FILE.json, --overlays and --min-score require a detector; {args.run} has task={run.config.task!r}."
        )
    else:
        _write_csv(run.iter_predictions(args.paths, failures.append), run, args.out, failures)
    return outputs.report_failures(failures)


def _write_csv(rows: Iterable[dict[str, Any]], run: "Run", path: Path | None, failures: list[VcjaxError]) -> None:
    outputs.write_rows(rows, ("path", *run.task_class.prediction_columns), path, failures)


def _write_detections(run: "Run", args: argparse.Namespace, as_json: bool, failures: list[VcjaxError]) -> None:
    from vcjax.data.listing import image_files
    from vcjax.report.coco import convert_to_coco
    from vcjax.report.coco_ids import find_coco_ids
    from vcjax.runs.directory import RunDirectory

    files = image_files(args.paths)
    if args.overlays:
        from vcjax.visualization import overlays  # slow to import

        files = [file for file in files if not overlays.is_overlay(Path(file))]
        overlay_paths = overlays.get_overlay_paths(files, args.overlays)
    images = run.detect(files, failures.append, args.min_score)
    if args.overlays:
        images = overlays.write_overlays(images, overlay_paths, run.classes, args.min_score)
    if as_json:
        data_source = Path(RunDirectory(args.run).read_info().data.source)
        ids = find_coco_ids(files, data_source, args.annotations)
        write_output(
            args.out, lambda file: print(json.dumps(convert_to_coco(images, run.classes, *ids)), file=file), failures
        )
    else:
        rows = ({"path": image["path"], **row} for image in images for row in image["objects"])
        _write_csv(rows, run, args.out, failures)

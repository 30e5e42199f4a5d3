"""The argument parser and the entry point of the `vcjax` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import vcjax
from vcjax.cli import commands, common
from vcjax.cli.predict import run_predict_command
from vcjax.cli.search import run_search_command

_DATA_HELP = (
    "a directory, an archive, a manifest (CSV, TSV or Excel), a YOLO YAML, a COCO JSON, "
    "a dataset name such as cifar10, tfds:NAME, or demo"
)
_PATHS_HELP = "image files or directories"


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `vcjax` command.

    Args:
        argv: The arguments; by default `sys.argv[1:]`.

    Returns:
        The exit status.
    """
    args = common.parse_arguments(make_parser(), argv)
    return common.execute_command(lambda: args.command(args))


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of `vcjax`. A subcommand sets `command` to the function that runs it."""
    parser = argparse.ArgumentParser(prog="vcjax", description=vcjax.__doc__)
    parser.add_argument("--version", action="version", version=f"vcjax {vcjax.__version__}")
    add_parser = parser.add_subparsers(required=True, metavar="COMMAND").add_parser
    _configure_check(add_parser("check", help="count a dataset's labels, and find unreadable files and duplicates"))
    _configure_train(add_parser("train", help="train a model, or resume a run"))
    _configure_eval(add_parser("eval", help="evaluate a run on held-out images"))
    _configure_predict(add_parser("predict", help="classify images or detect objects, and write CSV or COCO JSON"))
    _configure_search(add_parser("search", help="retrieve the closest gallery images for each query image"))
    _configure_explain(add_parser("explain", help="draw Grad-CAM and attention maps for images"))
    _configure_export(add_parser("export", help="export a run's model to ONNX, and verify it in onnxruntime"))
    models_parser = add_parser("models", help="list the models, with their costs for 1,000 classes (detectors: 80)")
    models_parser.set_defaults(command=commands.run_models_command)
    return parser


def _add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run directory")
    parser.add_argument("--checkpoint", choices=("last", "best"), help="by default the one that the run reports")


def _add_batch_size_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--batch-size", type=int, metavar="N", help="the inference batch size; by default chosen for the device"
    )


def _configure_check(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=_DATA_HELP)
    parser.add_argument("--json", action="store_true", help="print the report as one JSON object")
    parser.add_argument(
        "--sheet", type=Path, metavar="FILE.png", help="the contact sheet to write; by default in the cache directory"
    )
    parser.set_defaults(command=commands.run_check_command)


def _configure_train(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=_DATA_HELP)
    parser.add_argument("--out", required=True, metavar="RUN", help="the run directory")
    parser.add_argument("--from", dest="source_run", metavar="RUN", help="fine-tune from this run's weights and recipe")
    common.add_training_options(parser)
    parser.set_defaults(command=commands.run_train_command)


def _configure_eval(parser: argparse.ArgumentParser) -> None:
    _add_run_arguments(parser)
    _add_batch_size_option(parser)
    parser.add_argument("data", nargs="?", metavar="DATA", help=f"{_DATA_HELP}; by default the run's data")
    parser.add_argument("--rerank", action="store_true", help="add the metrics after k-reciprocal re-ranking")
    parser.add_argument(
        "--split", choices=("train", "val", "test"), help="the split to evaluate; by default test, or else val"
    )
    common.add_json_option(parser)
    parser.set_defaults(command=commands.run_eval_command)


def _configure_predict(parser: argparse.ArgumentParser) -> None:
    _add_run_arguments(parser)
    _add_batch_size_option(parser)
    parser.add_argument("paths", nargs="+", metavar="PATH", help=_PATHS_HELP)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="a .csv file, or for a detector a COCO .json file; by default standard output",
    )
    parser.add_argument(
        "--annotations",
        type=Path,
        metavar="FILE.json",
        help="the COCO file whose image and category ids to use; by default searched for near the images",
    )
    parser.add_argument(
        "--overlays", type=Path, metavar="DIR", help="write copies of the images with a detector's bounding boxes"
    )
    parser.add_argument(
        "--min-score",
        type=float,
        metavar="S",
        help="a detector's confidence threshold; by default 0.05 for rows and 0.3 for overlays",
    )
    parser.set_defaults(command=run_predict_command)


def _configure_search(parser: argparse.ArgumentParser) -> None:
    _add_run_arguments(parser)
    _add_batch_size_option(parser)
    parser.add_argument("query", metavar="QUERY", help="the query image file or directory")
    parser.add_argument("gallery", metavar="GALLERY", help="the image file or directory to search")
    parser.add_argument("--out", type=Path, metavar="FILE.csv", help="the matches; by default standard output")
    parser.add_argument(
        "--picture", type=Path, metavar="FILE.png", help="a figure of the matches; by default --out with suffix .png"
    )
    parser.add_argument(
        "--top", type=int, default=10, metavar="K", help="the number of matches per query; by default 10"
    )
    parser.set_defaults(command=run_search_command)


def _configure_explain(parser: argparse.ArgumentParser) -> None:
    _add_run_arguments(parser)
    parser.add_argument("paths", nargs="+", metavar="PATH", help=_PATHS_HELP)
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="the output directory for the figures")
    parser.set_defaults(command=commands.run_explain_command)


def _configure_export(parser: argparse.ArgumentParser) -> None:
    _add_run_arguments(parser)
    parser.add_argument("file", type=Path, metavar="FILE.onnx", help="the output file")
    parser.set_defaults(command=commands.run_export_command)

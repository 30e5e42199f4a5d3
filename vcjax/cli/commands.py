"""The short subcommands of `vcjax`. Every function takes the parsed arguments and returns the exit status."""

import argparse
import json

import vcjax
from vcjax.cli import common, outputs
from vcjax.errors import VcjaxError
from vcjax.formatting import format_table

_EXPLAIN_COLUMNS = ("path", "label", "score", "figure")
_MODEL_TABLE_ALIGNMENTS = "<>><<<"


def run_check_command(args: argparse.Namespace) -> int:
    """Print a dataset's statistics and warnings."""
    from vcjax.report.check import format_check_report

    outputs.validate_output_path("--sheet", args.sheet, ".png")
    report = vcjax.check(args.data, args.sheet)
    print(json.dumps(report) if args.json else format_check_report(report))
    return 0


def run_train_command(args: argparse.Namespace) -> int:
    """Train or resume a run, and print its metrics."""
    from vcjax.api.resolve_config import resolve_config, validate_overrides
    from vcjax.data.sources.registry import open_dataset

    common.initialize_training_process(args)
    validate_overrides(args.overrides, args.source_run)
    dataset = open_dataset(args.data)
    config = resolve_config(dataset, args.out, args.overrides, args.source_run)
    return common.train_and_print_results(dataset, args.out, config, args, example_command="vcjax train DATA --out RUN")


def run_eval_command(args: argparse.Namespace) -> int:
    """Evaluate a run, and print its metrics."""
    run = vcjax.load_run(args.run, args.checkpoint, args.batch_size)
    common.print_scores(run.evaluate(args.data, rerank=args.rerank, split=args.split), run, args.json)
    return 0


def run_explain_command(args: argparse.Namespace) -> int:
    """Write a saliency figure for each image, and print the predictions and the figures' paths as CSV."""
    failures: list[VcjaxError] = []
    rows = vcjax.load_run(args.run, args.checkpoint).explain(args.paths, args.out, failures.append)
    outputs.write_rows(rows, _EXPLAIN_COLUMNS, None, failures)
    return outputs.report_failures(failures)


def run_export_command(args: argparse.Namespace) -> int:
    """Export a run to ONNX, and print the file's inputs and outputs."""
    summary = vcjax.load_run(args.run, args.checkpoint).export(args.file)
    print(f"Wrote {summary['path']}. In onnxruntime it is within {summary['error']:.0e} of JAX.")
    print(f"  input    uint8 RGB [batch, {', '.join(map(str, summary['input']))}]")
    print(f"  resize   {summary['resize']}")
    print(f"  outputs  {', '.join(summary['outputs'])}")
    return 0


def run_models_command(args: argparse.Namespace) -> int:
    """Print the table of registered models."""
    from vcjax.report.models import MODEL_TABLE_HEADER, build_model_rows

    print("\n".join(format_table([MODEL_TABLE_HEADER, *build_model_rows()], _MODEL_TABLE_ALIGNMENTS, indent="")))
    return 0

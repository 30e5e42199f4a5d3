"""Run a paper's experiment, or one of its tables: `python -m experiments.run`."""

import argparse
import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from experiments import run_options
from experiments.docgen.markdown import format_dict_rows
from experiments.tables.specs import ClassCountTable, ComputedTable, Experiment, Row, SubsetSpec, Table
from vcjax.cli import common
from vcjax.report.text import DEMO_NOTICE

if TYPE_CHECKING:
    from vcjax.data.records import Dataset

# Modules that load JAX are imported inside functions, so that `--help` and usage errors return quickly.


def _open_dataset(args: argparse.Namespace) -> "Dataset":
    from vcjax.data.sources.registry import generate_demo_dataset, open_dataset

    return generate_demo_dataset() if args.data is None else open_dataset(args.data)


def _resolve_output_directory(args: argparse.Namespace, dataset: "Dataset") -> str:
    """Return `--out`, or a default that names the experiment and the dataset."""
    if args.out:
        return args.out
    dataset_name = re.sub(r"[^\w-]+", "-", Path(dataset.source).name.partition(".")[0])
    directory = f"runs/{args.config.stem}-{dataset_name}"
    if args.subset:
        directory += "-subset"
    if args.table is not None:
        directory += "-tables"
    return directory


def _train_model(args: argparse.Namespace, experiment: Experiment) -> int:
    dataset = _open_dataset(args)
    config = experiment.get_config(dataset.layout, args.overrides.get("model")).override(args.overrides)
    real_data_command = f"python -m experiments.run --config={shlex.quote(str(args.config))} --data=DATA --out=RUN"
    output_directory = _resolve_output_directory(args, dataset)
    return common.train_and_print_results(dataset, output_directory, config, args, real_data_command)


def _compute_table_rows(
    args: argparse.Namespace, experiment: Experiment, table: Table, subset: SubsetSpec | None
) -> tuple[list[Row], bool]:
    """Return the rows of `table`, and whether they were computed on the demo dataset."""
    from experiments.tables import computed, training

    if isinstance(table, ComputedTable):
        return computed.run_computed_table(experiment, args.table, table), False

    if isinstance(table, ClassCountTable):
        dataset = _open_dataset(args)
        config = experiment.get_config(dataset.layout, None).override(args.overrides)
        rows = computed.run_class_count_table(experiment, args.table, table, dataset, config)
    else:
        request = training.TableRequest(args.table, subset, args.overrides, args.seeds, args.twin, args.missing)
        training.validate_request(table, request)
        dataset = _open_dataset(args)
        output_directory = Path(_resolve_output_directory(args, dataset))
        rows = training.TableRunner(experiment, request, dataset, output_directory).run_variants()
    return rows, dataset.layout == "demo"


def _run_table(args: argparse.Namespace, experiment: Experiment) -> int:
    from experiments import pages

    table = experiment.get_table(args.table)
    subset = experiment.get_subset(args.subset, args.table) if args.subset else None
    try:
        rows, is_demo = _compute_table_rows(args, experiment, table, subset)
    finally:  # after Ctrl-C too, so that the page includes the runs that finished
        pages.update_paper_page(experiment)

    if not rows:  # in multi-process training, only the main process has rows
        return 0
    if args.json:
        print(json.dumps({"title": table.title, "demo": is_demo, "rows": rows}))
    else:
        print(f"{table.title}\n\n{format_dict_rows(rows, titles={'arm': 'variant'})}", end="")
        if is_demo:
            print(f"\n{DEMO_NOTICE}")
    return 0


def _run_experiment(args: argparse.Namespace) -> int:
    common.initialize_training_process(args)
    experiment = Experiment(args.config)
    return _train_model(args, experiment) if args.table is None else _run_table(args, experiment)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv` (by default `sys.argv[1:]`), and return its exit status."""
    args = run_options.parse_arguments(argv)
    return common.execute_command(lambda: _run_experiment(args))


if __name__ == "__main__":
    raise SystemExit(main())

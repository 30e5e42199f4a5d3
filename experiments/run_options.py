"""Command-line options of `python -m experiments.run`. The docs generator reads them too."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from vcjax.cli import common


def make_parser() -> argparse.ArgumentParser:
    """Return the argument parser of `python -m experiments.run`."""
    parser = argparse.ArgumentParser(
        prog="python -m experiments.run",
        description="Run a paper's experiment. Without --data, run a short demo on synthetic vehicle images.",
    )
    parser.add_argument(
        "--config", required=True, type=Path, metavar="FILE", help="the experiment file, such as experiments/indvit.py"
    )
    parser.add_argument(
        "--data", metavar="DATA", help="a dataset, as for `vcjax train`, to train on with the paper's recipe"
    )
    parser.add_argument("--out", metavar="RUN", help="the run directory; by default runs/EXPERIMENT-DATA")
    common.add_training_options(parser)

    group = parser.add_argument_group("tables")
    group.add_argument("--table", metavar="N", help="train every variant of table N, each in a directory under RUN")
    group.add_argument(
        "--seeds", type=int, metavar="K", help="the number of seeds per variant; by default 1, or the subset's number"
    )
    group.add_argument("--subset", metavar="NAME", help="use the reduced dataset and recipe that the docs call NAME")
    group.add_argument(
        "--twin", action="store_true", help="also train the PyTorch reference of the subset's main variant"
    )
    group.add_argument("--missing", action="store_true", help="skip the runs that already have a record in the docs")
    return parser


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse the command line, and exit with a usage error if its options conflict.

    Args:
        argv: The arguments without the program name, or None for `sys.argv[1:]`.

    Returns:
        The options, with the config overrides in `overrides`.
    """
    parser = make_parser()
    args = common.parse_arguments(parser, argv)
    if args.seeds is not None and args.seeds < 1:
        parser.error(f"--seeds must be at least 1; got {args.seeds}")
    if args.table is None and args.seeds not in (None, 1):
        parser.error(f"--seeds={args.seeds} requires --table")
    if args.table is None and (args.subset or args.twin or args.missing):
        parser.error("--subset, --twin and --missing require --table")
    return args

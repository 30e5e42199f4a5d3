"""Training options, result output and error handling, for both `vcjax` and `python -m experiments.run`."""

import argparse
import atexit
import gc
import io
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vcjax.console import get_logger
from vcjax.errors import VcjaxError
from vcjax.files import expand_home

if TYPE_CHECKING:
    from vcjax.api.run import Run
    from vcjax.config.schema import Config
    from vcjax.data.records import Dataset

logger = get_logger(__name__)

_OVERRIDE_PREFIX = "--config."
_KEYS_WITH_FLAGS = ("model", "epochs", "image_size", "batch_size", "seed")
_SHUTDOWN_TIMEOUT_SECONDS = 10
_GC_THRESHOLD = 100_000
_SIGNAL_STATUS_OFFSET = 128  # a shell reports 128 + N for a process that signal N ended
_BROKEN_PIPE_STATUS = 141  # SIGPIPE, which Windows does not define


def add_training_options(parser: argparse.ArgumentParser) -> None:
    """Add the config flags, `--json` and the multi-process options to `parser`, and let it accept `--config.KEY`."""
    parser.epilog = "Override any config key with --config.KEY=VALUE, as in --config.optimizer.learning_rate=3e-4."
    parser.set_defaults(takes_overrides=True)
    parser.add_argument("--model", metavar="NAME", help="a model that `vcjax models` lists")
    parser.add_argument("--epochs", type=int, metavar="N", help="the number of passes over the training split")
    parser.add_argument(
        "--image-size", type=int, metavar="N", help="the input size in pixels; for a detector, the longer side"
    )
    parser.add_argument("--batch-size", type=int, metavar="N", help="the global batch size, over all devices")
    parser.add_argument(
        "--seed", type=int, metavar="N", help="the seed for initialization, shuffling and augmentation, not the split"
    )
    add_json_option(parser)
    group = parser.add_argument_group("multi-process training")
    group.add_argument("--coordinator", metavar="IP:PORT", help="the address on which process 0 listens")
    group.add_argument("--num-processes", type=int, metavar="N", help="the number of processes, over all hosts")
    group.add_argument("--process-id", type=int, metavar="I", help="the index of this process, from 0")


def add_json_option(parser: argparse.ArgumentParser) -> None:
    """Add `--json` to `parser`."""
    parser.add_argument("--json", action="store_true", help="print the metrics as one JSON object")


def parse_arguments(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse a command line that may contain `--config.KEY=VALUE` overrides.

    Args:
        parser: The command's parser. Overrides are a usage error unless `add_training_options` has enabled them.
        argv: The arguments, or None for `sys.argv[1:]`.

    Returns:
        The parsed arguments. Their `overrides` maps config keys to values, from flags such as `--epochs` and from
        `--config.KEY=VALUE`, which takes precedence.
    """
    argv = sys.argv[1:] if argv is None else argv
    override_arguments = [argument for argument in argv if argument.startswith(_OVERRIDE_PREFIX)]
    for argument in override_arguments:
        if "=" not in argument:
            parser.error(f"{argument} requires an equals sign: write {argument}=VALUE")
    args = parser.parse_args([argument for argument in argv if argument not in override_arguments])
    if override_arguments and not getattr(args, "takes_overrides", False):
        parser.error(f"{override_arguments[0]} applies only to training")
    args.overrides = {key: value for key in _KEYS_WITH_FLAGS if (value := getattr(args, key, None)) is not None}
    args.overrides |= dict(argument.removeprefix(_OVERRIDE_PREFIX).split("=", 1) for argument in override_arguments)
    return args


def initialize_training_process(args: argparse.Namespace) -> None:
    """Configure the memory allocator and join any cluster. Call this before JAX initializes a device.

    Args:
        args: Parsed arguments with the options of `add_training_options`.

    Raises:
        VcjaxError: If only some of the multi-process options are given.
    """
    from vcjax.ops import devices
    from vcjax.train import runtime

    runtime.keep_freed_memory()
    options = {
        "--coordinator": args.coordinator,
        "--num-processes": args.num_processes,
        "--process-id": args.process_id,
    }
    missing_options = [option for option, value in options.items() if value is None]
    if len(missing_options) == len(options):
        return
    if missing_options:
        raise VcjaxError(
            f"Multi-process training requires all of {', '.join(options)}; missing {' and '.join(missing_options)}."
        )
    # Gloo's C++ code logs to file descriptor 1. Redirect that to standard error, and give Python a duplicate.
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors)
    os.dup2(2, 1)
    devices.initialize_distributed(args.coordinator, args.num_processes, args.process_id)


def train_and_print_results(
    dataset: "Dataset", out: str, config: "Config", args: argparse.Namespace, example_command: str
) -> int:
    """Train or resume a run, and print its metrics in the main process.

    Args:
        dataset: The training data.
        out: The run directory.
        config: The training config.
        args: Parsed arguments. With `--json`, only the metrics go to standard output.
        example_command: The command for real data, which is suggested after a run on demo data.

    Returns:
        The exit status, 0.
    """
    from vcjax.api.fit import fit

    run = fit(dataset, out, config)
    if run is None:
        return 0
    print_scores(run.results, run, args.json)
    print_message = logger.info if args.json else print
    if run.results["demo"]:
        print_message(f"For a real run: {example_command}")
    report_path = Path(out, "report.html")
    report_hint = f"; open {report_path}" if expand_home(report_path).exists() else ""
    print_message(f"The weights, metrics and figures are in {out}{report_hint}")
    return 0


def print_scores(scores: dict[str, Any], run: "Run", as_json: bool) -> None:
    """Print metrics to standard output.

    Args:
        scores: `run.results`, or the result of `run.evaluate`.
        run: The run, whose task defines the text format.
        as_json: Whether to print one JSON object instead of text.
    """
    from vcjax.report.text import format_scores

    print(json.dumps(scores) if as_json else format_scores(scores, run.task_class))


def execute_command(command: Callable[[], int]) -> int:
    """Run a command, and report a `VcjaxError`, an `OSError` or an interruption as one message without a traceback.

    Args:
        command: Runs the command and returns its exit status.

    Returns:
        The exit status: that of `command`, 1 after an error, or 128 plus the number of the signal that ended it.
    """
    # With the default settings, garbage collection during imports and at exit takes 10% of a short command's time.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    _configure_stdout()
    status = 1  # if an exception propagates
    try:
        status = _run_with_error_handling(command)
        return status
    finally:
        if status:
            _start_shutdown_timeout(status)


def _configure_stdout() -> None:
    """Make every file name printable. Redirected output is UTF-8 like `--out` files; a terminal keeps its encoding."""
    if not isinstance(sys.stdout, io.TextIOWrapper):
        return
    if sys.stdout.isatty():
        sys.stdout.reconfigure(errors="backslashreplace")
    else:
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")


def _start_shutdown_timeout(status: int) -> None:
    """Exit with `status` after a timeout. At exit JAX waits for all processes, which may be waiting for this one."""
    if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        timer = threading.Timer(_SHUTDOWN_TIMEOUT_SECONDS, os._exit, [status])
        timer.daemon = True
        timer.start()


def _run_with_error_handling(command: Callable[[], int]) -> int:
    try:
        status = command()
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as in `vcjax predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # so that the flush at exit does not raise
        return _BROKEN_PIPE_STATUS
    except (VcjaxError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interruption:
        print(str(interruption) or "Interrupted.", file=sys.stderr)
        return _SIGNAL_STATUS_OFFSET + getattr(interruption, "signal", signal.SIGINT)

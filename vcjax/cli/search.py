"""The `vcjax search` subcommand."""

import argparse
from pathlib import Path

import vcjax
from vcjax.cli import outputs
from vcjax.console import get_logger
from vcjax.errors import VcjaxError

logger = get_logger(__name__)


def run_search_command(args: argparse.Namespace) -> int:
    """Write the closest gallery images of each query as CSV and as a figure, and return the exit status."""
    from vcjax.data.listing import image_files
    from vcjax.inference.retrieval import MATCH_COLUMNS

    outputs.validate_output_path("--out", args.out, ".csv")
    outputs.validate_output_path("--picture", args.picture, ".png")
    figure_path = args.picture or (args.out and args.out.with_suffix(".png"))
    query_files, gallery_files = image_files(args.query), image_files(args.gallery)
    if figure_path and figure_path.exists():
        from vcjax.visualization.figures import is_vcjax_figure  # slow to import

        if not is_vcjax_figure(figure_path):
            raise VcjaxError(
                f"The figure of the matches would replace {figure_path}, which vcjax did not write. "
                "Choose another --picture."
            )
        query_files, gallery_files = _exclude_file(query_files, figure_path), _exclude_file(gallery_files, figure_path)

    failures: list[VcjaxError] = []
    run = vcjax.load_run(args.run, args.checkpoint, args.batch_size)
    rows = run.search(query_files, gallery_files, args.top, failures.append)
    if failures and not rows:
        return outputs.report_failures(failures)
    is_written = outputs.write_rows(rows, MATCH_COLUMNS, args.out, failures)
    if is_written and rows and figure_path:
        from vcjax.tasks.reid.figures import draw_search_results  # slow to import

        draw_search_results(rows, figure_path)
        logger.info(f"The figure of the matches is {figure_path}")
    return outputs.report_failures(failures)


def _exclude_file(files: list[str], excluded_path: Path) -> list[str]:
    """Return `files` without `excluded_path`. Names are compared first, because resolving a path is slow."""
    resolved_path = excluded_path.resolve()
    return [file for file in files if Path(file).name != excluded_path.name or Path(file).resolve() != resolved_path]

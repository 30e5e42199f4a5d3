"""Regenerate the generated sections of the docs from the code and the result records: `python -m experiments.pages`."""

import functools
import re
from collections.abc import Callable
from pathlib import Path

from experiments import run_options
from experiments.bench.tables import format_record
from experiments.docgen import reference_tables
from experiments.docgen.markdown import format_dict_rows
from experiments.tables import render
from experiments.tables.specs import Experiment
from vcjax.files import open_atomic, read_json

ROOT = Path(__file__).resolve().parents[1]
PAGE_BY_EXPERIMENT = {
    "indvit": "indvit",
    "simam": "simam",
    "dsicbam": "dsicbam",
    "reid": "multiscale",
    "msptf": "msptf",
}
"""Maps the stem of each experiment file to the stem of its page in `docs/`."""
_RESULTS_DIRECTORY = ROOT / "experiments" / "results"
PARITY_RECORD_PATH = _RESULTS_DIRECTORY / "parity" / "pretrained.json"
_SECTION_PATTERN = re.compile(
    r"(?P<marker><!-- generated: (?P<generator>\w+) ?(?P<argument>[\w.-]*) -->).*?<!-- end -->", re.DOTALL
)


@functools.cache
def load_experiment(name: str) -> Experiment:
    """Return the experiment that `experiments/{name}.py` defines."""
    return Experiment(ROOT / "experiments" / f"{name}.py")


def _format_gpu_records() -> str:
    paths = sorted((_RESULTS_DIRECTORY / "gpu").glob("*.json"))
    return "\n".join(format_record(read_json(path)) for path in paths) or "No GPU results have been recorded.\n"


_GENERATORS: dict[str, Callable[[str], str]] = {
    "bench": lambda file_name: format_record(read_json(_RESULTS_DIRECTORY / file_name)),
    "gpu": lambda _: _format_gpu_records(),
    "tables": lambda name: render.render_paper_tables(load_experiment(name)),
    "subsets": lambda name: render.render_subset_tables(load_experiment(name)),
    "parity": lambda _: format_dict_rows(read_json(PARITY_RECORD_PATH)["rows"], titles={"Pixels": "Input size"}),
    "models": lambda _: reference_tables.format_model_table(),
    "options": lambda _: reference_tables.format_cli_options(run_options.make_parser()),
    "config": lambda _: reference_tables.format_config_table(),
}


def regenerate_sections(text: str) -> str:
    """Regenerate each section between `<!-- generated: GENERATOR [ARGUMENT] -->` and `<!-- end -->`.

    Args:
        text: A Markdown page.

    Returns:
        The page with those sections replaced, and everything else unchanged.
    """

    def regenerate_section(match: re.Match[str]) -> str:
        content = _GENERATORS[match["generator"]](match["argument"])
        return f"{match['marker']}\n\n{content}\n<!-- end -->"

    return _SECTION_PATTERN.sub(regenerate_section, text)


def update_page(path: Path) -> None:
    """Regenerate the sections of the Markdown file at `path`, and write the file only if they changed."""
    old_text = path.read_text(encoding="utf-8")
    new_text = regenerate_sections(old_text)
    if new_text != old_text:
        with open_atomic(path) as file:
            file.write(new_text)


def update_paper_page(experiment: Experiment) -> None:
    """Update the docs page of `experiment`. A user-defined experiment file has no page, and is ignored."""
    is_built_in = experiment.path.resolve().parent == ROOT / "experiments"
    if is_built_in and experiment.name in PAGE_BY_EXPERIMENT:
        update_page(ROOT / "docs" / f"{PAGE_BY_EXPERIMENT[experiment.name]}.md")


def main() -> None:
    """Update every page in `docs/`."""
    for path in sorted((ROOT / "docs").glob("*.md")):
        update_page(path)


if __name__ == "__main__":
    main()

"""Count each model's parameters and multiply-accumulates, for `vcjax models` and the table in docs/models.md."""

import argparse

import vcjax
from experiments import pages
from vcjax.cli.common import execute_command
from vcjax.console import get_logger
from vcjax.files import read_json, write_json
from vcjax.models.cost import cost
from vcjax.report.models import COSTS_PATH

logger = get_logger(__name__)


def _update_costs(names: list[str]) -> int:
    """Recount the models in `names` and those without a stored cost. If `names` is empty, recount all models."""
    costs = read_json(COSTS_PATH)
    uncounted_names = [name for name in vcjax.list_models() if name not in costs]
    for name in {*names, *uncounted_names} if names else vcjax.list_models():
        logger.info(f"Counting {name}")
        costs[name] = cost(vcjax.create_model(name))._asdict()
    write_json(COSTS_PATH, {name: costs[name] for name in vcjax.list_models()})
    pages.update_page(pages.ROOT / "docs" / "models.md")
    return 0


def main() -> int:
    """Run the command, and return its exit status."""
    parser = argparse.ArgumentParser(prog="python -m experiments.count", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="MODEL", help="count these and any uncounted models; by default all"
    )
    args = parser.parse_args()
    return execute_command(lambda: _update_costs(args.names))


if __name__ == "__main__":
    raise SystemExit(main())

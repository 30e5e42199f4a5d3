"""The table that `vcjax models` prints."""

from pathlib import Path

from vcjax.files import read_json
from vcjax.models import create_model, get_model_spec, list_models
from vcjax.models.cost import Cost, cost

COSTS_PATH = Path(__file__).with_name("costs.json")
"""The `Cost` of each built-in model, written by `python -m experiments.count`. Tracing all models takes minutes."""
MODEL_TABLE_HEADER = ["name", "parameters", "GMACs", "input", "pretrained weights", "license"]


def build_model_rows() -> list[list[str]]:
    """Describe every registered model. A model that has no entry in `COSTS_PATH` is traced to count its cost.

    Returns:
        One row per model, in alphabetical order, with the columns of `MODEL_TABLE_HEADER`.
    """
    stored_costs = read_json(COSTS_PATH)
    rows = []
    for name in list_models():
        model = create_model(name)
        model_cost = Cost(**stored_costs[name]) if name in stored_costs else cost(model)
        checkpoints = get_model_spec(name).checkpoints.values()
        rows.append(
            [
                name,
                f"{model_cost.parameters:,}",
                f"{model_cost.macs / 1e9:,.2f}",
                "x".join(map(str, model.preprocessing.size)),
                " and ".join(checkpoint.repo_id for checkpoint in checkpoints) or "none",
                " and ".join(checkpoint.license for checkpoint in checkpoints) or "-",
            ]
        )
    return rows

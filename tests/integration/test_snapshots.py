"""Variable paths and config keys that stored runs depend on, and published parameter counts.

The tests of variables and of parameter counts are in one module so that each full-size model is traced once.
The snapshots are in `tests/stored/snapshots`. Add an entry for a new model or key; never change an existing one.
"""

import hashlib
import json

import pytest
from flax import traverse_util

import vcjax
from tests.fixtures.model_shapes import WRAPPER_NAMES, trace_variable_shapes
from tests.helpers import ROOT
from vcjax.files import read_json
from vcjax.models import BackboneReID
from vcjax.report.models import COSTS_PATH

SNAPSHOT_DIRECTORY = ROOT / "tests" / "stored" / "snapshots"
MODEL_SNAPSHOTS = json.loads((SNAPSHOT_DIRECTORY / "variables.json").read_text())
CONFIG_SNAPSHOT = json.loads((SNAPSHOT_DIRECTORY / "config.json").read_text())

# The class count and the parameter count that the SimAM and DSICBAMNet papers report for each model.
PUBLISHED_PARAMETER_COUNTS = {
    "resnet34": (196, 21_385_220),
    "densenet201": (196, 18_469_444),
    "mobilenetv2_140": (196, 4_667_204),
    "efficientnet_b4": (196, 17_900_044),
    "swin_tiny_patch4_window7_224": (196, 27_670_078),
    "deit_small_patch16_224": (196, 21_741_124),
    "crossvit_small_240": (196, 26_391_560),
    "convit_small": (196, 27_429_190),
    "pvt_v2_b2_li": (196, 22_141_060),
    "maxvit_tiny_rw_224": (196, 28_644_860),
    "simam_efficientnet_b4": (196, 17_900_044),
    "dsicbamnet": (11, 254_547),
}


def select_representative_models():
    """Return the models with a published parameter count, and the smallest model of every other family.

    A detector's family includes the class of its backbone, whose `maps` method has variables of its own.
    """

    def get_family(name):
        model = vcjax.create_model(name)
        has_backbone_variants = model.backbones and not isinstance(model, BackboneReID)
        return type(model), type(model.backbone) if has_backbone_variants else None

    costs = read_json(COSTS_PATH)
    largest_first = sorted(costs, key=lambda name: costs[name]["parameters"], reverse=True)
    name_by_family = {get_family(name): name for name in [*largest_first, *PUBLISHED_PARAMETER_COUNTS]}
    return {*name_by_family.values(), *PUBLISHED_PARAMETER_COUNTS, *WRAPPER_NAMES}


REPRESENTATIVE_MODELS = select_representative_models()


def summarize_variables(variables):
    """Return, for each collection, its array count and a digest of its arrays' paths, shapes and dtypes."""
    summary = {}
    for collection, tree in variables.items():
        arrays = traverse_util.flatten_dict(tree, sep="/")
        lines = sorted(f"{path} {array.shape} {array.dtype}" for path, array in arrays.items())
        summary[collection] = [len(lines), hashlib.sha256("\n".join(lines).encode()).hexdigest()[:12]]
    return summary


def flatten_config(config):
    return traverse_util.flatten_dict(config.model_dump(mode="json"), sep=".")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in REPRESENTATIVE_MODELS else pytest.mark.full_size)
        for name in MODEL_SNAPSHOTS
    ],
)
def test_model_variables_default_fields_match_snapshot(name):
    assert summarize_variables(trace_variable_shapes(name)) == MODEL_SNAPSHOTS[name]


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED_PARAMETER_COUNTS)
def test_parameter_count_matches_paper(name):
    class_count, expected = PUBLISHED_PARAMETER_COUNTS[name]
    model = vcjax.create_model(name)
    actual = 0
    for path, array in traverse_util.flatten_dict({"params": trace_variable_shapes(name)["params"]}).items():
        actual += array.size // model.num_classes * class_count if model.get_class_axis(path) else array.size
    assert actual == expected


def test_config_released_keys_keep_defaults():
    """A `run.json` written before a key existed gets that key's default, so the defaults are frozen too."""
    config_class = type(vcjax.recipe("resnet18"))
    actual, expected = flatten_config(config_class(model="resnet18")), CONFIG_SNAPSHOT["defaults"]
    assert {key: actual[key] for key in expected if key in actual} == expected


@pytest.mark.parametrize(("key", "values"), CONFIG_SNAPSHOT["choices"].items())
def test_config_released_choices_are_accepted(key, values):
    for value in values:
        assert flatten_config(vcjax.recipe("resnet18").override({key: value}))[key] == value

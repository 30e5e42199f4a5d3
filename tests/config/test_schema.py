import pydantic
import pytest

import vcjax
from vcjax.config.schema import Config

CONFIG = vcjax.recipe("indvit")
STRING_OVERRIDES = {
    "epochs": "3",
    "pretrained": "False",
    "weights": "1",
    "data.fractions": "0.8,0,0.2",
    "model_args.cnn_widths": "(8,16)",
    "optimizer.learning_rate": "3e-4",
    "optimizer.cycle_epochs": "none",
}


def test_override_string_values_are_parsed_by_type():
    config = CONFIG.override(STRING_OVERRIDES)
    assert (config.epochs, config.optimizer.learning_rate, config.pretrained) == (3, 3e-4, False)
    assert (config.data.fractions, config.optimizer.cycle_epochs, config.weights) == ((0.8, 0, 0.2), None, "1")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epoch": "3"}, "Did you mean 'epochs'"),
        ({"learning_rate": "1"}, "Did you mean 'optimizer.learning_rate'"),
        ({"epochs": "0"}, "epochs=0 requires probe=true and report='last'; got probe=false, report='last'"),
        ({"epochs": 0, "probe": True, "report": "best"}, "got probe=true, report='best'"),
        ({"epochs": "2.5"}, "epochs cannot be 2.5"),
        ({"task": "segment"}, "task cannot be 'segment': expected one of classify"),
        ({"optimizer.learning_rate": "nan"}, "learning_rate cannot be"),
        ({"data.fractions": "6,2,2"}, "add up to 1"),
        ({"data.group_pattern": "("}, "not a regular expression"),
        ({"model_args.vit": 1, "model_args.vit.depth": 2}, "model_args.vit.depth and model_args.vit cannot both"),
    ],
)
def test_override_invalid_change_raises(changes, message):
    with pytest.raises(vcjax.VcjaxError, match=message):
        CONFIG.override(changes)


def test_config_json_round_trip_has_no_differences():
    config = CONFIG.override(STRING_OVERRIDES)
    assert config.format_differences(Config.model_validate_json(config.model_dump_json())) == []


def test_config_assignment_raises():
    with pytest.raises(pydantic.ValidationError):
        CONFIG.epochs = 4

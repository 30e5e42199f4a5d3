"""The configs that the IND-ViT, MSPTF and re-identification experiments define."""

import json

import pytest

import vcjax
from experiments import indvit, msptf
from experiments.run import main
from tests.fixtures.training import skip_report
from tests.helpers import ROOT, format_config_flags
from vcjax.api.initialization import describe_initial_weights
from vcjax.recipes.msptf import get_prefinetune_config

MSPTF_CONFIG = msptf.get_config("rdd2022", None)


@pytest.mark.parametrize(
    ("layout", "expected"),
    [("flowers102", ("random", 32)), ("bit_vehicle", ("random", None)), ("folders", ("official", None))],
)
def test_indvit_protocol_applies_only_to_paper_datasets(layout, expected):
    data_config = indvit.get_config(layout, None).data
    assert (data_config.split, data_config.reduce_to) == expected


@pytest.mark.parametrize("table", msptf.TABLES.values(), ids=msptf.TABLES)
def test_msptf_table_variants_have_distinct_configs(table):
    required_overrides = dict.fromkeys(table.required_keys, "other-domain")
    configs = [
        msptf.get_config("rdd2022", variant.model).override(required_overrides | dict(variant.overrides))
        for variant in table.variants
    ]
    assert len({config.model_dump_json() for config in configs}) == len(configs)


def test_msptf_default_weights_are_described_as_substitutes():
    swin_description, vit_description = describe_initial_weights(MSPTF_CONFIG).split(" and ")
    assert "a substitute for MoBY" in swin_description
    assert swin_description.endswith("then MoBY")
    assert "a substitute for MAE" in vit_description


def test_msptf_mae_weights_are_not_described_as_substitute():
    config = MSPTF_CONFIG.override({"vit_weights": "vit_base_patch16_224.mae"})
    assert "substitute for MAE" not in describe_initial_weights(config)


def test_msptf_moby_stage_derives_settings_from_detector():
    stage = get_prefinetune_config(MSPTF_CONFIG, "moby", 3072)
    assert (stage.epochs, stage.batch_size, stage.image_size, stage.prefinetune.queue) == (50, 64, 224, 1024)


def test_msptf_table_without_required_key_exits_with_error(capsys, monkeypatch):
    monkeypatch.setattr("experiments.pages.update_paper_page", lambda _: None)  # it would rewrite docs/msptf.md
    assert main([f"--config={ROOT}/experiments/msptf.py", "--table=8"]) == 1
    assert "prefinetune.data" in capsys.readouterr().err


@pytest.mark.slow
def test_reid_experiment_without_data_trains_on_demo_dataset(tmp_path, capsys):
    overrides = {"epochs": 1, "image_size": 16, "model_args.depths": [1], "model_args.width": 4, "rerank": True}
    arguments = [f"--config={ROOT}/experiments/reid.py", "--model=reid_baseline", f"--out={tmp_path}", "--json"]
    with skip_report():
        assert main([*arguments, *format_config_flags(overrides)]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["demo"]
    assert scores["count"] == scores["reranked"]["count"] == 240
    assert scores["mAP"] > 0.1
    assert vcjax.load_run(tmp_path).evaluate()["reranked"] == scores["reranked"]

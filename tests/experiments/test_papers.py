"""The experiment files: their recipes, variants, published scores and committed records."""

import statistics

import pytest

import vcjax
from experiments import dsicbam, indvit, pages, reid, simam
from experiments.tables import TrainedTable, render
from experiments.tables.records import RecordStore
from tests.helpers import ROOT
from vcjax.models.variables import count_parameters, get_variable_shapes
from vcjax.tasks.registry import create_task, get_task_class
from vcjax.train.optimizer import make_schedule

CLASSES = [f"class{index}" for index in range(11)]
for_each_experiment = pytest.mark.parametrize("name", pages.PAGE_BY_EXPERIMENT)


def build_variant_models(experiment_module, table):
    """Return the model of each variant by label. All have the same preprocessing, so only architectures differ."""
    preprocessing = vcjax.create_model("cnn").preprocessing
    models = {}
    for variant in table.variants:
        config = experiment_module.get_config("folders", variant.model).override(variant.overrides)
        models[variant.label] = get_task_class(config.task).build_model(config, CLASSES, preprocessing)
    return models


@for_each_experiment
def test_variant_on_every_dataset_has_valid_config(name):
    experiment = pages.load_experiment(name)
    for table_key, table in experiment.get_trained_tables().items():
        assert table.datasets
        overrides = dict.fromkeys(table.required_keys, "images")
        for dataset_spec in experiment.get_dataset_specs(table_key):
            for variant in table.select_variants(dataset_spec):
                config = experiment.build_variant_config(variant, dataset_spec.layout, dataset_spec, overrides)
                assert create_task(config, CLASSES).model.num_classes == len(CLASSES)


@for_each_experiment
def test_claimed_improvements_name_existing_variants(name):
    for table in pages.load_experiment(name).get_trained_tables().values():
        claimed_labels = {label for pair in table.claimed_improvements for label in pair}
        assert claimed_labels <= {variant.label for variant in table.variants}


@for_each_experiment
def test_published_scores_use_table_metrics(name):
    for table in pages.load_experiment(name).get_trained_tables().values():
        for variant in table.variants:
            for dataset_spec in table.datasets:
                assert table.get_published_scores(variant, dataset_spec.name).keys() <= set(table.metrics)


@for_each_experiment
def test_committed_records_are_rendered_and_from_clean_commits(name):
    experiment = pages.load_experiment(name)
    rendered_records = render.list_rendered_records(experiment)
    for path, record in RecordStore(experiment).by_path.items():
        assert record in rendered_records, path
        assert not record["commit"].endswith("-modified"), path


@for_each_experiment
def test_docs_page_has_command_of_every_trained_table(name):
    page = (ROOT / "docs" / f"{pages.PAGE_BY_EXPERIMENT[name]}.md").read_text(encoding="utf-8")
    for table_key in pages.load_experiment(name).get_trained_tables():
        assert f"{name}.py --data=DATA --table={table_key}" in page


def test_published_means_match_per_class_scores():
    """Guards against transcription errors. One row of MSPTF's Table VII is inconsistent in the paper itself."""
    inconsistent_labels = []
    for name, table_keys in {"indvit": "1", "msptf": "145678"}.items():
        for table in map(pages.load_experiment(name).get_table, table_keys):
            for variant in table.variants:
                scores = list(table.get_published_scores(variant, table.datasets[0].name).values())
                if scores and abs(scores[0] - statistics.mean(scores[1:])) > 0.11:
                    inconsistent_labels.append(variant.label)
    assert inconsistent_labels == ["Another domain"]


@pytest.mark.parametrize("experiment_module", [indvit, simam, dsicbam, reid])
def test_table_variants_differ_in_model_or_loss(experiment_module):
    for table in experiment_module.TABLES.values():
        if isinstance(table, TrainedTable):
            models = build_variant_models(experiment_module, table)
            distinct = {
                (models[variant.label], variant.overrides.get("loss.contrastive")) for variant in table.variants
            }
            assert len(distinct) == len(table.variants)


def test_simam_ablation_sets_lambda():
    actual = [model.simam_lambda for model in build_variant_models(simam, simam.TABLES[4]).values()]
    assert actual == [7e-1, 7e-2, 7e-3, 7e-4, 7e-5]


def test_dsicbam_ablations_change_only_their_components():
    models = build_variant_models(dsicbam, dsicbam.TABLES[6])
    labels = ("DSICBAMNet", "No attention", "Standard convolutions", "Neither")
    counts = {label: count_parameters(get_variable_shapes(models[label])) for label in labels}
    assert counts["DSICBAMNet"] - counts["No attention"] == counts["Standard convolutions"] - counts["Neither"] > 0
    assert counts["Neither"] > 8 * counts["No attention"]


def test_simam_recipe_matches_paper():
    config = simam.get_config("stanford_cars", None)
    assert config == vcjax.recipe("simam_efficientnet_b4")
    assert config.pretrained
    assert (config.epochs, config.optimizer.name, config.augment.rotation) == (80, "adam", 15)


def test_simam_recipe_uses_adam_for_cnns_and_sgd_for_transformers():
    models = ("vgg11", "dsicbamnet", "vit_small_patch16_224")
    assert [simam.get_config("stanford_cars", model).optimizer.name for model in models] == ["adam", "adam", "sgd"]
    actual = [vcjax.recipe(variant.model).optimizer.name for variant in simam.TABLES[3].variants[1:]]
    assert actual == ["adam"] * 3 + ["sgd"] * 6 + ["adam"]


def test_indvit_baselines_default_to_paper_recipe():
    for variant in indvit.TABLES[3].variants:
        assert vcjax.recipe(variant.model) == indvit.get_config("folders", variant.model)


def test_dsicbam_denoising_is_enabled_only_by_experiment():
    assert dsicbam.get_config("folders", None).data.denoise
    assert not vcjax.recipe("dsicbamnet").data.denoise


def test_dsicbam_baselines_train_from_scratch():
    assert not dsicbam.get_config("mio_tcd", "mobilenet_v2").pretrained


def test_reid_batch_size_depends_on_dataset():
    veri_config, vehicleid_config = reid.get_config("veri776", None), reid.get_config("vehicleid", None)
    assert veri_config == vcjax.recipe("reid_multiscale")
    assert (veri_config.batch_size, vehicleid_config.batch_size) == (64, 512)


def test_reid_schedule_has_warmup_and_step_decay():
    schedule = make_schedule(reid.get_config("veri776", None).optimizer, 120, 1)
    actual = [float(schedule(epoch)) / 3.5e-4 for epoch in (0, 10, 39, 40, 69, 70)]
    assert actual == pytest.approx([0.01, 1, 1, 0.1, 0.1, 0.01], rel=1e-4)

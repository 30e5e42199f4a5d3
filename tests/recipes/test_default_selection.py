"""The recipe that `vcjax train` selects when no model is named."""

import pytest
from PIL import Image

from tests.fixtures.box_files import write_detection_dataset
from tests.helpers import make_small_config, write_veri
from vcjax.api.resolve_config import resolve_config
from vcjax.data.sources.registry import open_dataset
from vcjax.ops import dispatch
from vcjax.recipes import select_default_recipe
from vcjax.tasks.registry import create_task


@pytest.fixture(scope="module")
def datasets(color_dataset, tmp_path_factory):
    root = tmp_path_factory.mktemp("datasets")
    for name in ("a", "b"):
        (root / "large" / name).mkdir(parents=True)
        Image.new("RGB", (640, 480)).save(root / "large" / name / "0.png")
    return {
        "small_images": open_dataset(color_dataset),
        "large_images": open_dataset(root / "large"),
        "identities": open_dataset(write_veri(root / "veri")),
        "boxes": open_dataset(write_detection_dataset(root / "voc", "voc", 2, 2)),
    }


@pytest.mark.parametrize(
    ("platform", "dataset_name", "expected"),
    [
        ("cpu", "small_images", ("vit_small_patch14_dinov2", 98)),
        ("cpu", "large_images", ("vit_small_patch14_dinov2", 224)),
        ("cpu", "identities", ("reid_baseline", 128)),
        ("cpu", "boxes", ("cascade_rcnn_resnet18", 512)),
        ("gpu", "small_images", ("vit_base_patch14_dinov2", 98)),
        ("gpu", "large_images", ("vit_base_patch14_dinov2", 224)),
        ("gpu", "identities", ("reid_baseline", 256)),
        ("gpu", "boxes", ("cascade_rcnn_resnet50", 800)),
    ],
)
def test_select_default_recipe_depends_on_dataset_and_platform(datasets, platform, dataset_name, expected):
    with dispatch.use_target(dispatch.Target(platform)):
        config = select_default_recipe(datasets[dataset_name])
        create_task(config, "ab")  # raises if the config is invalid for its task
    assert (config.model, config.image_size) == expected
    assert config.pretrained


@pytest.mark.parametrize(("report", "expected_epochs"), [("last", 0), ("best", 3)])
def test_select_default_recipe_small_dataset_has_epochs_only_for_report_best(datasets, report, expected_epochs):
    assert select_default_recipe(datasets["small_images"], {"report": report}).epochs == expected_epochs


def test_select_default_recipe_from_scratch_has_no_linear_probe(datasets):
    assert not select_default_recipe(datasets["small_images"], {"pretrained": "false"}).probe


@pytest.mark.parametrize("overrides", [{}, {"epochs": 5}])
def test_resolve_config_existing_run_keeps_stored_config(datasets, trained_run, overrides):
    assert resolve_config(datasets["small_images"], trained_run, overrides) == make_small_config(**overrides)

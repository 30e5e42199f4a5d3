"""Tests that evaluation and warm starts prevent data leakage, also when the data changes after a run."""

import shutil

import pytest

import vcjax
from tests.fixtures.images import DUPLICATE_TRANSFORMS, make_photo
from tests.helpers import CLASSES, make_small_config
from vcjax.api.evaluation import load_held_out_split
from vcjax.api.training_plan import TrainingPlanner
from vcjax.data.sources.registry import open_dataset
from vcjax.runs.directory import RunDirectory

# The same counts as in `trained_run`, so that training reuses its compiled programs. The names are Roboflow's.
LABELS = {f"{index}_jpg.rf.{index:032x}.png": CLASSES[index % 3] for index in range(45)}


def write_manifest(directory, labels=LABELS, groups=None):
    rows = [f"{name},{label},{(groups or {}).get(name, '')}" for name, label in labels.items()]
    (directory / "labels.csv").write_text("\n".join(["path,label,group", *rows]))
    return directory / "labels.csv"


def make_named_photo(name):
    return make_photo(int(name.partition("_")[0]), CLASSES.index(LABELS[name]))


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("seen")
    for name in LABELS:
        make_named_photo(name).save(directory / name)
    vcjax.fit(write_manifest(directory), directory / "run", make_small_config())
    return RunDirectory(directory / "run")


@pytest.fixture
def run(finished_run):
    """The finished run. Its manifest is restored after the test."""
    yield finished_run
    write_manifest(finished_run.path.parent)


def get_names(run, split):
    return [entry.name for entry in run.read_split()[split]]


def write_near_duplicates(directory):
    transforms = list(DUPLICATE_TRANSFORMS.values())
    for index, (name, label) in enumerate(LABELS.items()):
        (directory / label).mkdir(parents=True, exist_ok=True)
        transform = transforms[index % len(transforms)]
        transform(make_named_photo(name)).save(directory / label / f"{index}.jpg", quality=90)
    return directory


@pytest.mark.parametrize("missing", ["thumbnails", "data"])
def test_evaluate_near_duplicates_of_training_images_are_excluded(run, tmp_path, missing):
    moved = shutil.copytree(run.path, tmp_path / "moved")
    (moved / "thumbnails.npz" if missing == "thumbnails" else run.path.parent / "labels.csv").unlink()
    scores = vcjax.load_run(moved, "last").evaluate(write_near_duplicates(tmp_path / "data"))
    assert (scores["count"], scores["seen_in_training"]) == (18, 27)


def test_held_out_split_roboflow_augmentations_of_training_images_are_excluded(run, tmp_path):
    trained_name = get_names(run, "train")[0]
    files = [("train", trained_name), ("test", trained_name.replace(".rf.", ".rf.f")), ("test", "other_jpg.rf.1.png")]
    for seed, (split, name) in enumerate(files):
        for label in CLASSES:
            (tmp_path / split / label).mkdir(parents=True, exist_ok=True)
        make_photo(100 + seed).save(tmp_path / split / LABELS[trained_name] / name)
    other_label = next(label for label in CLASSES if label != LABELS[trained_name])
    make_photo(200).save(tmp_path / "train" / other_label / "x.png")
    records = load_held_out_split(run, "last", tmp_path).examples.records
    assert [record.name.rpartition("/")[2] for record in records] == ["other_jpg.rf.1.png"]


def test_warm_start_near_duplicates_of_training_images_are_not_held_out(run, tmp_path):
    config = make_small_config(weights=str(run.path), pretrained=True)
    directory = RunDirectory(tmp_path / "second")
    directory.path.mkdir()
    planner = TrainingPlanner(open_dataset(write_near_duplicates(tmp_path / "data")), directory, config)
    plan = planner.create_plan()
    held_out = {int(entry.name.partition("/")[2][:-4]) for entry in plan.split["val"] + plan.split["test"]}
    assert held_out
    assert held_out.isdisjoint(int(name.partition("_")[0]) for name in get_names(run, "train"))
    planner.create_run(plan, planner.load_splits(plan))
    source_digests = run.read_seen_signatures(run.read_info().config.report).digests
    assert set(source_digests) < set(directory.read_seen_signatures("last").digests)


def test_evaluate_modified_test_image_raises(run, tmp_path):
    name = get_names(run, "test")[0]
    image_path = run.path.parent / name
    backup_path = shutil.move(image_path, tmp_path / name)
    make_photo(77).save(image_path)
    try:
        with pytest.raises(vcjax.VcjaxError, match=f"changed or gone.*{name}"):
            vcjax.load_run(run.path).evaluate()
    finally:
        shutil.move(backup_path, image_path)


def test_evaluate_corrected_label_is_scored(run):
    loaded_run = vcjax.load_run(run.path)
    before = loaded_run.evaluate()
    name = get_names(run, "test")[0]
    write_manifest(run.path.parent, LABELS | {name: next(label for label in CLASSES if label != LABELS[name])})
    after = loaded_run.evaluate()
    assert (before["relabeled"], after["relabeled"]) == (0, 1)
    assert after["per_class"][LABELS[name]]["count"] == before["per_class"][LABELS[name]]["count"] - 1


@pytest.mark.parametrize("passes_data", [False, True])
def test_held_out_split_new_group_with_training_image_is_excluded(run, passes_data):
    leaked_names = get_names(run, "test")[:2]
    manifest = write_manifest(
        run.path.parent, groups=dict.fromkeys([get_names(run, "train")[0], *leaked_names], "track")
    )
    held_out = load_held_out_split(run, "last", manifest if passes_data else None)
    names = {record.name for record in held_out.examples.records}
    assert names >= set(get_names(run, "test")[2:])
    assert names.isdisjoint(leaked_names)


def test_fit_new_group_across_saved_splits_raises(run):
    manifest = write_manifest(
        run.path.parent, groups={get_names(run, split)[0]: "track" for split in ("train", "test")}
    )
    with pytest.raises(vcjax.VcjaxError, match="group that spans the saved splits"):
        vcjax.fit(manifest, run.path, run.read_info().config)

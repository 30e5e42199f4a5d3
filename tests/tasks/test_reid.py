"""Training and evaluating the re-identification task."""

import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

import vcjax
from tests.fixtures.training import assert_variables_equal, fit_without_report
from tests.helpers import (
    ROOT,
    SMALL_CONFIG_OVERRIDES,
    format_config_flags,
    make_random_variables,
    make_small_reid_config,
    make_vehicle_image,
    read_logged_metric,
    write_vehicleid,
    write_veri,
)
from vcjax.api import initialization
from vcjax.api.training_plan import TrainingPlanner
from vcjax.data.sources.registry import open_dataset
from vcjax.report.text import format_scores
from vcjax.runs.directory import RunDirectory
from vcjax.train.callbacks import CheckpointCallback

STORED_RUN = ROOT / "tests" / "stored" / "format1-reid"
CONFIG = make_small_reid_config(**{"runtime.checkpoint_steps": 5})


@pytest.fixture(scope="module")
def veri(tmp_path_factory):
    return write_veri(tmp_path_factory.mktemp("veri"))


@pytest.fixture(scope="module")
def stored_run():
    return vcjax.load_run(STORED_RUN)


@pytest.fixture(scope="module")
def reid_run(veri, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("reid")
    vcjax.fit(veri, run_directory, CONFIG.override({"runtime.figure_images": 1}))
    return run_directory


@pytest.fixture
def skip_init_compilation(monkeypatch):
    monkeypatch.setattr(initialization, "init_variables", make_random_variables)


@pytest.mark.slow
def test_fit_reid_learns_training_identities(reid_run):
    losses = read_logged_metric(reid_run, "train", "loss")
    assert np.mean(losses[-3:]) < np.mean(losses[:3])
    assert vcjax.load_run(reid_run).classes == [f"{identity:04d}" for identity in range(1, 7)]


@pytest.mark.slow
def test_fit_reid_writes_figures(reid_run):
    assert sorted(path.stem for path in (reid_run / "figures").iterdir()) == ["cmc", "curves", "matches"]


@pytest.mark.slow
def test_fit_reid_interrupted_within_epoch_resumes_exactly(veri, reid_run, tmp_path, monkeypatch):
    save = CheckpointCallback.save

    def save_and_interrupt_at_step_5(self, step, *args):
        save(self, step, *args)
        if step == 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CheckpointCallback, "save", save_and_interrupt_at_step_5)
        vcjax.fit(veri, tmp_path, CONFIG.override({"runtime.figure_images": 1}))
    fit_without_report(veri, tmp_path, CONFIG)
    assert_variables_equal(tmp_path, reid_run)


@pytest.mark.slow
def test_eval_veri_map_matches_sklearn_without_same_camera_matches(veri, reid_run, run_cli):
    run = vcjax.load_run(reid_run)
    queries, gallery = sorted((veri / "image_query").iterdir())[:4], sorted((veri / "image_test").iterdir())
    embeddings = run.embed(queries + gallery)
    average_precisions = []
    for query, similarities in zip(queries, embeddings[:4] @ embeddings[4:].T, strict=True):
        # A file name starts with the identity, in 4 characters, and the camera, in 5 more.
        is_valid = np.array([path.name[:9] != query.name[:9] for path in gallery])
        is_match = np.array([path.name[:4] == query.name[:4] for path in gallery])
        average_precisions.append(average_precision_score(is_match[is_valid], similarities[is_valid]))

    scores = json.loads(run_cli("eval", reid_run, "--json").out)

    assert (scores["count"], scores["unmatched"], scores["gallery"]) == (4, 1, 20)
    assert "reranked" not in scores
    assert scores["mAP"] == run.results["mAP"] == pytest.approx(np.mean(average_precisions))


@pytest.mark.usefixtures("skip_init_compilation")
def test_create_plan_random_split_drops_official_query_sets(veri, tmp_path):
    changes = {"data.split": "random", "data.fractions": (0.5, 0, 0.5), "model_args.fusion": False}
    plan = TrainingPlanner(open_dataset(veri), RunDirectory(tmp_path), CONFIG.override(changes)).create_plan()
    assert {entry.evaluation_sets for entry in plan.split["test"]} == {()}


class ManifestRun:
    """A run that was started on a manifest of two training and two test identities."""

    def __init__(self, directory):
        self.manifest, self.run_directory = directory / "manifest.csv", RunDirectory(directory / "run")
        self.rows = []
        for identity, view in np.ndindex(4, 2):
            make_vehicle_image(identity, view).save(directory / f"{identity}-{view}.png")
            self.rows.append(f"{identity}-{view}.png,{identity},c{view},{'train' if identity < 2 else 'test'}")
        self.initial_plan = self.create_plan(self.rows)
        with self.run_directory.lock_for_training(CONFIG):
            self.run_directory.create(self.initial_plan.info, self.initial_plan.split)

    def create_plan(self, rows):
        self.manifest.write_text("\n".join(["path,identity,camera,split", *rows]))
        return TrainingPlanner(open_dataset(self.manifest), self.run_directory, CONFIG).create_plan()


@pytest.mark.usefixtures("skip_init_compilation")
@pytest.mark.parametrize("changed_row", ["2-0.png,2,c1,test", "2-0.png,2,c0,query", "1-1.png,1,c1,val"])
def test_create_plan_changed_camera_or_split_in_manifest_raises(tmp_path, changed_row):
    run, name = ManifestRun(tmp_path), changed_row.partition(",")[0]
    with pytest.raises(vcjax.VcjaxError, match=f"split or camera for {name} than"):
        run.create_plan([changed_row if row.startswith(name) else row for row in run.rows])


@pytest.mark.usefixtures("skip_init_compilation")
def test_create_plan_reordered_manifest_returns_same_plan(tmp_path):
    run = ManifestRun(tmp_path)
    assert run.create_plan(run.rows[::-1]) == run.initial_plan


@pytest.fixture(scope="module")
def vehicleid(tmp_path_factory):
    """A VehicleID dataset whose vehicles the stored run was not trained on."""
    directory = write_vehicleid(tmp_path_factory.mktemp("vehicleid"))
    for identity, view in np.ndindex(11, 3):
        make_vehicle_image(20 + identity, view).save(directory / "image" / f"{10 * identity + view:07d}.jpg")
    return directory


@pytest.fixture(scope="module")
def reranked_scores(stored_run, vehicleid):
    return stored_run.evaluate(vehicleid, rerank=True)


def test_evaluate_vehicleid_reports_each_test_list(reranked_scores):
    actual = [(scores["count"], scores["gallery"]) for scores in reranked_scores["test_lists"].values()]
    assert actual == [(6, 3), (8, 4), (10, 5)]


def test_evaluate_rerank_keeps_primary_metric(stored_run, vehicleid, reranked_scores):
    scores = stored_run.evaluate(vehicleid)
    assert "reranked" not in scores
    assert scores["mAP"] == reranked_scores["mAP"] == reranked_scores["test_lists"]["800"]["mAP"]
    assert scores["mAP"] >= scores["rank1"]


def test_format_scores_vehicleid_has_column_per_list_and_reranking(stored_run, reranked_scores):
    table = [line.split() for line in format_scores(reranked_scores, stored_run.task_class).splitlines()]
    largest_list = reranked_scores["test_lists"]["2400"]
    assert table[1][:4] == ["800", "800", "re-ranked", "1600"]
    assert table[3][-2:] == [f"{largest_list['mAP']:.2%}", f"{largest_list['reranked']['mAP']:.2%}"]


def test_evaluate_without_cameras_excludes_duplicates_and_training_identities(stored_run, veri, tmp_path):
    for name, views in {"a": (0, 1, 2), "b": (0, 1), "twice": (0, 0), "known": (8, 9)}.items():
        (tmp_path / name).mkdir()
        for index, view in enumerate(views):
            make_vehicle_image(sum(name.encode()), view).save(tmp_path / name / f"{index}.png")
    shutil.copy(veri / "image_train" / "0001_c001_00000000_0.jpg", tmp_path / "known")
    scores = stored_run.evaluate(tmp_path)
    assert [scores[key] for key in ("split", "count", "unmatched", "seen_in_training")] == ["all", 5, 2, 3]
    assert "no valid match in the gallery: 2" in format_scores(scores, stored_run.task_class)


@pytest.mark.usefixtures("skip_init_compilation")
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train {veri} --out {tmp}/run --model=resnet18", "identities, not classes"),
        ("train {veri} --out {tmp}/run --config.data.images_per_identity=8", "two identities of 8 images"),
        ("predict {reid} {query}", "Use `vcjax search`"),
        ("search {classifier} {query} {query}", "is a classifier"),
        ("eval {classifier} --rerank", "rerank=True does not apply to task='classify'"),
        ("search {reid} {query} {query} --out {tmp}/photo.csv", "would replace"),
        ("search {reid} {query} {query} --picture {tmp}/photo.jpg", "must name a .png"),
        ("search {reid} {query} {query} --top=0", "at least 1"),
        ("search {reid} {query} {reid}", "no images in"),
        ("search {reid} {tmp}/missing.jpg {query}", "Cannot read"),
    ],
)
def test_invalid_command_prints_one_error_and_writes_nothing(veri, trained_run, tmp_path, run_cli, command, message):
    photo = tmp_path / "photo.png"
    make_vehicle_image(0, 0).save(photo)
    original_bytes = photo.read_bytes()
    paths = {"veri": veri, "query": veri / "image_query", "reid": STORED_RUN, "classifier": trained_run}
    arguments = [argument.format(tmp=tmp_path, **paths) for argument in command.split()]
    if arguments[0] == "train":
        arguments += format_config_flags(SMALL_CONFIG_OVERRIDES)

    stdout, stderr = run_cli(*arguments, status=1)

    assert stdout == ""
    assert message in stderr.splitlines()[-1]
    assert stderr.count("error:") == 1
    assert photo.read_bytes() == original_bytes
    assert not (tmp_path / "run" / "run.json").exists()

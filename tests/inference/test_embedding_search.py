"""`Run.embed`, `Run.search` and the embedding cache, with the stored re-identification run."""

import csv
import functools
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import vcjax
from tests.helpers import ROOT, make_vehicle_image, write_veri
from vcjax.data.augment.images import evaluation_view
from vcjax.data.decode import open_image, resize
from vcjax.inference import files
from vcjax.inference.embedding_cache import open_embedding_cache
from vcjax.visualization.figures import is_vcjax_figure

STORED_RUN = ROOT / "tests" / "stored" / "format1-reid"
QUERY = "=query.jpg"  # a name that a spreadsheet would evaluate, unless the CSV escapes it


@pytest.fixture(scope="module")
def run():
    return vcjax.load_run(STORED_RUN)


@pytest.fixture
def gallery(tmp_path):
    """A directory of 20 images of five identities."""
    return write_veri(tmp_path / "veri") / "image_test"


@pytest.fixture
def decoded_files(monkeypatch):
    """The files that have been decoded for embedding."""
    names, decode_image = [], files.decode_image

    def record_and_decode(name, image_source):
        names.append(name)
        return decode_image(name, image_source)

    monkeypatch.setattr(files, "decode_image", record_and_decode)
    return names


def test_embed_returns_recorded_normalized_features(run, tmp_path):
    path, preprocessing = tmp_path / "car.png", run.model.preprocessing
    make_vehicle_image(7, 0).save(path)
    images = evaluation_view(resize(open_image(path), preprocessing)[None], preprocessing)
    (features,) = jax.jit(functools.partial(run.model.apply, method="features"))(run.variables, images)["embedding"]

    (actual,) = run.embed(path)

    assert actual[:4] == pytest.approx([-0.45272, 0.48719, 0.04573, 0.3184], abs=1e-4)
    np.testing.assert_allclose(actual, features / np.linalg.norm(features), atol=1e-5)


def test_embed_unreadable_file_raises(run, gallery, monkeypatch):
    monkeypatch.chdir(gallery)
    Path("broken.jpg").write_text("not an image")
    with pytest.raises(vcjax.VcjaxError, match=r"Cannot read broken\.jpg"):
        run.embed(".")


def test_search_ranks_same_identity_first(run, gallery):
    rows = run.search(gallery.parent / "image_query" / "0008_c001_00000000_0.jpg", gallery, top=2)
    assert [Path(row["gallery"]).name[:4] for row in rows] == ["0008", "0008"]


def test_search_command_writes_rows_by_cosine_similarity_with_figure(run, gallery, run_cli, monkeypatch):
    monkeypatch.chdir(gallery)
    shutil.copy(gallery.parent / "image_query" / "0008_c001_00000000_0.jpg", QUERY)
    names = sorted(path.name for path in gallery.iterdir())
    embeddings = run.embed(names)
    similarities = dict(zip(names, embeddings @ embeddings[names.index(QUERY)], strict=True))
    Path("broken.jpg").write_text("not an image")

    for _ in range(2):  # the second search must ignore the figure that the first one wrote into the gallery
        log = run_cli("search", STORED_RUN, QUERY, ".", "--out=hits.csv", "--top=99", status=1).err
        assert "Cannot read broken.jpg" in log
        rows = list(csv.DictReader(Path("hits.csv").read_text().splitlines()))
        assert [(row["query"], int(row["rank"])) for row in rows] == [(f"'{QUERY}", rank) for rank in range(1, 22)]

    scores = [float(row["score"]) for row in rows]
    assert scores == sorted(scores, reverse=True)
    assert scores == pytest.approx([similarities[row["gallery"].lstrip("'")] for row in rows], abs=1e-5)
    assert scores[0] == pytest.approx(1)
    assert is_vcjax_figure(gallery / "hits.png")


@pytest.mark.usefixtures("isolated_cache")
def test_embed_decodes_only_new_and_changed_files(run, gallery, decoded_files):
    initial = run.embed(gallery)
    assert len(decoded_files) == 20
    assert np.allclose(np.linalg.norm(initial, axis=1), 1)
    decoded_files.clear()
    np.testing.assert_array_equal(vcjax.load_run(STORED_RUN).embed(gallery), initial)

    changed_paths = [gallery / "0007_c001_00000000_0.jpg", gallery / "new.jpg"]  # the first and the last by name
    for path in changed_paths:
        make_vehicle_image(50, 0).save(path)
    updated = run.embed(gallery)

    assert decoded_files == list(map(str, changed_paths))
    np.testing.assert_array_equal(updated[1:-1], initial[1:])
    assert np.allclose(updated[0], updated[-1], atol=1e-5)
    assert not np.allclose(updated[0], initial[0], atol=1e-2)


def test_embed_changed_weights_bypass_cached_embeddings(run, gallery):
    original = run.embed(gallery)
    negated_run = vcjax.load_run(STORED_RUN)
    negated_run.variables["params"]["neck"]["scale"] *= -1
    np.testing.assert_allclose(negated_run.embed(gallery), -original, atol=1e-5)


def test_embedding_cache_over_limit_evicts_oldest_entries(isolated_cache):
    limit_gb = 3 * 8 / 1e9 + 1e-12  # three embeddings of two float32 values
    for key in ("old", "new"):
        with open_embedding_cache(key, limit_gb) as cache:
            cache.put(list("abcd"), np.arange(8.0).reshape(4, 2))
            assert cache.get("a") is None
            assert cache.get("b").tolist() == [2, 3]
    assert [path.name for path in (isolated_cache / "embeddings").iterdir()] == ["new.sqlite"]


def test_embedding_cache_corrupt_file_raises(isolated_cache):
    (isolated_cache / "embeddings").mkdir(parents=True)
    (isolated_cache / "embeddings" / "new.sqlite").write_text("not a database, " * 20)
    with pytest.raises(vcjax.VcjaxError, match=r"new\.sqlite .* safe to delete"), open_embedding_cache("new", 1):
        pass

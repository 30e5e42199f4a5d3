"""A trained run: evaluation, prediction, retrieval, explanation and export."""

import functools
import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import PIL

import vcjax
from vcjax.api.evaluation import add_split_metadata, load_held_out_split
from vcjax.data.listing import Paths, image_files
from vcjax.errors import VcjaxError
from vcjax.files import PathLike, expand_home, read_json
from vcjax.inference import memory
from vcjax.inference.embedding_cache import open_embedding_cache
from vcjax.inference.files import ErrorHandler, embed_files, iter_file_outputs
from vcjax.inference.predictor import Predictor
from vcjax.inference.retrieval import iter_ranked_matches
from vcjax.models.variables import compute_embedding_width, get_variable_shapes
from vcjax.runs.checkpoints import CheckpointStore
from vcjax.runs.directory import RunDirectory, RunInfo
from vcjax.tasks.base import Batch, Scores, Task, Variables
from vcjax.tasks.predictions import Detections, Embedding
from vcjax.tasks.registry import create_task, get_task_class
from vcjax.train import runtime


def load_run(path: PathLike, checkpoint: str | None = None, batch_size: int | None = None) -> "Run":
    """Open a run directory for inference.

    Args:
        path: The run directory.
        checkpoint: `last` or `best`; by default the one that the run reports.
        batch_size: The largest number of images in an inference batch; by default chosen for the device.

    Returns:
        The run. If JAX has not yet initialized a GPU, it allocates that GPU's memory only as needed.
    """
    runtime.keep_freed_memory()
    memory.disable_preallocation()
    return Run(RunDirectory(path), checkpoint, batch_size)


def build_run_model(info: RunInfo) -> Any:
    """Build the model that `run.json` describes, including the attributes derived from the run's data."""
    model = get_task_class(info.config.task).build_model(info.config, info.classes, info.preprocessing)
    return model.clone(**info.derived_model_args)


class Run:
    """A trained model, loaded from its run directory.

    Attributes:
        config: The training config.
        classes: The class names in the order of the logits; for re-identification, the training identities.
        model: The Linen module. `model.preprocessing` describes its input.
    """

    def __init__(self, directory: RunDirectory, checkpoint: str | None = None, batch_size: int | None = None) -> None:
        if batch_size is not None and batch_size < 1:
            raise VcjaxError(f"batch_size must be at least 1; got {batch_size}.")
        info = directory.read_info()
        self._directory, self._batch_size = directory, batch_size
        self._checkpoint = checkpoint or info.config.report
        if self._checkpoint not in ("last", "best"):
            raise VcjaxError(f"checkpoint must be 'last' or 'best'; got {checkpoint!r}.")
        self.config, self.classes = info.config, info.classes
        self.model = build_run_model(info)
        self.task_class = get_task_class(info.config.task)

    @functools.cached_property
    def variables(self) -> Variables:
        """The model's variables, as NumPy arrays."""
        store = CheckpointStore(self._directory.get_checkpoint_directory(self._checkpoint))
        if self._checkpoint == "best" and store.latest_step() is None:
            raise VcjaxError(
                f"{self._directory.path} has no best checkpoint, which requires both a val and a test split."
            )
        return store.restore("variables", get_variable_shapes(self.model))

    @property
    def results(self) -> Scores:
        """The metrics from the end of training."""
        if not self._directory.results_path.exists():
            raise VcjaxError(f"{self._directory.path} has not finished. Run its training command again.")
        return read_json(self._directory.results_path)

    def create_predictor(self, batch_size: int | None = None) -> Predictor:
        """Create a predictor for images that are in memory, such as video frames.

        Args:
            batch_size: Every batch is padded to this size, so the model compiles exactly once. By default the largest
                batch suits the device, and each smaller power of two is compiled when it is first needed.

        Returns:
            The predictor.
        """
        self._require_support(self.task_class.prediction_type is not None)
        return self._create_predictor(batch_size, fixed_batch_size=batch_size is not None)

    def evaluate(self, data: PathLike | None = None, *, rerank: bool = False, split: str | None = None) -> Scores:
        """Compute the task's metrics on held-out images, with the labels that the data has now.

        Classes are matched by name. To prevent data leakage, the images that these weights were trained or selected
        on, their near duplicates, and the rest of their groups or identities are excluded.

        Args:
            data: A dataset, of which the test split is used, else the val split, else all images. By default the
                run's reported split.
            rerank: Whether to add the `reranked` metrics of a re-identification run.
            split: Selects another split. The run's own `train` split measures the fit to the training data.

        Returns:
            The metrics, with the number of excluded images as `seen_in_training`.
        """
        config = self.config.override({"rerank": rerank or self.config.rerank})
        task = create_task(config, self.classes, self.model)
        held_out = load_held_out_split(self._directory, self._checkpoint, data, split)
        outputs, timing = self._predictor.compute_outputs(held_out.examples)
        scores = task.compute_metrics(outputs, held_out.examples) | timing
        return add_split_metadata(scores, held_out.split, held_out.dataset) | held_out.exclusions

    def predict(self, paths: Paths, on_error: ErrorHandler = None) -> list[dict[str, Any]]:
        """Classify image files, or detect the objects in them.

        Args:
            paths: Images, or directories that are searched recursively.
            on_error: Receives the `VcjaxError` for each unreadable image, and the other images are still processed.
                By default the first error is raised.

        Returns:
            A dict of `path`, `label` and `score` for each image, in order. A detector returns one for each object, by
            descending score, with `xmin`, `ymin`, `xmax` and `ymax` in the pixels of the upright image.
        """
        return list(self.iter_predictions(paths, on_error))

    def iter_predictions(self, paths: Paths, on_error: ErrorHandler = None) -> Iterator[dict[str, Any]]:
        """Return the rows of `predict` as a lazy iterator."""
        self._require_support(bool(self.task_class.prediction_columns))
        images = self._iter_image_rows(image_files(paths), on_error)
        return ({"path": path, **row} for path, rows, _ in images for row in rows)

    def detect(
        self, paths: Paths, on_error: ErrorHandler = None, min_score: float | None = None
    ) -> Iterator[dict[str, Any]]:
        """Detect the objects in image files, grouped by image.

        Args:
            paths: As for `predict`.
            on_error: As for `predict`.
            min_score: The confidence threshold; by default the model's `min_score`.

        Returns:
            An iterator over dicts of `path`, `width`, `height` and `objects`, also for images without detections.
        """
        self._require_support(self.task_class.prediction_type is Detections)
        return (
            {"path": path, "width": int(outputs["size"][1]), "height": int(outputs["size"][0]), "objects": rows}
            for path, rows, outputs in self._iter_image_rows(image_files(paths), on_error, min_score)
        )

    def embed(self, paths: Paths) -> np.ndarray:
        """Compute the re-identification embeddings of image files. They are cached by file.

        Args:
            paths: Images, or directories, whose images are in the order of `vcjax.data.listing.image_files`.

        Returns:
            A float32 row for each image, in order. Rows are L2-normalized, so a dot product is a cosine similarity.

        Raises:
            VcjaxError: If an image is unreadable.
        """
        embeddings, _ = self._embed_files(image_files(paths), None)
        return embeddings

    def search(
        self, query: Paths, gallery: Paths, top: int = 10, on_error: ErrorHandler = None
    ) -> list[dict[str, Any]]:
        """Find the most similar gallery images for each query image.

        Args:
            query: Images, or directories that are searched recursively.
            gallery: The candidate images or directories.
            top: The number of matches for each query.
            on_error: As for `predict`.

        Returns:
            Dicts of `query`, `rank`, `gallery` and `score` (the cosine similarity), by query and then by rank.
        """
        if top < 1:
            raise VcjaxError(f"top must be at least 1; got {top}.")
        query_files, gallery_files = (list(dict.fromkeys(image_files(paths))) for paths in (query, gallery))
        embeddings, unreadable_files = self._embed_files(query_files + gallery_files, on_error)
        query_files = [file for file in query_files if file not in unreadable_files]
        gallery_files = [file for file in gallery_files if file not in unreadable_files]
        return list(iter_ranked_matches(query_files, gallery_files, embeddings, top))

    def explain(self, paths: Paths, out: PathLike, on_error: ErrorHandler = None) -> list[dict[str, Any]]:
        """Write a figure with Grad-CAM and any attention maps for each image file.

        Args:
            paths: As for `predict`.
            out: The output directory.
            on_error: As for `predict`.

        Returns:
            A dict of `path`, `label`, `score` and `figure` for each image.
        """
        from vcjax.api.explain import explain_files  # slow to import

        self._require_support(self.task_class.prediction_type is not None)
        with memory.translate_inference_oom():
            runtime.initialize_runtime()
            return list(explain_files(self._task, self.variables, image_files(paths), expand_home(out), on_error))

    def export(self, path: PathLike) -> dict[str, Any]:
        """Write the model as a float32 ONNX file, after verifying in onnxruntime that it reproduces JAX's outputs.

        Args:
            path: The `.onnx` file.

        Returns:
            The `path`, one image's `input` shape, the names of the `outputs`, the verification's `error`, and the
            file's metadata.
        """
        from vcjax.export.run import export_onnx

        self._require_support(self.task_class.prediction_type is not None)
        with memory.translate_inference_oom():
            runtime.initialize_runtime()
            task = create_task(self.config.override({"precision": "float32"}), self.classes, self.model)
            return export_onnx(task, self.variables, expand_home(path))

    def _require_support(self, is_supported: bool) -> None:
        if not is_supported:
            raise VcjaxError(f"{self._directory.path} {self.task_class.usage_hint}")

    @functools.cached_property
    def _task(self) -> Task:
        return create_task(self.config, self.classes, self.model)

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return self._create_predictor(self._batch_size, fixed_batch_size=False)

    def _create_predictor(self, batch_size: int | None, fixed_batch_size: bool) -> Predictor:
        with memory.translate_inference_oom():
            runtime.initialize_runtime()
            batch_size = self._batch_size if batch_size is None else batch_size
            return Predictor(self._task, self.variables, batch_size, fixed_batch_size)

    def _iter_image_rows(
        self, files: list[str], on_error: ErrorHandler, min_score: float | None = None
    ) -> Iterator[tuple[str, list[dict[str, Any]], Batch]]:
        """Yield each readable file with its prediction's rows and its raw outputs."""
        if not files:
            return
        for indices, outputs in iter_file_outputs(files, self._predictor, on_error, min_score):
            for row, prediction in enumerate(self._task.decode_outputs(outputs)):
                image_outputs = {name: values[row] for name, values in outputs.items()}
                yield files[indices[row]], self._task.format_prediction(prediction), image_outputs

    def _embed_files(self, files: list[str], on_error: ErrorHandler) -> tuple[np.ndarray, set[str]]:
        """Return the embeddings of the readable `files`, and the unreadable files."""
        self._require_support(self.task_class.prediction_type is Embedding)
        with open_embedding_cache(self._embedding_cache_key, self.config.runtime.cache_gb) as cache:
            return embed_files(
                files,
                self._embedding_width,
                cache,
                lambda uncached_files: iter_file_outputs(uncached_files, self._predictor, on_error),
            )

    @functools.cached_property
    def _embedding_width(self) -> int:
        return compute_embedding_width(self.model, self.variables)

    @functools.cached_property
    def _embedding_cache_key(self) -> str:
        """A digest of everything that affects an embedding, apart from the image."""
        digest = hashlib.sha256(repr((vcjax.__version__, PIL.__version__, self.model, self._task.dtype)).encode())
        for leaf in jax.tree.leaves(self.variables):
            digest.update(np.ascontiguousarray(leaf).data)
        return digest.hexdigest()[:32]

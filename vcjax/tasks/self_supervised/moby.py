"""The MoBY contrastive learning task."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from vcjax import losses, ops
from vcjax.config.schema import Config
from vcjax.data.augment import multi_view
from vcjax.data.augment.images import normalize_images
from vcjax.data.dataset import DecodedDataset
from vcjax.losses.pairs import l2_normalize
from vcjax.metrics.retrieval import similarities
from vcjax.models.moby import MEMORY_COLLECTION, TARGET_SUBMODULES, MoBY
from vcjax.tasks.base import Batch, LossAux, Scores, Variables
from vcjax.tasks.self_supervised.base import SelfSupervisedTask

_MIN_CROP_AREA = 0.08
_BLUR_AND_SOLARIZE_PROBABILITIES = ((1.0, 0.0), (0.1, 0.2))  # for each of the two views
_INITIAL_MOMENTUM = 0.99
_EVALUATION_CROP_FRACTION = 0.7


class MoBYTask(SelfSupervisedTask):
    """Matches two augmented views of an image against a queue of negatives.

    The metric `top1` is the fraction of images whose top-left crop retrieves their bottom-right crop among those of
    all images.
    """

    primary_metric = "top1"
    curve_metrics = ("top1",)

    @classmethod
    def _wrap_encoder(cls, encoder: Any, detector: Any, config: Config) -> MoBY:
        queue_size = config.prefinetune.queue or MoBY.queue
        return MoBY(0, encoder.preprocessing, encoder, hidden=4 * detector.head_width, queue=queue_size)

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        def make_view_pair(image: jax.Array, extent: jax.Array, key: jax.Array) -> jax.Array:
            def make_view(key: jax.Array, probabilities: jax.Array) -> jax.Array:
                crop_key, color_key = jax.random.split(key)
                size = self.model.preprocessing.size
                crop = multi_view.random_resized_crop(image, extent, crop_key, size, _MIN_CROP_AREA)
                return multi_view.distort_image(crop, color_key, *probabilities)

            return jax.vmap(make_view)(jax.random.split(key), jnp.array(_BLUR_AND_SOLARIZE_PROBABILITIES))

        keys = ops.make_example_keys(key, len(batch["image"]))
        view_pairs = jax.vmap(make_view_pair)(batch["image"], batch["extent"], keys)
        return {"views": self._preprocess(view_pairs), "progress": batch["progress"][0]}

    def compute_loss(self, variables: Variables, batch: Batch, key: jax.Array) -> tuple[jax.Array, LossAux]:
        """Return the symmetric contrastive loss. Both views are in one batch, so they share BatchNorm statistics."""
        images, memory, progress = batch["views"], variables[MEMORY_COLLECTION], batch["progress"]
        # The target encoder starts as a copy of the online encoder, and its momentum then rises to 1 on a cosine.
        step_size = jnp.where(progress == 0, 1, (1 - _INITIAL_MOMENTUM) * (jnp.cos(jnp.pi * progress) + 1) / 2)
        online_params = jax.lax.stop_gradient({name: variables["params"][name] for name in TARGET_SUBMODULES})
        target_params = optax.incremental_update(online_params, memory["target"], step_size)

        keys, _ = self.model.apply(
            variables | {"params": target_params}, images, method="compute_keys", mutable=["batch_stats"]
        )
        queries, updates = self.model.apply(
            variables, images, train=True, rngs={"dropout": key}, mutable=["batch_stats"]
        )
        queries, keys = (x.reshape(-1, 2, x.shape[-1]).swapaxes(0, 1) for x in (queries, keys))
        loss = jax.vmap(losses.moby_loss)(queries[::-1], keys, memory["queues"]).sum()

        new_keys = jax.vmap(ops.gather_batch)(l2_normalize(keys))
        queues = jnp.concatenate([new_keys, memory["queues"]], axis=1)[:, : self.model.queue]
        return loss, LossAux({}, {**updates, MEMORY_COLLECTION: {"target": target_params, "queues": queues}})

    def infer(self, variables: Variables, batch: Batch) -> Batch:
        def crop_corners(image: jax.Array, extent: jax.Array) -> jax.Array:
            size = self.model.preprocessing.size
            crops = [
                multi_view.crop_at_position(image, extent, size, _EVALUATION_CROP_FRACTION, corner) for corner in (0, 1)
            ]
            return jnp.stack(crops)

        images = self._preprocess(jax.vmap(crop_corners)(batch["image"], batch["extent"]))
        embeddings = self.model.apply(variables, images, method="embed")
        return {"embeddings": l2_normalize(embeddings).reshape(len(batch["image"]), 2, -1)}

    def compute_metrics(self, outputs: Batch, examples: DecodedDataset) -> Scores:
        rows = similarities(*outputs["embeddings"].swapaxes(0, 1))
        is_correct = [row.argmax() == index for index, row in enumerate(rows)]
        return {"count": len(examples), "top1": float(np.mean(is_correct))}

    def _preprocess(self, view_pairs: jax.Array) -> jax.Array:
        images = view_pairs.reshape(-1, *view_pairs.shape[2:])
        return normalize_images(images, self.model.preprocessing).astype(self.dtype)

"""The masked autoencoder (MAE) task."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from vcjax import losses, ops
from vcjax.config.schema import Config
from vcjax.data.augment import multi_view
from vcjax.data.augment.images import normalize_images
from vcjax.data.dataset import DecodedDataset
from vcjax.models.mae import MAE, MASK_RATIO
from vcjax.tasks.base import Batch, LossAux, Scores, Variables
from vcjax.tasks.evaluation_result import EvaluationResult
from vcjax.tasks.self_supervised.base import SelfSupervisedTask

_MIN_CROP_AREA = 0.2


class MAETask(SelfSupervisedTask):
    """Reconstructs the masked patches of an image.

    The metric `explained` is the explained variance: 1 minus the squared error of the masked pixels divided by the
    squared error of predicting their mean color.
    """

    primary_metric = "explained"
    curve_metrics = ("explained",)

    @classmethod
    def _wrap_encoder(cls, encoder: Any, detector: Any, config: Config) -> MAE:
        return MAE(0, encoder.preprocessing, encoder)

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        def crop_image(image: jax.Array, extent: jax.Array, key: jax.Array) -> jax.Array:
            return multi_view.random_resized_crop(image, extent, key, self.model.preprocessing.size, _MIN_CROP_AREA)

        crop_keys, mask_keys = (ops.make_example_keys(subkey, len(batch["image"])) for subkey in jax.random.split(key))
        return self._mask_patches(jax.vmap(crop_image)(batch["image"], batch["extent"], crop_keys), mask_keys)

    def compute_loss(self, variables: Variables, batch: Batch, key: jax.Array) -> tuple[jax.Array, LossAux]:
        predicted = self.model.apply(variables, batch["image"], batch["visible"], train=True, rngs={"dropout": key})
        return losses.mae_loss(predicted, batch["patches"], batch["masked"]), LossAux({}, {})

    def reconstruct(self, variables: Variables, batch: Batch) -> Batch:
        """Reconstruct each image's center crop, with the same mask for all images.

        Returns:
            The original `patches`, the boolean `masked`, and the `predicted` patches.
        """
        crop_center = functools.partial(multi_view.crop_at_position, size=self.model.preprocessing.size)
        pixels = jax.vmap(crop_center)(batch["image"], batch["extent"])
        inputs = self._mask_patches(pixels, jnp.broadcast_to(jax.random.key(0), len(pixels)))
        return inputs | {"predicted": self.model.apply(variables, inputs["image"], inputs["visible"])}

    def infer(self, variables: Variables, batch: Batch) -> Batch:
        outputs = self.reconstruct(variables, batch)
        patches = outputs["patches"]
        weights = (outputs["masked"] / outputs["masked"].sum(1, keepdims=True))[..., None]
        colors = patches.reshape(*weights.shape[:2], -1, 3)
        return {
            "squared_error": (weights * jnp.square(outputs["predicted"] - patches)).mean(-1).sum(1),
            "mean_color": (weights * colors.mean(2)).sum(1),
            "mean_square": (weights * jnp.square(patches)).mean(-1).sum(1),
        }

    def compute_metrics(self, outputs: Batch, examples: DecodedDataset) -> Scores:
        variance = float(outputs["mean_square"].mean() - (outputs["mean_color"].mean(0) ** 2).mean())
        return {"count": len(examples), "explained": 1 - float(outputs["squared_error"].mean()) / max(variance, 1e-6)}

    def plot_results(self, result: EvaluationResult) -> None:
        from vcjax.tasks.self_supervised.figures import plot_reconstructions  # slow to import

        plot_reconstructions(result, self.reconstruct)

    def _mask_patches(self, pixels: jax.Array, keys: jax.Array) -> Batch:
        images = normalize_images(pixels, self.model.preprocessing)
        patches = self.model.patchify(images)
        patch_count = patches.shape[1]
        permutations = jax.vmap(lambda key: jax.random.permutation(key, patch_count))(keys)
        visible_count = int(patch_count * (1 - MASK_RATIO))
        return {
            "image": images.astype(self.dtype),
            "patches": patches,
            "visible": permutations[:, :visible_count],
            "masked": permutations.argsort(1) >= visible_count,
        }

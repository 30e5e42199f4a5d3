"""Cascade R-CNN (Cai and Vasconcelos, 2018), with the hyperparameters of Swin's detection recipe."""

import functools
from typing import Annotated, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from pydantic import Field, PositiveFloat, PositiveInt

from vcjax import ops
from vcjax.layers import FPN
from vcjax.models.base import ClassAxis, Detector, Features, VariablePath
from vcjax.models.classifier import Classifier
from vcjax.models.densenet import DenseNet
from vcjax.models.detection import coder
from vcjax.models.detection.box_head import CLASS_AXES, BoxHead
from vcjax.models.detection.matcher import match_boxes
from vcjax.models.detection.pooler import pool_rois
from vcjax.models.detection.rpn import RPN
from vcjax.models.detection.sampler import sample_candidates
from vcjax.models.detection_types import Detections, SampledOutputs, Targets
from vcjax.models.resnet import ResNet
from vcjax.preprocessing import Preprocessing

DETECTOR_PREPROCESSING = Preprocessing((800, 800), crop_fraction=1, interpolation="bilinear", letterbox=True)

_STAGE_POSITIVE_IOUS = (0.5, 0.6, 0.7)
_STAGE_DEVIATIONS = ((0.1, 0.2), (0.05, 0.1), (0.033, 0.067))
_BACKBONE_STRIDES = [4, 8, 16, 32]
_Fraction = Annotated[float, Field(ge=0, le=1)]


class _SampledProposals(NamedTuple):
    """The boxes that one stage trains on, with their class and box targets."""

    boxes: jax.Array
    labels: jax.Array
    target_boxes: jax.Array
    valid: jax.Array
    is_ground_truth: jax.Array


class CascadeRCNN(Detector):
    """Cascade R-CNN with a feature pyramid network (FPN). It maps images of any size to `Detections`.

    An image that is smaller than the batch is aligned with the top left corner. The `sizes` argument of each method
    then gives the `[batch, 2]` (height, width) of the images without padding.

    Attributes:
        backbone: Any classifier whose `maps` method returns feature maps at strides 4, 8, 16 and 32.
        frozen_norm: Whether a ResNet's or DenseNet's BatchNorm layers use their running statistics in training too.
        pyramid_width: Number of channels of the FPN.
        anchor_scale: Side length of an anchor, as a multiple of its level's stride.
        low_quality_iou: Minimum IoU at which the best anchor of a ground-truth box is positive.
        training_proposals: Number of RPN proposals per image in training.
        proposals: Number of RPN proposals per image in inference.
        stages: Number of cascade stages. With 1, the model is Faster R-CNN.
        head: The box head: `dense` for two dense layers, or `conv` for four convolutions and one dense layer.
        head_width: Number of features of each dense layer of the box head.
        rois: Number of boxes per image that each stage trains on. At most a quarter of them are positive.
        min_score: Score that a detection must exceed.
        nms_iou: IoU threshold of non-maximum suppression between detections of the same class.
        max_detections: Maximum number of detections per image.
    """

    num_classes: int = 80
    preprocessing: Preprocessing = DETECTOR_PREPROCESSING
    backbone: Classifier = ResNet()
    frozen_norm: bool = True
    pyramid_width: PositiveInt = 256
    anchor_scale: PositiveFloat = 8
    low_quality_iou: _Fraction = 0.3
    training_proposals: PositiveInt = 2000
    proposals: PositiveInt = 1000
    stages: Literal[1, 2, 3] = 3
    head: Literal["dense", "conv"] = "conv"
    head_width: PositiveInt = 1024
    rois: Annotated[int, Field(ge=4)] = 512
    min_score: _Fraction = 0.05
    nms_iou: _Fraction = 0.5
    max_detections: PositiveInt = 100

    backbones: ClassVar[tuple[str, ...]] = ("backbone",)

    def setup(self) -> None:
        self.fpn = FPN(self.pyramid_width)
        self.rpn = RPN(self.pyramid_width, self.anchor_scale, self.low_quality_iou)
        self.heads = [BoxHead(self.num_classes, self.head, self.head_width) for _ in range(self.stages)]

    def __call__(self, images: jax.Array, sizes: jax.Array | None = None, *, train: bool = False) -> Detections:
        """Detect objects. Scores come from the mean logits of all stages, and boxes from the last stage.

        Args:
            images: `[batch, height, width, 3]` normalized images.
            sizes: `[batch, 2]` image sizes without padding. By default there is no padding.
            train: Whether the backbone runs in training mode. Training itself uses `sampled`.

        Returns:
            The detections, padded to `max_detections` per image.
        """
        sizes = _resolve_sizes(images, sizes)
        pyramid = self._compute_pyramid(images, sizes, {}, train)
        boxes, valid = self.rpn(pyramid, sizes, self.proposals)
        logits_by_stage = []
        for stage, head in enumerate(self.heads):
            logits, offsets = head(pool_rois(pyramid, boxes), valid)
            logits_by_stage.append(logits)
            boxes_by_class = coder.decode_boxes(offsets, boxes[:, :, None], _STAGE_DEVIATIONS[stage])
            boxes_by_class = ops.clip_boxes(boxes_by_class, sizes[:, None, None])
            boxes = _select_class(boxes_by_class, logits[..., :-1].argmax(-1))
        scores = jax.nn.softmax(jnp.mean(jnp.stack(logits_by_stage), 0))[..., :-1]
        return jax.vmap(self._select_detections)(boxes_by_class, scores, valid)

    def features(self, images: jax.Array, sizes: jax.Array | None = None, *, train: bool = False) -> Features:
        """Compute the inputs and outputs of the FPN.

        Args:
            images: `[batch, height, width, 3]` normalized images.
            sizes: `[batch, 2]` image sizes without padding. By default there is no padding.
            train: Whether the backbone runs in training mode.

        Returns:
            The FPN's inputs, `stage1` to `stage4`, and its outputs, `p2` to `p6`.
        """
        features: Features = {}
        self._compute_pyramid(images, _resolve_sizes(images, sizes), features, train)
        return features

    def classify_boxes(
        self, images: jax.Array, boxes: jax.Array, sizes: jax.Array | None = None
    ) -> tuple[jax.Array, Features]:
        """Classify the given boxes without refining them.

        Args:
            images: `[batch, height, width, 3]` normalized images.
            boxes: `[batch, boxes, 4]` boxes in input pixels.
            sizes: `[batch, 2]` image sizes without padding. By default there is no padding.

        Returns:
            The `[batch, boxes, num_classes + 1]` mean logits of all stages, and the result of `features`.
        """
        features: Features = {}
        pyramid = self._compute_pyramid(images, _resolve_sizes(images, sizes), features, train=False)
        box_features = pool_rois(pyramid, boxes)
        valid = jnp.ones(boxes.shape[:2], bool)
        logits_by_stage = [head(box_features, valid)[0] for head in self.heads]
        return jnp.mean(jnp.stack(logits_by_stage), 0), features

    def sampled(self, images: jax.Array, targets: Targets, sizes: jax.Array | None = None) -> list[SampledOutputs]:
        """Run the forward pass of a training step.

        Args:
            images: `[batch, height, width, 3]` normalized images.
            targets: The ground-truth objects.
            sizes: `[batch, 2]` image sizes without padding. By default there is no padding.

        Returns:
            The predictions and targets of the RPN and then of each stage: the input of `losses.detection_losses`.
        """
        batch_size = images.shape[0]
        sizes = _resolve_sizes(images, sizes)
        targets = Targets(*map(jnp.asarray, targets))
        targets = targets._replace(boxes=jnp.where(targets.valid[..., None], targets.boxes, 0))
        pyramid = self._compute_pyramid(images, sizes, {}, train=True)
        boxes, valid = self.rpn(pyramid, sizes, self.training_proposals)
        outputs = [self.rpn.sampled(pyramid, sizes, targets, self._make_image_keys(batch_size))]

        max_positive_count = self.rois // 4
        for stage, head in enumerate(self.heads):
            sample_proposals = jax.vmap(functools.partial(self._sample_proposals, _STAGE_POSITIVE_IOUS[stage]))
            samples = sample_proposals(self._make_image_keys(batch_size), boxes, valid, targets)
            logits, offsets = head(pool_rois(pyramid, samples.boxes), samples.valid, train=True)
            positive = samples.labels < self.num_classes
            offsets = _select_class(offsets, jnp.where(positive, samples.labels, logits[..., :-1].argmax(-1)))
            refined_boxes = coder.decode_boxes(offsets, samples.boxes, _STAGE_DEVIATIONS[stage])
            outputs.append(
                SampledOutputs(
                    logits=logits,
                    labels=samples.labels,
                    valid=samples.valid,
                    predicted=refined_boxes[:, :max_positive_count],
                    target=samples.target_boxes[:, :max_positive_count],
                    positive=positive[:, :max_positive_count],
                )
            )
            boxes = ops.clip_boxes(lax.stop_gradient(refined_boxes), sizes[:, None])
            # The next stage appends the ground-truth boxes to its candidates again.
            valid = samples.valid & (~samples.is_ground_truth & ops.has_area(boxes))
        return outputs

    @nn.nowrap
    def get_class_axis(self, path: VariablePath) -> ClassAxis | None:
        """Return the layout of a box head's classifier or regressor, and None for all other variables."""
        return CLASS_AXES.get(path[2]) if path[1].startswith("heads_") else None

    def _compute_backbone_features(self, images: jax.Array, sizes: jax.Array, train: bool) -> list[jax.Array]:
        is_frozen = self.frozen_norm and isinstance(self.backbone, ResNet | DenseNet)
        return self.backbone.maps(images, train=train and not is_frozen)

    @nn.nowrap
    def _compute_pyramid(self, images: jax.Array, sizes: jax.Array, features: Features, train: bool) -> list[jax.Array]:
        images = ops.pad_to_multiple(self._validate_images(images), _BACKBONE_STRIDES[-1])
        backbone_maps = self._compute_backbone_features(images, sizes, train)
        strides = [images.shape[1] // x.shape[1] for x in backbone_maps]
        if strides != _BACKBONE_STRIDES:
            raise ValueError(f"backbone must return feature maps at strides 4, 8, 16 and 32; got strides {strides}.")
        backbone_maps = [self._record_feature(features, f"stage{stage}", x) for stage, x in enumerate(backbone_maps, 1)]
        return [self._record_feature(features, f"p{level}", x) for level, x in enumerate(self.fpn(backbone_maps), 2)]

    @nn.nowrap
    def _make_image_keys(self, batch_size: int) -> jax.Array:
        return ops.make_example_keys(self.make_rng("dropout"), batch_size)

    @nn.nowrap
    def _sample_proposals(
        self, positive_iou: float, key: jax.Array, boxes: jax.Array, valid: jax.Array, targets: Targets
    ) -> _SampledProposals:
        """Sample `rois` training boxes for one image from its proposals `boxes` and its ground-truth boxes."""
        candidates = jnp.concatenate([boxes, targets.boxes])
        is_candidate = jnp.concatenate([valid, targets.valid])
        iou, target_index, _ = match_boxes(candidates, targets.boxes, targets.valid)
        indices, positive, is_sample = sample_candidates(
            key, is_candidate & (iou >= positive_iou), is_candidate & (iou < positive_iou), self.rois, self.rois // 4
        )
        matched_index = target_index[indices]
        return _SampledProposals(
            labels=jnp.where(positive, targets.labels[matched_index], self.num_classes),
            boxes=jnp.where(is_sample[:, None], candidates[indices], 0),
            target_boxes=jnp.where(positive[:, None], targets.boxes[matched_index], 0),
            valid=is_sample,
            is_ground_truth=indices >= len(boxes),
        )

    @nn.nowrap
    def _select_detections(self, boxes: jax.Array, scores: jax.Array, valid: jax.Array) -> Detections:
        """Apply `min_score` and per-class NMS to one image's `[proposals, classes, 4]` boxes and their scores."""
        is_candidate = valid[:, None] & ops.has_area(boxes) & (scores > self.min_score)
        scores = jnp.where(is_candidate, scores, -jnp.inf).ravel()
        boxes = boxes.reshape(-1, 4)
        labels = jnp.arange(len(scores)) % self.num_classes
        indices, is_detection = ops.nms(boxes, scores, self.nms_iou, self.max_detections, labels)
        return Detections(
            boxes=jnp.where(is_detection[:, None], boxes[indices], 0),
            labels=labels[indices] * is_detection,
            scores=jnp.where(is_detection, scores[indices], 0),
            valid=is_detection,
        )


def _resolve_sizes(images: jax.Array, sizes: jax.Array | None) -> jax.Array:
    """Return `sizes` as an array, or the size of `images` for every image if it is None."""
    if sizes is None:
        return jnp.tile(jnp.array(images.shape[1:3]), (images.shape[0], 1))
    return jnp.asarray(sizes)


def _select_class(values_by_class: jax.Array, labels: jax.Array) -> jax.Array:
    """Index the class axis of `[batch, boxes, classes, 4]` with `[batch, boxes]` labels."""
    return jnp.take_along_axis(values_by_class, labels[..., None, None], 2)[:, :, 0]

"""PyTorch reference of Cascade R-CNN's box heads, as a replacement for torchvision's `RoIHeads`.

Submodules have the names of their Flax counterparts.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision import ops
from torchvision.models.detection._utils import BalancedPositiveNegativeSampler, BoxCoder

# One entry for each stage.
_IOU_THRESHOLDS = (0.5, 0.6, 0.7)
_LOSS_WEIGHTS = (1.0, 0.5, 0.25)
_BOX_CODERS = [
    BoxCoder((1 / center_std, 1 / center_std, 1 / size_std, 1 / size_std))
    for center_std, size_std in ((0.1, 0.2), (0.05, 0.1), (0.033, 0.067))
]

_ROI_SIZE = 7
_GIOU_LOSS_WEIGHT = 10
_MIN_BOX_SIZE = 1e-3


class _Samples(NamedTuple):
    """The boxes that one stage trains on in one image."""

    boxes: Tensor
    labels: Tensor
    target_boxes: Tensor
    is_ground_truth: Tensor


class BoxHead(nn.Module):
    """One stage's classifier and box regressor.

    Maps `[boxes, channels, 7, 7]` patches to `[boxes, classes + 1]` logits, with the background last, and
    `[boxes, 4 * classes]` offsets. Both are float32.

    Args:
        model: The vcjax detector whose head type and widths to use.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        channels, width = model.pyramid_width, model.head_width
        self.conv_count = 4 if model.head == "conv" else 0
        for number in range(1, self.conv_count + 1):
            self.add_module(f"conv{number}", nn.Conv2d(channels, channels, 3, padding=1, bias=False))
            self.add_module(f"norm{number}", nn.BatchNorm2d(channels))
        self.fc1 = nn.Linear(_ROI_SIZE**2 * channels, width)
        self.fc2 = None if self.conv_count else nn.Linear(width, width)
        self.scores = nn.Linear(width, model.num_classes + 1)
        self.offsets = nn.Linear(width, 4 * model.num_classes)
        nn.init.normal_(self.offsets.weight, std=0.001)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        for number in range(1, self.conv_count + 1):
            conv, norm = getattr(self, f"conv{number}"), getattr(self, f"norm{number}")
            x = norm(conv(x)).relu()
        x = self.fc1(x.movedim(1, -1).flatten(1)).relu()
        if self.fc2 is not None:
            x = self.fc2(x).relu()
        return self.scores(x).float(), self.offsets(x).float()


def _multiscale_roi_align(feature_maps: list[Tensor], boxes: list[Tensor]) -> Tensor:
    """Equivalent of torchvision's `MultiScaleRoIAlign` with `aligned=True`, which that class does not support."""
    rois = torch.cat([functional.pad(image_boxes, (1, 0), value=index) for index, image_boxes in enumerate(boxes)])
    levels = (ops.box_area(rois[:, 1:]).sqrt() / 56).log2().floor().clamp(0, 3)
    patches = rois.new_zeros(len(rois), feature_maps[0].shape[1], _ROI_SIZE, _ROI_SIZE)
    for level, feature_map in enumerate(feature_maps[:4]):
        (indices,) = torch.where(levels == level)
        patches[indices] = ops.roi_align(
            feature_map.float(), rois[indices], _ROI_SIZE, 1 / (4 << level), sampling_ratio=2, aligned=True
        )
    return patches


class CascadeRoIHeads(nn.Module):
    """Up to three box heads, each of which refines the boxes of the previous one.

    As in torchvision, the labels of targets and detections start at 1. All images of a batch must have the same size.

    Args:
        model: The vcjax detector whose stage count, widths and thresholds to use.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.heads = nn.ModuleList(BoxHead(model) for _ in range(model.stages))
        self.background_label = model.num_classes
        self.sampler = BalancedPositiveNegativeSampler(model.rois, positive_fraction=0.25)
        self.min_score = model.min_score
        self.nms_iou = model.nms_iou
        self.max_detections = model.max_detections

    def forward(
        self, features: dict[str, Tensor], proposals: list[Tensor], image_sizes: Any, targets: Any
    ) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        """Compute the losses in training mode, and the detections otherwise.

        Args:
            features: The FPN's NCHW feature maps, from stride 4 upward.
            proposals: A `[boxes, 4]` tensor for each image.
            image_sizes: `(height, width)` of each image.
            targets: A dict with `boxes` and `labels` for each image. Used only in training mode.

        Returns:
            A dict with `boxes`, `labels` and `scores` for each image, and each stage's loss. One of the two is empty.
        """
        feature_maps = list(features.values())
        proposals = [boxes.float() for boxes in proposals]  # Under autocast they are bfloat16.
        if self.training:
            return [], self._compute_losses(feature_maps, proposals, image_sizes[0], targets)
        return self._detect_objects(feature_maps, proposals, image_sizes[0]), {}

    def _compute_losses(
        self, feature_maps: list[Tensor], proposals: list[Tensor], image_size: Any, targets: Any
    ) -> dict[str, Tensor]:
        losses = {}
        for stage, head in enumerate(self.heads):
            samples = [
                self._sample_proposals(image_proposals, target, _IOU_THRESHOLDS[stage])
                for image_proposals, target in zip(proposals, targets, strict=True)
            ]
            boxes = [sample.boxes for sample in samples]
            labels = torch.cat([sample.labels for sample in samples])
            target_boxes = torch.cat([sample.target_boxes for sample in samples])
            logits, offsets = head(_multiscale_roi_align(feature_maps, boxes))

            # A positive box uses the offsets of its label, and a negative one those of its predicted class.
            is_positive = labels != self.background_label
            box_classes = torch.where(is_positive, labels, logits[:, :-1].argmax(1))
            refined = _BOX_CODERS[stage].decode(offsets, boxes)[torch.arange(len(labels)), box_classes]
            box_loss = ops.generalized_box_iou_loss(refined[is_positive], target_boxes[is_positive], "sum") / len(
                labels
            )
            class_loss = functional.cross_entropy(logits, labels)
            losses[f"stage{stage + 1}"] = _LOSS_WEIGHTS[stage] * (class_loss + _GIOU_LOSS_WEIGHT * box_loss)

            # The next stage appends the ground truth again, so it is removed from that stage's proposals.
            refined = ops.clip_boxes_to_image(refined.detach(), image_size)
            proposals = []
            for image_boxes, sample in zip(refined.split(list(map(len, boxes))), samples, strict=True):
                image_boxes = image_boxes[~sample.is_ground_truth]
                proposals.append(image_boxes[ops.remove_small_boxes(image_boxes, _MIN_BOX_SIZE)])
        return losses

    def _sample_proposals(self, proposals: Tensor, target: dict[str, Tensor], iou_threshold: float) -> _Samples:
        candidates = torch.cat([proposals, target["boxes"]])
        # One padding row keeps the maximum defined for an image without objects.
        target_boxes = functional.pad(target["boxes"], (0, 0, 0, 1))
        target_labels = functional.pad(target["labels"], (0, 1))
        iou, matches = ops.box_iou(candidates, target_boxes).max(1)
        is_foreground = iou >= iou_threshold
        (positive_mask,), (negative_mask,) = self.sampler([is_foreground.long()])
        (indices,) = torch.where(positive_mask | negative_mask)
        labels = torch.where(is_foreground, target_labels[matches] - 1, self.background_label)
        return _Samples(candidates[indices], labels[indices], target_boxes[matches[indices]], indices >= len(proposals))

    def _detect_objects(
        self, feature_maps: list[Tensor], boxes: list[Tensor], image_size: Any
    ) -> list[dict[str, Tensor]]:
        box_counts = list(map(len, boxes))
        stage_logits = []
        for head, coder in zip(self.heads, _BOX_CODERS, strict=False):
            logits, offsets = head(_multiscale_roi_align(feature_maps, boxes))
            stage_logits.append(logits)
            class_boxes = ops.clip_boxes_to_image(coder.decode(offsets, boxes), image_size)
            refined = class_boxes[torch.arange(len(class_boxes)), logits[:, :-1].argmax(1)]
            boxes = list(refined.split(box_counts))
        scores = torch.stack(stage_logits).mean(0).softmax(1)[:, :-1]
        return [
            self._select_detections(image_boxes, image_scores)
            for image_boxes, image_scores in zip(class_boxes.split(box_counts), scores.split(box_counts), strict=True)
        ]

    def _select_detections(self, class_boxes: Tensor, class_scores: Tensor) -> dict[str, Tensor]:
        """Threshold and suppress one image's `[boxes, classes, 4]` boxes with their `[boxes, classes]` scores."""
        has_area = (class_boxes[..., 2:] - class_boxes[..., :2] >= _MIN_BOX_SIZE).all(-1)
        rows, labels = torch.where((class_scores > self.min_score) & has_area)
        boxes, scores = class_boxes[rows, labels], class_scores[rows, labels]
        indices = ops.batched_nms(boxes, scores, labels, self.nms_iou)[: self.max_detections]
        return {"boxes": boxes[indices], "labels": labels[indices] + 1, "scores": scores[indices]}

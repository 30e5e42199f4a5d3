"""torchvision's Faster R-CNN, configured like a vcjax detector."""

from typing import Any

from torch import nn
from torchvision.models import detection, resnet
from torchvision.ops import FrozenBatchNorm2d


def create_faster_rcnn(model: Any) -> nn.Module:
    """Create a Faster R-CNN with a ResNet and an FPN, in which every layer is trainable.

    Args:
        model: The vcjax detector whose settings to use. Its backbone must be a ResNet.

    Returns:
        A torchvision `FasterRCNN`.
    """
    backbone = model.backbone
    block_class = resnet.Bottleneck if backbone.bottleneck else resnet.BasicBlock
    body = resnet.ResNet(block_class, list(backbone.depths), norm_layer=FrozenBatchNorm2d)
    for module in body.modules():
        if isinstance(module, block_class):  # As in vcjax, each residual branch is initialized to zero.
            last_norm = module.bn3 if backbone.bottleneck else module.bn2
            last_norm.weight.zero_()
    return_layers = {f"layer{level + 1}": str(level) for level in range(4)}
    channels = [(64 << level) * block_class.expansion for level in range(4)]
    backbone_with_fpn = detection.backbone_utils.BackboneWithFPN(body, return_layers, channels, model.pyramid_width)
    return create_detector_from_backbone(backbone_with_fpn, model)


def create_detector_from_backbone(backbone: nn.Module, model: Any) -> Any:
    """Create a Faster R-CNN on a given backbone.

    Args:
        backbone: A module with an `out_channels` attribute that maps images to a dict of five FPN feature maps.
        model: The vcjax detector whose anchors, proposal counts, head width and thresholds to use.

    Returns:
        A torchvision `FasterRCNN` for images that are already normalized and resized to the input size of `model`.
    """
    anchor_sizes = tuple((model.anchor_scale * (4 << level),) for level in range(5))
    return detection.FasterRCNN(
        backbone,
        min_size=min(model.preprocessing.size),
        max_size=max(model.preprocessing.size),
        image_mean=[0] * 3,
        image_std=[1] * 3,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(anchor_sizes, aspect_ratios=((0.5, 1.0, 2.0),) * 5),
        rpn_pre_nms_top_n_train=model.training_proposals,
        rpn_post_nms_top_n_train=model.training_proposals,
        rpn_pre_nms_top_n_test=model.proposals,
        rpn_post_nms_top_n_test=model.proposals,
        box_head=detection.faster_rcnn.TwoMLPHead(7 * 7 * model.pyramid_width, model.head_width),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(model.head_width, model.num_classes + 1),
        box_score_thresh=model.min_score,
        box_nms_thresh=model.nms_iou,
        box_detections_per_img=model.max_detections,
        box_batch_size_per_image=model.rois,
    )

"""The `ModelSpec` of every built-in model. To add a model, add an entry to one of the tables."""

import dataclasses
import functools
from typing import Any

from vcjax.models.base import Model
from vcjax.models.convit import ConViT
from vcjax.models.crossvit import CrossViT
from vcjax.models.cswin import CSWin
from vcjax.models.densenet import DenseNet
from vcjax.models.detection import MSPTF, CascadeRCNN
from vcjax.models.detection.cascade import DETECTOR_PREPROCESSING
from vcjax.models.dsicbam import DSICBAMNet
from vcjax.models.efficientnet import EfficientNet, MobileNetV2
from vcjax.models.indvit import INDViT
from vcjax.models.levit import LeViT
from vcjax.models.maxvit import MaxViT
from vcjax.models.pvt import PVT
from vcjax.models.reid import BackboneReID, ReIDNet
from vcjax.models.resnet import ResNet
from vcjax.models.simple_cnn import CNN, VGG, AlexNet
from vcjax.models.spec import HubCheckpoint, ModelSpec
from vcjax.models.swin import Swin
from vcjax.models.uniformer import UniFormer
from vcjax.models.visformer import Visformer
from vcjax.models.vit import ViT
from vcjax.preprocessing import Preprocessing

# A model's preprocessing is that of its default checkpoint or, if it has none, that of its paper.
_BILINEAR = Preprocessing(interpolation="bilinear")
_DEIT_PREPROCESSING = Preprocessing(crop_fraction=0.9)
_DINOV2_PREPROCESSING = Preprocessing((518, 518), crop_fraction=1)
_B1_PREPROCESSING = Preprocessing((240, 240), crop_fraction=0.9, mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))
_MAXVIT_256_PREPROCESSING = dataclasses.replace(MaxViT.preprocessing, size=(256, 256))
_REID_PREPROCESSING = Preprocessing((256, 256), crop_fraction=1, keep_aspect=False, interpolation="bilinear")
_RESNET_PREPROCESSING = Preprocessing(crop_fraction=0.95)

# Checkpoints in timm's hub organization, by the license that timm states.
_timm_apache = functools.partial(HubCheckpoint, "timm", license="Apache-2.0")
_timm_bsd = functools.partial(HubCheckpoint, "timm", license="BSD-3-Clause")
_timm_mit = functools.partial(HubCheckpoint, "timm", license="MIT")


def _make_spec(
    model_class: type[Model], checkpoint: HubCheckpoint | None = None, *, recipe: str, key_map: str, **fields: Any
) -> ModelSpec:
    """Return the spec of `model_class(**fields)`."""
    checkpoints = {"backbone": checkpoint} if checkpoint else {}
    return ModelSpec(functools.partial(model_class, **fields), recipe, checkpoints, key_map)


def _define_family(model_class: type[Model], **defaults: Any) -> functools.partial[ModelSpec]:
    """Return `_make_spec` with the class, recipe, key map and fields that the models of a family have in common."""
    return functools.partial(_make_spec, model_class, **defaults)


_convit = _define_family(ConViT, recipe="simam", key_map="convit")
_crossvit = _define_family(CrossViT, recipe="simam", key_map="crossvit")
_cswin = _define_family(CSWin, recipe="indvit", key_map="cswin")
_deit = _define_family(ViT, recipe="simam", key_map="vit", preprocessing=_DEIT_PREPROCESSING)
_densenet = _define_family(DenseNet, recipe="simam", key_map="densenet")
_dinov2 = _define_family(
    ViT, recipe="vit_finetune", key_map="vit", patch_size=14, layer_scale=1e-5, preprocessing=_DINOV2_PREPROCESSING
)
_dsicbam = _define_family(DSICBAMNet, recipe="dsicbam", key_map="identity", preprocessing=_BILINEAR)
_efficientnet = _define_family(EfficientNet, recipe="simam", key_map="efficientnet")
_indvit = _define_family(INDViT, recipe="indvit", key_map="indvit")
_levit = _define_family(LeViT, recipe="indvit", key_map="levit")
_maxvit = _define_family(MaxViT, recipe="simam", key_map="maxvit")
_mobilenet = _define_family(MobileNetV2, recipe="simam", key_map="mobilenet_v2")
_pvt = _define_family(PVT, recipe="simam", key_map="pvt")
_reidnet = _define_family(ReIDNet, recipe="reid", key_map="reidnet", preprocessing=_REID_PREPROCESSING)
_resnet = _define_family(ResNet, recipe="indvit", key_map="resnet", preprocessing=_RESNET_PREPROCESSING)
_swin = _define_family(Swin, recipe="simam", key_map="swin")
_uniformer = _define_family(UniFormer, recipe="indvit", key_map="uniformer")
_vgg = _define_family(VGG, recipe="dsicbam", key_map="vgg", preprocessing=_BILINEAR)
_visformer = _define_family(Visformer, recipe="indvit", key_map="visformer")
_vit = _define_family(ViT, recipe="indvit", key_map="vit")

_SWIN_TINY_CHECKPOINT = _timm_mit("swin_tiny_patch4_window7_224.ms_in1k")
_VIT_BASE_CHECKPOINT = _timm_apache("vit_base_patch16_224.augreg2_in21k_ft_in1k")
_VIT_SMALL_CHECKPOINT = _timm_apache("vit_small_patch16_224.augreg_in21k_ft_in1k")
_VIT_TINY_CHECKPOINT = _timm_apache("vit_tiny_patch16_224.augreg_in21k_ft_in1k")

# Each of these is also the backbone of a `reid_` model and of a `cascade_rcnn_` model.
_HIERARCHICAL_BACKBONES = {
    "cswin_base": _cswin(width=96, depths=(2, 4, 32, 2), heads=4),
    "cswin_small": _cswin(depths=(2, 4, 32, 2)),
    "cswin_tiny": _cswin(),
    "densenet121": _densenet(_timm_apache("densenet121.ra_in1k"), depths=(6, 12, 24, 16)),
    "densenet161": _densenet(_timm_apache("densenet161.tv_in1k"), depths=(6, 12, 36, 24), growth=48),
    "densenet169": _densenet(_timm_apache("densenet169.tv_in1k"), depths=(6, 12, 32, 32)),
    "densenet201": _densenet(_timm_apache("densenet201.tv_in1k")),
    "levit_128": _levit(_timm_apache("levit_128.fb_dist_in1k"), widths=(128, 256, 384), heads=(4, 8, 12), key_width=16),
    "levit_128s": _levit(
        _timm_apache("levit_128s.fb_dist_in1k"), widths=(128, 256, 384), depths=(2, 3, 4), key_width=16
    ),
    "levit_192": _levit(_timm_apache("levit_192.fb_dist_in1k"), widths=(192, 288, 384), heads=(3, 5, 6)),
    "levit_256": _levit(_timm_apache("levit_256.fb_dist_in1k")),
    "levit_384": _levit(_timm_apache("levit_384.fb_dist_in1k"), widths=(384, 512, 768), heads=(6, 9, 12)),
    "maxvit_nano_rw_256": _maxvit(
        _timm_apache("maxvit_nano_rw_256.sw_in1k"), depths=(1, 2, 3, 1), preprocessing=_MAXVIT_256_PREPROCESSING
    ),
    "maxvit_tiny_rw_224": _maxvit(_timm_apache("maxvit_tiny_rw_224.sw_in1k")),
    "pvt_v2_b0": _pvt(_timm_apache("pvt_v2_b0.in1k"), widths=(32, 64, 160, 256), depths=(2, 2, 2, 2), head_width=32),
    "pvt_v2_b1": _pvt(_timm_apache("pvt_v2_b1.in1k"), depths=(2, 2, 2, 2)),
    "pvt_v2_b2": _pvt(_timm_apache("pvt_v2_b2.in1k")),
    "pvt_v2_b2_li": _pvt(_timm_apache("pvt_v2_b2_li.in1k"), linear=True),
    "pvt_v2_b3": _pvt(_timm_apache("pvt_v2_b3.in1k"), depths=(3, 4, 18, 3)),
    "pvt_v2_b4": _pvt(_timm_apache("pvt_v2_b4.in1k"), depths=(3, 8, 27, 3)),
    "pvt_v2_b5": _pvt(_timm_apache("pvt_v2_b5.in1k"), depths=(3, 6, 40, 3), mlp_ratios=(4, 4, 4, 4)),
    "resnet18": _resnet(_timm_apache("resnet18.a1_in1k"), depths=(2, 2, 2, 2), bottleneck=False),
    "resnet34": _resnet(_timm_apache("resnet34.a1_in1k"), bottleneck=False),
    "resnet50": _resnet(_timm_apache("resnet50.a1_in1k")),
    "resnet101": _resnet(_timm_apache("resnet101.a1h_in1k"), depths=(3, 4, 23, 3)),
    "resnet152": _resnet(_timm_apache("resnet152.a1h_in1k"), depths=(3, 8, 36, 3)),
    "swin_base_patch4_window7_224": _swin(
        _timm_mit("swin_base_patch4_window7_224.ms_in1k"), width=128, depths=(2, 2, 18, 2), heads=4
    ),
    "swin_small_patch4_window7_224": _swin(_timm_mit("swin_small_patch4_window7_224.ms_in1k"), depths=(2, 2, 18, 2)),
    "swin_tiny_patch4_window7_224": _swin(_SWIN_TINY_CHECKPOINT),
    "uniformer_base": _uniformer(depths=(5, 8, 20, 7)),
    "uniformer_small": _uniformer(),
    "visformer_small": _visformer(_timm_apache("visformer_small.in1k"), width=192, heads=6),
    "visformer_tiny": _visformer(_timm_apache("visformer_tiny.in1k")),
}

# Each of these is also the backbone of a `cascade_rcnn_` model.
_VIT_BACKBONES = {
    "deit_base_patch16_224": _deit(_timm_apache("deit_base_patch16_224.fb_in1k"), width=768, heads=12),
    "deit_small_patch16_224": _deit(_timm_apache("deit_small_patch16_224.fb_in1k"), width=384, heads=6),
    "deit_tiny_patch16_224": _deit(_timm_apache("deit_tiny_patch16_224.fb_in1k"), width=192, heads=3),
    "vit_base_patch16_224": _vit(_VIT_BASE_CHECKPOINT, width=768, heads=12),
    "vit_small_patch16_224": _vit(_VIT_SMALL_CHECKPOINT, width=384, heads=6),
    "vit_tiny_patch16_224": _vit(_VIT_TINY_CHECKPOINT, width=192, heads=3),
}

_OTHER_CLASSIFIERS = {
    "alexnet": _make_spec(AlexNet, recipe="dsicbam", key_map="alexnet", preprocessing=_BILINEAR),
    "cnn": _make_spec(CNN, recipe="dsicbam", key_map="identity", preprocessing=_BILINEAR),
    "convit_base": _convit(_timm_apache("convit_base.fb_in1k"), heads=16),
    "convit_small": _convit(_timm_apache("convit_small.fb_in1k")),
    "convit_tiny": _convit(_timm_apache("convit_tiny.fb_in1k"), heads=4),
    "crossvit_9_240": _crossvit(_timm_apache("crossvit_9_240.in1k"), width=128, depth=3, heads=4, mlp_ratio=3),
    "crossvit_15_240": _crossvit(_timm_apache("crossvit_15_240.in1k"), depth=5, mlp_ratio=3),
    "crossvit_18_240": _crossvit(_timm_apache("crossvit_18_240.in1k"), width=224, depth=6, heads=7, mlp_ratio=3),
    "crossvit_base_240": _crossvit(_timm_apache("crossvit_base_240.in1k"), width=384, heads=12),
    "crossvit_small_240": _crossvit(_timm_apache("crossvit_small_240.in1k")),
    "crossvit_tiny_240": _crossvit(_timm_apache("crossvit_tiny_240.in1k"), width=96, heads=3),
    "dscnet": _dsicbam(attention=None, kernel_sizes=(3, 5)),
    "dsicbamnet": _dsicbam(),
    "efficientnet_b0": _efficientnet(_timm_apache("efficientnet_b0.ra_in1k")),
    "efficientnet_b1": _efficientnet(
        _timm_apache("efficientnet_b1.ra4_e3600_r240_in1k"), depth=1.1, preprocessing=_B1_PREPROCESSING
    ),
    "efficientnet_b2": _efficientnet(
        _timm_apache("efficientnet_b2.ra_in1k"),
        width=1.1,
        depth=1.2,
        dropout=0.3,
        preprocessing=Preprocessing((256, 256)),
    ),
    "efficientnet_b3": _efficientnet(
        _timm_apache("efficientnet_b3.ra2_in1k"),
        width=1.2,
        depth=1.4,
        dropout=0.3,
        preprocessing=Preprocessing((288, 288)),
    ),
    "efficientnet_b4": _efficientnet(
        _timm_apache("efficientnet_b4.ra2_in1k"),
        width=1.4,
        depth=1.8,
        dropout=0.4,
        preprocessing=Preprocessing((320, 320)),
    ),
    "indvit": _indvit(_VIT_BASE_CHECKPOINT, width=768, heads=12),
    "indvit_small": _indvit(_VIT_SMALL_CHECKPOINT, width=384, heads=6, cnn_widths=(16, 32, 64, 128, 192, 384)),
    "indvit_tiny": _indvit(_VIT_TINY_CHECKPOINT, width=192, heads=3, cnn_widths=(16, 32, 48, 64, 96, 192)),
    # The same model as mobilenetv2_100, as a baseline of the DSICBAMNet paper.
    "mobilenet_v2": _mobilenet(_timm_apache("mobilenetv2_100.ra_in1k"), recipe="dsicbam"),
    "mobilenetv2_100": _mobilenet(_timm_apache("mobilenetv2_100.ra_in1k")),
    "mobilenetv2_140": _mobilenet(_timm_apache("mobilenetv2_140.ra_in1k"), width=1.4),
    "reid_baseline": _reidnet(_timm_bsd("resnet50.tv_in1k"), attention=None, fusion=False),
    "reid_multiscale": _reidnet(_timm_bsd("resnet50.tv_in1k")),
    # Its input size is the SimAM paper's 224, not the checkpoint's 320.
    "simam_efficientnet_b4": _efficientnet(
        _timm_apache("efficientnet_b4.ra2_in1k"), width=1.4, depth=1.8, dropout=0.4, attention="simam"
    ),
    "vgg11": _vgg(_timm_bsd("vgg11.tv_in1k")),
    "vgg13": _vgg(_timm_bsd("vgg13.tv_in1k"), depths=(2, 2, 2, 2, 2)),
    "vgg16": _vgg(_timm_bsd("vgg16.tv_in1k"), depths=(2, 2, 3, 3, 3)),
    "vgg19": _vgg(_timm_bsd("vgg19.tv_in1k"), depths=(2, 2, 4, 4, 4)),
    "vit_base_patch14_dinov2": _dinov2(
        _timm_apache("vit_base_patch14_dinov2.lvd142m", has_head=False), width=768, heads=12
    ),
    "vit_small_patch14_dinov2": _dinov2(
        _timm_apache("vit_small_patch14_dinov2.lvd142m", has_head=False), width=384, heads=6
    ),
}

# The re-identification recipe was tuned for torchvision's ResNet weights, and converges far more slowly from a1_in1k.
_REID_CHECKPOINTS = {
    name: {"backbone": _timm_bsd(f"{name}.tv_in1k")}
    for name in ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
}

# Detector fields for training on a CPU at a small input size: a head of two dense layers, fewer boxes, and anchors
# for smaller objects.
_LIGHT_DETECTOR_FIELDS: dict[str, Any] = {
    "head": "dense",
    "rois": 128,
    "training_proposals": 1000,
    "proposals": 300,
    "anchor_scale": 4,
    "low_quality_iou": 0,
    "preprocessing": dataclasses.replace(DETECTOR_PREPROCESSING, size=(512, 512)),
}


def _make_reid_spec(backbone_name: str, backbone_spec: ModelSpec) -> ModelSpec:
    def build_model() -> BackboneReID:
        backbone: Any = backbone_spec.builder().clone(num_classes=0)
        if isinstance(backbone, ResNet):
            backbone = backbone.clone(last_stride=1)
        preprocessing = _REID_PREPROCESSING.with_normalization(backbone.preprocessing)
        return BackboneReID(backbone=backbone, preprocessing=preprocessing)

    return ModelSpec(build_model, "reid", _REID_CHECKPOINTS.get(backbone_name, backbone_spec.checkpoints))


def _make_cascade_rcnn_spec(backbone_name: str, backbone_spec: ModelSpec) -> ModelSpec:
    def build_model() -> CascadeRCNN:
        backbone: Any = backbone_spec.builder()
        is_tiny_vit = backbone_name in ("deit_tiny_patch16_224", "vit_tiny_patch16_224")
        if not is_tiny_vit and not isinstance(backbone, ResNet | DenseNet):
            backbone = backbone.clone(drop_path=0.2 if isinstance(backbone, Swin) else 0.1)
        fields = _LIGHT_DETECTOR_FIELDS if backbone_name == "resnet18" else {}
        detector = CascadeRCNN(backbone=backbone, **fields)
        return detector.clone(preprocessing=detector.preprocessing.with_normalization(backbone.preprocessing))

    return ModelSpec(build_model, "msptf", backbone_spec.checkpoints)


def _build_msptf_tiny() -> MSPTF:
    return MSPTF(backbone=Swin(), vit=ViT(width=192, heads=3, window=16), pyramid_width=128, **_LIGHT_DETECTOR_FIELDS)


PRESETS: dict[str, ModelSpec] = {
    **_HIERARCHICAL_BACKBONES,
    **_VIT_BACKBONES,
    **_OTHER_CLASSIFIERS,
    **{f"reid_{name}": _make_reid_spec(name, spec) for name, spec in _HIERARCHICAL_BACKBONES.items()},
    **{
        f"cascade_rcnn_{name}": _make_cascade_rcnn_spec(name, spec)
        for name, spec in (_HIERARCHICAL_BACKBONES | _VIT_BACKBONES).items()
    },
    "msptf": ModelSpec(MSPTF, "msptf", {"backbone": _SWIN_TINY_CHECKPOINT, "vit": _VIT_BASE_CHECKPOINT}),
    "msptf_tiny": ModelSpec(
        _build_msptf_tiny, "msptf", {"backbone": _SWIN_TINY_CHECKPOINT, "vit": _VIT_TINY_CHECKPOINT}
    ),
}

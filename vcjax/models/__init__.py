"""Model families, one per file, and the registry of named models."""

from vcjax.models.base import Detector, Model
from vcjax.models.classifier import Classifier
from vcjax.models.convit import ConViT
from vcjax.models.crossvit import CrossViT
from vcjax.models.cswin import CSWin
from vcjax.models.densenet import DenseNet
from vcjax.models.detection import MSPTF, CascadeRCNN
from vcjax.models.dsicbam import DSICBAMNet
from vcjax.models.efficientnet import EfficientNet, MobileNetV2
from vcjax.models.indvit import INDViT
from vcjax.models.levit import LeViT
from vcjax.models.maxvit import MaxViT
from vcjax.models.pvt import PVT
from vcjax.models.registry import create_model, get_model_spec, list_models, register_model
from vcjax.models.reid import BackboneReID, ReIDNet
from vcjax.models.resnet import ResNet
from vcjax.models.simple_cnn import CNN, VGG, AlexNet
from vcjax.models.spec import HubCheckpoint, ModelSpec
from vcjax.models.swin import Swin
from vcjax.models.uniformer import UniFormer
from vcjax.models.visformer import Visformer
from vcjax.models.vit import ViT

__all__ = [
    "CNN",
    "MSPTF",
    "PVT",
    "VGG",
    "AlexNet",
    "BackboneReID",
    "CSWin",
    "CascadeRCNN",
    "Classifier",
    "ConViT",
    "CrossViT",
    "DSICBAMNet",
    "DenseNet",
    "Detector",
    "EfficientNet",
    "HubCheckpoint",
    "INDViT",
    "LeViT",
    "MaxViT",
    "MobileNetV2",
    "Model",
    "ModelSpec",
    "ReIDNet",
    "ResNet",
    "Swin",
    "UniFormer",
    "ViT",
    "Visformer",
    "create_model",
    "get_model_spec",
    "list_models",
    "register_model",
]

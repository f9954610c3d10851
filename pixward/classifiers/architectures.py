"""The classifiers of timm and torchvision, by name."""

__lazy_modules__ = ["timm", "timm.data.config", "timm.data.imagenet_info", "torchvision"]

from dataclasses import dataclass
from typing import Any

import timm
import torch
from timm.data.config import resolve_model_data_config
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset
from torch import nn
from torchvision import models

from pixward.classifiers.preprocessing import ResizeAndCrop
from pixward.errors import PixwardError, format_suggestion, summarize_error

# torchvision sets these arguments only together with the published weights.
_PUBLISHED_ARGUMENTS: dict[str, dict[str, Any]] = {
    "googlenet": {"transform_input": True, "aux_logits": False, "init_weights": False},
    "inception_v3": {"transform_input": True, "init_weights": False},
    "vit_h_14": {"image_size": 518},
}
# timm reports the projection width of a contrastive image encoder as its num_classes.
_EMBEDDING_WIDTHS = {0, 384, 512, 640, 768, 1024, 1152, 1280}


@dataclass(frozen=True)
class InputConfig:
    """The input that an architecture's published weights expect."""

    preprocess: ResizeAndCrop
    mean: list[float]
    std: list[float]


def is_architecture_name(model: str) -> bool:
    return model.startswith(("timm:", "torchvision:"))


def create_architecture(model: str, class_count: int | None = None, pretrained: bool = False) -> nn.Module:
    """Only registered names are accepted: a stored file supplies `model`, and timm also takes addresses."""
    library, _, name = model.partition(":")
    is_timm = library == "timm"
    names = {*timm.list_models(), *timm.list_pretrained()} if is_timm else models.list_models(models)
    if name not in names:
        raise PixwardError(f"{library} has no classifier named {name}.{format_suggestion(name, names)}")
    if is_timm and class_count is None and _is_feature_extractor(name):
        raise PixwardError(
            f"The published weights of {model} have no classifier head, so they output features, not logits. "
            "Choose a fine-tuned variant, or supply your own weights."
        )
    arguments: dict[str, Any] = {} if class_count is None else {"num_classes": class_count}
    try:
        network: nn.Module = (
            timm.create_model(name, pretrained, **arguments)
            if is_timm
            else models.get_model(
                name,
                weights="DEFAULT" if pretrained else None,
                **_PUBLISHED_ARGUMENTS.get(name, {}) | arguments,
            )
        )
    except Exception as error:  # each hub client has its own exception types
        raise PixwardError(
            f"Cannot create {model} ({summarize_error(error)}).\nCheck the connection, or supply weights."
        ) from error
    network.to(memory_format=torch.channels_last)
    return network


def get_input_config(model: str, network: nn.Module) -> InputConfig:
    library, _, name = model.partition(":")
    if library == "torchvision":
        preset = models.get_model_weights(name).DEFAULT.transforms()
        shape = [3, *2 * preset.crop_size]
        preprocess = ResizeAndCrop(shape, 2 * preset.resize_size, preset.interpolation.value)
        return InputConfig(preprocess, preset.mean, preset.std)
    config = resolve_model_data_config(network)
    _, *size = shape = list(config["input_size"])
    preprocess = ResizeAndCrop(
        shape,
        [int(side / config["crop_pct"]) for side in size],
        config["interpolation"],
        squash=config["crop_mode"] == "squash",
        border=[round(255 * value) for value in config["mean"]] if config["crop_mode"] == "border" else None,
    )
    return InputConfig(preprocess, list(config["mean"]), list(config["std"]))


def get_published_class_names(model: str, network: nn.Module) -> list[str] | None:
    library, _, name = model.partition(":")
    if library == "torchvision":
        return list(models.get_model_weights(name).DEFAULT.meta["categories"])
    if not (subset := infer_imagenet_subset(network)):
        return None
    return list(ImageNetInfo(subset).label_descriptions())


def _is_feature_extractor(timm_name: str) -> bool:
    config = timm.get_pretrained_cfg(timm_name)
    return config is not None and config.num_classes in _EMBEDDING_WIDTHS

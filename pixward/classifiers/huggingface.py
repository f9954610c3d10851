"""Image classifiers from Hugging Face's transformers. Remote code and remote kernels are never loaded."""

import json
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from pixward.errors import PixwardError, Refused, summarize_error

PREFIX = "hf:"
_MAX_ASPECT_RATIO = 100  # a processor scales the whole image before it crops


@dataclass(frozen=True)
class ImageProcessor:
    """A model's own image processor, built from its JSON settings.

    An image that already has `size` (width, height) is only normalized, as in `ResizeAndCrop`.
    """

    settings: dict[str, Any]
    size: tuple[int, int] | None = None

    def __call__(self, image: Image.Image) -> Tensor:
        if max(image.size) > _MAX_ASPECT_RATIO * min(image.size):
            raise Refused(
                f"Image is {image.width} × {image.height}, which exceeds the aspect ratio limit of "
                f"{_MAX_ASPECT_RATIO}."
            )
        is_resized = image.size != self.size
        overrides = {} if is_resized else dict.fromkeys(self._geometry_flags, False)
        pixels: Tensor = self._processor(image, return_tensors="pt", **overrides)["pixel_values"][0]
        return pixels

    @property
    def _geometry_flags(self) -> set[str]:
        return {"do_resize", "do_center_crop"} & self.settings.keys()

    @cached_property
    def _processor(self) -> Any:
        transformers, name = _import_transformers(), self.settings["image_processor_type"]
        processor_class = getattr(transformers, name, None)
        if not (
            isinstance(processor_class, type) and issubclass(processor_class, transformers.BaseImageProcessor)
        ):
            raise PixwardError(f"transformers has no image processor named {name}.")
        return getattr(transformers, name).from_dict(self.settings)


@dataclass(frozen=True)
class PretrainedModel:
    network: nn.Module
    config: dict[str, Any]
    processor_settings: dict[str, Any]
    class_names: list[str] | None


def load_pretrained(name_or_directory: str) -> PretrainedModel:
    transformers = _import_transformers()
    try:
        config = transformers.AutoConfig.from_pretrained(name_or_directory, trust_remote_code=False)
        settings = _remove_code_references(json.loads(config.to_json_string(use_diff=False)))
        network, report = transformers.AutoModelForImageClassification.from_pretrained(
            name_or_directory,
            config=_create_config(settings),
            trust_remote_code=False,
            dtype=torch.float32,
            output_loading_info=True,
        )
        processor = transformers.AutoImageProcessor.from_pretrained(
            name_or_directory, trust_remote_code=False
        )
    except PixwardError:
        raise
    except Exception as error:  # the hub client and the loaders have many exception types
        raise PixwardError(
            f"Cannot load {PREFIX}{name_or_directory} as an image classifier without remote code "
            f"({summarize_error(error)})."
        ) from error
    if missing_keys := sorted(report["missing_keys"]):
        raise PixwardError(
            f"{PREFIX}{name_or_directory} has no trained classifier head: it lacks {missing_keys[0]}. "
            "Choose a model that is fine-tuned for image classification."
        )
    class_names = [name for _, name in sorted(config.id2label.items())]
    has_names = len(class_names) > 1 and class_names[0] != "LABEL_0"
    network.to(memory_format=torch.channels_last)
    processor_settings = _remove_code_references(json.loads(processor.to_json_string()))
    return PretrainedModel(network, settings, processor_settings, class_names if has_names else None)


def create_architecture(settings: dict[str, Any]) -> nn.Module:
    """Build an untrained network from the `config` of a `PretrainedModel`."""
    network: nn.Module = _import_transformers().AutoModelForImageClassification.from_config(
        _create_config(_remove_code_references(settings)), trust_remote_code=False, dtype=torch.float32
    )
    network.to(memory_format=torch.channels_last)
    return network


def _create_config(settings: dict[str, Any]) -> Any:
    if settings["model_type"] == "timm_wrapper":  # its settings are arbitrary arguments for timm
        raise PixwardError("This is a timm model. Name it as timm:NAME.")
    return _import_transformers().AutoConfig.for_model(**settings)


def _remove_code_references(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop the keys that can name code or kernels on the hub, and private keys such as the local path."""
    return {
        key: _remove_code_references(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if not key.startswith(("_", "auto_map", "quantization")) and not key.endswith("_implementation")
    }


def _import_transformers() -> Any:
    try:
        return import_module("transformers")
    except ModuleNotFoundError as error:
        raise PixwardError(f"{PREFIX} models need transformers: pip install transformers.") from error

"""From the classes of the data to the model's class indices."""

__lazy_modules__ = ["timm.data.imagenet_info"]

import re
from collections.abc import Iterator, Sequence

import torch
from timm.data.imagenet_info import ImageNetInfo
from torch import Tensor

from pixward.errors import PixwardError

_IMAGENET_CLASS_COUNT = 1000
_MIN_NORMALIZED_ACCURACY = 0.1  # Of clean accuracy, on a scale from chance (0) to 100% (1).


def assign_labels(
    data_labels: Sequence[int],
    data_class_names: Sequence[str],
    model_class_names: Sequence[str] | None,
    logits: Tensor,
    is_directory: bool = True,
) -> tuple[Tensor, str]:
    """Return the labels as the model's class indices, and a sentence that says how they were obtained."""
    predictions, class_count = logits.argmax(1), logits.shape[1]
    if not data_class_names:
        return predictions, "There are no class subdirectories, so the model's predictions are the labels."
    candidates = [
        (torch.tensor(indices)[list(data_labels)], method)
        for indices, method in _iterate_mappings(
            data_class_names, model_class_names or [], class_count, is_directory
        )
    ]
    if not candidates:
        raise PixwardError(
            f"The data has {len(data_class_names)} classes and the model {class_count}, with other names.\n"
            "Name each subdirectory after a class or its index, or pass a directory without subdirectories."
        )
    labels, method = max(candidates, key=lambda candidate: int((candidate[0] == predictions).sum()))
    accuracy, chance = (labels == predictions).float().mean(), 1 / class_count
    if accuracy < chance + _MIN_NORMALIZED_ACCURACY * (1 - chance):
        raise PixwardError(
            f"Clean accuracy is {accuracy:.1%}, and chance is {chance:.1%}, with classes mapped {method}.\n"
            "Check the class names, the weights and the model's preprocessing."
        )
    return labels, f"Classes are mapped {method}."


def _iterate_mappings(
    names: Sequence[str], model_names: Sequence[str], class_count: int, is_directory: bool
) -> Iterator[tuple[list[int], str]]:
    """Only numeric names have two mappings: sorting puts "10" before "2"."""
    if indices := _match_names(names, model_names):
        yield indices, "by the model's class names"
        return
    if class_count == _IMAGENET_CLASS_COUNT and (
        indices := _match_names(names, ImageNetInfo().label_names())
    ):
        yield indices, "by their ImageNet synset ids"
        return
    if len(names) == class_count:
        yield (
            [*range(class_count)],
            "in sorted order, as in torchvision" if is_directory else "in their standard order",
        )
    if all(name.isdecimal() and int(name) < class_count for name in names):
        yield [*map(int, names)], "by reading their names as class indices"


def _match_names(names: Sequence[str], model_names: Sequence[str]) -> list[int] | None:
    """An exact name takes precedence over a synonym, such as either part of "tench, Tinca tinca"."""
    synonyms = {
        _normalize_name(synonym): index
        for index, name in enumerate(model_names)
        for synonym in name.split(",")
    }
    normalized = {_normalize_name(name): index for index, name in enumerate(model_names)}
    exact, lookup = {name: index for index, name in enumerate(model_names)}, synonyms | normalized
    indices = [exact.get(name, lookup.get(_normalize_name(name), -1)) for name in names]
    return None if -1 in indices else indices


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()

"""A classifier that the user's own code defines, as FILE.py:FUNCTION."""

import inspect
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from pixward.classifiers.checkpoints import Checkpoint
from pixward.classifiers.outputs import to_module
from pixward.classifiers.preprocessing import Transform
from pixward.errors import PixwardError
from pixward.runtime.imports import import_file_or_module


@dataclass(frozen=True)
class UserModel:
    network: nn.Module
    transform: Transform | None
    note: str | None  # see `Checkpoint.load_into`


def is_user_code(model: str) -> bool:
    return model.rpartition(":")[0].endswith(".py")


def load_user_model(model: str, weights: Path | None = None) -> UserModel:
    """FUNCTION returns the classifier, with or without its transform, or is itself the classifier."""
    file, _, name = model.rpartition(":")
    if not callable(function := getattr(import_file_or_module(file), name, None)):
        raise PixwardError(f"{file} has no function {name}.")
    match function if _takes_images(function) else function():
        case [classifier, transform] if callable(classifier) and callable(transform):
            network = to_module(classifier)
        case classifier if callable(classifier):
            network, transform = to_module(classifier), None
        case other:
            raise PixwardError(
                f"{model} must return a classifier, or one and its transform, got a {type(other).__name__}."
            )
    note = Checkpoint.read(weights).load_into(network, model) if weights else None
    return UserModel(network.eval(), transform, note)


def _takes_images(function: object) -> bool:
    if not inspect.isfunction(function):
        return isinstance(function, nn.Module)
    return function.__code__.co_argcount - len(function.__defaults__ or ()) == 1

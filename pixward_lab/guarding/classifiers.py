"""The classifier or guard that the options `--model`, `--weights` and `--guard` name."""

__lazy_modules__ = ["pixward_lab.stages.inputs", "pixward_lab.tracking.store"]

import sys
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock
from PIL import Image
from platformdirs import user_config_path

from pixward.classifiers import loading
from pixward.classifiers.loading import Classifier, needs_user_model
from pixward.classifiers.user_code import is_user_code, load_user_model
from pixward.detection.keys import KEY_FILE, generate_key, read_key, write_key
from pixward.errors import PixwardError
from pixward.guard import Guard
from pixward.serialization.networks import StoredNetwork
from pixward_lab.stages.inputs import is_run_id
from pixward_lab.tracking.store import RunStore


def load_classifier(
    model: str, weights: Path | None = None, samples: Iterable[Image.Image] = ()
) -> Classifier:
    """Like `pixward.load_classifier`, and `model` may be the id of a fit's run."""
    classifier = loading.load_classifier(_resolve_run_id(model), weights, samples)
    _print_note(classifier.note)
    return classifier


def load_guard(
    guard: str, model: str | None = None, weights: Path | None = None, memory_size: int = 0
) -> Guard:
    """The guard uses its directory's key, or else the current user's."""
    stored = StoredNetwork.find(guard, "guards")
    if model is None and weights:
        raise PixwardError("--weights needs --model too.")
    if model is None and needs_user_model(stored):
        raise PixwardError(
            f"The guard in {guard} is for your own model, and a directory never names code. "
            "Pass its --model and --weights again."
        )
    network = transform = None
    if model and is_user_code(model):
        user_model = load_user_model(model, weights)
        network, transform = user_model.network, user_model.transform
        _print_note(user_model.note)
    elif model:
        network = load_classifier(model, weights).module
    key = read_key(stored.directory) or _load_or_create_user_key()
    return Guard.load(guard, network, transform, key=key, memory_size=memory_size)


def _resolve_run_id(model: str) -> str | Path:
    if ":" not in model and not Path(model).is_dir() and is_run_id(model):  # is_run_id imports MLflow
        return RunStore.from_environment().get_artifact_path(model, "network")
    return model


def _load_or_create_user_key() -> bytes | None:
    """Created on first use. None if that fails, as in a read-only container."""
    directory = user_config_path("pixward")
    try:
        if not (directory / KEY_FILE).exists():
            with FileLock(directory / f"{KEY_FILE}.lock"):
                write_key(directory, read_key(directory) or generate_key())
    except OSError as error:
        _print_note(
            f"Cannot store a key in {directory} ({error.strerror}), so verdicts may differ between runs."
        )
        return None
    return read_key(directory)


def _print_note(note: str | None) -> None:
    if note:
        print(note, file=sys.stderr)

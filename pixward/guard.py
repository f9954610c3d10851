"""A classifier with a trained detector in front of it."""

__lazy_modules__ = ["pixward.detection.decodings", "pixward.files.decode", "pixward.files.limits"]

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from PIL import Image
from torch import Tensor, nn

from pixward.classifiers.loading import NORMALIZED_CLASS_PATH, compute_reference_logits, needs_user_model
from pixward.classifiers.outputs import to_module
from pixward.classifiers.preprocessing import Preprocessor, Transform
from pixward.detection import Detector
from pixward.detection.decodings import Decodings, list_decodings
from pixward.detection.keys import generate_key, read_key, validate_key
from pixward.detection.memory import FlaggedImageMemory
from pixward.errors import PixwardError, require_type
from pixward.files.decode import read_file
from pixward.files.limits import DEFAULT_LIMITS
from pixward.images.tensors import validate_images
from pixward.networks import Normalized
from pixward.runtime.hashing import compute_digest, compute_image_seeds
from pixward.serialization.networks import StoredNetwork


@dataclass(frozen=True)
class Verdict:
    logits: Tensor  # the classifier's own, unchanged
    labels: Tensor
    scores: Tensor  # higher is more likely adversarial
    flagged: Tensor


@dataclass(frozen=True)
class FileVerdict:
    label: int  # of the file's first decoding
    class_name: str | None
    score: float
    threshold: float
    adversarial: bool
    decoding: str  # the one that `score` belongs to


class Guard(nn.Module):
    """Classifies images and flags those that look adversarial.

    Args:
        detector: The detector, with its classifier.
        preprocessor: From a PIL image to a tensor. By default, images must have the detector's size.
        class_names: One for each logit.
        key: The secret from which each image's views are derived. By default, a new random one.
        memory_size: Remember this many flagged images, and flag their near-duplicates too.
    """

    def __init__(
        self,
        detector: Detector,
        preprocessor: Preprocessor | None = None,
        *,
        class_names: Sequence[str] | None = None,
        key: bytes | None = None,
        memory_size: int = 0,
    ) -> None:
        super().__init__()
        self.detector, self.class_names = detector, class_names
        self.preprocessor = preprocessor or Preprocessor.from_settings(None, detector.image_shape)
        self.memory = FlaggedImageMemory(memory_size) if memory_size else None
        self._key = generate_key() if key is None else validate_key(key)
        self.eval()

    @classmethod
    def load(
        cls,
        name_or_directory: str | Path,
        classifier: Callable[[Tensor], object] | None = None,
        preprocess: Transform | None = None,
        *,
        key: bytes | None = None,
        memory_size: int = 0,
    ) -> Self:
        """Load a shipped guard by name, or a calibrated or exported guard from its directory.

        Args:
            name_or_directory: The guard.
            classifier: The trained model, if it came from your own code, which a directory never names.
            preprocess: That model's own transform, if it has one. Only images from files need it.
            key: Overrides the directory's key. With neither, the guard generates its own.
            memory_size: See `Guard`.
        """
        stored = StoredNetwork.find(name_or_directory, "guards")
        if classifier is not None:
            stored = _insert_classifier(stored, to_module(classifier))
        elif needs_user_model(stored):
            raise PixwardError(
                f"The guard in {stored.directory} is for your own model, and a directory never names code. "
                "Pass that model: Guard.load(directory, classifier=model)."
            )
        detector = require_type(stored.load(), Detector, f"The network in {name_or_directory}")
        if expected := stored.training.get("reference_logits"):
            actual = compute_reference_logits(detector.classifier, detector.image_shape)
            if len(actual) != len(expected) or not torch.tensor(actual).allclose(
                torch.tensor(expected), 0.02, 0.02
            ):
                raise _create_mismatch_error(stored)
        return cls(
            detector,
            Preprocessor.from_settings(stored.preprocessing, detector.image_shape, preprocess),
            class_names=stored.class_names,
            key=read_key(stored.directory) if key is None else key,
            memory_size=memory_size,
        )

    @property
    def classifier(self) -> nn.Module:
        return self.detector.classifier

    def preprocess(self, image: Image.Image) -> Tensor:
        """One C × H × W image in [0, 1]: upright, in sRGB and of the model's size."""
        return self.preprocessor(image)

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, for which the threshold was set."""
        return super().train(False)

    def forward(self, images: Tensor, seed: int | None = None) -> Verdict:
        """Score a batch. An image's views depend only on its pixels and the key, or else `seed`."""
        verdict = self._compute_verdict(images, seed)
        if self.memory is None:
            return verdict
        return replace(verdict, flagged=self.memory.update(images, verdict.flagged))

    def detect_file(self, file: bytes | str | Path) -> FileVerdict:
        """Score every decoding of an image file, given as its content or path. Raises `Refused`."""
        data = file if isinstance(file, bytes) else read_file(Path(file), DEFAULT_LIMITS)
        return self.detect_batch([list_decodings(data, self.preprocessor)])[0]

    def detect_batch(self, files: Sequence[Decodings]) -> list[FileVerdict]:
        """Score the results of `list_decodings` in one batch. A file is flagged if any decoding is."""
        if not files:
            return []
        decodings = [decoding for file in files for decoding in file]
        images = torch.stack([decoding.pixels for decoding in decodings])
        verdict, counts = self._compute_verdict(images), [len(file) for file in files]
        labels, scores = verdict.labels.cpu(), verdict.scores.tolist()
        keeps_label = torch.cat([chunk == chunk[0] for chunk in labels.split(counts)])
        is_counted = ~(torch.tensor([decoding.is_variant for decoding in decodings]) & keeps_label)
        flagged = verdict.flagged.cpu() & is_counted
        if self.memory is not None:
            flagged = self.memory.update(images, flagged) & is_counted
        threshold, verdicts = round(self.detector.threshold.item(), 3), []
        for indices in torch.arange(len(decodings)).split(counts):
            label = int(labels[indices[0]])
            worst = max(indices[is_counted[indices]].tolist(), key=lambda i: (bool(flagged[i]), scores[i]))
            class_name = self.class_names[label] if self.class_names else None
            score, name = round(scores[worst], 3), decodings[worst].name
            verdicts.append(FileVerdict(label, class_name, score, threshold, bool(flagged[worst]), name))
        return verdicts

    def to_exportable(self) -> nn.Module:
        """A module for `torch.export` and `torch.compile` that maps images to (logits, scores, flagged).

        It shares this guard's weights, but not its key or memory: it samples new views in every call.
        """
        return _ExportableGuard(self.detector).eval()

    @torch.no_grad()
    def _compute_verdict(self, images: Tensor, seed: int | None = None) -> Verdict:
        validate_images(images)
        seeds = compute_image_seeds(images, self._key if seed is None else seed)
        threshold = self.detector.threshold
        dtype = torch.promote_types(threshold.dtype, torch.float32)  # views need at least single precision
        logits, scores = self.detector(images.to(threshold.device, dtype), seeds)
        if not math.isfinite(scores.sum(dtype=dtype)):
            raise PixwardError("The classifier returned NaN or infinite logits, so there is no verdict.")
        return Verdict(logits, logits.argmax(1), scores, scores > threshold)


class _ExportableGuard(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, scores = self.detector.compute_scores(self.detector.observe_traceable(images.float()))
        # A graph cannot raise, so a score of NaN or −∞ is flagged.
        return logits, scores, (scores > self.detector.threshold) | ~scores.isfinite()


def _insert_classifier(stored: StoredNetwork, classifier: nn.Module) -> StoredNetwork:
    """Put `classifier` into the spec, if it has the weights that the guard was trained on."""
    arguments = stored.spec.get("init_args", {})
    stored_spec = arguments.get("classifier", {})
    is_wrapped = stored_spec.get("class_path") == NORMALIZED_CLASS_PATH
    network = classifier.network if is_wrapped and isinstance(classifier, Normalized) else classifier
    expected = {key: value for key, value in stored.read_weights().items() if key.startswith("classifier.")}
    actual = network.state_dict(prefix="classifier.network." if is_wrapped else "classifier.")
    if compute_digest(sorted(expected.items())) != compute_digest(sorted(actual.items())):
        raise _create_mismatch_error(stored)
    wrapped = stored_spec | {"init_args": stored_spec.get("init_args", {}) | {"network": network}}
    arguments = arguments | {"classifier": wrapped if is_wrapped else network}
    return replace(stored, spec=stored.spec | {"init_args": arguments})


def _create_mismatch_error(stored: StoredNetwork) -> PixwardError:
    return PixwardError(
        f"The guard in {stored.directory} was calibrated for other weights than this classifier's. "
        "Load those weights, or calibrate a guard for these."
    )

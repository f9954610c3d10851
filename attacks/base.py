"""What all attacks share: the calling convention, input validation, and verification of the result."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from attacks.objective import Model, Objective
from attacks.tensor_batch import TensorBatch
from pixward.classifiers.outputs import to_logits
from pixward.errors import PixwardError, validate_range
from pixward.images.tensors import quantize, validate_images
from pixward.metrics import compute_l2
from pixward.runtime.batching import get_chunk_count
from pixward.runtime.seeding import fork_rng, sample_seed

type Classifier = Callable[[Tensor], Any]

_MIN_PROBABILITY_SUM_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Result(TensorBatch):
    images: Tensor  # rounded to 8 bits, unless the attack has quantize=False
    success: Tensor  # verified on `images`, with TF32 disabled
    distance: Tensor  # the L2 distance from the originals


type Attack = Callable[..., Result]


class GradientAttack:
    """The base class of attacks that treat each image independently. A subclass implements `perturb`."""

    confidence: float = 0

    def perturb(self, model: Model, images: Tensor, objective: Objective) -> Tensor:
        """Return adversarial images for one chunk. The caller rounds and verifies them.

        Args:
            model: Returns N × K float32 logits, in evaluation mode and with gradients enabled.
            images: The originals, which must not be modified in place.
            objective: `objective.compute_margin(model(images))` is positive where the attack has succeeded.
        """
        raise NotImplementedError

    def __call__(
        self, model: Classifier, images: Tensor, labels: Tensor, targets: Tensor | None = None
    ) -> Result:
        """Move each image to its target or, without `targets`, away from its label.

        Args:
            model: A module or function from images to logits. Its mode, gradients and device are preserved.
            images: N × C × H × W, in [0, 1], on the model's device. They are attacked in chunks.
            labels: The true classes.
            targets: The classes to reach.
        """
        with enable_attack_mode(model, images):
            objective, seed = create_objective(images, labels, targets, self.confidence), sample_seed()
            compute_logits = wrap_with_logit_validation(model, objective)

            def attack_chunk(originals: Tensor, chunk_objective: Objective) -> Result:
                with fork_rng(seed):  # One seed for all chunks makes a result independent of its index.
                    examples = quantize(self.perturb(compute_logits, originals, chunk_objective))
                success = verify_success(compute_logits, examples, chunk_objective)
                return Result(examples, success, compute_l2(examples, originals))

            return run_in_chunks(attack_chunk, images, objective, get_inputs_per_image(model))


@contextmanager
def enable_attack_mode(model: Classifier, images: Tensor) -> Iterator[None]:
    """Validate `images`, switch to evaluation mode, enable gradients and disable autocast."""
    validate_images(images)
    training_modules = [module for module in _get_module(model).modules() if module.training]
    try:
        if training_modules:
            _get_module(model).eval()
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(images.device.type, enabled=False),
        ):
            yield
    finally:
        for module in training_modules:
            module.training = True


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Compute float32 convolutions and matrix products in full precision. cuDNN defaults to TF32."""
    backends: Any = torch.backends
    operations = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul
    precisions = [operation.fp32_precision for operation in operations]

    def set_precisions(*values: str) -> None:
        # torch raises on reading its older flags if they disagree with `fp32_precision`, so both are set.
        backends.cudnn.allow_tf32 = values[0] == "tf32"
        matmul_precision = "medium" if values[3] == "bf16" else "high" if values[2] == "tf32" else "highest"
        torch.set_float32_matmul_precision(matmul_precision)
        for operation, value in zip(operations, values, strict=True):
            operation.fp32_precision = value

    set_precisions(*["ieee"] * len(operations))
    try:
        yield
    finally:
        set_precisions(*precisions)


def verify_success(model: Model, images: Tensor, objective: Objective) -> Tensor:
    """Return whether each image meets the objective, with TF32 disabled."""
    with torch.no_grad(), torch.autocast(images.device.type, enabled=False), disable_tf32():
        return objective.compute_margin(model(images)) > 0


def run_in_chunks(
    attack: Callable[[Tensor, Objective], Result], images: Tensor, objective: Objective, inputs_per_image: int
) -> Result:
    """Attack chunks of the size that runs fastest, which also bounds memory."""
    indices = torch.arange(len(images), device=images.device)
    return Result.concatenate(
        attack(images.detach()[chunk].float().contiguous(), objective.select_rows(chunk))
        for chunk in indices.tensor_split(get_chunk_count(images, inputs_per_image))
    )


def get_inputs_per_image(model: Classifier) -> int:
    """Return how many network inputs `model` expands each image to, as a detector does with its views."""
    return getattr(model, "pass_count", 1)


def create_objective(
    images: Tensor, labels: Tensor, targets: Tensor | None, confidence: float = 0
) -> Objective:
    name, classes = ("labels", labels) if targets is None else ("targets", targets)
    classes = torch.as_tensor(classes, device=images.device)
    if classes.shape != images.shape[:1]:
        raise PixwardError(
            f"{name} must have one class for each of the {len(images)} images, "
            f"got shape {tuple(classes.shape)}."
        )
    if classes.is_floating_point() and classes.frac().any():
        raise PixwardError(f"{name} must be class indices, got {classes[classes.frac() != 0][0]:g}.")
    return Objective(classes.long().clone(), targets is not None, confidence)


def wrap_with_logit_validation(model: Classifier, objective: Objective) -> Model:
    """Return a function from images to N × K float32 logits. It validates the first output only."""
    tensors = chain(_get_module(model).parameters(), _get_module(model).buffers())
    dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float32)
    is_validated = False

    def compute_logits(images: Tensor) -> Tensor:
        nonlocal is_validated
        outputs = to_logits(model(images.to(dtype, copy=True))).float()  # It may normalize in place.
        if not is_validated:
            _validate_logits(objective.get_logits(outputs.detach()), objective.classes, len(images), dtype)
            is_validated = True
        return outputs

    return compute_logits


def validate_count(name: str, value: int, minimum: int) -> None:
    if not isinstance(value, Integral):
        raise PixwardError(f"{name} must be an integer, got {value!r}.")
    validate_range(name, value, minimum)


def validate_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise PixwardError(f"{name} must be {' or '.join(map(repr, choices))}, got {value!r}.")


def validate_attack(name: str, attack: Attack) -> None:
    if isinstance(attack, type) or not callable(attack):
        raise PixwardError(f"{name} must be an attack instance, such as attacks.PGD(8/255), got {attack!r}.")


def validate_budget(epsilon: float, norm: str = "linf") -> None:
    validate_choice("norm", norm, ("linf", "l2"))
    hint = f"For {epsilon:g} intensity levels, pass {epsilon:g}/255." if 1 < epsilon <= 255 else ""
    validate_range("epsilon", epsilon, 0, 1 if norm == "linf" else math.inf, hint=hint)


def _get_module(model: Classifier) -> nn.Module:
    """Return `model`, or the module that it is a method of, or for a plain function an empty module."""
    owner = getattr(model, "__self__", model)
    return owner if isinstance(owner, nn.Module) else nn.Module()


def _validate_logits(logits: Tensor, classes: Tensor, image_count: int, dtype: torch.dtype) -> None:
    if logits.ndim != 2 or len(logits) != image_count:
        raise PixwardError(f"The model must return {image_count} × K logits, got {tuple(logits.shape)}.")
    if logits.isnan().any():
        raise PixwardError("The model returns NaN logits. Check its weights and its normalization.")
    sum_tolerance = max(torch.finfo(dtype).eps, _MIN_PROBABILITY_SUM_TOLERANCE)
    if logits.min() >= 0 and (logits.sum(1) - 1).abs().max() < sum_tolerance:
        raise PixwardError(
            "The model returns probabilities, whose gradients vanish. "
            "Remove its final softmax, or return their logarithm."
        )
    if len(invalid := classes[(classes < 0) | (classes >= logits.shape[1])]):
        raise PixwardError(f"Classes must be in [0, {logits.shape[1] - 1}] for this model, got {invalid[0]}.")

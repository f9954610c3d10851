"""The attacks of an evaluation, as a callback on `test`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from lightning import LightningModule, Trainer
from torch import Tensor, nn
from tqdm import tqdm

from attacks import APGD, Ensemble, Informed, Progress, Square
from attacks.budget_search import ProgressHook
from attacks.callbacks.base import EvaluationCallback
from attacks.norm_ball import Norm
from attacks.objective import MissingGradientError
from pixward.detection import Detector
from pixward.images.tensors import from_uint8, to_uint8
from pixward.runtime.batching import forward_in_chunks
from pixward.runtime.cache import Cache
from pixward.runtime.distributed import ResultAccumulator
from pixward.runtime.seeding import fork_rng
from pixward.serialization.tensors import Tensors, write_tensors

RESULTS_NAME = "evaluation"

# `Ensemble` ranks the images of a batch, so it prefers large ones. A resumed run repeats one batch.
_BATCH_PIXELS, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 2**23, 128, 1024
_CURVE_STEPS, _CURVE_SQUARE_STEPS = 10, 200  # Square is for a model without gradients.
_PROGRESS_FORMAT = "{l_bar}{bar}| {elapsed}, {remaining} left{postfix}"


class ConfidenceDetector(Detector):
    """The baseline without views: its score is the log-odds against the classifier's top class."""

    def compute_scores(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.classify(observations)
        return logits, compute_uncertainty(logits)


def compute_uncertainty(logits: Tensor) -> Tensor:
    top_logits, top_classes = logits.max(1, keepdim=True)
    return logits.scatter(1, top_classes, -torch.inf).logsumexp(1) - top_logits[:, 0]


class MeasureRobustness(EvaluationCallback):
    """Attacks the module's network with `Ensemble` and, if it is a detector, with `Informed`.

    Args:
        epsilon: The largest perturbation, in `norm`.
        norm: "linf" or "l2".
        quantize: Search only 8-bit images.
        curve_epsilons: Smaller budgets, in descending order, at which a short APGD run is added.
        uncertainty_threshold: For a detector, the threshold of the `ConfidenceDetector` to compare it with.
    """

    def __init__(
        self,
        epsilon: float,
        norm: Norm = "linf",
        quantize: bool = True,
        curve_epsilons: Sequence[float] = (),
        uncertainty_threshold: float = 0,
    ) -> None:
        super().__init__(RESULTS_NAME, limit=None)
        self.ensemble, self.informed = Ensemble(epsilon, norm, quantize), Informed(epsilon, norm, quantize)
        self.curve_attacks = [APGD(smaller, norm, quantize, steps=_CURVE_STEPS) for smaller in curve_epsilons]
        self.uncertainty_threshold = uncertainty_threshold

    on_test_batch_end = EvaluationCallback.collect_batch

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        (images, labels), network = self.gather_inputs(), pl_module.get_submodule("network")
        batch_size = min(max(_BATCH_PIXELS // images[0, 0].numel(), _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
        cache, results = Cache(trainer.default_root_dir), ResultAccumulator()
        settings = type(self), self.ensemble, self.curve_attacks, self.uncertainty_threshold, self.seed
        with tqdm(
            desc="Attacking",
            total=len(images),
            bar_format=_PROGRESS_FORMAT,
            leave=False,
            disable=None,
            smoothing=0,
        ) as bar:
            for indices in torch.arange(len(images)).split(batch_size):
                batch = from_uint8(images[indices].to(pl_module.device)), labels[indices].to(pl_module.device)
                phase_count = 3 if isinstance(network, Detector) else 1
                phase_size = len(indices) / phase_count
                hooks = [
                    partial(_show_progress, bar, int(indices[0]) + phase * phase_size, phase_size)
                    for phase in range(phase_count)
                ]
                with fork_rng(self.seed):
                    attack = partial(self._attack_batch, network, *batch, hooks)
                    results.add(indices, **cache.get_or_compute(attack, network, *batch, *settings))
        write_tensors(self.get_output_path("safetensors"), "results", results.gather_and_reset())

    def _attack_batch(
        self, network: nn.Module, images: Tensor, labels: Tensor, hooks: Sequence[ProgressHook]
    ) -> Tensors:
        classifier = network.classifier if isinstance(network, Detector) else network
        result = oblivious = self.ensemble(classifier, images, labels, on_progress=hooks[0])
        columns = {
            "component": oblivious.component,
            "curve_success": self._attack_smaller_budgets(classifier, images, labels, oblivious.component),
        }
        if isinstance(network, Detector):
            evade = partial(
                self.informed.evade_detector, images=images, labels=labels, targets=None, oblivious=oblivious
            )
            baseline = ConfidenceDetector(classifier, network.image_shape).to(images.device)
            baseline.threshold.fill_(self.uncertainty_threshold)
            columns["baseline_success"] = evade(baseline, on_progress=hooks[1]).success
            result = evade(network, on_progress=hooks[2])
            columns["informed_component"] = result.component
        predictions = forward_in_chunks(classifier, result.images).argmax(1)
        return columns | {"examples": to_uint8(result.images), "predictions": predictions}

    def _attack_smaller_budgets(
        self, classifier: nn.Module, images: Tensor, labels: Tensor, component: Tensor
    ) -> Tensor:
        """Return N × budgets successes. Robustness at one budget implies it at all smaller ones."""
        success = (component == 0)[:, None].repeat(1, len(self.curve_attacks))
        indices = (component > 0).nonzero()[:, 0]
        for column, attack in enumerate(self.curve_attacks):
            if not len(indices):
                break
            try:
                result = attack(classifier, images[indices], labels[indices])
            except MissingGradientError:
                square = Square(attack.epsilon, attack.norm, attack.quantize, steps=_CURVE_SQUARE_STEPS)
                result = square(classifier, images[indices], labels[indices])
            indices = indices[result.success]
            success[indices, column] = True
        return success


def _show_progress(bar: Any, start: float, size: float, progress: Progress) -> None:
    bar.set_postfix_str(progress.component, refresh=False)
    bar.update(start + size * progress.fraction - bar.n)

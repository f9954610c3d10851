"""Run an evasion attack on the images of `predict` or `test`."""

import sys
from typing import Any

import torch
from lightning import LightningModule, Trainer
from torch import Tensor, nn
from tqdm import tqdm

from attacks.base import Attack, validate_attack, verify_success, wrap_with_logit_validation
from attacks.budget_attack import BudgetAttack
from attacks.budget_search import BudgetResult
from attacks.callbacks.base import GRID_IMAGE_COUNT, EvaluationCallback
from attacks.objective import Objective
from attacks.white_box import DetectorAttack, WhiteBox
from pixward.detection import Detector
from pixward.errors import PixwardError, require_type
from pixward.images.grids import save_image_grid
from pixward.images.tensors import from_uint8, quantize, stretch_contrast, to_uint8
from pixward.metrics import compute_auroc, compute_l2
from pixward.runtime.cache import Cache
from pixward.runtime.distributed import ResultAccumulator
from pixward.runtime.hashing import compute_image_seeds
from pixward.runtime.seeding import fork_rng
from pixward.serialization.example_sets import ExampleSet
from pixward.serialization.tensors import Tensors, write_tensors

_BUDGET_ATTACK_BATCH_SIZES = 128, 1024  # Ensemble ranks the images of a batch, and splits it into chunks.


class AttackCallback(EvaluationCallback):
    """Attacks the module's `network`. Success and distance count only correctly classified images.

    Args:
        attack: Any callable with the signature of `FastL2`.
        name: The prefix of the metrics and files.
        targeted: Aim each image at a random wrong class, which depends only on the image and the seed.
        limit: Attack only this many images.
    """

    def __init__(
        self, attack: Attack, name: str = "attack", targeted: bool = False, limit: int | None = None
    ) -> None:
        super().__init__(name, limit)
        validate_attack("attack", attack)
        self.attack, self.targeted = attack, targeted

    def attack_dataset(self, trainer: Trainer, pl_module: LightningModule) -> Tensors:
        (images, labels), device, results = self.gather_inputs(), pl_module.device, ResultAccumulator()
        network, cache = pl_module.get_submodule("network"), Cache(trainer.default_root_dir)
        batch_size_range = _BUDGET_ATTACK_BATCH_SIZES if isinstance(self.attack, BudgetAttack) else None
        for indices in self.iterate_rank_batches(trainer, len(images), batch_size_range):
            batch = from_uint8(images[indices].to(device)), labels[indices].to(device)
            results.add(indices=indices, **self.attack_batch(network, *batch, cache))
        return results.gather_and_reset()

    def attack_batch(self, network: nn.Module, images: Tensor, labels: Tensor, cache: Cache) -> Tensors:
        """Return the columns of an `ExampleSet`."""
        classifier = network.classifier if isinstance(network, Detector) else network
        model = classifier
        if isinstance(self.attack, DetectorAttack):
            model = require_type(network, Detector, f"The network for {type(self.attack).__name__}")

        def compute_examples() -> Tensors:
            objective = Objective(labels, targeted=False)
            logits = wrap_with_logit_validation(classifier, objective)(images)
            if self.targeted:
                offsets = torch.tensor(compute_image_seeds(images, self.seed)) % (logits.shape[1] - 1)
                objective = Objective((labels + 1 + offsets.to(labels)) % logits.shape[1], targeted=True)
            with torch.inference_mode(False), torch.enable_grad(), fork_rng(self.seed):
                targets = objective.classes.clone() if self.targeted else None
                result = self.attack(model, images.clone(), labels.clone(), targets)

            examples, success = result.images.detach(), result.success
            if not isinstance(result, BudgetResult):  # A user's attack may neither round nor verify.
                classify = model.classify if isinstance(model, Detector) else classifier
                compute_logits = wrap_with_logit_validation(classify, objective)
                success = success & verify_success(compute_logits, quantize(examples), objective)
            return {
                "originals": to_uint8(images),
                "images": to_uint8(examples) if self.is_quantized else examples,
                "labels": labels,
                "targets": objective.classes if self.targeted else torch.full_like(labels, -1),
                "correct": logits.argmax(1) == labels,
                "success": success,
            }

        if not _is_builtin_attack(self.attack):
            return compute_examples()
        return cache.get_or_compute(
            compute_examples, model, images, labels, self.attack, self.targeted, self.seed
        )

    @property
    def is_quantized(self) -> bool:
        return all(getattr(attack, "quantize", True) for attack in _list_nested_attacks(self.attack))

    def report_results(self, trainer: Trainer, results: Tensors) -> Tensor:
        """Log success and distance, write the image grid, and return each image's distance."""
        originals, examples = from_uint8(results["originals"]), _to_float_images(results["images"])
        distance, correct_mask = compute_l2(examples, originals), results["correct"]
        success_mask = correct_mask & results["success"]
        metrics = {
            "targeted": torch.tensor(self.targeted),
            "success": results["success"][correct_mask].float().mean(),
            "median_l2": distance[success_mask].median(),
            "mean_l2": distance[success_mask].mean(),
        }
        if hasattr(self.attack, "epsilon") and not (self.targeted or isinstance(self.attack, DetectorAttack)):
            metrics["robust_accuracy"] = (correct_mask & ~success_mask).float().mean()
        self.log_metrics(trainer, metrics)
        if trainer.is_global_zero:
            mode = "targeted at random wrong classes" if self.targeted else "untargeted"
            tqdm.write(
                f"{self.name}: {type(self.attack).__name__}, {mode}, succeeded on {success_mask.sum()} of "
                f"{correct_mask.sum()} correctly classified images.",
                file=sys.stderr,
            )
            originals, examples = originals[:GRID_IMAGE_COUNT], examples[:GRID_IMAGE_COUNT]
            perturbations = stretch_contrast(examples - originals)
            grid_rows = {"clean": originals, "adversarial": examples, "change, stretched": perturbations}
            save_image_grid(self.get_output_path("png"), grid_rows)
        return distance


class WriteExamples(AttackCallback):
    """On `predict`, writes the example set `name.safetensors`."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if not self.is_quantized:
            raise PixwardError("An example set stores 8-bit images, so its attack must have quantize=True.")

    on_predict_batch_end = EvaluationCallback.collect_batch

    def on_predict_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        results = self.attack_dataset(trainer, pl_module)
        self.report_results(trainer, results)
        if trainer.is_global_zero:
            ExampleSet(**results).save(self.get_output_path("safetensors"), attack=repr(self.attack))


class EvaluateAttack(AttackCallback):
    """On `test`, logs success, distance and an image grid, and for a detector its detection rate."""

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._benign_scores = ResultAccumulator()

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *rest: Any, **_: Any
    ) -> None:
        if isinstance(pl_module.network, Detector):
            self._benign_scores.add(scores=outputs)
        self.collect_batch(trainer, pl_module, outputs, *rest)

    def attack_batch(self, network: nn.Module, images: Tensor, labels: Tensor, cache: Cache) -> Tensors:
        results = super().attack_batch(network, images, labels, cache)
        if isinstance(network, Detector):
            examples = _to_float_images(results["images"]).to(images.device)
            observations = network.get_cached_observations(examples, cache, self.seed)
            results["scores"] = network.compute_scores(observations)[1]
            if isinstance(self.attack, WhiteBox):
                # The paper's control: the defender uses the attacker's sample of the views.
                results["same_draw_scores"] = network(examples, [self.attack.seed] * len(examples))[1]
        return results

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        results = self.attack_dataset(trainer, pl_module)
        results["distance"] = self.report_results(trainer, results)
        if isinstance(network := pl_module.get_submodule("network"), Detector):
            results["flagged"] = results["scores"] > network.threshold.cpu()
            success_mask = results["correct"] & results["success"]
            benign_scores = self._benign_scores.gather_and_reset()["scores"]
            metrics = {
                "detected": results["flagged"][success_mask].float().mean(),
                "auroc": compute_auroc(benign_scores, results["scores"][success_mask]),
            }
            self.log_metrics(trainer, metrics)
        if trainer.is_global_zero:
            write_tensors(self.get_output_path("safetensors"), "results", results)


def _to_float_images(images: Tensor) -> Tensor:
    return images if images.is_floating_point() else from_uint8(images)


def _list_nested_attacks(attack: Attack) -> list[Attack]:
    inner_attacks = [attack.attack] if isinstance(attack, WhiteBox) else getattr(attack, "attacks", [])
    return [attack, *(nested for inner in inner_attacks for nested in _list_nested_attacks(inner))]


def _is_builtin_attack(attack: Attack) -> bool:
    """Only these are cached: a user's attack may depend on code or state that the cache key cannot see."""
    return all(type(nested).__module__.startswith("attacks.") for nested in _list_nested_attacks(attack))

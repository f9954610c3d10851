"""Hide secrets in the test images, and measure how much of them survives the sanitizer."""

import torch
from lightning import LightningModule, Trainer
from torch import Tensor, nn

from attacks.base import validate_count
from attacks.callbacks.base import GRID_IMAGE_COUNT, EvaluationCallback
from pixward.classifiers.outputs import to_logits
from pixward.errors import require_type
from pixward.hiding import DeepHider, Hider, select_other_class_indices
from pixward.images.grids import save_image_grid
from pixward.images.tensors import from_uint8, quantize, resize_to_square, to_uint8
from pixward.metrics import compute_correlation, compute_psnr, compute_unit_length_psnr
from pixward.runtime.cache import Cache
from pixward.runtime.distributed import ResultAccumulator
from pixward.serialization.tensors import Tensors, write_tensors


class EvaluateHiding(EvaluationCallback):
    """Runs on `test` of a sanitizer. Each cover's secret is a later image of the data set, of another class.

    Every image is rounded to 8 bits before it is measured.

    Args:
        hider: LSB, or a trained DDH or UDH.
        name: The prefix of the metrics and files.
        classifier: If given, counts how often the secret's and the cover's classes are recognized.
        classifier_input_size: The side of the classifier's input, if it differs from the data's.
        limit: Use only this many covers.
    """

    def __init__(
        self,
        hider: nn.Module,
        name: str = "hiding",
        classifier: nn.Module | None = None,
        classifier_input_size: int | None = None,
        limit: int | None = None,
    ) -> None:
        super().__init__(name, limit)
        if classifier_input_size is not None:
            validate_count("classifier_input_size", classifier_input_size, 1)
        self.hider = require_type(hider, Hider, "hider")
        self.classifier, self.classifier_input_size = classifier, classifier_input_size

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for module in [self.hider] if self.classifier is None else [self.hider, self.classifier]:
            module.to(pl_module.device).eval()

    on_test_batch_end = EvaluationCallback.collect_batch

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        images, labels = self.gather_inputs()
        secret_indices, control_indices = (
            select_other_class_indices(labels, torch.arange(len(images)).roll(shift))
            for shift in (-1, len(images) // 2)
        )
        metric_accumulator, grid_accumulator = ResultAccumulator(), ResultAccumulator()
        for indices in self.iterate_rank_batches(trainer, len(images)):
            covers, secrets, controls = (
                from_uint8(images[selection].to(pl_module.device))
                for selection in (indices, secret_indices[indices], control_indices[indices])
            )
            metrics, grid_rows = self._measure_batch(
                pl_module, covers, secrets, controls, labels[indices], labels[secret_indices[indices]]
            )
            metric_accumulator.add(indices=indices, **metrics)
            in_grid = indices < GRID_IMAGE_COUNT
            grid_accumulator.add(
                indices=indices[in_grid], **{key: row[in_grid] for key, row in grid_rows.items()}
            )

        metrics, grid_rows = metric_accumulator.gather_and_reset(), grid_accumulator.gather_and_reset()
        self.log_metrics(trainer, {key: column.float().mean() for key, column in metrics.items()})
        if trainer.is_global_zero:
            save_image_grid(self.get_output_path("png"), grid_rows)
            grid_pixels = {key: to_uint8(row) for key, row in grid_rows.items()}
            write_tensors(self.get_output_path("safetensors"), "results", metrics | grid_pixels)

    def _measure_batch(
        self,
        pl_module: LightningModule,
        covers: Tensor,
        secrets: Tensor,
        controls: Tensor,
        cover_labels: Tensor,
        secret_labels: Tensor,
    ) -> tuple[Tensors, Tensors]:
        """Return the per-image metrics and the rows of the image grid. `controls` are unrelated images."""
        containers, revealed = self._hide_and_reveal(pl_module.trainer, covers, secrets)
        sanitized = quantize(pl_module(containers))
        revealed_after = quantize(self.hider.reveal(sanitized))

        metrics = {
            "correlation_before": compute_correlation(revealed, secrets),
            "correlation_after": compute_correlation(revealed_after, secrets),
            "correlation_control": compute_correlation(revealed_after, controls),
        }
        pairs = {
            "container": (containers, covers),
            "sanitized": (sanitized, containers),
            "sanitized_to_cover": (sanitized, covers),
            "secret_before": (revealed, secrets),
            "secret_after": (revealed_after, secrets),
        }
        for key, pair in pairs.items():
            metrics[f"{key}_psnr"] = compute_psnr(*pair)
            metrics[f"{key}_paper_psnr"] = compute_unit_length_psnr(*pair)
        if self.classifier is not None:
            container_classes, sanitized_classes = map(self._predict_classes, (containers, sanitized))
            metrics |= {
                "secret_read_before": self._predict_classes(revealed) == secret_labels,
                "secret_read_after": self._predict_classes(revealed_after) == secret_labels,
                "cover_read_before": container_classes == cover_labels,
                "cover_read_after": sanitized_classes == cover_labels,
                "backdoor_before": container_classes == secret_labels,
                "backdoor_after": sanitized_classes == secret_labels,
            }
        grid_rows = {
            "cover": covers,
            "secret": secrets,
            "container": containers,
            "revealed": revealed,
            "sanitized": sanitized,
            "revealed after": revealed_after,
        }
        return metrics, grid_rows

    def _hide_and_reveal(self, trainer: Trainer, covers: Tensor, secrets: Tensor) -> tuple[Tensor, Tensor]:
        def compute_pixels() -> Tensors:
            containers = quantize(self.hider.hide(covers, secrets))
            return {"containers": to_uint8(containers), "revealed": to_uint8(self.hider.reveal(containers))}

        if isinstance(self.hider, DeepHider):  # It is half of a test's cost, and studies reuse one hider.
            pixels = Cache(trainer.default_root_dir).get_or_compute(
                compute_pixels, self.hider, covers, secrets
            )
        else:
            pixels = compute_pixels()
        return from_uint8(pixels["containers"]).to(covers), from_uint8(pixels["revealed"]).to(covers)

    def _predict_classes(self, images: Tensor) -> Tensor:
        assert self.classifier is not None
        if self.classifier_input_size:
            images = resize_to_square(images, self.classifier_input_size)
        return to_logits(self.classifier(images)).argmax(1).cpu()

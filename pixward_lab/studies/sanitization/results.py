"""The per-image results of one sanitizer against several hiders."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from torch import Tensor

from pixward.serialization.tensors import Tensors
from pixward_lab.stages.runner import Stage

PROTOCOL_NOTE = (
    "Means over the test images with 95% intervals, after 8-bit rounding. r is the correlation of the "
    "revealed secret with the true one, and the control is the same with an unrelated image."
)


@dataclass(frozen=True)
class SanitizationResult:
    """Each `Tensors` has the columns that `EvaluateHiding` writes."""

    clean: Tensors  # of images without a secret
    by_hider: dict[str, Tensors]
    image_grids: dict[str, Path]  # by hider

    @classmethod
    def read(cls, test: Stage, hider_names: Collection[str]) -> Self:
        by_hider = {name: test.read_results(name) for name in hider_names}
        return cls(
            test.read_results("clean"),
            by_hider,
            {name: test.get_artifact_path(f"{name}.png") for name in hider_names},
        )

    @property
    def clean_psnr(self) -> Tensor:
        return self.clean["sanitized_psnr"]

    def compute_leakage(self, hider_name: str) -> float:
        """The secret's mean correlation after sanitizing, minus the control's."""
        columns = self.by_hider[hider_name]
        return (columns["correlation_after"] - columns["correlation_control"]).mean().item()

"""The example set: adversarial images beside their originals."""

from pathlib import Path
from typing import Self

from torch import Tensor

from pixward.serialization.tensors import read_tensors, write_tensors

_KIND = "example set"


class ExampleSet:
    """One row for each attacked image.

    Args:
        originals: The clean images, as uint8.
        images: The attack's output, as uint8.
        labels: The true classes.
        targets: The target classes; -1 for an untargeted attack.
        correct: Whether the original is classified correctly.
        success: Whether the attack succeeded on the 8-bit image.
    """

    def __init__(
        self,
        originals: Tensor,
        images: Tensor,
        labels: Tensor,
        targets: Tensor,
        correct: Tensor,
        success: Tensor,
    ) -> None:
        self.originals = originals
        self.images = images
        self.labels = labels
        self.targets = targets
        self.correct = correct
        self.success = success

    @property
    def adversarial(self) -> Tensor:
        """Mask of the rows where the attack turned a correct prediction into a wrong one."""
        return self.correct & self.success

    def save(self, path: Path, attack: str) -> None:
        write_tensors(path, _KIND, vars(self), attack=attack)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        return cls(**read_tensors(Path(path), _KIND))

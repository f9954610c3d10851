"""Several attacks combined into one, to give a detector varied training examples."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from attacks.base import Attack, Classifier, Result, create_objective, validate_attack
from pixward.errors import PixwardError
from pixward.images.tensors import validate_images
from pixward.runtime.hashing import compute_image_seeds
from pixward.runtime.seeding import fork_rng, sample_seed


@dataclass(frozen=True)
class Mixture:
    """Runs one of the attacks on each image, selected by a hash of the image.

    Args:
        attacks: The attacks, all equally likely.
    """

    attacks: Sequence[Attack]

    def __post_init__(self) -> None:
        if not self.attacks:
            raise PixwardError("attacks must contain at least 1 attack, got 0.")
        for index, attack in enumerate(self.attacks):
            validate_attack(f"attacks[{index}]", attack)

    def select_indices(self, images: Tensor, is_targeted: bool) -> Tensor:
        """Return the index in `attacks` of each image's attack."""
        image_seeds = compute_image_seeds(images, not is_targeted)
        return torch.tensor(image_seeds, device=images.device) % len(self.attacks)

    def __call__(
        self, model: Classifier, images: Tensor, labels: Tensor, targets: Tensor | None = None
    ) -> Result:
        validate_images(images)
        labels = create_objective(images, labels, None).classes
        targets = None if targets is None else create_objective(images, labels, targets).classes
        attack_indices = self.select_indices(images, is_targeted=targets is not None)
        seed, results = sample_seed(), []
        for index, attack in enumerate(self.attacks):
            if (mask := attack_indices == index).any():
                with fork_rng(seed + index):  # Independent of which other attacks have run.
                    result = attack(
                        model, images[mask], labels[mask], None if targets is None else targets[mask]
                    )
                results.append(Result(result.images, result.success, result.distance))
        return Result.concatenate(results).select_rows(attack_indices.argsort(stable=True).argsort())

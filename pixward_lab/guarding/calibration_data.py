"""The images that `calibrate` trains a detector on: benign ones, and examples from a mix of attacks."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Self

import torch
from torch import Tensor

from attacks import FGSM, PGD, FastL2, Mixture
from pixward.filters import GaussianNoise
from pixward.images.tensors import from_uint8, to_uint8
from pixward.runtime.hashing import compute_image_seeds
from pixward.serialization.example_sets import ExampleSet
from pixward_lab.guarding.jobs import Job
from pixward_lab.stages.config_files import Config

BENIGN_INDEX = -1  # the attack index of a benign image
_BENIGN_NOISE_STD = 0.02
_NOISY_LOSS_WEIGHT = 0.6  # a higher weight flags fewer noisy images, and fewer one-step examples


@dataclass(frozen=True)
class _AttackGroup:
    """Each of the first `image_fraction` of the images gets one of `attacks`."""

    name: str
    image_fraction: float
    is_targeted: bool
    attacks: Sequence[FGSM | PGD | FastL2]

    def create_callback_config(self, image_count: int) -> Config:
        specs = [
            {"class_path": f"attacks.{type(attack).__name__}"} | asdict(attack) for attack in self.attacks
        ]
        return {
            "class_path": "attacks.callbacks.WriteExamples",
            "name": self.name,
            "targeted": self.is_targeted,
            "limit": math.ceil(self.image_fraction * image_count),
            "attack": {"class_path": "attacks.Mixture", "attacks": specs},
        }

    def list_titles(self) -> list[str]:
        mode = "targeted" if self.is_targeted else "untargeted"
        return [
            f"Minimal L2, κ = {attack.confidence:g}, {mode}"
            if isinstance(attack, FastL2)
            else f"{type(attack).__name__} {round(255 * attack.epsilon)}/255, {mode}"
            for attack in self.attacks
        ]


_MINIMAL_L2 = FastL2(steps=10, retries=0)
# Minimal examples are expensive and few. Unweighted, the one-step examples would dominate the loss.
_LOSS_WEIGHTS: dict[object, float] = {_MINIMAL_L2: 3}
# The attacks that are hardest to detect get the most images. A repeated attack has a larger share.
_ATTACK_GROUPS = [
    _AttackGroup("one_step", 1, False, [FGSM(4 / 255), FGSM(8 / 255), FGSM(8 / 255)]),
    _AttackGroup(
        "untargeted",
        0.7,
        False,
        [PGD(4 / 255, steps=4), PGD(16 / 255, steps=4), _MINIMAL_L2, _MINIMAL_L2],
    ),
    _AttackGroup("targeted", 0.2, True, [PGD(8 / 255, steps=8), FastL2(confidence=4, steps=12, retries=0)]),
]
ATTACK_TITLES = list(dict.fromkeys(title for group in _ATTACK_GROUPS for title in group.list_titles()))


@dataclass(frozen=True)
class TrainingSet:
    images: Tensor  # uint8
    original_indices: Tensor  # of the benign image that each was made from
    attack_indices: Tensor  # into `ATTACK_TITLES`, or `BENIGN_INDEX`
    loss_weights: Tensor

    @property
    def is_adversarial(self) -> Tensor:
        return self.attack_indices != BENIGN_INDEX

    def select_rows(self, mask: Tensor) -> Self:
        return type(self)(*(column[mask] for column in vars(self).values()))


def create_training_set(job: Job, originals: Tensor, trainer_flags: Sequence[str]) -> TrainingSet:
    """Attack the job's images, which are the uint8 `originals`, and keep the successful examples."""
    overlay = {
        "model.network": job.network_spec,
        "data": {"file": str(job.images_file)},
        "trainer.callbacks": [group.create_callback_config(len(originals)) for group in _ATTACK_GROUPS],
    }
    stage = job.run_stage("predict", "examples", overlay, trainer_flags)

    # Without noisy negatives, the detector would flag most noisy benign images.
    indices = torch.arange(len(originals))
    noisy = to_uint8(GaussianNoise(_BENIGN_NOISE_STD, seed=job.seed).eval()(from_uint8(originals[::2])))
    chunks = [
        (images, sources, torch.full_like(sources, BENIGN_INDEX), torch.full([len(sources)], weight))
        for images, sources, weight in [(originals, indices, 1.0), (noisy, indices[::2], _NOISY_LOSS_WEIGHT)]
    ]
    index_by_id = {
        image_id: index for index, image_id in enumerate(compute_image_seeds(from_uint8(originals)))
    }
    for group in _ATTACK_GROUPS:
        examples = ExampleSet.load(stage.get_artifact_path(f"{group.name}.safetensors"))
        attacked, mask = from_uint8(examples.originals), examples.adversarial
        sources = torch.tensor([index_by_id[image_id] for image_id in compute_image_seeds(attacked)])
        title_indices = torch.tensor([ATTACK_TITLES.index(title) for title in group.list_titles()])
        weights = torch.tensor([_LOSS_WEIGHTS.get(attack, 1.0) for attack in group.attacks])
        choices = Mixture(group.attacks).select_indices(attacked, group.is_targeted)[mask]
        chunks.append((examples.images[mask], sources[mask], title_indices[choices], weights[choices]))
    return TrainingSet(*map(torch.cat, zip(*chunks, strict=True)))

"""What resubmission gains against the shipped guards, and what their memory costs benign traffic."""

from collections.abc import Iterator

import torch
from timing import Row
from torch import Tensor
from workloads import BenchmarkOptions, load_images

import attacks
from pixward import Guard
from pixward.detection.memory import FlaggedImageMemory
from pixward.images.tensors import to_uint8
from pixward_lab.guarding.audit import measure_resubmission

_EPSILONS = {"mnist": 38 / 255, "cifar10": 8 / 255}
_BENIGN_COUNTS = {"mnist": 10_000, "cifar10": 4000}
_ATTACKED_COUNT, _SUBMISSION_COUNT = 100, 10


def _format_percentage(mask: Tensor) -> str:
    return f"{100 * mask.float().mean():.2f}"


def measure_memory(options: BenchmarkOptions) -> Iterator[Row]:
    """The benign images are one stream, and the memory holds all that it flags."""
    for name, epsilon in _EPSILONS.items():
        guard, images = Guard.load(name), load_images(name, _BENIGN_COUNTS[name], options).cpu()
        verdict, memory = guard(images, seed=0), FlaggedImageMemory(len(images))
        flagged_with_memory = torch.cat(
            [*map(memory.update, images.split(1), verdict.flagged.split(1), strict=True)]
        )
        labels = verdict.labels[:_ATTACKED_COUNT]
        result = attacks.PGD(epsilon)(guard.classifier, images[:_ATTACKED_COUNT], labels)
        examples = to_uint8(result.images[result.success])
        rates = measure_resubmission(guard, examples, labels[result.success], _SUBMISSION_COUNT, seed=0)
        yield {
            "Guard": name,
            "Examples": len(examples),
            "Pass in 1 try, %": str(rates["resubmitted"][1]),
            "In 10": str(rates["resubmitted"][_SUBMISSION_COUNT]),
            "In 10, with memory": str(rates["resubmitted_with_memory"][_SUBMISSION_COUNT]),
            "Benign flagged, %": _format_percentage(verdict.flagged),
            "With memory": _format_percentage(flagged_with_memory),
        }

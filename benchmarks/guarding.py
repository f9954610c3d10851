"""A calibrated guard beside feature squeezing, on examples that were saved as PNG and read back."""

import argparse
import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import peers
import torch
from attack_speed import run_attack
from foolbox.attacks import DDNAttack, LinfPGD
from PIL import ExifTags, Image
from tabulate import tabulate
from timing import Row
from torch import Tensor, nn
from torchvision.transforms.v2.functional import to_pil_image
from tqdm import tqdm
from workloads import Case, split_into_cases

import attacks
from attacks.base import verify_success
from attacks.objective import Objective
from pixward import Guard
from pixward.detection import SoftmaxShift, Squeezes, ViewDetector
from pixward.images.tensors import quantize, to_uint8
from pixward.metrics import compute_auroc, compute_l2
from pixward.runtime.batching import get_chunk_count
from pixward_lab.guarding.audit import BENIGN_CORRUPTIONS

_SQUEEZE_SETTINGS = [(5, 2), (4, 3)]  # bits and median window


class _StraightThroughRounding(nn.Module):
    """Foolbox's minimal examples survive being saved only if the attack sees the rounding."""

    def forward(self, images: Tensor) -> Tensor:
        return images + (quantize(images) - images).detach()


def _run_foolbox_ddn(case: Case) -> Tensor:
    model = nn.Sequential(_StraightThroughRounding(), case.model).eval()
    return peers.run_foolbox_attack(DDNAttack(steps=60, gamma=0.1), replace(case, model=model))


def _run_foolbox_pgd(levels: int, case: Case) -> Tensor:
    return peers.run_foolbox_attack(LinfPGD(rel_stepsize=0.25, steps=10), case, epsilon=levels / 255)


# The attack, whether it is targeted, and the stride through the photos. Harder rows get more photos.
_ROWS: list[tuple[str, Callable[[Case], Tensor], bool, int]] = [
    ("FGSM 8/255", partial(run_attack, attacks.FGSM(8 / 255)), False, 1),
    ("FastL2", partial(run_attack, attacks.FastL2()), False, 3),
    ("Foolbox PGD 4/255", partial(_run_foolbox_pgd, 4), False, 6),
    ("Foolbox PGD 4/255", partial(_run_foolbox_pgd, 4), True, 10),
    ("Foolbox PGD 8/255", partial(_run_foolbox_pgd, 8), False, 6),
    ("Foolbox PGD 8/255", partial(_run_foolbox_pgd, 8), True, 10),
    ("FastL2", partial(run_attack, attacks.FastL2()), True, 10),
    ("Foolbox DDN", _run_foolbox_ddn, False, 6),
]


def _create_saved_examples(
    guard: Guard, attack: Callable[[Case], Tensor], case: Case
) -> tuple[Tensor, Tensor]:
    """The examples that succeed after a PNG round trip, and their L2 distances."""
    decoded = []
    for pixels in to_uint8(attack(case)):
        to_pil_image(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
        decoded.append(guard.preprocess(Image.open(file)))
    examples = torch.stack(decoded)
    success_mask = verify_success(case.model, examples, Objective(case.classes, case.targets is not None))
    return examples[success_mask], compute_l2(examples, case.images)[success_mask]


def _encode_sideways(pixels: Tensor) -> bytes:
    """A file that its EXIF orientation turns upright, as phones write them."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    to_pil_image(pixels).rotate(90, expand=True).save(file := io.BytesIO(), "PNG", exif=exif)
    return file.getvalue()


@torch.no_grad()
def _compute_squeezing_scores(classifier: nn.Module, images: Tensor) -> Tensor:
    """One row for each setting."""
    detectors = [ViewDetector(classifier, images.shape[1:], Squeezes(*pair)) for pair in _SQUEEZE_SETTINGS]
    return torch.stack([SoftmaxShift()(detector.observe(images))[:, 0] for detector in detectors])


def measure_detection(guard: Guard, photos: Tensor) -> Iterator[Row]:
    """Feature squeezing gets the guard's number of false positives, and its better setting in each row."""
    benign = guard(photos, seed=0)
    false_positive_count = int(benign.flagged.sum())
    yield {"Attack": "None", "Examples": len(photos), "Flagged": false_positive_count}
    for title, corrupt in BENIGN_CORRUPTIONS.items():
        flagged = guard(quantize(corrupt(photos[::2])), seed=0).flagged
        yield {"Attack": f"None. {title}", "Examples": len(flagged), "Flagged": int(flagged.sum())}
    verdicts = [guard.detect_file(_encode_sideways(pixels)) for pixels in to_uint8(photos[::3])]
    flagged_count = sum(verdict.adversarial for verdict in verdicts)
    yield {"Attack": "None. Stored sideways", "Examples": len(verdicts), "Flagged": flagged_count}

    benign_scores = _compute_squeezing_scores(guard.classifier, photos)
    squeezing_thresholds = benign_scores.topk(false_positive_count + 1).values[:, -1:]
    for name, attack, is_targeted, stride in _ROWS:
        images = photos[::stride]
        cases = split_into_cases(guard.classifier, images, get_chunk_count(images), is_targeted)
        results = [_create_saved_examples(guard, attack, case) for case in tqdm(cases, name, disable=None)]
        examples, distances = map(torch.cat, zip(*results, strict=True))
        verdict = guard(examples, seed=0)
        squeezing_flags = _compute_squeezing_scores(guard.classifier, examples) > squeezing_thresholds
        yield {
            "Attack": f"{name}, {'targeted' if is_targeted else 'untargeted'}",
            "Examples": len(examples),
            "Flagged": int(verdict.flagged.sum()),
            "By feature squeezing": int(squeezing_flags.sum(1).max()),
            "AUROC": f"{compute_auroc(benign.scores, verdict.scores):.3f}",
            "Median L2": f"{distances.median():.2f}",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("guard")
    parser.add_argument("photos", type=Path, help="a directory that the guard was not calibrated on")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    guard = Guard.load(arguments.guard)
    photos = torch.stack([guard.preprocess(Image.open(path)) for path in sorted(arguments.photos.iterdir())])
    print(tabulate(measure_detection(guard, photos), "keys", "github", disable_numparse=True))


if __name__ == "__main__":
    main()

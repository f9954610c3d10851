"""`pixward demo`: train and test all five kinds of model on the embedded digits."""

import sys
from pathlib import Path

lazy from tabulate import tabulate

from pixward_lab.commands.options import Budget
from pixward_lab.stages.request import Request
lazy from pixward.images.grids import save_image_grid
lazy from pixward.images.tensors import from_uint8
lazy from pixward_lab.stages.runner import Stage, StageRunner
lazy from pixward_lab.tracking.store import RunStore

_STAGES = [
    ("fit", "classifier"),
    ("predict", "classifier"),
    ("fit", "detector"),
    ("test", "detector"),
    ("fit", "ddh"),
    ("fit", "udh"),
    ("fit", "suds"),
    ("test", "suds"),
]
_HIDERS = ["lsb", "ddh", "udh"]
_DETECTION_ROWS = {
    "classifier accuracy": "{test/accuracy:.1%}",
    "targeted attack success at 8 bits": "{oblivious/success:.1%}",
    "detector AUROC": "{oblivious/auroc:.3f}",
    "attacks flagged": "{oblivious/detected:.1%}",
    "benign digits flagged": "{test/false_alarms:.1%}",
}
_SANITIZATION_ROWS = {
    "secret read before sanitizing": "secret_read_before",
    "secret read after": "secret_read_after",
    "cover read after": "cover_read_after",
}


def demo(*, budget: Budget = "cpu") -> None:
    """Train, attack, detect and sanitize on the embedded digits, in a few minutes."""
    runner, stages = StageRunner(RunStore.from_environment()), {}
    for number, (subcommand, kind) in enumerate(_STAGES, start=1):
        print(f"\n[{number}/{len(_STAGES)}] pixward {subcommand} --config {kind}/digits", file=sys.stderr)
        stages[subcommand, kind] = runner.run(Request(subcommand, [f"{kind}/digits"], budget))
    detection, sanitization = stages["test", "detector"], stages["test", "suds"]
    _print_tables(detection.metrics, sanitization.metrics)
    _save_samples(image_path := runner.store.directory / "demo.png", detection, sanitization)
    print(f"Sample images: {image_path}")
    print(f"See the runs with: {sys.argv[0] if sys.argv[0].endswith('pixward') else 'pixward'} ui")


def _print_tables(detection: dict[str, float], sanitization: dict[str, float]) -> None:
    rows = [[label, template.format_map(detection)] for label, template in _DETECTION_ROWS.items()]
    print(f"\n{tabulate(rows, ['Detection, on test digits', ''], disable_numparse=True)}")
    rows = [
        [label, *(f"{sanitization[f'{hider}/{metric}']:.1%}" for hider in _HIDERS)]
        for label, metric in _SANITIZATION_ROWS.items()
    ]
    print(f"\n{tabulate(rows, ['Sanitization (chance is 10%)', *map(str.upper, _HIDERS)])}\n")


def _save_samples(path: Path, detection: Stage, sanitization: Stage) -> None:
    attack, hiding = detection.read_results("oblivious"), sanitization.read_results("ddh")
    indices = (attack["correct"] & attack["success"]).nonzero()[: len(hiding["cover"]), 0]
    adversarial_label = "adversarial (red: flagged)"
    rows = {"clean": attack["originals"][indices], adversarial_label: attack["images"][indices]}
    rows |= {
        key: hiding[key]
        for key in ["cover", "secret", "container", "revealed", "sanitized", "revealed after"]
    }
    images = {label: from_uint8(pixels) for label, pixels in rows.items()}
    save_image_grid(path, images, {adversarial_label: attack["flagged"][indices]})

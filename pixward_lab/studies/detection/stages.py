"""The stages and attack configs that the detection studies share."""

from collections.abc import Mapping, Sequence
from typing import Any

from pixward_lab.stages import inputs
from pixward_lab.stages.config_files import Config
from pixward_lab.stages.runner import Stage
from pixward_lab.studies.detection.results import DetectionResult
from pixward_lab.studies.study import Study

PAPER_CONFIDENCES = (0, 20, 40)
FIXED_ANGLES: Config = {"model.network.views.jitter": 0}


def get_paper_detectors(study: Study) -> dict[str, Sequence[int]]:
    """Map each detector's name to the confidences of its training examples."""
    detectors: dict[str, Sequence[int]] = {"D0": [0], "D20": [20], "D40": [40], "DA": PAPER_CONFIDENCES}
    # The logits of the quick budget's classifiers are too small for an attack to reach κ = 20.
    return {name: detectors[name] for name in ("D0", "DA")} if study.budget == "quick" else detectors


def get_confidence_sweep(study: Study) -> Sequence[int]:
    return study.truncate_if_quick(study.select_by_dataset(range(0, 51, 10), range(0, 101, 20)))


def get_oblivious_image_count(study: Study) -> int:
    return study.select_by_budget(16, study.select_by_dataset(640, 256), 10_000)


def get_adaptive_image_count(study: Study) -> int:
    return study.select_by_budget(4, study.select_by_dataset(52, 26), study.select_by_dataset(400, 100))


def create_l2_attack(study: Study, kappa: float, **fast_l2_settings: Any) -> Config:
    fast_l2 = {"class_path": "attacks.FastL2", "confidence": kappa} | fast_l2_settings
    carlini_wagner = {"class_path": "attacks.CarliniWagner", "confidence": kappa}
    return study.select_by_budget(fast_l2 | {"steps": 5, "retries": 0}, fast_l2, carlini_wagner)


def create_gradient_sign_attack(name: str, epsilon: float) -> Config:
    """`name` is the paper's: FGS or IFGS."""
    attacks: dict[str, Config] = {
        "FGS": {"class_path": "attacks.FGSM"},
        "IFGS": {"class_path": "attacks.PGD", "random_start": False},
    }
    return attacks[name] | {"epsilon": epsilon}


def create_adaptive_attack(study: Study, kappa: float, draws: int) -> Config:
    return {"class_path": "attacks.Adaptive", "confidence": kappa, "draws": draws} | study.select_by_budget(
        quick={"steps": 4, "verification_sample_count": 2, "max_refinements": 1, "retries": 0},
        cpu={},
        paper={"steps": 300, "verification_sample_count": 32, "restarts": 3, "draws": 4 * draws},
    )


def create_attack_callback(name: str, attack: Config, limit: int, targeted: bool = True) -> Config:
    arguments = {"name": name, "attack": attack, "limit": limit, "targeted": targeted}
    return {"class_path": "attacks.callbacks.EvaluateAttack"} | arguments


def create_oblivious_callback(study: Study, kappa: int, limit: int | None = None) -> Config:
    limit = limit or get_oblivious_image_count(study)
    return create_attack_callback(f"kappa_{kappa}", create_l2_attack(study, kappa), limit)


def create_example_references(
    study: Study, confidences: Sequence[int], predict: Stage | None = None
) -> list[Config]:
    """Refer to the example sets of `predict`, by default that of the shipped classifier config."""
    source = predict.run_id if predict else f"classifier/{study.dataset}"
    return [
        {"class_path": inputs.EXAMPLES_FACTORY, "run": source, "name": f"kappa_{kappa}"}
        for kappa in confidences
    ]


def fit_paper_detector(study: Study, confidences: Sequence[int], overlay: Config | None = None) -> Stage:
    """Fit a detector whose threshold is the paper's: a probability of one half."""
    examples = create_example_references(study, confidences)
    return study.fit(
        "detector", {"model.false_positive_rate": None, "data.examples": examples} | (overlay or {})
    )


def attack_detector[Key](
    study: Study, fit: Stage, callbacks: Mapping[Key, Config], split: str = "test"
) -> dict[Key, DetectionResult]:
    """Run one test stage with these callbacks, on enough benign images to estimate false positives."""
    benign_count = study.select_by_budget(32, study.select_by_dataset(2048, 1024), None)
    overlay = {"data.base": {"test_limit": benign_count, "test_split": split}}
    test = study.test("detector", fit, list(callbacks.values()), overlay)
    return {key: DetectionResult.read(fit, test, callback["name"]) for key, callback in callbacks.items()}

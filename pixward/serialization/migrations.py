"""Class paths and setting names of earlier format versions, and their current equivalents."""

import re
from typing import Any

from pixward.serialization.registry import get_canonical_path, get_package_path, iterate_specs

_RENAMED_CLASSES = {
    "datamodules.Stored": "datamodules.StoredImages",
    "pixward.hiding.Nothing": "pixward.hiding.NullHider",
    "pixward.networks.Normalised": "pixward.networks.Normalized",
    "pixward_lab.guarding.jobs.lent": "pixward_lab.runs.provided_network",
}

# By current class path: {version-1 name: current name}.
_RENAMED_SETTINGS: dict[str, dict[str, str]] = {
    "attacks.Adaptive": {
        "checks": "verification_sample_count",
        "caution": "margin_std_count",
        "pushes": "max_refinements",
    },
    "attacks.CarliniWagner": {"searches": "binary_search_steps", "first_constant": "initial_const"},
    "attacks.FastL2": {"shrink": "shrink_rate"},
    "attacks.callbacks.EvaluateHiding": {"reader": "classifier", "reader_size": "classifier_input_size"},
    # Data
    "datamodules.Adversarial": {"draws": "observations_per_image", "held_out": "max_held_out_count"},
    "datamodules.Photos": {"side": "crop_size", "crops": "crops_per_photo", "graphics": "graphics_fraction"},
    "datamodules.StoredImages": {"for_testing": "is_test_set"},
    # Training objectives
    "lightning_modules.DetectorModule": {"false_alarm_rate": "false_positive_rate"},
    "lightning_modules.HiderModule": {"hazards": "distortions"},
    "lightning_modules.PyramidModule": {"prices": "leakage_weights"},
    # Networks
    "pixward.detection.ShiftsAndRotations": {"reach": "max_shift"},
}


def migrate_state_dict[T](state_dict: dict[str, T]) -> dict[str, T]:
    """Rename the keys of a LightningModule's state dict."""
    return {re.sub(r"^hazards\.", "distortions.", key): value for key, value in state_dict.items()}


def migrate_class_path(class_path: str) -> str:
    return get_canonical_path(_RENAMED_CLASSES.get(get_package_path(class_path), class_path))


def migrate_specs[T](config: T) -> T:
    """Give every spec in `config` its canonical class path and current setting names, in place."""
    for spec in iterate_specs(config):
        spec["class_path"] = migrate_class_path(spec["class_path"])
        arguments: dict[str, Any] = spec.get("init_args") or {}
        for old_name, new_name in _RENAMED_SETTINGS.get(spec["class_path"], {}).items():
            if old_name in arguments:
                arguments[new_name] = arguments.pop(old_name)
    return config

"""The stages and configs that the sanitization studies share."""

from collections.abc import Mapping
from typing import Any

from pixward_lab.stages import inputs
from pixward_lab.stages.config_files import Config
from pixward_lab.studies.sanitization.results import SanitizationResult
from pixward_lab.studies.study import Study

NO_HIDER: Config = {"class_path": "pixward.hiding.NullHider"}


def fit_network(
    study: Study, config_group: str, overlay: Config | None = None, seed_offset: int = 0
) -> Config:
    """Run a fit, and return the config node that refers to its network."""
    return inputs.create_network_reference(study.fit(config_group, overlay, seed_offset).run_id)


def fit_paper_hiders(study: Study) -> dict[str, Config]:
    trained = {config_group: fit_network(study, config_group) for config_group in ("ddh", "udh")}
    return {"lsb": {"class_path": "pixward.hiding.LSB"}} | trained


def create_filter(class_name: str, **arguments: float) -> Config:
    return {"class_path": f"pixward.filters.{class_name}", "init_args": arguments}


def evaluate_sanitizer(
    study: Study, sanitizer: Config, hiders: Mapping[str, Config], **callback_arguments: Any
) -> SanitizationResult:
    """Run one test stage on clean images and on the containers of each hider."""
    callbacks = [
        {"class_path": "attacks.callbacks.EvaluateHiding", "name": name, "hider": hider} | callback_arguments
        for name, hider in {"clean": NO_HIDER, **hiders}.items()
    ]
    return SanitizationResult.read(study.test("suds", None, callbacks, {"model.network": sanitizer}), hiders)

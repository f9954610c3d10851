"""What a user or a study asks a stage to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Request:
    subcommand: str  # fit, validate, test or predict
    configs: Sequence[str]  # names or paths; later ones override earlier ones
    budget: str = "cpu"
    seed: int | None = None
    run: str | None = None  # the fit to evaluate
    plugins: Sequence[str] = ()
    overlay: Mapping[str, Any] = field(default_factory=dict)  # overrides the configs
    flags: Sequence[str] = ()  # command-line overrides, which override the overlay
    fresh: bool = False  # do not resume an interrupted run with the same settings
    run_name: str | None = None

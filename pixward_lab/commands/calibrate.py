"""`pixward calibrate`."""

from pathlib import Path
from typing import Annotated

from pixward_lab.commands.options import (
    MODEL_OPTION,
    Budget,
    Experiment,
    Option,
    OutputDirectory,
    RunName,
    Seed,
    TrainerFlags,
    Weights,
)
from pixward_lab.tracking import DEFAULT_EXPERIMENT
lazy from pixward_lab.guarding.calibration import CalibrationRequest, run_calibration
lazy from pixward_lab.tracking.store import RunStore


def calibrate(
    *,
    model: Annotated[str, MODEL_OPTION],
    weights: Weights = None,
    data: Annotated[Path, Option(metavar="DIR", help="benign images; labels are not needed")],
    output_directory: OutputDirectory,
    false_positive_rate: Annotated[
        float, Option("--fpr", metavar="RATE", help="the false-positive rate")
    ] = 0.05,
    budget: Budget = "cpu",
    seed: Seed = 0,
    trainer_flags: TrainerFlags = (),
    experiment: Experiment = DEFAULT_EXPERIMENT,
    run_name: RunName = None,
) -> int:
    """Train a guard for your own classifier, from a directory of benign images."""
    request = CalibrationRequest(
        model, weights, data, output_directory, false_positive_rate, budget, seed, trainer_flags, run_name
    )
    result = run_calibration(RunStore.from_environment(experiment), request)
    print(result.format_summary())
    return 2 if result.sample.refused else 0

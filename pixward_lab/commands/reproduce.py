"""`pixward reproduce`."""

import sys
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Literal

from pixward_lab.commands.options import Budget, Experiment, Option, OutputDirectory, RunName, TrainerFlags
from pixward_lab.tracking import DEFAULT_EXPERIMENT
lazy from pixward.serialization.atomic import require_writable_directory
lazy from pixward_lab.stages.launcher import require_single_process
lazy from pixward_lab.studies.execution import run_study, select_studies
lazy from pixward_lab.studies.study import StudySettings
lazy from pixward_lab.tracking.store import RunStore


def reproduce(
    studies: Annotated[Sequence[str], Option(metavar="STUDY", help="default: all")] = (),
    *,
    budget: Budget = "cpu",
    seeds: Annotated[Sequence[int], Option(help="repeat each study with each seed")] = (0,),
    datasets: Annotated[
        Sequence[Literal["mnist", "cifar10"]], Option("--data", help="default: all that a study covers")
    ] = (),
    output_directory: OutputDirectory = Path("reports"),
    trainer_flags: TrainerFlags = (),
    experiment: Experiment = DEFAULT_EXPERIMENT,
    run_name: RunName = None,
) -> None:
    """Run the papers' studies, and those that extend them."""
    selected = select_studies(studies, datasets)
    require_single_process("reproduce")
    require_writable_directory(output_directory)
    store = RunStore.from_environment(experiment)
    for seed, (name, dataset) in product(seeds, selected):
        directory = output_directory / budget / f"seed-{seed}" / f"{name}-{dataset}"
        settings = StudySettings(dataset, budget, seed, trainer_flags)
        print(run_study(name, settings, store, directory, run_name), flush=True)
        print(f"The report and its figures are in {directory}", file=sys.stderr)

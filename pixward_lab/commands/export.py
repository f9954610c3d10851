"""`pixward export`."""

from dataclasses import replace
from typing import Annotated

from pixward.serialization.atomic import require_empty_directory
from pixward_lab.commands.options import Budget, Experiment, Option, OutputDirectory
from pixward_lab.tracking import DEFAULT_EXPERIMENT
lazy from pixward_lab.stages.inputs import open_network, resolve_source
lazy from pixward_lab.tracking.store import RunStore


def export(
    run: Annotated[str, Option(metavar="RUN", help="a run id, or a config name for its latest fit")],
    *,
    output_directory: OutputDirectory,
    budget: Budget = "cpu",
    seed: Annotated[int, Option(help="the seed of the fit that a config name refers to")] = 0,
    experiment: Experiment = DEFAULT_EXPERIMENT,
) -> None:
    """Write a trained network to a directory, for --model, Guard.load or Sanitizer.load."""
    store = RunStore.from_environment(experiment)
    stored = open_network(store, resolve_source(store, run, "fit", budget, seed))
    require_empty_directory(output_directory)
    replace(stored, directory=output_directory).write(stored.read_weights())
    print(output_directory)

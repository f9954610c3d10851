"""`pixward fit`, `validate`, `test` and `predict`. Each also takes LightningCLI's overrides."""

from collections.abc import Callable, Sequence
from typing import Annotated

lazy from tabulate import tabulate

from pixward_lab.commands.options import Budget, Experiment, Option, RunName
from pixward_lab.stages.request import Request
from pixward_lab.tracking import DEFAULT_EXPERIMENT
lazy from pixward_lab.stages.runner import StageRunner
lazy from pixward_lab.tracking.store import RunStore

Configs = Annotated[
    list[str],
    Option(
        "-c", "--config", action="append", metavar="NAME_OR_PATH", help="later configs override earlier ones"
    ),
]
StageSeed = Annotated[int | None, Option("--seed", "--seed_everything", help="default: the config's, or 0")]
Plugins = Annotated[
    Sequence[str],
    Option("--plugin", action="append", default=[], metavar="FILE.py", help="import your own classes"),
]


def fit(
    *overrides: str,
    configs: Configs,
    budget: Budget = "cpu",
    seed: StageSeed = None,
    plugins: Plugins = (),
    fresh: Annotated[bool, Option(help="do not resume an interrupted run")] = False,
    experiment: Experiment = DEFAULT_EXPERIMENT,
    run_name: RunName = None,
) -> None:
    """Train the config's network, and store it in a new run."""
    request = Request(
        "fit", configs, budget, seed, plugins=plugins, flags=overrides, fresh=fresh, run_name=run_name
    )
    _run_and_print(request, experiment)


def _create_evaluation_command(name: str, description: str) -> Callable[..., None]:
    def run_evaluation(
        *overrides: str,
        configs: Configs,
        budget: Budget = "cpu",
        seed: StageSeed = None,
        plugins: Plugins = (),
        run: Annotated[
            str | None, Option(help="a run id, directory or config name (default: the latest fit)")
        ] = None,
        experiment: Experiment = DEFAULT_EXPERIMENT,
        run_name: RunName = None,
    ) -> None:
        _run_and_print(
            Request(name, configs, budget, seed, run, plugins, flags=overrides, run_name=run_name), experiment
        )

    run_evaluation.__name__, run_evaluation.__doc__ = name, description
    return run_evaluation


validate = _create_evaluation_command("validate", "Evaluate a trained network on the validation images.")
test = _create_evaluation_command("test", "Evaluate a trained network on the test images, with attacks.")
predict = _create_evaluation_command(
    "predict", "Run a trained network; for a classifier, write example sets."
)


def _run_and_print(request: Request, experiment: str) -> None:
    metrics = StageRunner(RunStore.from_environment(experiment)).run(request).metrics
    if rows := sorted(item for item in metrics.items() if item[0] != "epoch"):
        print(tabulate(rows, tablefmt="plain", floatfmt=".4g"))

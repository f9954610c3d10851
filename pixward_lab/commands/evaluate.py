"""`pixward evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Literal

from pixward_lab.commands.options import (
    GUARD_OPTION,
    MODEL_OPTION,
    Experiment,
    JsonFlag,
    Option,
    OutputDirectory,
    RunName,
    Seed,
    Weights,
    parse_fraction,
)
from pixward_lab.tracking import DEFAULT_EXPERIMENT
lazy from pixward_lab.guarding.evaluation.report import format_summary
lazy from pixward_lab.guarding.evaluation.run import EvaluationRequest, run_evaluation
lazy from pixward_lab.tracking.store import RunStore


def evaluate(
    *,
    model: Annotated[str | None, MODEL_OPTION] = None,
    weights: Weights = None,
    guard: Annotated[str | None, GUARD_OPTION] = None,
    data: Annotated[str, Option(metavar="DIR", help="a directory of class subdirectories, mnist or cifar10")],
    epsilon: Annotated[
        float, Option(type=parse_fraction, help="the budget for pixels in [0, 1], such as 8/255")
    ],
    norm: Annotated[Literal["linf", "l2"], Option(help="the norm of the budget")] = "linf",
    limit: Annotated[
        int | None, Option(metavar="N", help="evaluate a fixed random sample of N images")
    ] = None,
    no_quantize: Annotated[
        bool, Option(help="allow examples that are not 8-bit images, as papers do")
    ] = False,
    output_directory: OutputDirectory = Path("reports/evaluate"),
    as_json: JsonFlag = False,
    seed: Seed = 0,
    experiment: Experiment = DEFAULT_EXPERIMENT,
    run_name: RunName = None,
) -> int:
    """Measure a model's robust accuracy, or a guard's protected accuracy."""
    request = EvaluationRequest(
        model=model,
        weights=weights,
        guard=guard,
        data=data,
        epsilon=epsilon,
        norm=norm,
        quantize=not no_quantize,
        limit=limit,
        seed=seed,
        output_directory=output_directory,
        run_name=run_name,
    )
    findings = run_evaluation(RunStore.from_environment(experiment), request)
    if as_json:
        print(json.dumps(findings.to_json()))
    else:
        print(f"{format_summary(findings)}\n\nThe report is {output_directory / 'evaluation.html'}")
    return 2 if findings.refused else 0

"""`pixward audit`."""

from pathlib import Path
from typing import Annotated

from pixward_lab.commands.options import (
    GUARD_OPTION,
    MODEL_OPTION,
    Budget,
    Experiment,
    Option,
    OutputDirectory,
    RunName,
    Seed,
    Weights,
    parse_fraction,
)
from pixward_lab.tracking import DEFAULT_EXPERIMENT
lazy from pixward_lab.guarding.audit import AuditRequest, run_audit
lazy from pixward_lab.guarding.audit_report import format_summary
lazy from pixward_lab.guarding.classifiers import load_guard
lazy from pixward_lab.tracking.store import RunStore


def audit(
    *,
    guard: Annotated[str, GUARD_OPTION],
    model: Annotated[str | None, MODEL_OPTION] = None,
    weights: Weights = None,
    data: Annotated[Path, Option(metavar="DIR", help="images that the guard was not calibrated on")],
    epsilon: Annotated[
        float, Option(type=parse_fraction, help="the L∞ budget for protected accuracy (default: 8/255)")
    ] = 8 / 255,
    output_directory: OutputDirectory = Path("reports/audit"),
    budget: Budget = "cpu",
    seed: Seed = 0,
    experiment: Experiment = DEFAULT_EXPERIMENT,
    run_name: RunName = None,
) -> int:
    """Attack a guard, and write a report of what it does and does not detect."""
    request = AuditRequest(guard, data, output_directory, epsilon, budget, seed, run_name)
    findings = run_audit(RunStore.from_environment(experiment), load_guard(guard, model, weights), request)
    print(f"{format_summary(findings)}\n\nThe report is {output_directory / 'audit.html'}")
    return 2 if findings["refused"] else 0

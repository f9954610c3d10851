"""An evaluation as a text summary, as JSON, and as a self-contained HTML file."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from tabulate import tabulate
from torch import Tensor

from pixward.images.tensors import from_uint8
from pixward.serialization.tensors import Tensors
from pixward_lab.guarding.evaluation.findings import Findings
from pixward_lab.guarding.reports import encode_example, encode_figure, render_template, write_files

_EXAMPLE_COUNT = 6


def format_summary(findings: Findings) -> str:
    tables = [
        tabulate(rows, header, disable_numparse=True, colalign=["left"] + ["right"] * (len(header) - 1))
        for header, rows in findings.list_tables()
    ]
    return "\n\n".join([*tables, *(f"Warning: {warning}" for warning in findings.list_warnings())])


def describe_examples(
    results: Tensors, images: Tensor, labels: Tensor, names: Sequence[str], class_names: Mapping[int, str]
) -> list[dict[str, Any]]:
    """The first successful examples of correctly classified images. For a guard, only unflagged ones."""
    success_mask = (results["component"] != 0) & (results.get("informed_component", results["component"]) > 0)
    examples = []
    for index in success_mask.nonzero()[:_EXAMPLE_COUNT, 0].tolist():
        label, prediction = torch.stack([labels[index], results["predictions"][index]]).tolist()
        examples.append(
            {
                "name": names[index],
                "label": class_names.get(label, f"class {label}"),
                "prediction": class_names.get(prediction, f"class {prediction}"),
                "image_urls": encode_example(
                    from_uint8(images[index]), from_uint8(results["examples"][index])
                ),
            }
        )
    return examples


def write_report(
    directories: Sequence[Path], findings: Findings, examples: Sequence[Mapping[str, Any]]
) -> None:
    page = render_template(
        "evaluation.html", findings=findings, curve=_plot_curve(findings), examples=examples
    )
    write_files(
        directories, {"evaluation.html": page, "evaluation.json": json.dumps(findings.to_json(), indent=2)}
    )


def _plot_curve(findings: Findings) -> str:
    scale, label = (255, "L∞ budget, in intensity levels") if findings.norm == "linf" else (1, "L2 budget")
    figure = Figure(figsize=(8, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel=label, ylabel="accuracy, %", ylim=(-3, 103))
    epsilons, accuracies = zip(*findings.compute_curve(), strict=True)
    axes.plot([scale * epsilon for epsilon in epsilons], [100 * accuracy for accuracy in accuracies], "o-")
    axes.grid(alpha=0.3)
    return encode_figure(figure)

"""An audit's findings as a self-contained HTML file, as JSON, and as a text summary."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from tabulate import tabulate
from torch import Tensor

from pixward.images.tensors import from_uint8
from pixward.serialization.tensors import Tensors
from pixward_lab.estimates import Rate, compute_roc
from pixward_lab.guarding.reports import encode_example, encode_figure, render_template, write_files

type Findings = dict[str, Any]  # the content of audit.json

ADAPTIVE_TITLE = "Adaptive minimal L2, targeted"


def write_report(
    directories: Sequence[Path],
    findings: Findings,
    benign_scores: Tensor,
    results: Mapping[str, Tensors],
    names: Sequence[str],
) -> None:
    """`results` holds each attack's successful examples, and `names` the files of all images."""
    successful = {title: columns for title, columns in results.items() if len(columns["scores"])}
    examples = [
        _describe_example(title, columns, index % len(columns["scores"]), names)
        for index, (title, columns) in enumerate(successful.items())
    ]
    page = render_template(
        "audit.html",
        **findings,
        headline=_list_headline_sentences(findings),
        roc=_plot_roc(benign_scores, successful),
        examples=examples,
    )
    files = {"audit.html": page, "audit.json": json.dumps(findings, indent=2, default=Rate.to_json)}
    write_files(directories, files)


def format_summary(findings: Findings) -> str:
    attack_rows = [[title, row["success"], row["detected"]] for title, row in findings["attacks"].items()]
    tables = [
        tabulate(findings["false_alarms"].items(), ["Benign images", "Flagged, %"], disable_numparse=True),
        tabulate(attack_rows, ["Attack", "Success, %", "Detected, %"], disable_numparse=True),
    ]
    return "\n\n".join([*tables, "\n".join(_list_headline_sentences(findings))])


def _list_headline_sentences(findings: Findings) -> list[str]:
    protected = findings["protected_accuracy"]
    sentences = [
        f"Protected accuracy at L∞ {255 * findings['epsilon']:.3g}/255, against an informed attacker: "
        f"{protected} % of {protected.total} images."
    ]
    if title := findings["worst_attack"]:
        detected = findings["attacks"][title]["detected"]
        sentences.append(f"Lowest detection of an oblivious attack: {detected} % for {title}.")
    if findings["budget"] == "quick":
        sentences.append("The quick budget is a smoke test, and these figures mean nothing.")
    return sentences


def _plot_roc(benign_scores: Tensor, results: Mapping[str, Tensors]) -> str:
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.add_subplot(
        xlabel="false-positive rate", ylabel="detection rate", xlim=(-0.01, 1), ylim=(0, 1.02)
    )
    for title, columns in results.items():
        axes.plot(*compute_roc(benign_scores, columns["scores"]), label=title)
    axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    return encode_figure(figure)


def _describe_example(title: str, results: Tensors, index: int, names: Sequence[str]) -> dict[str, Any]:
    original, example = (from_uint8(results[column][index]) for column in ("originals", "images"))
    return {
        "attack": title,
        "name": names[int(results["indices"][index])],
        "flagged": bool(results["flagged"][index]),
        "distance": results["distance"][index].item(),
        "image_urls": encode_example(original, example),
    }

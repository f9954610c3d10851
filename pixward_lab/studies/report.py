"""A study's report: Markdown tables, figures, and estimates with 95% intervals."""

import math
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from tabulate import tabulate
from torch import Tensor

from pixward_lab.estimates import MISSING, Rate
from pixward_lab.studies.study import StudySettings

REPORT_FILE = "report.md"

_NORMAL_QUANTILE_95 = 1.96


class Report:
    def __init__(self, study_name: str, settings: StudySettings, directory: Path) -> None:
        self.settings, self._directory = settings, directory
        self._blocks = [
            f"# {study_name} on {settings.dataset} (budget {settings.budget}, seed {settings.seed})"
        ]
        if settings.budget == "quick":
            self.add_text("**The quick budget is a smoke test. Its figures mean nothing.**")

    def add_text(self, text: str) -> None:
        self._blocks.append(text)

    def add_table(
        self, title: str, headers: Sequence[str], rows: Iterable[Sequence[object]], note: str = ""
    ) -> None:
        self._blocks += [f"## {title}", note, tabulate(rows, headers, "github", disable_numparse=True)]

    @contextmanager
    def add_figure(
        self, name: str, panel_titles: Sequence[str], x_label: str, y_label: str, column_count: int = 4
    ) -> Iterator[list[Axes]]:
        """Yield one panel for each title. The figure's legend is that of the first panel."""
        column_count = min(column_count, len(panel_titles))
        row_count = math.ceil(len(panel_titles) / column_count)
        figure = Figure(figsize=(4 * column_count + 2, 3.3 * row_count), layout="constrained")
        panels = [
            figure.add_subplot(row_count, column_count, index, title=title)
            for index, title in enumerate(panel_titles, 1)
        ]
        yield panels
        for panel in panels:
            panel.grid(alpha=0.3)
        figure.supxlabel(x_label, fontsize="medium")
        figure.supylabel(y_label, fontsize="medium")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
        figure.savefig(self._directory / f"{name}.png", dpi=90)
        self.add_text(f"![{name}]({name}.png)")

    def add_image(self, name: str, source: Path) -> None:
        shutil.copyfile(source, self._directory / f"{name}.png")
        self.add_text(f"![{name}]({name}.png)")

    def save(self, stage_titles: Mapping[str, str]) -> str:
        """Write the report with a list of its runs, and return its text without that list."""
        text = "\n\n".join(filter(None, self._blocks)) + "\n"
        run_list = "".join(f"- {title}: `{run_id}`\n" for run_id, title in stage_titles.items())
        (self._directory / REPORT_FILE).write_text(f"{text}\n## Runs\n\n{run_list}")
        return text


def compute_rate(mask: Tensor) -> float:
    return mask.float().mean().item()


def format_rate(mask: Tensor) -> str:
    """The percentage of true values, with its Wilson interval."""
    return str(Rate.from_mask(mask))


def format_mean(values: Tensor, decimals: int = 2) -> str:
    """The mean, with the half-width of its normal interval."""
    if len(values) < 2:
        return MISSING
    half_width = _NORMAL_QUANTILE_95 * values.std() / math.sqrt(len(values))
    return f"{values.mean():.{decimals}f} ± {half_width:.{decimals}f}"


def format_increase(values: Tensor, baseline: Tensor) -> str:
    """How much larger the mean of `values` is than that of `baseline`."""
    increase = values.mean() / baseline.mean() - 1
    return MISSING if increase.isnan() else f"{increase:+.0%}"

"""Select studies, and run each in an MLflow run whose children are its stages."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from pixward.errors import PixwardError, format_suggestion
from pixward.serialization.atomic import write_atomically
from pixward_lab.stages.runner import StageRunner
from pixward_lab.studies import STUDIES
from pixward_lab.studies.report import REPORT_FILE, Report
from pixward_lab.studies.study import Study, StudySettings
from pixward_lab.tracking.lifecycle import start_run
from pixward_lab.tracking.store import RunStore


def select_studies(names: Sequence[str], datasets: Sequence[str]) -> list[tuple[str, str]]:
    """Return (study, data set) pairs. An empty argument selects all."""
    for name in names:
        if name not in STUDIES:
            suggestion = format_suggestion(name, STUDIES)
            raise PixwardError(f"There is no study {name}.{suggestion}\nThe studies: {', '.join(STUDIES)}.")
    pairs = [(name, dataset) for name in names or STUDIES for dataset in STUDIES[name].datasets]
    if selected := [(name, dataset) for name, dataset in pairs if not datasets or dataset in datasets]:
        return selected
    raise PixwardError(f"None of {', '.join(names)} runs on --data {' '.join(datasets)}. Omit --data.")


def run_study(
    name: str, settings: StudySettings, store: RunStore, output_directory: Path, run_name: str | None = None
) -> str:
    """Write the report to the run and to `output_directory`, and return its text."""
    dataset, budget, seed = settings.dataset, settings.budget, settings.seed
    tags = {"verb": "reproduce", "study": name, "data": dataset, "budget": budget, "seed": str(seed)}
    with start_run(store, run_name or f"{name} on {dataset}", tags) as logger:
        study = Study(**vars(settings), runner=StageRunner(store, logger.run_id))
        results = STUDIES[name].module.run_stages(study)
        report = Report(name, settings, logger.directory)
        STUDIES[name].module.write_report(report, results)
        text = report.save(study.stage_titles)
        for file in [*logger.directory.glob("*.png"), logger.directory / REPORT_FILE]:
            with write_atomically(output_directory / file.name) as temporary_path:
                shutil.copyfile(file, temporary_path)
    return text

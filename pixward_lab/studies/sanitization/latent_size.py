"""RQ3 (Figure 4): does the size of the latent matter?"""

from dataclasses import dataclass

from pixward_lab.estimates import MISSING
from pixward_lab.stages import inputs
from pixward_lab.stages.runner import Stage
from pixward_lab.studies.report import Report, format_mean
from pixward_lab.studies.sanitization import stages
from pixward_lab.studies.sanitization.results import PROTOCOL_NOTE, SanitizationResult
from pixward_lab.studies.study import Study

_LATENT_SIZES = (2, 4, 8, 16, 32, 64, 128)


@dataclass(frozen=True)
class Results:
    by_size: dict[int, SanitizationResult]
    validation_losses: dict[int, list[float]]  # by size, one for each epoch


def fit_dense_vae(study: Study, latent_size: int) -> Stage:
    """Every size gets the full schedule of the shipped config, which anneals the learning rate to zero."""
    return study.fit("suds", {"model.network.latent": latent_size})


def run_stages(study: Study) -> Results:
    hiders = stages.fit_paper_hiders(study)
    fits = {
        size: fit_dense_vae(study, size)
        for size in study.select_by_budget((8, 128), _LATENT_SIZES, _LATENT_SIZES)
    }
    by_size = {
        size: stages.evaluate_sanitizer(study, inputs.create_network_reference(fit.run_id), hiders)
        for size, fit in fits.items()
    }
    return Results(by_size, {size: _read_validation_losses(fit) for size, fit in fits.items()})


def _read_validation_losses(fit: Stage) -> list[float]:
    history = fit.store.client.get_metric_history(fit.run_id, "val/loss")
    by_step = {metric.step: metric.value for metric in sorted(history, key=lambda metric: metric.timestamp)}
    return [by_step[step] for step in sorted(by_step)]  # a resumed fit can log a step twice


def write_report(report: Report, results: Results) -> None:
    sizes, by_size = list(results.by_size), results.by_size.values()
    first = results.by_size[sizes[0]]
    containers = ", ".join(
        f"{name} {columns['container_psnr'].mean():.1f} dB" for name, columns in first.by_hider.items()
    )
    rows = []
    for size, result in results.by_size.items():
        losses = results.validation_losses[size]
        correlations = (
            f"{format_mean(columns['correlation_after'], 3)} ({columns['correlation_control'].mean():.3f})"
            for columns in result.by_hider.values()
        )
        last_change = f"{losses[-1] / losses[-2] - 1:+.1%}" if len(losses) > 1 else MISSING
        rows.append([size, format_mean(result.clean_psnr), *correlations, last_change])
    report.add_table(
        "Figure 4",
        [
            "n",
            "Clean, dB",
            *(f"{name}: r (control)" for name in first.by_hider),
            "Last epoch's change in val/loss",
        ],
        rows,
        f"{PROTOCOL_NOTE} {len(first.clean_psnr)} images; containers: {containers}. The paper: every size "
        "sanitizes, and image quality suffers at n = 4 and 2.",
    )
    titles = ["r above its control", "clean image, dB", "secret after sanitizing, dB"]
    with report.add_figure("latent-size", titles, "latent size n", "") as (
        leakage_panel,
        clean_panel,
        secret_panel,
    ):
        clean_panel.semilogx(sizes, [result.clean_psnr.mean() for result in by_size], "ko-", base=2)
        for name in first.by_hider:
            leakage = [result.compute_leakage(name) for result in by_size]
            leakage_panel.semilogx(sizes, leakage, "o-", base=2, label=name)
            secret_psnr = [result.by_hider[name]["secret_after_psnr"].mean() for result in by_size]
            secret_panel.semilogx(sizes, secret_psnr, "o-", base=2)

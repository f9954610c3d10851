"""Not in the paper: image quality against leakage, for every sanitizer and for stronger hiders."""

from pixward_lab.stages.config_files import Config
from pixward_lab.studies.report import Report, format_mean
from pixward_lab.studies.sanitization.results import PROTOCOL_NOTE, SanitizationResult
from pixward_lab.studies.sanitization.stages import (
    create_filter,
    evaluate_sanitizer,
    fit_network,
    fit_paper_hiders,
)
from pixward_lab.studies.study import Study

type Results = dict[str, dict[str, SanitizationResult]]  # by sanitizer family, then by strength


def run_stages(study: Study) -> Results:
    hiders = fit_paper_hiders(study) | _fit_stronger_hiders(study)
    return {
        family: {
            strength: evaluate_sanitizer(study, sanitizer, hiders) for strength, sanitizer in members.items()
        }
        for family, members in _fit_sanitizers(study).items()
    }


def _get_one_epoch_overlay(study: Study) -> Config:
    return study.select_by_budget({}, {"trainer.max_epochs": 1}, {})


def _fit_stronger_hiders(study: Study) -> dict[str, Config]:
    one_epoch_overlay = _get_one_epoch_overlay(study)
    other_sizes = {
        "model.network.encoder.width": 24,
        "model.network.decoder.width": 48,
        "model.network.decoder.blocks": 1,
    }
    unseen = one_epoch_overlay | ({} if study.budget == "paper" else other_sizes)
    common_distortions = [create_filter("GaussianNoise", sigma=0.02), create_filter("JPEG", quality=75)]
    return {
        "ddh_unseen": fit_network(study, "ddh", unseen, seed_offset=1000),
        "udh_unseen": fit_network(study, "udh", unseen, seed_offset=1000),
        "ddh_robust": fit_network(
            study, "ddh", one_epoch_overlay | {"model.distortions": common_distortions}
        ),
        "ddh_informed": fit_network(
            study, "ddh", one_epoch_overlay | {"model.distortions": [fit_network(study, "sanitizer")]}
        ),
    }


def _fit_sanitizers(study: Study) -> dict[str, dict[str, Config]]:
    one_epoch_overlay = _get_one_epoch_overlay(study)
    suds_overlays = {128: {}, 32: one_epoch_overlay}
    return {
        "ConvVAE": {"default": fit_network(study, "sanitizer")},
        "ConvVAE, no dither": {
            f"KL weight {weight}": fit_network(
                study, "sanitizer", one_epoch_overlay | {"model.kl_weight": weight, "model.network.dither": 0}
            )
            for weight in study.truncate_if_quick([25, 200])
        },
        "SUDS": {
            f"n = {size}": fit_network(study, "suds", {"model.network.latent": size} | suds_overlays[size])
            for size in study.truncate_if_quick([*suds_overlays])
        },
        "noise": {
            f"σ = {sigma}": create_filter("GaussianNoise", sigma=sigma)
            for sigma in study.truncate_if_quick([0.02, 0.05, 0.1])
        },
        "JPEG": {
            f"quality {quality}": create_filter("JPEG", quality=quality)
            for quality in study.truncate_if_quick([95, 75, 40])
        },
        "blur": {
            f"σ = {sigma}": create_filter("GaussianBlur", sigma=sigma)
            for sigma in study.truncate_if_quick([0.45, 0.6, 1.0])
        },
    }


def write_report(report: Report, results: Results) -> None:
    default = results["ConvVAE"]["default"]  # the columns from before sanitizing are equal in all results
    hider_names = list(default.by_hider)
    report.add_table(
        "The hiders",
        ["Hider", "Container, dB", "Secret, dB", "r"],
        [
            [
                name,
                format_mean(columns["container_psnr"]),
                format_mean(columns["secret_before_psnr"]),
                format_mean(columns["correlation_before"], 3),
            ]
            for name, columns in default.by_hider.items()
        ],
        f"{PROTOCOL_NOTE} n = {len(default.clean_psnr)}. The unseen hiders have other seeds and sizes, and "
        "were not used for tuning. ddh_robust was trained through noise and JPEG, and ddh_informed through "
        "the default ConvVAE.",
    )
    report.add_table(
        "What remains of the secret: r (control)",
        ["Sanitizer", "Strength", "Clean, dB", *hider_names],
        [
            [family, strength, format_mean(result.clean_psnr), *_format_correlations(result)]
            for family, members in results.items()
            for strength, result in members.items()
        ],
    )
    with report.add_figure(
        "frontier", hider_names, "clean image, dB", "secret's correlation above its control"
    ) as panels:
        for panel, name in zip(panels, hider_names, strict=True):
            panel.set_ylim(-0.05, 1)
            for family, members in results.items():
                points = sorted(
                    (result.clean_psnr.mean().item(), result.compute_leakage(name))
                    for result in members.values()
                )
                panel.plot(*zip(*points, strict=True), marker="o", label=family)


def _format_correlations(result: SanitizationResult) -> list[str]:
    return [
        f"{columns['correlation_after'].mean():.2f} ({columns['correlation_control'].mean():.2f})"
        for columns in result.by_hider.values()
    ]

"""RQ1, RQ2 and RQ5 (Table 3, Figure 3, section 5.2), with the convolutional VAE beside SUDS."""

from pixward.serialization.tensors import Tensors
from pixward_lab.estimates import MISSING
from pixward_lab.stages import inputs
from pixward_lab.studies.report import Report, format_mean, format_rate
from pixward_lab.studies.sanitization import stages
from pixward_lab.studies.sanitization.results import PROTOCOL_NOTE, SanitizationResult
from pixward_lab.studies.study import Study

type Results = dict[str, SanitizationResult]  # by sanitizer

_PSNR_HEADERS = {"sanitized": "Sanitized", "secret_before": "Secret before", "secret_after": "Secret after"}
_ACCURACY_HEADERS = {
    "secret_read_before": "Secret before",
    "secret_read_after": "Secret after",
    "cover_read_after": "Cover after",
}
_PAPER_TABLE_3 = {  # PSNR on MNIST and on the paper's scale, for the columns of _PSNR_HEADERS
    ("SUDS", "clean"): "53.77",
    ("SUDS", "lsb"): "51.72, 58.46, 30.17",
    ("SUDS", "ddh"): "53.03, 51.73, 29.47",
    ("SUDS", "udh"): "52.36, 50.23, 28.66",
    ("noise", "clean"): "58.82",
    ("noise", "lsb"): "58.49, 58.46, 33.37",
    ("noise", "ddh"): "58.50, 51.76, 32.33",
    ("noise", "udh"): "57.35, 50.26, 30.53",
}


def run_stages(study: Study) -> Results:
    hiders = stages.fit_paper_hiders(study)
    digit_classifier = {
        "classifier": inputs.create_network_reference("classifier/mnist"),
        "classifier_input_size": 28,
    }
    sanitizers = {
        "noise": stages.create_filter("GaussianNoise", sigma=0.02),
        "SUDS": stages.fit_network(study, "suds"),
        "ConvVAE": stages.fit_network(study, "sanitizer"),
    }
    return {
        name: stages.evaluate_sanitizer(
            study, sanitizer, hiders, **study.select_by_dataset(digit_classifier, {})
        )
        for name, sanitizer in sanitizers.items()
    }


def write_report(report: Report, results: Results) -> None:
    by_pair = {
        (name, hider): columns
        for name, result in results.items()
        for hider, columns in result.by_hider.items()
    }
    report.add_text(f"{PROTOCOL_NOTE} n = {len(results['SUDS'].clean_psnr)}. Noise is Gaussian, σ = 0.02.")
    report.add_table(
        "What remains of the secret",
        ["Sanitizer", "Hider", "Container, dB", "r before", "r after", "Control"],
        [
            [
                *pair,
                format_mean(columns["container_psnr"]),
                *(
                    format_mean(columns[f"correlation_{suffix}"], 3)
                    for suffix in ("before", "after", "control")
                ),
            ]
            for pair, columns in by_pair.items()
        ],
    )
    if report.settings.dataset == "mnist":
        report.add_table(
            "A digit classifier's accuracy, in percent",
            ["Sanitizer", "Hider", *_ACCURACY_HEADERS.values()],
            [
                [*pair, *(format_rate(columns[key]) for key in _ACCURACY_HEADERS)]
                for pair, columns in by_pair.items()
            ],
        )
    _add_table_3(report, results)
    report.add_table(
        "Does sanitizing move a container toward its cover?",
        ["Sanitizer", "Hider", "To the cover before, dB", "After", "Images that came closer, %"],
        [[*pair, *_format_cover_distance(columns)] for pair, columns in by_pair.items()],
        "The paper: SUDS does, and noise does not.",
    )
    for name, hider in by_pair:
        report.add_image(f"{name}-{hider}", results[name].image_grids[hider])


def _add_table_3(report: Report, results: Results) -> None:
    by_pair = {
        (name, hider): columns
        for name, result in results.items()
        for hider, columns in ({"clean": result.clean} | result.by_hider).items()
    }

    def format_row(pair: tuple[str, str], metric: str) -> list[str]:
        psnr_columns = (by_pair[pair][f"{key}_{metric}"] for key in _PSNR_HEADERS)
        cells = [f"{format_mean(psnr)} ({(255**2 * 10 ** (-psnr / 10)).mean():.2f})" for psnr in psnr_columns]
        return [*pair, cells[0], MISSING, MISSING] if pair[1] == "clean" else [*pair, *cells]

    headers = ["Sanitizer", "Hider", *_PSNR_HEADERS.values()]
    published = report.settings.select_by_dataset(_PAPER_TABLE_3, {})
    report.add_table(
        "Table 3 on the true scale",
        headers,
        [format_row(pair, "psnr") for pair in by_pair],
        "PSNR in dB, with the mean squared error on the 0–255 scale in parentheses.",
    )
    report.add_table(
        "Table 3 on the paper's scale",
        [*headers, "Paper, dB"],
        [[*format_row(pair, "paper_psnr"), published.get(pair, MISSING)] for pair in by_pair],
        "Each image is first scaled to unit length, which adds 20 to 30 dB. For comparison only.",
    )


def _format_cover_distance(columns: Tensors) -> list[str]:
    before, after = columns["container_psnr"], columns["sanitized_to_cover_psnr"]
    return [format_mean(before), format_mean(after), format_rate(after > before)]

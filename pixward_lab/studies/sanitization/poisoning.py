"""Table 4: a backdoor that DDH containers trigger, with and without a sanitizer before the classifier."""

from pixward_lab.estimates import MISSING
from pixward_lab.studies.report import Report, format_rate
from pixward_lab.studies.sanitization import stages
from pixward_lab.studies.sanitization.results import SanitizationResult
from pixward_lab.studies.study import Study

type Results = dict[str, SanitizationResult]  # by sanitizer


def run_stages(study: Study) -> Results:
    hider = stages.fit_network(study, "ddh")
    limits = study.select_by_budget({"train_limit": 256, "val_limit": 32}, {"val_limit": 1000}, {})
    data = {
        "class_path": "datamodules.Poisoned",
        "base": {"class_path": "datamodules.MNIST", "size": 32} | limits,
        "hider": hider,
        "batch_size": study.select_by_budget(64, 64, 128),
    }
    overlay = {
        "data": data,
        "model.network.size": 32,
        "trainer.max_epochs": study.select_by_budget(1, 12, 50),
    }
    classifier = stages.fit_network(study, "classifier", overlay)
    return {
        name: stages.evaluate_sanitizer(
            study, stages.fit_network(study, config_group), {"ddh": hider}, classifier=classifier
        )
        for name, config_group in {"SUDS": "suds", "ConvVAE": "sanitizer"}.items()
    }


def write_report(report: Report, results: Results) -> None:
    clean = [result.clean for result in results.values()]
    containers = [result.by_hider["ddh"] for result in results.values()]
    row_specs = [
        ("Clean images, classified correctly", clean, "cover_read", "98.03, 97.18"),
        ("Containers, classified as their secret", containers, "backdoor", "93.26, 0.56"),
        ("Containers, classified as their cover", containers, "cover_read", MISSING),
    ]
    container_psnr = containers[0]["container_psnr"]
    report.add_table(
        "Table 4",
        ["Images", "No sanitizer", *results, "Paper: none, SUDS"],
        [
            [
                title,
                format_rate(by_sanitizer[0][f"{key}_before"]),
                *(format_rate(columns[f"{key}_after"]) for columns in by_sanitizer),
                published,
            ]
            for title, by_sanitizer, key, published in row_specs
        ],
        f"Percentages of {len(container_psnr)} test images, with 95% intervals. 40% of the training images "
        f"were containers, labeled as their secret, of another class. "
        f"Containers: {container_psnr.mean():.1f} dB.",
    )
    report.add_image("containers", results["SUDS"].image_grids["ddh"])

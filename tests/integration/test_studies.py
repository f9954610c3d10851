"""Every study at the quick budget, on the real data.

The networks are barely trained, so the tests check values that hold for any weights, and compare the reports
with the metrics that the stages computed separately.
"""

import re
from pathlib import Path

import pytest
from support.reports import ReportTables

from pixward_lab.studies import STUDIES

BOTH_DATASETS = pytest.mark.parametrize("dataset", ["mnist", "cifar10"])


def approx_percent(fraction):
    return pytest.approx(100 * fraction, abs=0.06)


@pytest.fixture
def run_study(run_cli, run_store, full_data_root, monkeypatch):
    """Returns the report's tables, and the metrics of the study's test stages in their order."""
    monkeypatch.setenv("PIXWARD_DATA", str(full_data_root))

    def run_and_read(name, dataset):
        result = run_cli(f"reproduce {name} --budget quick --data {dataset}")
        assert result.exit_status == 0, result.stderr[-500:]
        directory = Path("reports/quick/seed-0") / f"{name}-{dataset}"
        text = (directory / "report.md").read_text()
        run = run_store.find_latest_run(study=name, data=dataset, seed="0")
        assert run_store.get_artifact_path(run.info.run_id, "report.md").read_text() == text
        assert "figures mean nothing" in result.stdout
        figures = set(re.findall(r"\((\S+\.png)\)", text))
        assert figures == {path.name for path in directory.glob("*.png")} != set()
        run_ids = re.findall(r"- test \S+: `(\w+)`", text)
        return ReportTables(text), [run_store.client.get_run(run_id).data.metrics for run_id in run_ids]

    return run_and_read


def test_every_study_has_a_test():
    assert all(f"test_{name.replace('-', '_')}" in globals() for name in STUDIES)


@BOTH_DATASETS
def test_rotation(run_study, dataset):
    tables, [metrics] = run_study("rotation", dataset)
    benign, adversarial = tables.get_row("Predictions", "benign"), tables.get_row("Predictions", "κ = 0")
    assert adversarial["n"] == pytest.approx(benign["n"] * metrics["kappa_0/success"])
    assert adversarial["10°"] < benign["10°"]
    assert benign["50°"] <= benign["10°"]


def test_oblivious(run_study):
    tables, all_metrics = run_study("oblivious", "mnist")
    detectors = [(name, angles) for angles in ("fixed", "jittered") for name in ("D0", "DA")]
    for detector, metrics in zip(detectors, all_metrics, strict=True):
        detected = tables.get_row("Detected, with the paper's", *detector)["κ = 0"]
        assert detected == approx_percent(metrics["kappa_0/detected"])
        false_positives = tables.get_row("False positives", *detector)["At one half"]
        assert false_positives == approx_percent(metrics["test/false_alarms"])
        auroc = tables.get_row("Detected, with thresholds", *detector, "κ = 0")["AUROC"]
        assert auroc == pytest.approx(metrics["kappa_0/auroc"], abs=1e-4)


def test_training_size(run_study):
    tables, [metrics] = run_study("training-size", "cifar10")
    row = tables.get_row("DA", "128")
    assert row["Success"] == approx_percent(metrics["kappa_0/success"])
    assert row["AUROC"] == pytest.approx(metrics["kappa_0/auroc"], abs=1e-4)


@BOTH_DATASETS
def test_white_box(run_study, dataset):
    tables, all_metrics = run_study("white-box", dataset)
    metrics = all_metrics[1 if dataset == "mnist" else 0]
    assert tables.get_row("Figure 8", "DA")["Success"] == approx_percent(metrics["white_box/success"])
    if dataset == "mnist":
        for detector in ("Gong", "Grosse", "D0, fixed"):  # deterministic, so no successful example is flagged
            row = tables.get_row("Table 3", detector, "white-box")
            assert row["n"] > 0
            assert row["Detected at one half"] == 0


def test_other_attacks(run_study):
    tables, all_metrics = run_study("other-attacks", "mnist")
    assert all_metrics[0] != all_metrics[1]
    for optimizer, metrics in zip(["Adam", "SGD"], all_metrics, strict=True):
        title = f"Table 4, classifier trained with {optimizer}"
        weak, strong = tables.get_row(title, "FGS", "0.1"), tables.get_row(title, "IFGS", "0.5")
        assert weak["Success"] < strong["Success"] == 100
        assert strong["Detected at one half"] == approx_percent(metrics["IFGS_0.5/detected"])
        assert (weak["Paper: success"], weak["Paper: detected"]) == (17.5, 99.4)


@BOTH_DATASETS
def test_adaptive(run_study, dataset):
    tables, [metrics] = run_study("adaptive", dataset)
    for attacker in ("oblivious", "adaptive"):
        row = tables.get_row("Jittered DA", "κ = 0", attacker)
        assert row["Success"] == approx_percent(metrics[f"{attacker}/success"])
    stopped = tables.get_row("Adaptive attacks stopped", "κ = 0")
    assert stopped["1 ×"] >= stopped["2 ×"] >= stopped["3 ×"] >= 100 - row["Success"] - 0.06


@BOTH_DATASETS
def test_views(run_study, dataset):
    tables, all_metrics = run_study("views", dataset)
    pass_counts = [
        tables.get_row("Detection against", name)["Passes"] for name in ("the paper's DA", "mixed")
    ]
    assert pass_counts == [46, 5]
    auroc = tables.get_row("By confidence", "mixed")["AUROC"]
    assert auroc == pytest.approx(all_metrics[-1]["kappa_0/auroc"], abs=1e-4)


@BOTH_DATASETS
def test_sanitize(run_study, dataset):
    tables, _ = run_study("sanitize", dataset)
    suds = tables.get_row("What remains", "SUDS", "lsb")
    assert suds["r before"] > 0.98
    assert suds["r after"] == pytest.approx(suds["Control"], abs=0.05)
    # σ = 0.02 is 34.0 dB. Clipping removes half of the noise on MNIST's black background.
    expected_psnr = {"mnist": 36.2, "cifar10": 34.1}[dataset]
    assert tables.get_row("Table 3 on the true", "noise", "clean")["Sanitized"] == pytest.approx(
        expected_psnr, abs=0.3
    )


def test_latent_size(run_study):
    tables, all_metrics = run_study("latent-size", "mnist")
    for size, metrics in zip(["8", "128"], all_metrics, strict=True):
        row = tables.get_row("Figure 4", size)
        assert row["Clean, dB"] == pytest.approx(metrics["test/clean_psnr"], abs=0.01)
        assert row["lsb: r (control)"] == pytest.approx(metrics["lsb/correlation_control"], abs=0.05)


def test_latent_detection(run_study):
    tables, all_metrics = run_study("latent-detection", "mnist")
    assert len(all_metrics) == 2  # one stage for each split
    row = tables.get_row("Covers", "lsb")
    assert 0 < row["Largest shift of a mean, in standard deviations"] < 0.2
    assert 0.45 < row["AUROC from means"] < 0.65


def test_poisoning(run_study):
    tables, all_metrics = run_study("poisoning", "mnist")
    row = tables.get_row("Table 4", "Containers, classified as their secret")
    assert row["No sanitizer"] == approx_percent(all_metrics[0]["ddh/backdoor_before"])
    assert [row["SUDS"], row["ConvVAE"]] == [
        approx_percent(metrics["ddh/backdoor_after"]) for metrics in all_metrics
    ]


def test_frontier(run_study):
    tables, _ = run_study("frontier", "cifar10")
    assert tables.get_row("The hiders", "lsb")["Container, dB"] == pytest.approx(32.5, abs=0.7)
    noise, jpeg = tables.get_row("What remains", "noise"), tables.get_row("What remains", "JPEG")
    assert (noise["Clean, dB"], jpeg["Clean, dB"]) == pytest.approx((34.1, 36.2), abs=1)
    assert noise["lsb"] < 0.2


def test_invalid_selection_is_reported(run_cli):
    run_cli("reproduce rotate").assert_error("Did you mean rotation?")
    run_cli("reproduce frontier --data mnist").assert_error("frontier", "--data mnist")

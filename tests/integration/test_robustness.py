"""From a directory of images to a verdict, as docs/robustness.md describes it, and `evaluate`."""

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from support.digit_files import CLASS_NAMES, SMALL_FIT, write_classes

import attacks
from datamodules import Digits
from pixward.serialization.networks import StoredNetwork

MASKED_MODEL = """
import pixward, torch
class Masked(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = pixward.load_classifier("model").module
    def forward(self, images):
        return self.network((images * 255).round() / 255)
"""


@pytest.fixture(scope="module")
def image_directory(workspace):
    data = Digits(train_limit=1000, test_limit=40)
    write_classes("digits", data.train_dataloader())
    write_classes("held_out/val", data.val_dataloader())
    write_classes("held_out/test", data.test_dataloader())
    return Path("digits")


@pytest.fixture
def model_directory(image_directory, run_cli):
    if not Path("model").exists():
        run_id = run_cli(f"fit --config robust/directory {SMALL_FIT}").run.info.run_id
        assert run_cli(f"export {run_id} --out model").exit_status == 0
    return Path("model")


def parse_json(result):
    assert result.exit_status == 0, result.stderr
    return json.loads(result.stdout)


def test_directory_becomes_a_guard_without_python(model_directory, run_cli):
    assert run_cli("calibrate --model model --data held_out/val --out guard --budget quick").exit_status == 0
    assert run_cli("audit --guard guard --data held_out/test --budget quick").exit_status == 0
    image_path = min(Path("digits/one").iterdir())
    assert json.loads(run_cli("detect --guard guard --json", image_path).stdout)["class_name"] == "one"

    image_count = len([*Path("held_out/test").glob("*/*")])
    shutil.copy(min(Path("held_out/val/one").iterdir()), "held_out/test/one/seen.png")
    findings = parse_json(run_cli("evaluate --guard guard --data held_out/test --epsilon 2/255 --json"))
    assert findings["image_count"] == image_count
    assert "calibrated on them" in findings["notes"][-1]
    for name in ("protected_accuracy", "confidence_protected_accuracy"):
        assert findings[name] >= findings["robust_accuracy"] > 0.5


def test_evaluate_reports_the_test_split_and_reuses_its_results(
    model_directory, run_cli, run_store, monkeypatch
):
    command = "evaluate --model model --data digits --epsilon 0.3 --json"
    findings = parse_json(run_cli(command))
    assert findings["image_count"] == pytest.approx(0.1 * len([*Path("digits").glob("*/*")]), abs=2)
    assert findings["notes"][1] == "Classes are mapped by the model's class names."
    assert findings["clean_accuracy"] > 0.8 > 0.3 > findings["robust_accuracy"]
    assert sum(findings["attacks"].values()) == round(
        (1 - findings["robust_accuracy"]) * findings["image_count"]
    )
    accuracies = [point["accuracy"] for point in findings["curve"]]
    assert accuracies == sorted(accuracies, reverse=True)
    assert len(set(accuracies)) > 2

    page = Path("reports/evaluate/evaluation.html").read_text()
    assert "&lt;b&gt;two" in page
    assert "<b>two" not in page
    metrics = run_store.find_latest_run(verb="evaluate").data.metrics
    assert metrics["robust_accuracy"] == findings["robust_accuracy"]

    monkeypatch.setattr(attacks.Ensemble, "run_search", None)
    assert parse_json(run_cli(command)) == findings


def test_evaluate_warns_if_the_training_directory_changed(model_directory, run_cli):
    command = "evaluate --model model --epsilon 0 --limit 8 --json --data"
    for name in CLASS_NAMES:  # too few images to split
        Path("small", name).mkdir(parents=True)
        shutil.copy(min(Path("digits", name).iterdir()), Path("small", name))
    assert parse_json(run_cli(command, "small"))["warnings"] == []

    added_path = Path(shutil.copy(min(Path("digits/one").iterdir()), "digits/one/added.png"))
    result = run_cli(command, "digits")
    added_path.unlink()
    assert "training images are included" in parse_json(result)["warnings"][0]


def test_evaluate_warns_of_masked_gradients_and_labels_by_prediction(model_directory, run_cli):
    Path("masked.py").write_text(MASKED_MODEL)
    result = run_cli("evaluate --model masked.py:Masked --data digits/one --epsilon 0.2 --limit 6")
    assert "the model's predictions are the labels" in result.stderr
    assert "Warning: The gradients are masked" in result.stdout


def test_evaluate_reports_refused_files_and_continues(model_directory, run_cli):
    Path("mixed").mkdir()
    shutil.copy(min(Path("digits/one").iterdir()), "mixed")
    Path("mixed/broken.png").write_bytes(b"corrupt")
    result = run_cli("evaluate --model model --data mixed --epsilon 0 --norm l2 --no-quantize --json")
    findings = json.loads(result.stdout)
    assert (result.exit_status, [*findings["refused"]], findings["robust_accuracy"]) == (2, ["broken.png"], 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--data digits --epsilon 0.1", "--model or --guard"),
        ("--model model --data digits --epsilon 8", "pass 8/255"),
        ("--model model --data digits --epsilon 0.1 --limit 0", "limit must be at least 1"),
        ("--model model --data missing --epsilon 0.1", "missing is not a directory"),
        ("--model model --data mnist --epsilon 0.1", "10 classes and the model 3"),
        ("--guard mnist --data cifar10 --epsilon 0.1", "cannot take the CIFAR10 test set"),
    ],
)
def test_evaluate_refuses_bad_input(arguments, message, model_directory, run_cli):
    run_cli(f"evaluate {arguments}").assert_error(message)


def test_fine_tuning_loads_published_weights_once(image_directory, run_cli, run_store, monkeypatch):
    create_model, download_count = timm.create_model, 0

    def create_marked_model(name, pretrained, **arguments):
        nonlocal download_count
        model = create_model(name, False, **arguments)
        if pretrained:
            download_count += 1
            torch.nn.init.constant_(model.fc.bias, 7)
        return model

    monkeypatch.setattr(timm, "create_model", create_marked_model)
    command = "fit --config robust/directory --config pretrained/directory --budget quick --data.root digits"
    run = run_cli(command, "--model.network.name=timm:test_resnet").run
    network = StoredNetwork.open(run_store.get_artifact_path(run.info.run_id, "network")).load()
    network.load_published_weights()
    assert network.network.fc.bias.tolist() == pytest.approx([7] * 3, abs=0.1)
    assert download_count == 1
    assert "val/robust_accuracy" in run.data.metrics

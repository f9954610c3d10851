"""`calibrate`, `detect` and `audit`, on a two-class model for gray images that are not square."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from support import FORMAT_V1, STRIPES_MODEL
from torch.nn import functional as F
from torchvision.transforms.v2.functional import to_pil_image

import attacks
import cli
from datamodules.class_directories import ClassDirectories
from pixward import Guard, PixwardError
from pixward.detection.keys import KEY_FILE
from pixward.images.tensors import quantize, to_uint8
from pixward.runtime.imports import import_file_or_module
from pixward.serialization.networks import StoredNetwork

MODEL_OPTIONS = ["--model", f"{STRIPES_MODEL}:build_network", "--weights", "weights.pt"]
MARKUP_FILE_NAME = "<img src=x onerror=alert(1)>{{7*7}}.png"
FUNCTION_MODELS = """
import torch

def classify_images(images):
    rows, columns = images.mean(3).var((1, 2)), images.mean(2).var((1, 2))
    return {"logits": 300 * (columns - rows)}

def classify_inverted(images):
    return -classify_images(images)["logits"]

def classify_without_gradient(images):
    return classify_images(images.detach())
"""


def create_stripes(count, seed):
    """Images of horizontal or vertical stripes, and their labels."""
    generator = torch.Generator().manual_seed(seed)
    labels, phases = torch.arange(count) % 2, 6 * torch.rand(count, 1, 1, 1, generator=generator)
    coordinates = torch.where(labels[:, None, None, None] == 1, torch.arange(40), torch.arange(24)[:, None])
    noise = 0.02 * torch.randn(count, 1, 24, 40, generator=generator)
    return quantize(0.5 + 0.15 * (coordinates / 2 + phases).sin() + noise), labels


def save_images(images, directory):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(to_uint8(images)):
        to_pil_image(image).save(f"{directory}/{index:03}.png")


def parse_records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture(scope="module")
def model(workspace):
    """Also creates weights.pt and the directories `benign`, `other` and `guard` in the workspace."""
    torch.manual_seed(0)
    network = import_file_or_module(str(STRIPES_MODEL)).build_network()
    optimizer = torch.optim.Adam(network.parameters(), 0.003)
    for step in range(60):
        images, labels = create_stripes(16, step)
        F.cross_entropy(network(images), labels, label_smoothing=0.02).backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.save({"state_dict": network.state_dict(prefix="net."), "epoch": 3}, "weights.pt")
    save_images(create_stripes(60, 100)[0], "benign/first")
    save_images(create_stripes(60, 101)[0], "benign/second")
    save_images(create_stripes(40, 102)[0], "other")
    assert cli.main(["calibrate", *MODEL_OPTIONS, "--data", "benign", "--out", "guard"]) == 0
    return network.eval()


def test_detect_passes_benign_files_and_flags_attacked_ones(model, run_cli):
    images, labels = create_stripes(40, 102)
    examples = attacks.FastL2()(model, images, labels)
    assert examples.success.all()
    save_images(examples.images, "attacked")
    benign_records = parse_records(run_cli("detect other --guard guard --json", *MODEL_OPTIONS))
    result = run_cli("detect attacked --guard guard --json", *MODEL_OPTIONS)

    assert [record["label"] for record in benign_records] == labels.tolist()
    assert sum(record["adversarial"] for record in benign_records) <= 10
    assert all(record["adversarial"] == (record["score"] > record["threshold"]) for record in benign_records)
    assert result.exit_status == 1
    assert [record["label"] for record in parse_records(result)] == (1 - labels).tolist()
    assert sum(record["adversarial"] for record in parse_records(result)) >= 38


def test_calibrated_key_gives_the_same_scores_in_python_and_on_the_command_line(model, run_cli):
    records = parse_records(run_cli("detect other --guard guard --json", *MODEL_OPTIONS))
    scores = Guard.load("guard", model)(create_stripes(40, 102)[0]).scores
    assert [record["score"] for record in records] == pytest.approx(scores.tolist(), abs=2e-3)
    key = Path("guard", KEY_FILE).read_bytes().strip()
    assert not any(key in path.read_bytes() for path in Path("mlruns").rglob("*") if path.is_file())


def test_guard_without_a_key_uses_one_key_for_each_user(digits, run_cli, monkeypatch, tmp_path):
    def detect_as_user(config_directory):
        monkeypatch.setenv("XDG_CONFIG_HOME", str(config_directory))
        return run_cli("detect digits --guard mnist --json")

    save_images(digits[0][:4], "digits")
    assert detect_as_user(tmp_path / "first").stdout == detect_as_user(tmp_path / "first").stdout
    assert detect_as_user(tmp_path / "first").stdout != detect_as_user(tmp_path / "second").stdout
    unwritable_result = detect_as_user(Path("digits/000.png").resolve())
    assert len(parse_records(unwritable_result)) == 4
    assert "Cannot store a key" in unwritable_result.stderr


def test_calibration_is_one_run_with_its_attack_stage(model, run_store):
    run = run_store.find_latest_run(verb="calibrate", budget="cpu")
    assert run.data.metrics["val/false_alarms"] <= 0.05
    assert run.data.metrics["val/auroc"] > 0.9
    assert run_store.find_latest_run(**{"verb": "predict", "mlflow.parentRunId": run.info.run_id})


def test_refused_files_get_no_verdict(model, run_cli):
    Path("mixed").mkdir()
    Image.open("other/001.png").convert("RGB").save("mixed/a.bmp")
    Image.new("L", (24, 40)).save("mixed/b.png")
    Path("mixed/c.png").write_bytes(Path("other/001.png").read_bytes()[:99])
    result = run_cli("detect mixed absent.png --guard guard --json", *MODEL_OPTIONS)
    accepted, *refused = parse_records(result)
    assert result.exit_status == 2
    assert (accepted["status"], accepted["label"]) == ("ok", 1)
    assert [(record["status"], record["adversarial"]) for record in refused] == [("refused", None)] * 3
    assert refused[0].keys() == accepted.keys()
    assert "40 × 24" in refused[0]["reason"]


def test_guard_for_user_code_names_no_code_and_needs_the_same_model(model, run_cli):
    assert "stripes_model" not in Path("guard/network.json").read_text()
    run_cli("detect other --guard guard").assert_error("--model")
    run_cli("detect other --guard guard", *MODEL_OPTIONS[:2]).assert_error("other weights")
    images = create_stripes(3, 0)[0]
    torch.testing.assert_close(Guard.load("guard", classifier=model)(images).logits, model(images))


def test_user_transform_is_used_and_its_normalization_inferred(model, run_cli):
    options = ["--model", f"{STRIPES_MODEL}:build_with_preprocessing", "--weights", "weights.pt"]
    assert run_cli("calibrate --data other --out own --budget quick", *options).exit_status == 0
    _, transform = sys.modules["stripes_model"].build_with_preprocessing()
    guard, large = Guard.load("own", model, transform), Image.open("other/001.png").resize((90, 70))
    pixels = guard.preprocess(large)
    assert 0.2 < pixels.min() < pixels.max() < 0.8
    torch.testing.assert_close(guard(pixels[None]).logits, model(transform(large)[None]), atol=1e-4, rtol=0)
    with pytest.raises(PixwardError, match="preprocess=transform"):
        Guard.load("own", model).preprocess(large)


def test_plain_function_with_one_logit_in_a_mapping_is_calibrated(model, run_cli):
    Path("function_models.py").write_text(FUNCTION_MODELS)
    command = "calibrate --data other --budget quick --model function_models.py"
    result = run_cli(f"{command}:classify_images --out function")
    assert re.search(r"Minimal L2, κ = 0, untargeted +[1-9]\d* +\d+\.\d \[", result.stdout), result.stderr

    detect_command = "detect other --guard function --json --model function_models.py"
    records = parse_records(run_cli(f"{detect_command}:classify_images"))
    assert [record["label"] for record in records] == [0, 1] * 20
    run_cli(f"{detect_command}:classify_inverted").assert_error("other weights")
    run_cli(f"{command}:classify_without_gradient --out detached").assert_error("gradient")


def test_guard_for_an_export_needs_no_model_and_reports_class_names(digits, run_cli):
    stored, names = StoredNetwork.open(FORMAT_V1 / "networks" / "classifier"), list("abcdefghij")
    StoredNetwork(Path("export"), stored.spec, {}, class_names=names).write(stored.read_weights())
    save_images(digits[0][:30], "export_digits")
    command = "calibrate --model export --data export_digits --out export_guard --fpr 0.2 --budget quick"
    assert run_cli(command).exit_status == 0
    shutil.rmtree("export")
    records = parse_records(run_cli("detect export_digits --guard export_guard --json"))
    expected = [names[label] for label in stored.load()(digits[0][:30]).argmax(1)]
    assert [record["class_name"] for record in records] == expected


def test_training_directory_of_a_run_is_calibrated_on_val_and_audited_on_test(run_cli):
    images, labels = create_stripes(100, 104)
    for label, name in enumerate(["horizontal", "vertical"]):
        save_images(images[labels == label, :, :, :24], f"classes/{name}")
    fit_options = "--data.root classes --model.network.widths [4] --trainer.max_epochs 5 --data.batch_size 8"
    run_id = run_cli(f"fit --config classifier/directory {fit_options}").run.info.run_id
    splits = ClassDirectories.scan(Path("classes"), 0.1, 0.1).splits
    command = f"calibrate --model {run_id} --data classes --out run_guard --budget quick"

    run_cli(command).assert_error("at least 19", f"val split of classes has {len(splits['val'])}")
    assert re.search(rf"false positives +{len(splits['val'])}\n", run_cli(command, "--fpr", 0.2).stdout)
    assert run_cli("audit --guard run_guard --data classes --out run_report --budget quick").exit_status == 0
    findings = json.loads(Path("run_report/audit.json").read_text())
    assert (findings["images"], findings["left_out"]) == (len(splits["test"]), 0)


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        (["--fpr", "0.005"], ["at least 219", "got 120"]),
        (["--fpr", "5"], ["such as 0.05"]),
        (["--out", "guard"], ["not empty"]),
        (["--data", "absent"], ["must be a directory"]),
        (["--model", "resnet18"], ["timm:NAME"]),
        (["--model", "timm:resnett18"], ["Did you mean resnet18?"]),
        (["--model", "timm:hf-hub:timm/resnet18.a1_in1k"], ["no classifier"]),
        (["--model", "timm:test_resnet"], ["do not fit"]),
        (["--model", f"{STRIPES_MODEL}:absent"], ["no function"]),
        (["--weights", STRIPES_MODEL], ["corrupt"]),
    ],
)
def test_calibrate_rejects_invalid_options(options, phrases, model, run_cli):
    run_cli("calibrate --data benign --out new", *MODEL_OPTIONS, *options).assert_error(*phrases)
    assert not Path("new").exists()


def test_audit_reports_the_worst_attack_skips_calibration_images_and_escapes_names(model, run_cli):
    save_images(create_stripes(5, 103)[0], "audited")
    shutil.copy("benign/second/000.png", "audited/seen.png")
    Path("audited", MARKUP_FILE_NAME).write_text("not an image")
    result = run_cli(
        "audit --guard guard --data audited --out report --budget quick --epsilon 0/255", *MODEL_OPTIONS
    )
    findings, page = json.loads(Path("report/audit.json").read_text()), Path("report/audit.html").read_text()

    assert result.exit_status == 2
    assert json.loads((FORMAT_V1 / "audit.json").read_text()).keys() <= findings.keys()
    assert (findings["images"], findings["left_out"], [*findings["refused"]]) == (5, 1, [MARKUP_FILE_NAME])
    assert findings["false_alarms"]["Clean"]["of_all"] == 5
    assert findings["attacks"]["Minimal L2, untargeted"]["success"]["count"] == 4
    assert findings["protected_accuracy"]["count"] == findings["protected_accuracy"]["of_all"] == 2
    detected = {title: row["detected"] for title, row in [*findings["attacks"].items()][:-1]}
    rates = {title: rate["count"] / rate["of_all"] for title, rate in detected.items() if rate["of_all"]}
    assert rates[findings["worst_attack"]] == min(rates.values())
    assert findings["worst_attack"] in result.stdout.rpartition("Protected accuracy")[2]
    assert findings["resubmitted_with_memory"]["3"] == findings["resubmitted"]["1"]
    assert "&lt;img src=x onerror=alert(1)&gt;{{7*7}}.png" in page
    assert set(re.findall(r'src="(\w+):', page)) == {"data"}
    run_cli("audit --guard guard --data benign --budget quick", *MODEL_OPTIONS).assert_error(
        "not calibrated on"
    )

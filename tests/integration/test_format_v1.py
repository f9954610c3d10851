"""Everything that format version 1 stored opens, and gives the results that it gave then."""

import shutil
import tarfile

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from support import FORMAT_V1

from lightning_modules import ClassifierModule
from pixward import Guard, Sanitizer
from pixward.networks import CNN, NoiseSampler
from pixward.runtime.imports import import_file_or_module
from pixward.serialization.example_sets import ExampleSet
from pixward.serialization.tensors import read_tensors
from pixward_lab import runs
from pixward_lab.stages.layering import compose_config
from pixward_lab.stages.lightning_cli import StageCLI
from pixward_lab.tracking.logger import get_result_metrics
from pixward_lab.tracking.store import RunStore

NETWORKS = FORMAT_V1 / "networks"
OUTPUTS = read_tensors(FORMAT_V1 / "outputs.safetensors", "results")
RESUME_ARGUMENTS = "--config", FORMAT_V1 / "config.yaml", "--ckpt_path", FORMAT_V1 / "last.ckpt"


def assert_stored_output(name, actual):
    torch.testing.assert_close(actual, OUTPUTS[name], rtol=1e-3, atol=1e-3)


@pytest.fixture(scope="module")
def stored_runs(workspace):
    """The runs of the version-1 store, which becomes the workspace's store."""
    with tarfile.open(FORMAT_V1 / "mlruns.tar.xz") as archive:
        archive.extractall(workspace)
    shutil.copytree(FORMAT_V1 / "configs", workspace, dirs_exist_ok=True)
    return RunStore.from_environment().find_runs()


def test_classifier_and_detector_give_stored_outputs():
    assert_stored_output("classifier", runs.network(str(NETWORKS / "classifier"))(OUTPUTS["images_28"]))
    assert_stored_output("detector", Guard.load(NETWORKS / "detector")(OUTPUTS["images_28"], seed=0).scores)


@pytest.mark.parametrize("name", ["ddh", "udh"])
def test_hider_gives_stored_output(name):
    hider = runs.network(str(NETWORKS / name))
    assert_stored_output(name, hider.reveal(hider.hide(OUTPUTS["images_32"], OUTPUTS["secrets_32"])))


@pytest.mark.parametrize("name", ["dense_vae", "conv_vae"])
def test_vae_gives_stored_output(name):
    actual = Sanitizer.load(NETWORKS / name)(OUTPUTS["images_32"])
    torch.testing.assert_close(
        actual, OUTPUTS[name], rtol=0, atol=1.01 / 255
    )  # rounding may differ by a level


def test_pyramid_gives_stored_output():
    pyramid = runs.network(str(NETWORKS / "pyramid"))
    assert_stored_output("pyramid", pyramid(OUTPUTS["images_32"], NoiseSampler()))
    assert Sanitizer.load(NETWORKS / "pyramid")(OUTPUTS["images_32"]).shape == (2, 1, 32, 32)


@pytest.mark.parametrize(
    ("name", "argument_count"), [("calibrated_timm", 0), ("calibrated", 1), ("calibrated_with_transform", 2)]
)
def test_calibrated_guard_gives_stored_score(name, argument_count):
    model, transform = import_file_or_module(str(FORMAT_V1 / "user_model.py")).build_model_and_transform()
    model.load_state_dict(load_file(FORMAT_V1 / "user_model.safetensors"))
    guard = Guard.load(NETWORKS / name, *[model, transform][:argument_count])
    images = guard.preprocess(Image.fromarray(OUTPUTS["photo"].numpy()))[None]
    assert_stored_output(name, guard(images, seed=0).scores)


def test_guard_gives_stored_verdicts_on_stored_examples():
    examples = ExampleSet.load(FORMAT_V1 / "examples.safetensors")
    expected = read_tensors(FORMAT_V1 / "results.safetensors", "results")
    verdict = Guard.load(FORMAT_V1 / "guard")(examples.originals / 255)
    assert examples.adversarial.tolist() == [True, False]
    torch.testing.assert_close(
        {name: getattr(verdict, name) for name in expected}, expected, rtol=0, atol=1e-4
    )


@pytest.mark.parametrize("path", sorted((FORMAT_V1 / "configs").iterdir()), ids=lambda path: path.stem)
def test_user_config_parses(path):
    for subcommand in ("fit", "test"):
        assert StageCLI(compose_config([str(path)], subcommand, "cpu")).get_settings()["model"]["init_args"]


def test_every_resolved_config_parses(stored_runs, run_store):
    stages = [run for run in stored_runs if run.data.tags["verb"] in {"fit", "predict", "test"}]
    assert len(stages) == 16
    for run in stages:
        path = run_store.get_artifact_path(run.info.run_id, "config.yaml")
        settings = StageCLI(compose_config([str(path)], run.data.tags["verb"], "cpu")).get_settings()
        assert settings["model"]["class_path"] == run.data.params["model.class_path"]


@pytest.mark.parametrize(
    "stage",
    [
        "fit detector",
        "fit ddh",
        "fit udh",
        "fit dense_vae",
        "fit conv_vae",
        "test classifier",
        "test dense_vae",
    ],
)
def test_resolved_config_reproduces_stored_metrics(stage, stored_runs, run_cli, run_store):
    [run] = [run for run in stored_runs if run.info.run_name == stage and "standalone" in run.data.tags]
    result = run_cli(
        f"{run.data.tags['verb']} --config", run_store.get_artifact_path(run.info.run_id, "config.yaml")
    )
    expected = get_result_metrics(run)
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected, rel=0.02, abs=1e-3)


def test_stored_runs_are_inputs_by_config_name(stored_runs, run_cli):
    [fit] = [run for run in stored_runs if run.info.run_name == "fit classifier"]
    assert run_cli("validate --config classifier.yaml").metrics["val/loss"] == pytest.approx(
        fit.data.metrics["val/loss"]
    )
    assert "adaptive/success" in run_cli("test --config detector.yaml").metrics


def test_fit_resumes_from_checkpoint(run_cli):
    result = run_cli("fit --trainer.max_epochs 2", *RESUME_ARGUMENTS)
    assert ("Epoch 0" in result.stderr, "Epoch 1" in result.stderr) == (False, True)


def test_flag_overrides_checkpoint(run_cli):
    result = run_cli(
        "fit --trainer.max_epochs 2 --model.optimizer.lr 0",
        *RESUME_ARGUMENTS,
    )
    expected = ClassifierModule.load_from_checkpoint(
        FORMAT_V1 / "last.ckpt", network=CNN(widths=[2, 2, 2, 2, 4, 4])
    )
    actual = runs.network(result.run.info.run_id)
    torch.testing.assert_close(actual.state_dict(), expected.network.state_dict(), rtol=0, atol=0)

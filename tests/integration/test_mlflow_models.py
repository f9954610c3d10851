"""The models that `fit` and `calibrate` log, through MLflow's own interfaces."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pytest
import requests
import torch
from mlflow.artifacts import download_artifacts
from support import PLUGIN_EXAMPLE, STRIPES_MODEL
from support.commands import find_free_port
from support.server import is_listening, wait_until
from torchvision.transforms.functional import to_pil_image

from pixward import Guard, PixwardError
from pixward.detection.keys import KEY_FILE
from pixward.images.tensors import quantize, resize_to_square
from pixward.runtime.imports import import_file_or_module
from pixward_lab.stages.inputs import load_network


@pytest.fixture
def fit_model(run_cli, run_store, monkeypatch):
    """Returns the fit's run id and model URI."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", run_store.uri)

    def fit_and_locate(*arguments):
        run_id = run_cli("fit --budget quick --config", *arguments).run.info.run_id
        return run_id, f"runs:/{run_id}/model"

    return fit_and_locate


def test_classifier_is_registered_loaded_and_served(fit_model, run_store, digits):
    run_id, uri = fit_model("classifier/digits")
    images = digits[0][:4]
    expected = load_network(run_store, run_id)(images).detach().numpy()

    assert int(mlflow.register_model(uri, "digits").version) == 1
    model = mlflow.pyfunc.load_model("models:/digits/1")
    assert model.metadata.get_input_schema().inputs[0].shape == (-1, 1, 28, 28)
    np.testing.assert_allclose(model.predict(images.numpy())["logits"], expected, atol=1e-5)
    with pytest.raises(PixwardError):
        model.predict(255 * images.numpy())

    port = find_free_port()
    command = f"-m mlflow models serve -m models:/digits/1 --env-manager local --host 127.0.0.1 --port {port}"
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with subprocess.Popen(
        [sys.executable, *command.split()], env=environment, start_new_session=True
    ) as server:
        try:
            wait_until(lambda: is_listening(port) or server.poll() is not None, timeout=300)
            response = requests.post(f"http://127.0.0.1:{port}/invocations", json={"inputs": images.tolist()})
        finally:
            os.killpg(server.pid, signal.SIGKILL)
    assert response.json()["predictions"]["labels"] == expected.argmax(1).tolist()


def test_sanitizer_and_hider_models_match_their_networks(fit_model, run_store, digits):
    covers, secrets = resize_to_square(digits[0][:4], 32).clamp(0, 1).chunk(2)
    run_id, uri = fit_model("suds/digits")
    sanitized = mlflow.pyfunc.load_model(uri).predict(covers.numpy())["images"]
    assert torch.equal(torch.tensor(sanitized), quantize(load_network(run_store, run_id)(covers)))

    run_id, uri = fit_model("udh/digits")
    outputs = mlflow.pyfunc.load_model(uri).predict({"covers": covers.numpy(), "secrets": secrets.numpy()})
    expected = quantize(load_network(run_store, run_id).hide(covers, secrets))
    assert torch.equal(torch.tensor(outputs["containers"]), expected)


def test_own_network_loads_only_if_the_caller_names_its_plugin(fit_model, sample_images):
    plugin = str(PLUGIN_EXAMPLE / "mine.py")
    _, uri = fit_model(PLUGIN_EXAMPLE / "net.yaml", "--plugin", plugin)
    with pytest.raises(PixwardError, match="never import code"):
        mlflow.pyfunc.load_model(uri)
    model = mlflow.pyfunc.load_model(uri, model_config={"plugins": [plugin]})
    assert model.predict(sample_images(5, 1, 12, 16).numpy())["logits"].shape == (5, 2)


def test_calibrated_guard_is_logged_without_key_or_pickle(run_cli, run_store, monkeypatch, sample_images):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", run_store.uri)
    network, images = import_file_or_module(str(STRIPES_MODEL)).build_network(), sample_images(48, 1, 24, 40)
    torch.save(network.state_dict(), "weights.pt")
    Path("images").mkdir()
    for index, image in enumerate(images):
        to_pil_image(image).save(f"images/{index}.png")
    model_config = {"model": f"{STRIPES_MODEL}:build_network", "weights": "weights.pt"}
    command = "calibrate --budget quick --data images --out guard --weights weights.pt --model"
    assert run_cli(command, model_config["model"]).exit_status == 0
    uri = f"runs:/{run_store.find_latest_run(verb='calibrate').info.run_id}/model"

    assert Path("guard", KEY_FILE).exists()
    file_names = {path.name for path in Path(download_artifacts(uri)).rglob("*") if path.is_file()}
    assert file_names == {
        "MLmodel",
        "network.json",
        "network.safetensors",
        "python_env.yaml",
        "requirements.txt",
    }
    outputs = mlflow.pyfunc.load_model(uri, model_config=model_config).predict(images.numpy())
    guard = Guard.load("guard", classifier=network)
    np.testing.assert_allclose(outputs["logits"], guard(images).logits, atol=1e-5)
    assert (outputs["flagged"] == (outputs["scores"] > guard.detector.threshold.item())).all()

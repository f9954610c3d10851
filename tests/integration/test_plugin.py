"""A user's own network, data set and attack, from examples/plugin."""

import shutil

import pytest
import torch
from support import PLUGIN_EXAMPLE

from pixward import Guard, PixwardError
from pixward_lab import runs
from pixward_lab.stages.inputs import load_network
from pixward_lab.stages.plugins import Allowlist


def test_plugin_classes_train_and_export_a_guard(run_cli, run_store, workspace):
    shutil.copytree(PLUGIN_EXAMPLE, workspace, dirs_exist_ok=True)
    assert run_cli("fit --config net.yaml --plugin mine.py").metrics["val/accuracy"] > 0.95
    run_cli("fit --config watch.yaml --plugin mine.py").assert_error("pixward predict --config net.yaml")
    assert run_cli("predict --config net.yaml --plugin mine.py").metrics["attack/success"] > 0.95
    assert run_cli("fit --config watch.yaml --plugin mine.py").exit_status == 0
    result = run_cli("test --config watch.yaml --plugin mine.py")
    assert result.metrics["attack/auroc"] > 0.9
    assert result.metrics["test/false_alarms"] < 0.15
    assert (result.run.data.tags["data"], result.run.data.tags["attack"]) == (
        "Halves",
        "SignedGradientAttack",
    )

    # Training the detector changed neither the classifier's weights nor its batch-norm statistics.
    allowlist = Allowlist.from_plugins(["mine.py"])
    classifier, detector = (load_network(run_store, name, allowlist) for name in ("net.yaml", "watch.yaml"))
    torch.testing.assert_close(detector.classifier.state_dict(), classifier.state_dict(), rtol=0, atol=0)

    assert run_cli("export watch.yaml --out guard").exit_status == 0
    assert Guard.load("guard", classifier=classifier)(torch.rand(2, 1, 12, 16)).flagged.shape == (2,)
    with pytest.raises(PixwardError, match=r"mine\.Net"):
        Guard.load("guard")
    with pytest.raises(PixwardError, match=r"--plugin mine\.py"):
        runs.network("net.yaml")  # the earlier commands' allowlist has not outlived them


def test_examples_of_test_images_never_train_a_detector(run_cli):
    options = "--config classifier/digits --budget quick"
    assert run_cli(f"fit {options}").exit_status == 0
    assert run_cli(f"predict {options} --data.predict_split test").exit_status == 0
    run_cli("fit --config detector/digits --budget quick").assert_error("outside the test data")

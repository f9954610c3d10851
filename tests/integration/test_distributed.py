"""Two CPU ranks under DDP give the results of one process."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import PLUGIN_EXAMPLE, STRIPES_MODEL, callbacks
from support.commands import find_free_port, start_process, wait_for_success
from support.images import PHOTO

from pixward import Guard
from pixward.runtime.imports import import_file_or_module
from pixward_lab import runs
from pixward_lab.tracking.logger import get_result_metrics
from pixward_lab.tracking.store import RunStore

TWO_RANKS = "--trainer.devices 2 --trainer.strategy ddp --trainer.accelerator cpu"
QUICK = "--budget quick --seed 12"
RECORD_RANDOM_NUMBERS = f"--plugin {callbacks.__file__} --trainer.callbacks+=callbacks.RandomNumberRecorder"
MONITOR = (
    "--trainer.callbacks+=ModelCheckpoint --trainer.callbacks.monitor val/loss --trainer.callbacks.mode max"
)
TRAINING_COMMANDS = [
    f"fit --config classifier/digits {QUICK} {RECORD_RANDOM_NUMBERS}",
    f"predict --config classifier/digits {QUICK}",
    *(f"fit --config {kind}/digits {QUICK}" for kind in ("detector", "ddh", "udh", "robust")),
    f"fit --config suds/digits {QUICK} --trainer.max_epochs 2 {MONITOR}",
    f"fit --config sanitizer/photos {QUICK}",
    "fit --config net.yaml --plugin mine.py",
]
EVALUATION_COMMANDS = [  # every set has an odd size
    f"predict --config classifier/digits --config mixture.yaml {QUICK} --data.predict_limit 11",
    f"test --config classifier/digits {QUICK} --data.test_limit 11",
    f"test --config detector/digits {QUICK} --data.base.test_limit 11",
    f"test --config ddh/digits {QUICK} --data.test_limit 11",
    f"test --config suds/digits {QUICK} --data.test_limit 31",
    f"validate --config suds/digits {QUICK} --data.val_limit 11",
    f"test --config sanitizer/photos {QUICK} --data.test_limit 3",
    "test --config net.yaml --plugin mine.py",
]
# One pair of processes runs all commands, as under torchrun: starting a pair takes longer than any command.
DRIVER = """
import json, sys, cli, torch
for command in json.loads(sys.argv[1]):
    assert cli.main(command.split()) == 0, command
    torch.distributed.barrier()
"""


def list_runs():
    return RunStore.from_environment().find_runs()[::-1]


@pytest.fixture(scope="module")
def distributed_runs(workspace):
    """The run of each command, made by two ranks."""
    shutil.copytree(PLUGIN_EXAMPLE, workspace, dirs_exist_ok=True)
    attacks = [{"class_path": "attacks.PGD", "epsilon": 0.2}, {"class_path": "attacks.FastL2"}]
    callback = {
        "class_path": "attacks.callbacks.WriteExamples",
        "attack.class_path": "attacks.Mixture",
        "targeted": True,
    }
    Path("mixture.yaml").write_text(
        json.dumps({"trainer.callbacks": [callback | {"attack.attacks": attacks}]})
    )

    commands = TRAINING_COMMANDS + EVALUATION_COMMANDS
    argument = json.dumps([f"{command} {TWO_RANKS}" for command in commands])
    world = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_port())}
    environments = [world | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    with Path("worker.log").open("w") as log:
        worker = start_process("", argument, program=("-c", DRIVER), environment=environments[1], stderr=log)
        wait_for_success(start_process("", argument, program=("-c", DRIVER), environment=environments[0]))
        assert wait_for_success(worker)[0].count("\n") <= 1  # only rank 0 prints results
    return dict(zip(commands, list_runs(), strict=True))


def test_each_command_is_one_finished_run_and_ranks_have_different_seeds(distributed_runs):
    assert {run.info.status for run in distributed_runs.values()} == {"FINISHED"}
    assert Path("random-0").read_text() != Path("random-1").read_text()


@pytest.mark.parametrize("command", EVALUATION_COMMANDS)
def test_metrics_and_per_image_results_match_one_process(command, distributed_runs, run_cli, run_store):
    expected, actual = run_cli(command).run, distributed_runs[command]
    assert get_result_metrics(expected).keys() - {"epoch"}
    assert get_result_metrics(actual) == pytest.approx(get_result_metrics(expected), rel=1e-3, abs=1e-5)
    for file in run_store.get_artifact_path(expected.info.run_id, "").glob("*.safetensors"):
        actual_file = run_store.get_artifact_path(actual.info.run_id, file.name)
        torch.testing.assert_close(load_file(actual_file), load_file(file), rtol=1e-3, atol=1e-3)


def test_command_launches_its_own_ranks(distributed_runs):
    run_count = len(list_runs())
    wait_for_success(
        start_process(f"predict --config classifier/digits {QUICK} --data.predict_limit 7 {TWO_RANKS}")
    )
    [run] = list_runs()[run_count:]
    assert len(runs.examples(run.info.run_id, "kappa_0").images) == 7


def test_study_runs_each_stage_once_on_both_ranks(distributed_runs, run_cli):
    run_count = len(list_runs())
    assert run_cli(f"reproduce rotation --data mnist --budget quick {TWO_RANKS}").exit_status == 0
    study, *stages = list_runs()[run_count:]
    assert [run.data.tags["verb"] for run in stages] == ["fit", "test"]
    assert {run.data.tags["mlflow.parentRunId"] for run in stages} == {study.info.run_id}
    assert {run.data.params["trainer.devices"] for run in stages} == {"2"}


def test_calibration_passes_users_model_to_both_ranks(distributed_runs, run_cli):
    Path("photos").mkdir()
    for index in range(31):
        PHOTO.rotate(11 * index).resize((40, 24)).save(f"photos/{index}.png")
    network = import_file_or_module(str(STRIPES_MODEL)).build_network()
    torch.save(network.state_dict(), "weights.pt")
    model_options = f"--model {STRIPES_MODEL}:build_network --weights weights.pt"
    command = f"calibrate {model_options} --data photos --out guard --fpr 0.2"
    assert run_cli(f"{command} {TWO_RANKS}").exit_status == 0
    assert list_runs()[-1].data.params["trainer.devices"] == "2"
    assert Guard.load("guard", network)(torch.rand(1, 1, 24, 40)).scores.shape == (1,)


def test_study_under_external_launcher_is_refused(run_cli, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    run_cli("reproduce rotation").assert_error("--trainer.devices")

"""An interrupted command loses nothing, and resumes in the same run."""

import shutil
import signal
from functools import partial
from pathlib import Path

import pytest
import torch
from PIL import Image
from support import PLUGIN_EXAMPLE, STRIPES_MODEL
from support.commands import ForkedCommand, raise_signal_on_write
from support.images import PHOTO

from pixward import Guard
from pixward.runtime.imports import import_file_or_module
from pixward_lab import runs
from pixward_lab.stages.inputs import open_network
from pixward_lab.tracking.store import RunStore

FIT = "fit --config classifier/digits --budget quick --data.train_limit 64 --trainer.max_epochs 3"

parametrize_signals = pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name
)


def interrupt_command(command, number, pattern, occurrence=2):
    result = ForkedCommand(command, partial(raise_signal_on_write, number, pattern, occurrence)).wait()
    if number == signal.SIGKILL:
        assert result.exit_status == -signal.SIGKILL, result.stderr
    else:
        result.assert_error("interrupted")


def get_interrupted_run_id(number, **tags):
    run = RunStore.from_environment().find_latest_run(status=None, **tags)
    assert run.info.status == ("RUNNING" if number == signal.SIGKILL else "KILLED")
    return run.info.run_id


def assert_equal_weights(*run_ids):
    weights = (open_network(RunStore.from_environment(), run_id).read_weights() for run_id in run_ids)
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@parametrize_signals
def test_resumed_fit_matches_uninterrupted_fit(number, run_cli, run_store):
    def get_loss_history(run_id):
        return {
            (metric.step, metric.value) for metric in run_store.client.get_metric_history(run_id, "val/loss")
        }

    command = f"{FIT} --seed {number:d}"
    interrupt_command(command, number, "last.ckpt")
    run_id = get_interrupted_run_id(number, seed=f"{number:d}")
    run_cli(f"export classifier/digits --budget quick --seed {number:d} --out x").assert_error("no finished")

    resumed, uninterrupted = run_cli(command), run_cli(command)
    assert resumed.run.info.run_id == run_id != uninterrupted.run.info.run_id
    assert ("Epoch 0" in resumed.stderr, "Epoch 0" in uninterrupted.stderr) == (False, True)
    assert_equal_weights(run_id, uninterrupted.run.info.run_id)
    assert get_loss_history(run_id) == get_loss_history(uninterrupted.run.info.run_id)
    assert not [*run_store.get_artifact_path(run_id, "").rglob(".*")]


def test_resume_with_shuffled_dataloader_matches_uninterrupted_fit(run_cli, workspace):
    shutil.copytree(PLUGIN_EXAMPLE, workspace, dirs_exist_ok=True)
    command = "fit --config net.yaml --plugin mine.py"
    interrupt_command(command, signal.SIGTERM, "last.ckpt")
    run_id = get_interrupted_run_id(signal.SIGTERM, config="net")
    checkpoint = f"mlruns/unfinished/{run_id}/checkpoints/last.ckpt"

    extended = run_cli(f"{command} --ckpt_path {checkpoint} --trainer.max_epochs 6")
    assert (extended.run.info.run_id != run_id, extended.metrics["epoch"]) == (True, 5)
    assert run_cli(f"{command} --ckpt_path {checkpoint}").run.info.run_id == run_id
    assert_equal_weights(run_id, run_cli(command).run.info.run_id)


def test_fit_killed_after_last_step_keeps_its_results(run_cli):
    interrupt_command(f"{FIT} --seed 20", signal.SIGKILL, "network.json", 1)
    run_id = get_interrupted_run_id(signal.SIGKILL, seed="20")
    assert "val/accuracy" in run_cli(f"{FIT} --seed 20").stdout
    assert_equal_weights(run_id, run_cli(f"{FIT} --seed 20").run.info.run_id)


def test_fresh_creates_new_run(run_cli):
    interrupt_command(f"{FIT} --seed 21", signal.SIGTERM, "last.ckpt")
    run_id = get_interrupted_run_id(signal.SIGTERM, seed="21")
    assert run_cli(f"{FIT} --seed 21 --fresh").run.info.run_id != run_id


@pytest.mark.parametrize("datamodule", ["datamodules.MNIST", "labels_file.LabelsFile"])
def test_fit_is_not_resumed_on_changed_data(datamodule, run_cli, tiny_data_root, tmp_path, monkeypatch):
    monkeypatch.setenv("PIXWARD_DATA", str(root := tiny_data_root.copy(tmp_path / "data")))
    labels_file = root / "MNIST/raw/train-labels-idx1-ubyte"
    Path("labels_file.py").write_text(
        "import os, lightning, torch, torchvision as tv\n"
        "class LabelsFile(lightning.LightningDataModule):\n"
        "    def train_dataloader(self):\n"
        "        dataset = tv.datasets.MNIST(os.environ['PIXWARD_DATA'], True, tv.transforms.ToTensor())\n"
        "        return torch.utils.data.DataLoader(dataset, 200)\n"
        "    val_dataloader = train_dataloader\n"
    )
    command = f"{FIT} --seed 22 --plugin labels_file.py --data {datamodule}"
    interrupt_command(command, signal.SIGTERM, "last.ckpt")
    run_id, labels = get_interrupted_run_id(signal.SIGTERM, seed="22"), labels_file.read_bytes()

    labels_file.write_bytes(labels[:-1] + bytes([(labels[-1] + 1) % 10]))
    assert run_cli(command).run.info.run_id != run_id
    labels_file.write_bytes(labels)
    assert run_cli(command).run.info.run_id == run_id


@parametrize_signals
def test_resumed_predict_reuses_finished_batches(number, run_cli):
    seed = f"{30 + number:d}"
    assert run_cli(f"{FIT} --seed {seed}").exit_status == 0
    command = f"predict --config classifier/digits --budget quick --seed {seed}"
    earlier_entries = set(Path("mlruns/cache").glob("*.safetensors"))
    interrupt_command(command, number, "cache/*.safetensors", 3)
    run_id = get_interrupted_run_id(number, seed=seed)
    inodes = {
        path: path.stat().st_ino for path in set(Path("mlruns/cache").glob("*.safetensors")) - earlier_entries
    }

    assert run_cli(command).run.info.run_id == run_id
    assert len(runs.examples(run_id, "kappa_0").images) == 128
    assert [path.stat().st_ino == inode for path, inode in inodes.items()] == [True, True]


@parametrize_signals
def test_resumed_study_repeats_no_stage(number, run_cli, run_store):
    seed = f"{60 + number:d}"
    command = f"reproduce rotation --data mnist --budget quick --seeds {seed}"
    interrupt_command(command, number, "cache/*.safetensors")
    study_id = get_interrupted_run_id(number, study="rotation", seed=seed)
    stage_id = get_interrupted_run_id(number, verb="test", seed=seed)
    assert not Path(f"reports/quick/seed-{seed}").exists()

    assert run_cli(command).exit_status == 0
    statuses = {run.info.run_id: run.info.status for run in run_store.find_runs(seed=seed)}
    assert statuses.keys() > {study_id, stage_id}
    assert set(statuses.values()) == {"FINISHED"}
    assert len(run_store.find_runs(verb="fit", seed=seed)) == 1


@parametrize_signals
def test_interrupted_calibration_leaves_no_partial_guard(number, run_cli, run_store):
    Path("photos").mkdir(exist_ok=True)
    for index in range(30):
        PHOTO.rotate(12 * index).resize((40, 24)).save(f"photos/{index}.png")
    seed, network = f"{90 + number:d}", import_file_or_module(str(STRIPES_MODEL)).build_network()
    torch.save(network.state_dict(), "weights.pt")
    model_options = f"--model {STRIPES_MODEL}:build_network --weights weights.pt"
    command = f"calibrate {model_options} --data photos --fpr 0.2 --seed {seed}"
    interrupt_command(f"{command} --out guard{seed}", number, f"guard{seed}/*", 1)
    run_id = get_interrupted_run_id(number, verb="calibrate", seed=seed)
    run_cli(f"detect photos --guard guard{seed}").assert_error("missing or corrupt")

    assert run_cli(f"{command} --out guard{seed}").exit_status == 0
    assert {run.info.status for run in run_store.find_runs(seed=seed)} == {"FINISHED"}
    assert len(run_store.find_runs(verb="predict", seed=seed)) == 1
    assert run_store.find_latest_run(verb="calibrate", seed=seed).info.run_id == run_id
    assert Guard.load(f"guard{seed}", network).classifier.network is network


@parametrize_signals
def test_interrupted_sanitize_leaves_only_complete_files(number, run_cli):
    (source := Path(f"in{number:d}")).mkdir()
    for name in "abc":
        PHOTO.save(source / f"{name}.png")
    interrupt_command(f"sanitize {source} --out {source}-out", number, "*.png")
    [output] = Path(f"{source}-out").glob("[!.]*")
    assert Image.open(output).load()
    assert run_cli(f"sanitize {source}-out --out {source}-again").stdout.count("\n") == 1
    assert run_cli(f"sanitize {source} --out {source}-out --overwrite").exit_status == 0

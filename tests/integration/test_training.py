"""A finished fit stores the network that its settings and metrics describe."""

import os
import signal
from pathlib import Path

import pytest
import torch
from support import callbacks

from datamodules import Digits
from lightning_modules import ClassifierModule
from pixward import Guard
from pixward.networks import CNN
from pixward_lab import runs

QUICK = "--config classifier/digits --budget quick"
TINY = f"{QUICK} --data.train_limit 64"
DETECTOR = "fit --config detector/digits --budget quick --model.network.views.angles [15]"


def add_callback(name):
    return f"--plugin {callbacks.__file__} --trainer.callbacks+=callbacks.{name}"


def get_history(store, run, name):
    return [metric.value for metric in store.client.get_metric_history(run.info.run_id, name)]


@pytest.fixture
def _example_set(run_cli, run_store):
    if not run_store.find_latest_run(verb="predict"):
        assert run_cli(f"fit {QUICK}").exit_status == run_cli(f"predict {QUICK}").exit_status == 0


@pytest.mark.parametrize("kind", ["classifier", "ddh", "udh", "suds", "sanitizer"])
def test_training_loss_decreases(kind, run_cli, run_store):
    limits = "--data.train_limit 64 --data.batch_size 16 --trainer.max_epochs 8 --trainer.log_every_n_steps 1"
    run = run_cli(
        f"fit --config {kind}/mnist --budget quick --seed 1 {limits} --trainer.limit_val_batches 0"
    ).run
    losses = get_history(run_store, run, "train/loss")
    assert sum(losses[-4:]) < 0.8 * sum(losses[:4])


@pytest.mark.usefixtures("_example_set")
def test_detector_training_loss_decreases(run_cli, run_store):
    run = run_cli(f"{DETECTOR} --trainer.max_epochs 6 --trainer.log_every_n_steps 1").run
    losses = get_history(run_store, run, "train/loss")
    assert sum(losses[-6:]) < 0.8 * sum(losses[:6])


def test_diverged_fit_fails_and_is_never_an_input(run_cli, run_store):
    finished = run_cli(f"fit {TINY} --seed 2").run
    run_cli(f"fit {TINY} --seed 2 --model.optimizer.lr 1e12").assert_error("diverged", "optimizer.lr")
    assert run_store.find_latest_run(status=None, seed="2").info.status == "FAILED"
    assert f"run {finished.info.run_id}" in run_cli(f"validate {TINY} --seed 2").stderr


@pytest.mark.usefixtures("_example_set")
def test_diverged_detector_fails_and_logs_no_auroc(run_cli, run_store):
    run_cli(f"{DETECTOR} --model.optimizer.lr 1e30").assert_error("diverged")
    assert (
        "val/auroc" not in run_store.find_latest_run(status="FAILED", config="detector/digits").data.metrics
    )


@pytest.mark.usefixtures("_example_set")
@pytest.mark.parametrize("flag", ["check_val_every_n_epoch 5", "limit_val_batches 0", "limit_val_batches 1"])
def test_threshold_belongs_to_final_weights(flag, run_cli, run_store):
    run = run_cli(f"{DETECTOR} --trainer.max_epochs 9 --trainer.{flag}").run
    guard = Guard.load(run_store.get_artifact_path(run.info.run_id, "network"))
    images, _ = next(iter(Digits(eval_batch_size=128).val_dataloader()))
    false_positive_rate = guard(images, seed=(0, 0)).flagged.float().mean()  # the seed of validation
    assert false_positive_rate == pytest.approx(run.data.metrics["val/false_alarms"], abs=0.01)
    assert 0.03 < false_positive_rate <= 0.055


@pytest.mark.parametrize("flag", ["--model.optimizer", "--optimizer"])
def test_other_optimizer_class_starts_from_its_defaults(flag, run_cli):
    parameters = run_cli(f"fit {TINY} --seed 3 {flag} AdamW {flag}.lr 0.004").run.data.params
    expected = {"class_path": "torch.optim.AdamW", "weight_decay": "0.01", "lr": "0.004"}
    assert {name: parameters[f"model.optimizer.{name}"] for name in expected} == expected


def test_lr_scheduler_replaces_one_cycle(run_cli, run_store):
    flags = "--lr_scheduler ExponentialLR --lr_scheduler.gamma 0.5 --trainer.callbacks+=LearningRateMonitor"
    run = run_cli(f"fit {TINY} --seed 3 --trainer.max_epochs 3 {flags}").run
    assert get_history(run_store, run, "lr-Adam") == pytest.approx([0.002, 0.001, 0.0005])


def test_additional_logger_writes_beside_mlflow(run_cli):
    result = run_cli(f"fit {TINY} --seed 3 --trainer.logger CSVLogger --trainer.log_every_n_steps 1")
    assert str(result.metrics["val/loss"]) in Path("lightning_logs/version_0/metrics.csv").read_text()
    assert "train/accuracy" in result.metrics


def test_monitored_checkpoint_selects_stored_network(run_cli, run_store):
    monitor = "--trainer.callbacks+=ModelCheckpoint --trainer.callbacks.monitor val/loss"
    # With mode max, the best checkpoint is an early one.
    run = run_cli(f"fit {TINY} --seed 4 --trainer.max_epochs 4 {monitor} --trainer.callbacks.mode max").run
    epoch_losses = get_history(run_store, run, "val/loss")[:4]
    stored_loss = run_cli(f"validate {TINY} --seed 4").metrics["val/loss"]
    assert stored_loss == pytest.approx(max(epoch_losses)) == run.data.metrics["val/loss"]
    assert stored_loss > epoch_losses[-1]


@pytest.mark.parametrize("is_async", ["false", "true"])
def test_metrics_are_stored_whatever_their_names(is_async, run_cli, monkeypatch):
    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_LOGGING", is_async)
    metrics = run_cli(f"fit {TINY} --seed 3 {add_callback('InvalidMetricNames')}").metrics
    assert metrics.items() >= {"acc_1": 1, "a/_/b": 2}.items()
    assert "val/loss" in metrics


def test_system_metrics_are_logged_but_not_printed(run_cli, monkeypatch):
    monkeypatch.setenv("MLFLOW_SYSTEM_METRICS_SAMPLING_INTERVAL", "0.05")
    result = run_cli(f"fit {QUICK} --seed 3")
    assert result.run.data.metrics["system/system_memory_usage_megabytes"] > 0
    assert "system/" not in result.stdout


def test_module_path_of_builtin_network_is_stored_canonically(run_cli):
    Path("direct.yaml").write_text(
        "extends: classifier/digits\nmodel.network: {class_path: pixward.networks.classifier.CNN}"
    )
    assert run_cli("fit --config direct.yaml --budget quick --data.train_limit 32").exit_status == 0
    assert isinstance(runs.network(run_cli("fit --config direct.yaml --budget quick").run.info.run_id), CNN)


def test_load_from_checkpoint_rebuilds_module(run_cli, run_store):
    run_id = run_cli(f"fit {TINY} --seed 3").run.info.run_id
    module = ClassifierModule.load_from_checkpoint(
        run_store.get_artifact_path(run_id, "checkpoints/last.ckpt")
    )
    torch.testing.assert_close(module.network.state_dict(), runs.network(run_id).state_dict(), rtol=0, atol=0)


def test_slurm_requeue_does_not_leak_weights_into_other_stages(run_cli, run_store, tmp_path, monkeypatch):
    expected = run_cli(f"fit {TINY} --seed 5")
    (scontrol := tmp_path / "scontrol").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/arguments\n')
    scontrol.chmod(0o755)
    slurm = {"NTASKS": "1", "JOB_NAME": "job", "JOB_ID": "7", "PROCID": "0", "LOCALID": "0", "NODEID": "0"}
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    requeued = run_cli(
        f"fit {TINY} --seed 6 {add_callback('RaiseSignal')} --trainer.callbacks.number {signal.SIGUSR1:d}"
    )
    assert (tmp_path / "arguments").read_text() == "requeue 7\n"
    checkpoint = run_store.get_artifact_path(requeued.run.info.run_id, "checkpoints/last.ckpt")
    checkpoint.copy(run_store.directory / "hpc_ckpt_1.ckpt")  # as a version-1 job would have left it
    for subcommand in ("validate", "fit"):
        actual = run_cli(f"{subcommand} {TINY} --seed 5")
        assert actual.metrics["val/loss"] == pytest.approx(expected.metrics["val/loss"])


def test_progress_shows_validation_metrics_only_for_validated_epochs(run_cli):
    stderr = run_cli(f"fit {TINY} --trainer.max_epochs 3 --trainer.check_val_every_n_epoch 2").stderr
    lines = [line for line in stderr.splitlines() if line.startswith("Epoch")]
    assert ["val/loss" in line for line in lines] == [False, True, False]

"""Faults of the MLflow store and of the disk."""

import os
import tempfile
from functools import partial
from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from support.commands import ForkedCommand, drop_root_privileges, find_free_port, limit_file_size
from support.images import PHOTO

from pixward_lab import runs
from pixward_lab.tracking import logger
from pixward_lab.tracking.logger import get_result_metrics
from pixward_lab.tracking.store import RunStore

TINY = "--config classifier/digits --budget quick --data.train_limit 64"


@pytest.fixture(autouse=True)
def _use_empty_directory(workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_concurrent_first_runs_give_equal_results(run_store):
    commands = [ForkedCommand(f"fit {TINY}") for _ in range(4)]
    assert [command.wait().exit_status for command in commands] == [0] * 4
    first, *others = [(run.info.status, get_result_metrics(run)) for run in run_store.find_runs(verb="fit")]
    assert others == [("FINISHED", first[1])] * 3


@pytest.mark.parametrize("name", ["élan vital", "50% off?"])
def test_store_moves_with_its_directory(name, run_cli, tmp_path, monkeypatch):
    Path("first").mkdir()
    monkeypatch.chdir("first")
    fit_loss = run_cli(f"fit {TINY}").metrics["val/loss"]
    monkeypatch.chdir((tmp_path / "first").rename(tmp_path / name))
    result = run_cli(f"validate {TINY}")
    assert result.metrics["val/loss"] == pytest.approx(fit_loss)
    config_file = RunStore.from_environment().get_artifact_path(result.run.info.run_id, "config.yaml")
    assert config_file.is_relative_to(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_external_artifact_location_is_not_rewritten(run_cli, run_store, tmp_path):
    run_store.directory.mkdir()
    external_uri = (tmp_path / "volume" / "artifacts").as_uri()
    MlflowClient(run_store.uri).create_experiment("pixward", external_uri)
    assert run_cli(f"fit {TINY}").run.info.artifact_uri.startswith(external_uri)
    (tmp_path / "volume").rename(tmp_path / "unmounted")
    run_cli(f"validate {TINY}").assert_error("no run")
    (tmp_path / "unmounted").rename(tmp_path / "volume")
    assert run_cli(f"validate {TINY}").run.info.artifact_uri.startswith(external_uri)


def test_full_disk_corrupts_neither_new_store_nor_run(run_cli, run_store):
    command = f"fit {TINY} --model.network.widths [8,8,8,8,2000,200]"
    ForkedCommand(command, partial(limit_file_size, 100_000)).wait().assert_error("space")
    ForkedCommand(command, partial(limit_file_size, 3_000_000)).wait().assert_error("last.ckpt")
    failed_id = run_store.find_latest_run("FAILED").info.run_id
    assert run_cli(command).run.info.run_id == failed_id
    assert runs.network(failed_id)


def test_full_disk_leaves_existing_output_unchanged():
    PHOTO.save("a.png")
    Path("out").mkdir()
    Path("out/a.png").write_text("earlier")
    result = ForkedCommand("sanitize a.png --out out --overwrite", partial(limit_file_size, 5000)).wait()
    assert result.exit_status == 2
    assert [path.read_text() for path in Path("out").iterdir()] == ["earlier"]


@pytest.mark.parametrize("command", ["ui --port 0", "reproduce rotation", "sanitize a.png --out out"])
def test_read_only_directory_is_reported_before_any_work(command, monkeypatch):
    with tempfile.TemporaryDirectory() as directory:  # other users cannot enter pytest's directories
        PHOTO.save(Path(directory, "a.png"))
        Path(directory).chmod(0o555)
        monkeypatch.chdir(directory)
        ForkedCommand(command, drop_root_privileges).wait().assert_error("Cannot write in")


def test_corrupt_database_is_reported_and_not_modified(run_cli):
    Path("mlruns").mkdir()
    Path("mlruns/mlflow.db").write_text("not a database" * 99)
    run_cli(f"fit {TINY}").assert_error("mlflow.db", "intact")
    assert Path("mlruns/mlflow.db").read_text() == "not a database" * 99


def test_unreachable_server_is_reported_without_its_password(run_cli, monkeypatch):
    address = f"127.0.0.1:{find_free_port()}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://user:hunter2@{address}")
    fit, ui = run_cli(f"fit {TINY}"), run_cli("ui")
    fit.assert_error(address, "server is up")
    assert f"http://{address}" in ui.stdout
    assert "hunter2" not in fit.stderr + ui.stdout


def test_ui_passes_store_uri_in_environment_only(run_cli, run_store, monkeypatch):
    calls = []
    monkeypatch.setattr(os, "execve", lambda *arguments: calls.append(arguments))
    assert "workflowType=machine_learning" in run_cli("ui --port 0").stdout
    [(_, arguments, environment)] = calls
    assert environment["MLFLOW_BACKEND_STORE_URI"] == run_store.uri
    assert "sqlite" not in " ".join(arguments)


def test_store_outage_loses_no_training_and_no_metric(run_cli, run_store, monkeypatch):
    def fail_on_metrics(client, run_id, metrics=(), params=(), synchronous=None):
        if not params:
            raise MlflowException("outage")

    command = f"fit {TINY} --trainer.max_epochs 3"
    with monkeypatch.context() as patch:
        patch.setattr(logger, "_FLUSH_INTERVAL_SECONDS", 0)
        patch.setattr(MlflowClient, "log_batch", fail_on_metrics)
        result = run_cli(command)
    result.assert_error("outage", "resumes")
    assert "Epoch 2" in result.stderr

    failed_id, result = run_store.find_latest_run("FAILED").info.run_id, run_cli(command)
    assert (result.run.info.run_id, "Epoch" in result.stderr) == (failed_id, False)
    assert len(run_store.client.get_metric_history(failed_id, "val/loss")) == 3

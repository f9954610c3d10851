import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.commands import start_process, wait_for_success

import cli
import pixward
from pixward_lab import runs
from pixward_lab.stages.config_files import list_shipped_configs

TINY = "--config classifier/digits --budget quick --data.train_limit 64"


@pytest.mark.parametrize(
    ("command", "phrases"),
    [
        ("fit --config clasifier/mnist", ["Did you mean classifier/mnist?", "pixward configs"]),
        ("fit --config classifier/digits --trainer.max_epoch 3", ["max_epoch", "--print_config"]),
        ("fit --config classifier/digits --trainer.max_epochs", ["--KEY VALUE", "--trainer.max_epochs"]),
        ("fit --config classifier/digits --data.batchsize 3", ["batchsize"]),
        ("fit --config classifier/digits --data.batch_size many", ["batch_size", "many"]),
        ("fit --config classifier/digits --data.batch_size 0", ["batch_size must be at least 1, got 0"]),
        ("fit --config classifier/digits --model.network pixward.networks.CN", ["CN"]),
        ("fit --config classifier/digits --model.network.classes ${data.classes}", ["${data.classes}"]),
        ("fit --config classifier/digits --plugin absent.py", ["absent.py"]),
        ("fit --config classifier/digits --ckpt_path absent.ckpt", ["absent.ckpt"]),
        ("fit --config classifier/digits --trainer.devices 0", ["devices"]),
        ("fit --config classifier/digits --data.size 32", ["(1, 32, 32)", "channels and size"]),
        ("test --config udh/digits", ["pixward fit --config udh/digits"]),
        ("fit --config detector/mnist --seed 3", ["pixward fit --config classifier/mnist --seed 3"]),
        (f"test --config udh/digits --run {'0' * 32}", ["no run"]),
        ("reproduce rotations", ["Did you mean rotation?"]),
        ("export udh/digits --out out", ["pixward fit --config udh/digits"]),
    ],
)
def test_user_error_gets_short_message(command, phrases, run_cli):
    run_cli(command).assert_error(*phrases)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("model: [", "not valid YAML"),
        ("- a list", "must be a mapping"),
        ("extends: invalid.yaml", "extends itself"),
        ("budgets: 3", "`budgets` must be a mapping"),
        ("trainer: {}", "model"),
    ],
)
def test_invalid_config_file_gets_short_message(text, phrase, run_cli):
    Path("invalid.yaml").write_text(text)
    run_cli("fit --config invalid.yaml").assert_error(phrase)


def test_configs_lists_every_name(run_cli):
    names = {line.split()[0] for line in run_cli("configs").stdout.splitlines()}
    kinds, datasets = ["classifier", "detector", "suds", "ddh", "udh"], ["digits", "mnist", "cifar10"]
    assert names == list_shipped_configs().keys()
    assert names >= {f"{kind}/{dataset}" for kind in kinds for dataset in datasets}


def test_version_is_printed():
    assert wait_for_success(start_process("--version"))[0] == f"pixward {pixward.__version__}\n"


@pytest.mark.parametrize("function", cli.SUBCOMMANDS, ids=lambda function: function.__name__)
def test_help_shows_subcommand_docstring(function, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main([function.__name__, "--help"])
    assert " ".join(function.__doc__.split()[:4]) in capsys.readouterr().out


def test_print_config_applies_overrides(run_cli, capsys):
    with pytest.raises(SystemExit, match="0"):
        run_cli(f"fit {TINY} --print_config --data.batch_size 7")
    assert " batch_size: 7\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("code", "unexpected_modules"),
    [
        ("import cli; cli.build_parser().format_help()", {"torch", "numpy", "PIL"}),
        ("import attacks; from pixward import Guard; Guard.load('mnist')", {"lightning", "mlflow"}),
    ],
)
def test_heavy_imports_are_deferred(code, unexpected_modules):
    output = subprocess.check_output(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True
    )
    assert not unexpected_modules & set(output.split())


def test_import_does_not_change_environment():
    code = "import os; before = dict(os.environ); import cli, pixward_lab; assert os.environ == before"
    subprocess.run(
        [sys.executable, "-c", code], env={"PYTHONPATH": str(Path(cli.__file__).parent)}, check=True
    )


def test_config_name_resolves_to_latest_finished_fit_with_same_seed(run_cli):
    first = run_cli(f"fit {TINY} --seed 7").run
    latest = run_cli(f"fit {TINY} --seed 7 --model.network.widths [4,4,4,4,8,8]").run
    assert run_cli(f"fit {TINY} --seed 8").exit_status == 0
    run_cli(f"fit {TINY} --seed 7 --data.size 32").assert_error("channels and size")

    result = run_cli(f"validate {TINY} --seed 7")
    assert f"Using fit classifier/digits: run {latest.info.run_id}" in result.stderr
    assert result.metrics["val/loss"] == pytest.approx(latest.data.metrics["val/loss"])
    selected = run_cli(f"validate {TINY} --run {first.info.run_id}")
    assert selected.metrics["val/loss"] == pytest.approx(first.data.metrics["val/loss"])


def test_stored_config_reproduces_weights(run_cli, run_store):
    first = run_cli(f"fit {TINY} --seed 5").run.info.run_id
    second = run_cli("fit --config", run_store.get_artifact_path(first, "config.yaml")).run.info.run_id
    torch.testing.assert_close(
        runs.network(second).state_dict(), runs.network(first).state_dict(), rtol=0, atol=0
    )


def test_config_with_bom_and_crlf_is_read_and_flags_override_it(run_cli):
    text = "extends: classifier/digits\r\nmodel.optimizer.lr: 1e-3\r\ndata.val_fraction: 0.2\r\n"
    Path("it's mine.yaml").write_bytes(text.encode("utf-8-sig"))
    run = run_cli(
        "fit --budget quick --data.val_fraction 0.3 --data.train_limit 32 --config", "it's mine.yaml"
    ).run
    assert (run.data.params["model.optimizer.lr"], run.data.params["data.val_fraction"]) == ("0.001", "0.3")
    assert run_cli("export --budget quick --out exported", "it's mine.yaml").exit_status == 0


def test_run_has_name_experiment_and_dataset(run_cli, run_store):
    result = run_cli(f"fit {TINY} --seed 9 --experiment sweep --run-name", "first try")
    experiment = run_store.client.get_experiment(result.run.info.experiment_id)
    assert (result.run.info.run_name, experiment.name) == ("first try", "sweep")
    assert [entry.dataset.name for entry in result.run.inputs.dataset_inputs] == ["Digits"]
    assert "figures and networks mean nothing" in result.stderr
    assert "\r" not in result.stderr  # no progress bar in a redirected log
    assert run_cli(f"validate {TINY} --seed 9 --experiment sweep").exit_status == 0
    run_cli(f"validate {TINY} --seed 9").assert_error("no finished fit")


def test_epsilon_may_be_a_fraction_in_yaml_and_in_flags(run_cli):
    assert run_cli(f"fit {TINY}").exit_status == 0
    Path("pgd.yaml").write_text("trainer.callbacks.attack: {class_path: attacks.FGSM, epsilon: 8/255}")
    for flags, levels in [("", 8), ("--trainer.callbacks.attack.epsilon 4/255", 4)]:
        parameters = run_cli(f"test {TINY} --config pgd.yaml {flags}").run.data.params
        assert float(parameters["trainer.callbacks.0.attack.epsilon"]) == levels / 255

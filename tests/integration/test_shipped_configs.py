"""Every shipped config, run through the command line and read back from MLflow."""

import math
from pathlib import Path

import pytest
import torch
import yaml

from pixward import Guard, Sanitizer
from pixward.serialization.registry import iterate_specs
from pixward_lab import runs
from pixward_lab.stages import inputs
from pixward_lab.stages.config_files import list_shipped_configs
from pixward_lab.stages.layering import compose_config
from pixward_lab.stages.lightning_cli import StageCLI

METRICS = {  # one of fit and one of test, by config name or by kind
    "classifier": ("val/accuracy", "attack/success"),
    "robust": ("val/accuracy", "test/accuracy"),
    "detector": ("val/auroc", "oblivious/success"),
    "guard": ("val/auroc", "test/false_alarms"),
    "ddh": ("val/secret_psnr", "test/container_psnr"),
    "udh": ("val/secret_psnr", "test/container_psnr"),
    "suds": ("val/clean_psnr", "udh/correlation_after"),
    "sanitizer": ("val/clean_psnr", "ddh/correlation_after"),
    "sanitizer/photos": ("val/clean_psnr", "test/colour_leak"),
}
# The */directory configs need --data.root, and have their own tests.
NAMES = [name for name in list_shipped_configs() if not name.endswith("/directory")]


@pytest.fixture
def get_finished_run(run_cli, run_store):
    """Returns the run of a stage at the quick budget. The stage and its inputs run only once per module."""

    def get_run(subcommand, name):
        if run := run_store.find_latest_run(verb=subcommand, config=name, budget="quick"):
            return run
        if subcommand != "fit":
            get_run("fit", name)
        for input_subcommand, spec in find_input_specs(compose_config([name], subcommand, "quick")):
            get_run(input_subcommand, spec["init_args"]["run"])
        return run_cli(f"{subcommand} --config {name} --budget quick").run

    return get_run


def find_input_specs(config):
    pairs = ((inputs.PRODUCING_SUBCOMMANDS.get(spec["class_path"]), spec) for spec in iterate_specs(config))
    return [(subcommand, spec) for subcommand, spec in pairs if subcommand]


@pytest.mark.parametrize("name", NAMES)
def test_fit_and_test_log_metrics_and_artifacts(name, get_finished_run, run_store):
    kind, dataset = name.split("/")
    fit_metric, test_metric = METRICS.get(name) or METRICS[kind]
    fit, test = get_finished_run("fit", name), get_finished_run("test", name)

    assert math.isfinite(fit.data.metrics[fit_metric])
    assert math.isfinite(test.data.metrics[test_metric])
    assert (fit.data.tags["seed"], fit.data.tags["data"].lower()) == ("0", dataset.partition("-")[0])
    assert fit.data.tags["version.torch"] == torch.__version__.partition("+")[0]
    assert run_store.get_artifact_path(fit.info.run_id, "checkpoints/last.ckpt").is_file()
    settings = yaml.safe_load(run_store.get_artifact_path(test.info.run_id, "config.yaml").read_text())
    assert settings["model"]["init_args"]["network"] == inputs.create_network_reference(fit.info.run_id)


@pytest.mark.parametrize("name", NAMES)
def test_paper_budget_takes_one_step(name, get_finished_run, run_cli, run_store):
    """The inputs come from the quick budget: Carlini's 9,000 steps per image are too slow for a test."""
    config = compose_config([name], "fit", "paper")
    input_specs = find_input_specs(config)
    for subcommand, spec in input_specs:
        spec["init_args"]["run"] = get_finished_run(subcommand, spec["init_args"]["run"]).info.run_id
    Path("paper.yaml").write_text(yaml.safe_dump(config))
    flags = ["--data.max_held_out_count=64"] if input_specs else []
    command = (
        "fit --config paper.yaml --trainer.max_steps 1 --trainer.limit_val_batches 0 --data.batch_size 4"
    )
    assert inputs.open_network(run_store, run_cli(command, *flags).run.info.run_id).training["steps"] == 1


@pytest.mark.parametrize(
    ("budget", "attack"), [("cpu", "attacks.FastL2"), ("paper", "attacks.CarliniWagner")]
)
@pytest.mark.parametrize(
    ("subcommand", "name"),
    [
        ("predict", "classifier/cifar10"),
        ("test", "classifier/cifar10"),
        ("test", "detector/cifar10"),
        ("test", "guard/mnist"),
    ],
)
def test_expensive_budgets_parse_to_targeted_attacks(subcommand, name, budget, attack):
    callbacks = StageCLI(compose_config([name], subcommand, budget)).get_settings()["trainer"]["callbacks"]
    assert callbacks[0]["init_args"]["attack"]["class_path"] == attack
    assert all(callback["init_args"]["targeted"] for callback in callbacks)


def test_example_set_columns_match_classifier(get_finished_run, run_store):
    run_id = get_finished_run("predict", "classifier/digits").info.run_id
    classifier = runs.network(get_finished_run("fit", "classifier/digits").info.run_id)
    examples = runs.examples(run_id, "kappa_0")
    assert len(examples.images) == 128
    assert (examples.targets != examples.labels).all()
    assert torch.equal(examples.correct, classifier(examples.originals / 255).argmax(1) == examples.labels)
    assert torch.equal(examples.success, classifier(examples.images / 255).argmax(1) == examples.targets)
    assert run_store.get_artifact_path(run_id, "kappa_0.png").read_bytes().startswith(b"\x89PNG")


def test_exports_load_and_are_never_overwritten(get_finished_run, run_cli, digits):
    for kind in ["detector", "suds"]:
        get_finished_run("test", f"{kind}/digits")
        assert run_cli(f"export {kind}/digits --budget quick --out {kind}").exit_status == 0
    classifier = runs.network(get_finished_run("fit", "classifier/digits").info.run_id)
    torch.testing.assert_close(Guard.load("detector")(digits[0]).logits, classifier(digits[0]))
    assert Sanitizer.load("suds")(torch.rand(2, 1, 32, 32)).shape == (2, 1, 32, 32)
    run_cli("export suds/digits --budget quick --out detector").assert_error("not empty")
    assert "udh/correlation_after" in run_cli("test --config suds/digits --budget quick --run suds").stdout
    run_cli("test --config detector/digits --budget quick --run suds").assert_error("must be a Detector")


def test_demo_prints_tables_and_saves_samples(run_cli, workspace):
    result = run_cli("demo --budget quick")
    assert result.exit_status == 0
    assert all(phrase in result.stdout for phrase in ["detector AUROC", "cover read after", "pixward ui"])
    assert (workspace / "mlruns" / "demo.png").stat().st_size > 1000

"""A stored file that is corrupt, of another kind or of a newer version is refused, and never runs code."""

import importlib
import json
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from support import FORMAT_V1

from lightning_modules import ClassifierModule
from pixward import Guard, PixwardError, Sanitizer
from pixward.serialization.example_sets import ExampleSet

CHECKPOINT, CONFIG = FORMAT_V1 / "last.ckpt", FORMAT_V1 / "config.yaml"


def flip_bit(data):
    return data[:-3] + bytes([data[-3] ^ 1]) + data[-2:]


def write_edited_checkpoint(path, **changes):
    torch.save(torch.load(CHECKPOINT) | changes, path)


def write_checkpoint_with_flipped_bit(path):
    weight_bytes = bytes(next(iter(torch.load(CHECKPOINT)["state_dict"].values())).untyped_storage())
    path.write_bytes(CHECKPOINT.read_bytes().replace(weight_bytes, flip_bit(weight_bytes)))


@pytest.mark.parametrize(
    ("write_file", "cause"),
    [
        (lambda path: path.write_bytes(CHECKPOINT.read_bytes()[:-99]), "corrupt"),
        (write_checkpoint_with_flipped_bit, "checksum"),
        ((FORMAT_V1 / "examples.safetensors").copy, "corrupt"),
        (lambda path: torch.save({"weight": torch.ones(1)}, path), "expected 'checkpoint'"),
        (lambda path: write_edited_checkpoint(path, pixward={"kind": "checkpoint", "format": 99}), "Upgrade"),
        (lambda path: write_edited_checkpoint(path, state_dict={"other": torch.ones(1)}), "another network"),
    ],
)
def test_invalid_checkpoint_is_refused(write_file, cause, run_cli):
    write_file(Path("invalid.ckpt"))
    run_cli("fit --ckpt_path invalid.ckpt --config", CONFIG).assert_error("invalid.ckpt", cause)


def test_checkpoint_imports_no_foreign_class(run_cli, tmp_path, monkeypatch):
    (tmp_path / "foreign.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    write_edited_checkpoint("pickled.ckpt", extra=importlib.import_module("foreign").Thing())
    write_edited_checkpoint(
        "named.ckpt",
        hyper_parameters={"_class_path": "foreign.Thing", "_instantiator": "foreign.Thing"},
        pixward={
            "kind": "checkpoint",
            "format": 2,
            "module_arguments": {"network": {"class_path": "foreign.Thing"}},
        },
    )
    del sys.modules["foreign"]
    run_cli("test --ckpt_path pickled.ckpt --config", CONFIG).assert_error("names code")
    assert run_cli("test --ckpt_path named.ckpt --config", CONFIG).exit_status == 0
    with pytest.raises(PixwardError, match=r"foreign\.Thing"):
        ClassifierModule.load_from_checkpoint("named.ckpt")
    assert "foreign" not in sys.modules


@pytest.mark.parametrize(
    ("corrupt_file", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "corrupt"),
        (lambda path: path.write_bytes(flip_bit(path.read_bytes())), "checksum"),
        ((FORMAT_V1 / "results.safetensors").copy, "expected 'example set'"),
        (lambda path: save_file({}, path, {"kind": "example set", "format": "99"}), "Upgrade"),
    ],
)
def test_invalid_example_set_is_refused(corrupt_file, cause, tmp_path):
    corrupt_file(path := (FORMAT_V1 / "examples.safetensors").copy_into(tmp_path))
    with pytest.raises(PixwardError, match=cause):
        ExampleSet.load(path)


@pytest.mark.parametrize("change", [{"hidden": "wide"}, {"color": 1}, {"views": None}, {"hidden": [5]}])
def test_guard_with_invalid_settings_is_refused(change, tmp_path):
    spec_file = (FORMAT_V1 / "guard").copy_into(tmp_path) / "network.json"
    content = json.loads(spec_file.read_text())
    content["network"]["init_args"] |= change
    spec_file.write_text(json.dumps(content))
    with pytest.raises(PixwardError, match=r"corrupt|do not match"):
        Guard.load(spec_file.parent)


def test_guard_is_refused_as_sanitizer():
    with pytest.raises(PixwardError, match="ViewDetector"):
        Sanitizer.load(FORMAT_V1 / "guard")

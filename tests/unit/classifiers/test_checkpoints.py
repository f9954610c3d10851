import argparse
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from pixward import PixwardError
from pixward.classifiers.checkpoints import Checkpoint


def create_network():
    return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 2))


def load_checkpoint(path):
    network = create_network()
    return network.state_dict(), Checkpoint.read(path).load_into(network, "the model")


class TouchOnLoad:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"net": state, "accuracy": np.float64(0.9), "curve": np.ones(3), "log": Path("log")},
        lambda state: {"model_state_dict": state, "args": argparse.Namespace(lr=1), "loss": torch.ones(())},
        lambda state: {"state_dict": {f"module._orig_mod.{key}": value for key, value in state.items()}},
        lambda state: {key: value for key, value in state.items() if "num_batches" not in key},
    ],
)
def test_common_layouts_load(wrap, tmp_path):
    expected = create_network().state_dict()
    torch.save(wrap(expected), path := tmp_path / "weights.pt")
    actual, note = load_checkpoint(path)
    torch.testing.assert_close(actual, expected)
    assert note is None


def test_legacy_format_gets_a_conversion_remedy(tmp_path):
    torch.save(
        create_network().state_dict(), path := tmp_path / "old.pt", _use_new_zipfile_serialization=False
    )
    with pytest.raises(PixwardError, match=r"(?s)legacy format.*convert it"):
        load_checkpoint(path)


def test_safetensors_load_under_any_file_name(tmp_path):
    save_file(expected := create_network().state_dict(), path := tmp_path / "weights.bin")
    torch.testing.assert_close(load_checkpoint(path)[0], expected)


@pytest.mark.parametrize("ema_key", ["state_dict_ema", "model_ema", "ema"])
def test_ema_weights_are_preferred_and_the_choice_is_stated(ema_key, tmp_path):
    plain, ema = create_network().state_dict(), create_network().state_dict()
    torch.save({"state_dict": plain, ema_key: ema}, path := tmp_path / "weights.pt")
    actual, note = load_checkpoint(path)
    torch.testing.assert_close(actual, ema)
    assert f"EMA copy, {ema_key}.*" in note


def test_pickled_code_is_not_run(tmp_path):
    expected, marker = create_network().state_dict(), tmp_path / "marker"
    torch.save({"model": expected, "extra": TouchOnLoad(marker)}, path := tmp_path / "weights.pt")
    torch.testing.assert_close(load_checkpoint(path)[0], expected)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (create_network(), "no state dict"),
        (create_network()[:2].state_dict(), r"2\.weight is missing"),
        (create_network().append(nn.Linear(2, 2)).state_dict(), r"3\.weight is unexpected"),
    ],
)
def test_unusable_checkpoint_is_rejected(content, message, tmp_path):
    torch.save(content, path := tmp_path / "weights.pt")
    with pytest.raises(PixwardError, match=message):
        load_checkpoint(path)

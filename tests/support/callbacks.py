"""A plugin with callbacks that observe or disturb a fit."""

import signal
from pathlib import Path

import torch
from lightning import Callback


class RandomNumberRecorder(Callback):
    """Each rank writes one of its random numbers to a file."""

    def on_train_batch_end(self, trainer, *_):
        Path(f"random-{trainer.global_rank}").write_text(str(torch.rand(()).item()))


class InvalidMetricNames(Callback):
    def on_validation_epoch_end(self, trainer, pl_module):
        pl_module.log_dict({"acc@1": 1.0, "/a//../b": 2.0})


class RaiseSignal(Callback):
    def __init__(self, number: int):
        self.number = number

    def on_train_epoch_end(self, *_):
        signal.raise_signal(self.number)

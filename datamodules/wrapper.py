"""The base class of data sets that wrap another."""

from typing import Any

import torch
from lightning import LightningDataModule


class DataModuleWrapper(LightningDataModule):
    """Delegates to `base` every hook that a subclass does not override."""

    def __init__(self, base: LightningDataModule) -> None:
        super().__init__()
        self.base, self.seed = base, torch.initial_seed()

    def prepare_data(self) -> None:
        self.base.prepare_data()

    def setup(self, stage: str) -> None:
        self.base.setup(stage)

    def val_dataloader(self) -> Any:
        return self.base.val_dataloader()

    def test_dataloader(self) -> Any:
        return self.base.test_dataloader()

    def predict_dataloader(self) -> Any:
        return self.base.predict_dataloader()

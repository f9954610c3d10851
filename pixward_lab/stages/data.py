"""What a stage must know about its data before it starts: a fingerprint, and metadata."""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

from jsonargparse import ArgumentParser
from lightning import LightningDataModule
from lightning.fabric.utilities.exceptions import MisconfigurationException
from torch.utils.data import DataLoader, IterableDataset

from datamodules.loaders import TensorBatchDataset
from pixward.errors import PixwardError
from pixward.runtime.hashing import compute_digest
from pixward.runtime.seeding import seed_generators
from pixward_lab.stages.config_errors import translate_config_errors

_FINGERPRINT_SAMPLE_COUNT = 1024
_LOADERS_BY_SUBCOMMAND = {
    "fit": ["train", "val"],
    "validate": ["val"],
    "test": ["test"],
    "predict": ["predict"],
}


@dataclass(frozen=True)
class DataDescription:
    fingerprint: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)  # class_names, image_shape and preprocessing

    @classmethod
    def from_spec(cls, spec: Any, subcommand: str) -> Self:
        """Build the DataModule, download its data if needed, and use its optional describing methods."""
        parser = ArgumentParser(exit_on_error=False)
        parser.add_argument("--data", type=LightningDataModule)
        seed_generators(0)  # random augmentation must not change the fingerprint
        with translate_config_errors():
            datamodule = parser.instantiate(parser.parse_object({"data": spec})).data
        datamodule.prepare_data()
        metadata = datamodule.get_metadata() if hasattr(datamodule, "get_metadata") else {}
        if hasattr(datamodule, "get_fingerprint"):
            return cls(datamodule.get_fingerprint(), metadata)
        datamodule.setup(subcommand)
        digests = []
        for split in _LOADERS_BY_SUBCOMMAND[subcommand]:
            with suppress(MisconfigurationException):  # the DataModule has no such loader
                digests += _hash_samples(getattr(datamodule, f"{split}_dataloader")())
        datamodule.teardown(subcommand)
        return cls(compute_digest(digests), metadata)

    def fill_placeholders(self, config: Any) -> Any:
        """Replace each `${data.NAME}` in `config` by that property of the data."""
        match config:
            case dict():
                return {key: self.fill_placeholders(value) for key, value in config.items()}
            case list():
                return [self.fill_placeholders(item) for item in config]
            case str() if config.startswith("${data."):
                values = {f"${{data.{name}}}": value for name, value in self._get_properties().items()}
                if config not in values:
                    raise PixwardError(
                        f"The data does not define {config}. It defines: {', '.join(values) or 'none'}."
                    )
                return values[config]
        return config

    def _get_properties(self) -> dict[str, Any]:
        if not self.metadata:
            return {}
        channels, height, _ = image_shape = list(self.metadata["image_shape"])
        class_count = len(self.metadata["class_names"])
        return {"class_count": class_count, "channels": channels, "size": height, "image_shape": image_shape}


def get_innermost_data_spec(spec: Any) -> Any:
    """Follow `base` through wrappers, whose other inputs are identified by their run ids."""
    base = isinstance(spec, dict) and spec.get("init_args", {}).get("base")
    return get_innermost_data_spec(base) if base and spec["class_path"].startswith("datamodules.") else spec


def _hash_samples(loader: Any) -> list[object]:
    """Hash all of an in-memory data set, evenly spaced samples of another, or a stream's first batch."""
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        return [compute_digest(batch) for batch in islice(loader, 1)]
    if isinstance(loader.dataset, TensorBatchDataset):
        return [compute_digest(loader.dataset.columns)]
    count = len(loader.dataset)  # type: ignore[arg-type]
    indices = range(0, count, 1 + count // _FINGERPRINT_SAMPLE_COUNT)
    return [count, *(compute_digest(loader.dataset[index]) for index in indices)]

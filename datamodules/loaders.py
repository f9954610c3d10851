"""DataLoaders that fetch whole batches from tensors, and that shard without repeating a sample."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from functools import wraps
from typing import Any

import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset

from pixward.errors import PixwardError
from pixward.images.tensors import from_uint8, to_uint8
from pixward.runtime.distributed import get_rank_and_world_size, get_shard_slice

type TensorLoader = DataLoader[list[Tensor]]

_MAX_DEVICE_RESIDENT_BYTES = 2**30


class ShardSampler(DistributedSampler[int]):
    """This rank's indices. Unlike its base class it never pads, so no sample is counted twice.

    Args:
        indices: All indices, in evaluation order.
        seed: Enables training order: shuffled by seed and epoch, and truncated so that all ranks get the same
            number of full batches.
        batch_size: The size of those batches.
    """

    def __init__(self, indices: Iterable[int] | Sized, seed: int | None = None, batch_size: int = 1) -> None:
        rank, world_size = get_rank_and_world_size()
        super().__init__(indices, world_size, rank, shuffle=seed is not None, seed=seed or 0)  # type: ignore[arg-type]
        self._indices: list[int] = list(indices)  # type: ignore[arg-type]
        self._count = len(self._indices)
        if 0 < self._count < world_size:
            raise PixwardError(
                f"{self._count} images are too few for {world_size} processes. Use more images."
            )
        if self.shuffle:
            global_batch_size = world_size * batch_size
            self._count -= self._count % (
                global_batch_size if self._count >= global_batch_size else world_size
            )

    def __len__(self) -> int:
        return len(range(self._count)[get_shard_slice()])

    def __iter__(self) -> Iterator[int]:
        indices = self._indices
        if self.shuffle:
            generator = torch.Generator().manual_seed(hash((self.seed, self.epoch)))
            indices = torch.tensor(indices)[torch.randperm(len(indices), generator=generator)].tolist()
        return iter(indices[: self._count][get_shard_slice()])


class TensorBatchDataset(Dataset[list[Tensor]]):
    """Columns of equal length. A uint8 first column is served as floats in [0, 1].

    Args:
        columns: The tensors.
        flip: Mirror half of the images of each batch.
        device: Keep a copy there, up to 1 GiB, so that no batch waits for a transfer.
        max_shift: Translate each image by up to this many pixels on each axis.
    """

    def __init__(
        self,
        columns: Sequence[Tensor],
        flip: bool = False,
        device: torch.device | None = None,
        max_shift: int = 0,
    ) -> None:
        self.columns, self.flip, self.max_shift = columns, flip, max_shift
        fits_on_device = sum(column.nbytes for column in columns) <= _MAX_DEVICE_RESIDENT_BYTES
        self._resident_columns = [column.to(device if fits_on_device else None) for column in columns]

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, index: int) -> list[Tensor]:
        return [column[0] for column in self.__getitems__([index])]

    def __getitems__(self, indices: list[int]) -> list[Tensor]:
        index_tensor = torch.tensor(indices).to(self._resident_columns[0].device, non_blocking=True)
        images, *other_columns = (column.index_select(0, index_tensor) for column in self._resident_columns)
        images = augment_batch(images, indices, self.flip, self.max_shift)
        return [from_uint8(images) if images.dtype == torch.uint8 else images, *other_columns]


def augment_batch(images: Tensor, indices: Sequence[int], flip: bool, max_shift: int) -> Tensor:
    """Mirror and translate a shuffled batch. Its `indices` are the seed, so a resumed fit repeats it."""
    if flip:  # every second image is a random half
        images[::2] = images[::2].flip(-1)
    if not max_shift:
        return images
    count, _, height, width = images.shape
    generator = torch.Generator().manual_seed(hash(tuple(indices)))
    top, left = torch.randint(2 * max_shift + 1, (2, count), generator=generator)
    crops = F.pad(images, [max_shift] * 4).unfold(2, height, 1).unfold(3, width, 1)
    return crops[torch.arange(count), :, top, left].contiguous()


def create_tensor_loader(
    dataset: TensorBatchDataset, batch_size: int, shuffle_seed: int | None = None
) -> TensorLoader:
    """A training loader if `shuffle_seed` is given, otherwise one that serves each row once, in order."""
    return DataLoader(
        dataset,
        batch_size=batch_size,
        sampler=ShardSampler(range(len(dataset)), shuffle_seed, batch_size),
        collate_fn=tuple,
        generator=torch.Generator(),  # otherwise each epoch advances the global generator
    )


def get_trainer_device(datamodule: LightningDataModule) -> torch.device | None:
    return datamodule.trainer.strategy.root_device if datamodule.trainer else None


def collect_dataset(loader: Iterable[Sequence[Tensor]]) -> tuple[Tensor, Tensor]:
    """All images of a loader, as uint8, and their labels. A `ShardSampler` is ignored."""
    if isinstance(loader, DataLoader):
        if isinstance(loader.dataset, TensorBatchDataset):
            return loader.dataset.columns[0], loader.dataset.columns[1]
        if isinstance(loader.sampler, ShardSampler):
            loader = _replace_sampler(loader, None)
    images, labels = zip(*((to_uint8(batch[0]), batch[1]) for batch in loader), strict=True)
    return torch.cat(images), torch.cat(labels)


def disable_sampler_padding(datamodule: LightningDataModule) -> None:
    """Shard any DataModule's validation and test loaders with `ShardSampler`. Lightning would pad them."""
    for name in ("val_dataloader", "test_dataloader"):
        if getattr(type(datamodule), name) is not getattr(LightningDataModule, name):
            setattr(datamodule, name, _wrap_with_sharding(getattr(datamodule, name)))


def _wrap_with_sharding(create_loader: Callable[[], Any]) -> Callable[[], Any]:
    @wraps(create_loader)
    def create_sharded_loader() -> Any:
        loader = create_loader()
        if get_rank_and_world_size()[1] == 1 or not isinstance(loader, DataLoader):
            return loader
        if isinstance(loader.dataset, IterableDataset) or isinstance(loader.sampler, DistributedSampler):
            return loader  # already sharded
        return _replace_sampler(loader, ShardSampler(loader.sampler))

    return create_sharded_loader


def _replace_sampler(loader: DataLoader[Any], sampler: ShardSampler | None) -> DataLoader[Any]:
    return DataLoader(
        loader.dataset,
        batch_size=loader.batch_size or getattr(loader.batch_sampler, "batch_size", None),
        sampler=sampler,
        num_workers=loader.num_workers,
        collate_fn=loader.collate_fn,
        pin_memory=loader.pin_memory,
        worker_init_fn=loader.worker_init_fn,
    )

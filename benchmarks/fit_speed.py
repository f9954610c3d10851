"""A step of `fit`, with MLflow and checkpoints, beside a bare loop and beside stock Lightning."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from itertools import chain, islice, repeat
from statistics import median
from typing import Any, ClassVar

import torch
from lightning import Callback, Trainer
from PIL import Image
from timing import Row, TimingSamples, format_median, get_synchronized_time
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import ToTensor
from workloads import BenchmarkOptions, fit_digits_detector, run_stage

_STEP_COUNTS = {
    "classifier/mnist": 100,
    "classifier/cifar10": 30,
    "detector/digits": 1000,
    "ddh/cifar10": 150,
    "suds/cifar10": 60,
    "sanitizer/cifar10": 200,
}


class TrainingTimer(Callback):
    """Times from the first step to the last. The baselines reuse the latest instance's module and loader."""

    latest: ClassVar[Any] = None

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == 0:
            self.trainer, self.loader, self.start_time = (
                trainer,
                trainer.train_dataloader,
                get_synchronized_time(),
            )

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            self.seconds, TrainingTimer.latest = get_synchronized_time() - self.start_time, self


class PillowDataset(Dataset):
    """Serves one image at a time through Pillow, as torchvision's data sets do."""

    def __init__(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        self.images, self.labels = images.permute(0, 2, 3, 1).squeeze(3).contiguous().numpy(), labels.tolist()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return ToTensor()(Image.fromarray(self.images[index])), self.labels[index]


def _time_stage(config: str, step_count: int, device: str) -> TrainingTimer:
    trainer = {"max_steps": step_count, "max_epochs": -1, "limit_val_batches": 0, "accelerator": device}
    run_stage(
        "fit", config, {"trainer": trainer | {"callbacks": [{"class_path": f"{__name__}.TrainingTimer"}]}}
    )
    return TrainingTimer.latest


def _time_bare_loop(stage: TrainingTimer, step_count: int, device: str) -> float:
    module, max_norm = stage.trainer.lightning_module.to(device), stage.trainer.gradient_clip_val
    epochs = chain.from_iterable(repeat(stage.loader))
    batches = [[column.to(device) for column in batch] for batch in islice(epochs, step_count)]
    optimization = module.configure_optimizers()
    optimizer, scheduler = optimization["optimizer"], optimization["lr_scheduler"]["scheduler"]
    module.is_logging_step = lambda: False
    start_time = get_synchronized_time()
    for batch in batches:
        optimizer.zero_grad()
        module.training_step(batch).backward()
        if max_norm:
            torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], max_norm)
        optimizer.step()
        scheduler.step()
    del module.is_logging_step
    return get_synchronized_time() - start_time


def _time_stock_lightning(stage: TrainingTimer, step_count: int, device: str) -> float:
    workers = {"num_workers": 4, "persistent_workers": True, "pin_memory": True} if device != "cpu" else {}
    dataset = PillowDataset(*stage.loader.dataset.columns)
    loader = DataLoader(dataset, stage.loader.batch_size, shuffle=True, drop_last=True, **workers)
    trainer = Trainer(
        accelerator=device,
        devices=1,
        max_steps=step_count,
        limit_val_batches=0,
        callbacks=TrainingTimer(),
        gradient_clip_val=stage.trainer.gradient_clip_val,
        enable_model_summary=False,
    )
    with redirect_stdout(sys.stderr):
        trainer.fit(stage.trainer.lightning_module, loader)
    return TrainingTimer.latest.seconds


def measure_fit(options: BenchmarkOptions) -> Iterator[Row]:
    fit_digits_detector()
    for config, step_count in _STEP_COUNTS.items():
        ours, bare, stock = TimingSamples(), TimingSamples(), TimingSamples()
        for _ in range(options.rounds):
            ours.seconds.append((stage := _time_stage(config, step_count, options.device)).seconds)
            bare.seconds.append(_time_bare_loop(stage, step_count, options.device))
            if not config.startswith("detector"):  # its batches hold no images
                stock.seconds.append(_time_stock_lightning(stage, step_count, options.device))
        overheads = [
            1000 * (own - other) / step_count for own, other in zip(ours.seconds, bare.seconds, strict=True)
        ]
        yield {
            "Config": config,
            "Bare step, ms": f"{1000 * median(bare.seconds) / step_count:.1f}",
            "Ours / bare": ours.format_ratio(bare),
            "Overhead, ms": format_median(overheads),
            "Stock Lightning / ours": stock.format_ratio(ours) if stock.seconds else "",
        }

"""A step of adversarial training in `fit`, beside the same passes with nothing around them."""

from collections.abc import Iterator
from itertools import islice
from statistics import median

import torch
from fit_speed import TrainingTimer
from timing import Row, TimingSamples, get_synchronized_time
from torch.nn import functional as F
from workloads import BenchmarkOptions, run_stage

from attacks.callbacks import AdversarialTraining
from pixward_lab.stages.layering import compose_config

_STEP_COUNTS = {"robust/mnist": 20, "robust/cifar10": 2}


def _time_stage(config: str, step_count: int, device: str) -> TrainingTimer:
    timer = {"class_path": f"{TrainingTimer.__module__}.TrainingTimer"}
    callbacks = [
        timer,
        *compose_config([config], "fit", "cpu")["trainer"]["callbacks"],
    ]  # timer before attack
    trainer = {"max_steps": step_count, "max_epochs": -1, "limit_val_batches": 0, "accelerator": device}
    run_stage("fit", config, {"trainer": trainer | {"callbacks": callbacks}})
    return TrainingTimer.latest


def _time_bare_passes(stage: TrainingTimer, step_count: int, device: str) -> float:
    [attack] = (each.attack for each in stage.trainer.callbacks if isinstance(each, AdversarialTraining))
    network, [optimizer] = stage.trainer.lightning_module.network.to(device), stage.trainer.optimizers
    batches = [[column.to(device) for column in batch] for batch in islice(stage.loader, step_count)]
    start_time = get_synchronized_time()
    for images, labels in batches:
        network.eval()
        for _ in range(attack.steps):
            torch.autograd.grad(F.cross_entropy(network(images.requires_grad_()), labels), images)
        network.train()
        optimizer.zero_grad()
        F.cross_entropy(network(images.detach()), labels).backward()
        optimizer.step()
    return get_synchronized_time() - start_time


def measure_adversarial_training(options: BenchmarkOptions) -> Iterator[Row]:
    for config, step_count in _STEP_COUNTS.items():
        ours, bare = TimingSamples(), TimingSamples()
        for _ in range(options.rounds):
            stage = _time_stage(config, step_count, options.device)
            ours.seconds.append(stage.seconds)
            bare.seconds.append(_time_bare_passes(stage, step_count, options.device))
        yield {
            "Config": config,
            "Bare step, ms": f"{1000 * median(bare.seconds) / step_count:.0f}",
            "Ours / bare": ours.format_ratio(bare),
        }

"""A network, a data set and an attack that use only pixward's public interface."""

import torch
from lightning import LightningDataModule
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from attacks import Result


class Net(nn.Sequential):
    def __init__(self, width: int = 16):
        super().__init__(
            nn.Flatten(), nn.Linear(12 * 16, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, 2)
        )


class Halves(LightningDataModule):
    """Noise images. The label says whether the upper or the lower half is brighter."""

    def _create_loader(self, seed, count, shuffle=False):
        generator = torch.Generator().manual_seed(seed)
        labels = torch.randint(2, [count], generator=generator)
        images = torch.rand(count, 1, 12, 16, generator=generator) / 2
        images[labels == 0, :, :6] += 0.4
        images[labels == 1, :, 6:] += 0.4
        return DataLoader(TensorDataset((images * 255).round() / 255, labels), batch_size=50, shuffle=shuffle)

    def train_dataloader(self):
        return self._create_loader(0, 400, shuffle=True)

    def val_dataloader(self):
        return self._create_loader(1, 100)

    def test_dataloader(self):
        return self._create_loader(2, 71)

    def predict_dataloader(self):
        return self._create_loader(0, 400)


class SignedGradientAttack:
    """Takes signed gradient steps on each image until the attack succeeds on it."""

    def __init__(self, step_size: float = 0.02):
        self.step_size = step_size

    def __call__(self, model, images, labels, targets=None):
        classes, direction = (labels, 1) if targets is None else (targets, -1)

        def compute_success(logits):
            return logits.argmax(1) != labels if targets is None else logits.argmax(1) == targets

        examples = images.clone()
        for _ in range(40):
            logits = model(examples.requires_grad_())
            (gradient,) = torch.autograd.grad(F.cross_entropy(logits, classes), examples)
            step = direction * self.step_size * gradient.sign() * ~compute_success(logits).view(-1, 1, 1, 1)
            examples = (examples + step).clamp(0, 1).detach()
        return Result(examples, compute_success(model(examples)), (examples - images).flatten(1).norm(dim=1))

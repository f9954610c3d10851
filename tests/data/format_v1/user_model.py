"""The model of the two calibrated guards."""

import torch
from torch import nn
from torchvision.transforms import v2


def build_model():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(2 * 10 * 14, 3))


def build_model_and_transform():
    steps = [v2.Resize((12, 16)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    return build_model(), v2.Compose([*steps, v2.Normalize([0.4], [0.5])])

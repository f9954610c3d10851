"""A user's own model: it classifies a gray 40 × 24 image's stripes as horizontal or vertical."""

import torch
from torch import nn
from torchvision.transforms import v2


def build_network():
    return nn.Sequential(
        nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 20 * 36, 2)
    )


def build_with_preprocessing():
    steps = [v2.Resize((24, 40)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    return build_network(), v2.Compose([*steps, v2.Normalize([0.4], [0.5])])

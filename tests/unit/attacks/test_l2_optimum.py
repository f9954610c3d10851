"""On a linear model the nearest adversarial image is the solution of a small quadratic program."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch import nn

from attacks import CarliniWagner, FastL2

ATTACKS = {
    "FastL2": lambda kappa: FastL2(kappa),
    "CarliniWagner": lambda kappa: CarliniWagner(
        kappa, binary_search_steps=4, steps=400, learning_rate=0.05, initial_const=0.1, abort_early=False
    ),
}


def solve_min_l2(layer, image, class_pairs, kappa):
    """Return the least L2, with pixels in [0, 1], that gives each (winner, loser) pair a margin of kappa."""
    weights, bias = layer.weight.detach().double().numpy(), layer.bias.detach().double().numpy()
    pixels = image.flatten().double().numpy()
    normals = np.array([weights[winner] - weights[loser] for winner, loser in class_pairs])
    offsets = np.array([bias[winner] - bias[loser] for winner, loser in class_pairs])
    solution = minimize(
        lambda x: ((x - pixels) ** 2).sum(),
        pixels,
        jac=lambda x: 2 * (x - pixels),
        bounds=[(0, 1)] * len(pixels),
        constraints={
            "type": "ineq",
            "fun": lambda x: normals @ x + offsets - kappa,
            "jac": lambda _: normals,
        },
        method="SLSQP",
    )
    assert solution.success
    return solution.fun**0.5


@pytest.mark.parametrize("image_count", [1, 3, 8])
@pytest.mark.parametrize("kappa", [0, 4])
@pytest.mark.parametrize("targeted", [True, False])
@pytest.mark.parametrize("name", ATTACKS)
def test_distance_matches_exact_optimum(name, targeted, kappa, image_count, sample_images):
    layer = nn.Linear(64, 4)
    nn.init.normal_(layer.weight)
    model, images = nn.Sequential(nn.Flatten(), layer), sample_images(image_count, 1, 8, 8)
    images[:, :, :2] = 0  # makes the pixel bounds active
    labels = model(images).argmax(1)
    targets = (labels + torch.randint(1, 4, [image_count])) % 4

    result = ATTACKS[name](kappa)(model, images, labels, targets if targeted else None)

    assert result.success.all()
    for image, label, target, distance in zip(images, labels, targets, result.distance, strict=True):
        if targeted:
            optimum = solve_min_l2(
                layer, image, [(target, other) for other in range(4) if other != target], kappa
            )
        else:
            optimum = min(
                solve_min_l2(layer, image, [(other, label)], kappa) for other in range(4) if other != label
            )
        assert optimum - 1e-4 <= distance <= 1.05 * optimum + 0.01  # the tolerance covers rounding to 8 bits

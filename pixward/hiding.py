"""The three ways to hide one image in another that the SUDS paper studies."""

import torch
from torch import Tensor, nn

from pixward.errors import validate_range
from pixward.images.tensors import from_uint8, to_uint8


class Hider(nn.Module):
    """Hides a secret in a cover of the same shape. Callers round the container to 8 bits."""

    def hide(self, covers: Tensor, secrets: Tensor) -> Tensor:
        raise NotImplementedError

    def reveal(self, containers: Tensor) -> Tensor:
        raise NotImplementedError


class NullHider(Hider):
    """Hides nothing: the control that shows what a sanitizer does to clean images."""

    def hide(self, covers: Tensor, secrets: Tensor) -> Tensor:
        return covers

    def reveal(self, containers: Tensor) -> Tensor:
        return containers


class LSB(Hider):
    """Replaces the cover's lowest `bits` by the secret's highest."""

    def __init__(self, bits: int = 4) -> None:
        super().__init__()
        validate_range("bits", bits, 1, 7)
        self.bits = bits

    def hide(self, covers: Tensor, secrets: Tensor) -> Tensor:
        high_bits = to_uint8(covers) >> self.bits << self.bits
        return from_uint8(high_bits | to_uint8(secrets) >> (8 - self.bits))

    def reveal(self, containers: Tensor) -> Tensor:
        return from_uint8(to_uint8(containers) << (8 - self.bits))


class DeepHider(Hider):
    def __init__(self, encoder: nn.Module, decoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = decoder

    def reveal(self, containers: Tensor) -> Tensor:
        secrets: Tensor = self.decoder(containers)
        return secrets


class DDH(DeepHider):
    """Dependent deep hiding: the encoder sees the cover and the secret.

    Args:
        encoder: Maps both images, concatenated by channel, to one.
        decoder: Maps the container to the secret.
        residual: Add this multiple of the encoder's output to the cover, which converges much faster.
            Without it the encoder outputs the whole container, as published.
    """

    def __init__(self, encoder: nn.Module, decoder: nn.Module, residual: float | None = None) -> None:
        super().__init__(encoder, decoder)
        self.residual = residual

    def hide(self, covers: Tensor, secrets: Tensor) -> Tensor:
        output: Tensor = self.encoder(torch.cat([covers, secrets], dim=1))
        return output.sigmoid() if self.residual is None else covers + self.residual * output


class UDH(DeepHider):
    """Universal deep hiding: the encoder sees the secret alone, and its output can be added to any cover.

    Args:
        encoder: Maps the secret to a perturbation.
        decoder: Maps the container to the secret.
        amplitude: The maximum change of a pixel.
    """

    def __init__(self, encoder: nn.Module, decoder: nn.Module, amplitude: float = 10 / 255) -> None:
        super().__init__(encoder, decoder)
        self.amplitude = amplitude

    def hide(self, covers: Tensor, secrets: Tensor) -> Tensor:
        return covers + self.amplitude * torch.tanh(self.encoder(secrets))


def select_other_class_indices(labels: Tensor, candidates: Tensor) -> Tensor:
    """Increment each candidate index until its label differs from the label of its own row.

    A secret of the cover's own class would make a correct prediction of the cover count as a leak.
    If all labels are equal, the candidates are returned unchanged.
    """
    for _ in range(len(labels)):
        is_same_class = labels[candidates] == labels
        if not is_same_class.any():
            break
        candidates = (candidates + is_same_class) % len(labels)
    return candidates

"""Adapters from whatever a classifier returns to N × K logits."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from pixward.errors import PixwardError

_LOGIT_KEYS = ("logits", "logit", "out", "output", "outputs", "pred", "preds", "scores")


class _FunctionModule(nn.Module):
    def __init__(self, function: Callable[[Tensor], object]) -> None:
        super().__init__()
        self.function = function

    def forward(self, images: Tensor) -> object:
        return self.function(images)


def to_module(classifier: Callable[[Tensor], object]) -> nn.Module:
    """Wrap a plain function in a module without parameters. A module is returned as it is."""
    return classifier if isinstance(classifier, nn.Module) else _FunctionModule(classifier)


def to_logits(output: object) -> Tensor:
    """Extract N × K logits, with K ≥ 2, from a tensor, a mapping, a tuple or a Hugging Face output.

    A binary model's single logit z becomes (0, z), whose softmax is (1 − sigmoid(z), sigmoid(z)).
    """
    logits = _find_tensor(output)
    if logits.ndim == 2 and logits.shape[1] > 1 and logits.is_floating_point():
        return logits
    if not logits.is_floating_point() or any(size != 1 for size in logits.shape[2:]):
        raise PixwardError(
            f"The classifier must return N × K float logits, got {logits.dtype} of shape "
            f"{tuple(logits.shape)}."
        )
    logits = logits.flatten(1) if logits.ndim > 1 else logits.reshape(-1, 1)
    return logits if logits.shape[1] > 1 else torch.cat([torch.zeros_like(logits), logits], dim=1)


def _find_tensor(output: object) -> Tensor:
    match output:
        case Tensor():
            return output
        case object(logits=Tensor() as logits):
            return logits
        case Mapping():
            keys = [key for key in _LOGIT_KEYS if key in output] or list(output)
            if len(keys) == 1 or "logits" in keys:
                return _find_tensor(output[keys[0]])
            raise PixwardError(
                f"The classifier returned a mapping with keys {list(output)}. Name the logits 'logits'."
            )
        case [Tensor(ndim=0), Tensor(ndim=2) as logits, *_]:  # (loss, logits)
            return logits
        case [first, *_]:
            return _find_tensor(first)
    raise PixwardError(
        f"The classifier must return logits, or a tuple or mapping of them, got a {type(output).__name__}."
    )

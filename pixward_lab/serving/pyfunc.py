"""The `loader_module` of the MLflow models that `pixward_lab.tracking.models` logs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pixward import Guard
from pixward.classifiers.outputs import to_logits
from pixward.detection import Detector
from pixward.errors import require_type
from pixward.hiding import Hider
from pixward.images.tensors import quantize, validate_images
from pixward.runtime.batching import forward_in_chunks
from pixward_lab.guarding.classifiers import load_guard
from pixward_lab.stages.inputs import load_network
from pixward_lab.stages.plugins import Allowlist
from pixward_lab.tracking.store import RunStore


@dataclass(frozen=True)
class _Predictor:
    kind: str
    network: nn.Module

    @torch.no_grad()
    def predict(self, model_input: Any, params: Any = None) -> dict[str, np.ndarray]:
        """Images are N × C × H × W in [0, 1]."""
        arrays = [model_input["covers"], model_input["secrets"]] if self.kind == "hider" else [model_input]
        inputs = [torch.tensor(array) for array in arrays]
        for images in inputs:
            validate_images(images)
        return {name: tensor.numpy() for name, tensor in self._compute_outputs(*inputs).items()}

    def _compute_outputs(self, images: Tensor, *secrets: Tensor) -> dict[str, Tensor]:
        match self.kind:
            case "guard":
                return dict(vars(self.network(images)))
            case "hider":
                return {
                    "containers": quantize(
                        require_type(self.network, Hider, "network").hide(images, *secrets)
                    )
                }
            case "sanitizer":
                return {"images": quantize(forward_in_chunks(self.network, images))}
        logits = forward_in_chunks(lambda chunk: to_logits(self.network(chunk)), images)
        return {"logits": logits, "labels": logits.argmax(1)}


def _load_pyfunc(path: str, model_config: Mapping[str, Any]) -> _Predictor:
    """MLflow calls this with the network's directory, whose name is the model's kind."""
    kind, weights = Path(path).name, model_config["weights"]
    if kind == "guard" and not model_config["plugins"]:
        return _Predictor(kind, load_guard(path, model_config["model"], weights and Path(weights)))
    network = load_network(RunStore.from_environment(), path, Allowlist.from_plugins(model_config["plugins"]))
    return _Predictor(kind, Guard(require_type(network, Detector, "network")) if kind == "guard" else network)

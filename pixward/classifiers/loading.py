"""From any model name to a classifier with its preprocessing, input shape and class names."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn

from pixward.classifiers import architectures, huggingface
from pixward.classifiers.checkpoints import Checkpoint
from pixward.classifiers.outputs import to_logits
from pixward.classifiers.preprocessing import MODES, DenormalizedTransform, Preprocessor, Transform
from pixward.classifiers.user_code import UserModel, is_user_code, load_user_model
from pixward.detection import Detector
from pixward.errors import PixwardError, summarize_error
from pixward.networks import Normalized
from pixward.serialization.networks import SPEC_FILE, StoredNetwork
from pixward.serialization.registry import Spec

NORMALIZED_CLASS_PATH = "pixward.networks.Normalized"
_SAMPLE_COUNT = 32  # images that determine the size and mode of a model that states neither
_DEFAULT_CLASS_COUNT = 1000
_PROBE_SIZE = (320, 240)

type Size = tuple[int, int]  # width and height


@dataclass(frozen=True)
class Classifier:
    """A trained classifier, and all that is needed to give it image files."""

    module: nn.Module  # maps images in [0, 1] to N × K logits; frozen and in evaluation mode
    preprocess: Preprocessor  # maps an opened PIL image to C × H × W in [0, 1]
    spec: Spec  # rebuilds `module`, except for the user's own code
    preprocessing: dict[str, Any]  # rebuilds `preprocess`, likewise
    class_names: list[str] | None = None
    note: str | None = None  # a choice made while loading that the user should know of
    training: dict[str, Any] = field(default_factory=dict)  # an export's training record

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.preprocess.image_shape

    @property
    def transform(self) -> Transform:
        """Like `preprocess`, for an image that is already upright and in sRGB."""
        return self.preprocess.apply_transform


def load_classifier(
    model: str | Path, weights: str | Path | None = None, samples: Iterable[Image.Image] = ()
) -> Classifier:
    """Load a classifier.

    Args:
        model: timm:NAME, torchvision:NAME, hf:NAME_OR_DIR, FILE.py:FUNCTION, or an exported directory.
        weights: A fine-tuned checkpoint, for a timm, torchvision or FILE.py model.
        samples: Typical input images. They are read only if the model does not state its input size.
    """
    model, weights = str(model), Path(weights) if weights else None
    if architectures.is_architecture_name(model):
        return _load_architecture(model, weights)
    if is_user_code(model):
        user_model = load_user_model(model, weights)
        return _infer_input(model, partial(_wrap_user_model, user_model), samples)
    if not model.startswith(huggingface.PREFIX) and not Path(model, SPEC_FILE).is_file():
        raise PixwardError(
            "model must be timm:NAME, torchvision:NAME, hf:NAME_OR_DIR, FILE.py:FUNCTION, an exported "
            f"directory or a run id, got {model}."
        )
    if weights:
        raise PixwardError(f"{model} includes its weights, so {weights} cannot be used with it.")
    if model.startswith(huggingface.PREFIX):
        return _load_huggingface(model.removeprefix(huggingface.PREFIX))
    return _load_export(Path(model), samples)


def needs_user_model(stored: StoredNetwork) -> bool:
    """Whether `stored` is a guard whose classifier came from the user's own code."""
    match stored.spec:
        case {"init_args": {"classifier": {"init_args": {"network": None}}}}:
            return True
    return False


@torch.no_grad()
def compute_reference_logits(module: nn.Module, image_shape: Sequence[int]) -> list[float]:
    """The first logits for a fixed noise image. They identify a plain function, which exposes no weights."""
    image = torch.rand(1, *image_shape, generator=torch.Generator().manual_seed(0))
    return to_logits(module(image))[0, :10].tolist()


def _load_architecture(model: str, weights: Path | None) -> Classifier:
    class_count = class_names = note = None
    if weights:
        checkpoint = Checkpoint.read(weights)
        network = architectures.create_architecture(model, _DEFAULT_CLASS_COUNT)
        if (class_count := _get_class_count(checkpoint, network, model)) != _DEFAULT_CLASS_COUNT:
            network = architectures.create_architecture(model, class_count)
        note = checkpoint.load_into(network, model)
    else:
        network = architectures.create_architecture(model, pretrained=True)
        class_names = architectures.get_published_class_names(model, network)
    config = architectures.get_input_config(model, network)
    arguments = {"network": model, "mean": config.mean, "std": config.std, "classes": class_count}
    classifier = _wrap_network(network, arguments, asdict(config.preprocess), config.preprocess.shape)
    return replace(classifier, class_names=class_names, note=note)


def _get_class_count(checkpoint: Checkpoint, network: nn.Module, model: str) -> int:
    """`network` has `_DEFAULT_CLASS_COUNT` outputs, which identifies its head."""
    *_, head_key = (
        key
        for key, tensor in network.state_dict().items()
        if tensor.ndim > 1 and len(tensor) == _DEFAULT_CLASS_COUNT
    )
    if (head := checkpoint.tensors.get(checkpoint.find_prefixes(network)[0] + head_key)) is None:
        raise PixwardError(
            f"The weights in {checkpoint.path} do not fit {model}: the classifier head {head_key} is missing."
        )
    return len(head)


def _load_huggingface(name_or_directory: str) -> Classifier:
    pretrained = huggingface.load_pretrained(name_or_directory)
    mode = MODES.get(pretrained.config.get("num_channels", 3), "RGB")
    processor = huggingface.ImageProcessor(pretrained.processor_settings)
    transform = DenormalizedTransform.from_transform(processor, mode, _PROBE_SIZE)
    normalization = {"mean": transform.mean, "std": transform.std}
    classifier = _wrap_network(
        pretrained.network,
        {"network": huggingface.PREFIX + pretrained.config["model_type"], "config": pretrained.config}
        | normalization,
        {"image_processor": pretrained.processor_settings, "mode": mode} | normalization,
        transform(Image.new(mode, _PROBE_SIZE)).shape,
    )
    return replace(classifier, class_names=pretrained.class_names)


def _load_export(directory: Path, samples: Iterable[Image.Image]) -> Classifier:
    stored = StoredNetwork.open(directory)
    if needs_user_model(stored):
        raise PixwardError(f"{directory} is a guard for your own model. Name that as FILE.py:FUNCTION.")
    module, spec = stored.load(), stored.spec
    image_shape = (stored.preprocessing or {}).get("shape") or getattr(module, "image_shape", None)
    if isinstance(module, Detector):
        module, spec = module.classifier, spec["init_args"]["classifier"]
    module.requires_grad_(False)

    def create_classifier(shape: Sequence[int]) -> Classifier:
        settings = stored.preprocessing or {"shape": list(shape)}
        return Classifier(
            module,
            Preprocessor.from_settings(settings, shape),
            spec,
            settings,
            stored.class_names,
            training=stored.training,
        )

    if image_shape:
        return create_classifier(image_shape)
    return _infer_input(
        str(directory), lambda channels, size: create_classifier([channels, *size[::-1]]), samples
    )


def _wrap_user_model(model: UserModel, channels: int, size: Size) -> Classifier:
    settings: dict[str, Any]
    if model.transform:
        transform = DenormalizedTransform.from_transform(model.transform, MODES[channels], size)
        normalization = {"mean": transform.mean, "std": transform.std}
        settings = {"own": {"mode": transform.mode} | normalization}
        shape = list(transform(Image.new("RGB", size, "gray")).shape)
    else:
        normalization, shape = {"mean": [0.0], "std": [1.0]}, [channels, *size[::-1]]
        settings = {"shape": shape}
    arguments = {"network": None} | normalization
    return replace(_wrap_network(model.network, arguments, settings, shape, model.transform), note=model.note)


def _wrap_network(
    network: nn.Module,
    arguments: dict[str, Any],
    preprocessing: dict[str, Any],
    image_shape: Sequence[int],
    transform: Transform | None = None,
) -> Classifier:
    """`arguments` are those of `Normalized`, as they are stored."""
    module = Normalized(network, arguments["mean"], arguments["std"]).eval().requires_grad_(False)
    preprocess = Preprocessor.from_settings(preprocessing, image_shape, transform)
    return Classifier(
        module, preprocess, {"class_path": NORMALIZED_CLASS_PATH, "init_args": arguments}, preprocessing
    )


@torch.no_grad()
def _infer_input(
    model: str, create_classifier: Callable[[int, Size], Classifier], samples: Iterable[Image.Image]
) -> Classifier:
    """Use the samples' most common size, and their channel count unless the model needs the other."""
    formats = Counter((image.size, image.mode[0] in "L1") for image in islice(samples, _SAMPLE_COUNT))
    if not formats:
        raise PixwardError(f"{model} does not state its input size, and there is no readable sample image.")
    [((size, is_gray), _)] = formats.most_common(1)
    errors = []
    for channels in (1, 3) if is_gray else (3, 1):
        try:
            classifier = create_classifier(channels, size)
            to_logits(classifier.module(torch.full([2, *classifier.image_shape], 0.5)))
        except (RuntimeError, ValueError, TypeError, AssertionError) as error:
            errors.append(error)
        else:
            return classifier
    if isinstance(errors[0], PixwardError):
        raise errors[0]
    raise PixwardError(
        f"{model} fails on {size[0]} × {size[1]} images, both gray and RGB ({summarize_error(errors[0])}).\n"
        "Have its function return the model and its preprocessing."
    )

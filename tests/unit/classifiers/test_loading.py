import json
import sys

import pytest
import timm
import torch
import torchvision
from PIL import ExifTags, Image
from safetensors.torch import save_file
from support import FORMAT_V1
from support.images import PHOTO, encode_image, open_image
from torchvision.transforms.functional import to_tensor

from pixward import PixwardError, load_classifier
from pixward.classifiers.architectures import create_architecture
from pixward.classifiers.preprocessing import Preprocessor
from pixward.serialization.networks import StoredNetwork

USER_CODE = """
import torch
from torch import nn

WEIGHTS = torch.linspace(-1, 1, 48).view(16, 3)

def classify_images(images):
    return images.flatten(1) @ WEIGHTS

def build_function():
    return classify_images

def build_mapping():
    return lambda images: {"features": images, "logits": classify_images(images)}

def build_tuple():
    return lambda images: (classify_images(images), images)

def build_binary():
    return lambda images: classify_images(images)[:, 0]
"""


def store_and_load(classifier, directory):
    stored = StoredNetwork(directory, classifier.spec, {}, classifier.preprocessing, classifier.class_names)
    stored.write(classifier.module.state_dict())
    return StoredNetwork.open(directory)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_timm_safetensors_checkpoint_sets_the_class_count(name, tmp_path):
    network = timm.create_model(name, num_classes=3).eval()
    save_file(network.state_dict(), path := tmp_path / "model.safetensors")  # sorts the keys
    classifier = load_classifier(f"timm:{name}", path)
    images = classifier.preprocess(PHOTO)[None]
    torch.testing.assert_close(classifier.module(images), network(2 * images - 1))

    # An image of the model's own size is what an attacker submits, so no pixel may change.
    exact, exif = PHOTO.resize((160, 160)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    rotated = open_image(encode_image(exact.rotate(90), "PNG", exif=exif))
    assert torch.equal(classifier.preprocess(rotated), to_tensor(exact))


def test_mnasnet_loads_from_a_checkpoint_and_from_its_export(tmp_path):
    network = torchvision.models.mnasnet0_5(num_classes=2)
    save_file(network.state_dict(), path := tmp_path / "model.safetensors")
    store_and_load(load_classifier("torchvision:mnasnet0_5", path), tmp_path)
    torch.testing.assert_close(load_classifier(tmp_path).module.network.state_dict(), network.state_dict())


def test_vit_h_14_is_rebuilt_at_its_published_size():
    with torch.device("meta"):
        assert create_architecture("torchvision:vit_h_14").image_size == 518


@pytest.mark.parametrize("name", ["vit_small_patch14_dinov2.lvd142m", "vit_base_patch32_clip_224.openai"])
def test_feature_extractor_is_rejected(name):
    with pytest.raises(PixwardError, match="no classifier head"):
        load_classifier(f"timm:{name}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_classes": 0}, "head.weight is missing"),
        ({"img_size": 64}, "(?s)pos_embed has shape.*img_size"),
        ({"in_chans": 1}, "(?s)proj.weight has shape.*in_chans"),
    ],
)
def test_mismatched_checkpoint_names_the_cause(arguments, message, tmp_path):
    torch.save(timm.create_model("test_vit", **arguments).state_dict(), path := tmp_path / "model.pt")
    with pytest.raises(PixwardError, match=message):
        load_classifier("timm:test_vit", path)


@pytest.mark.parametrize(
    "name", ["classify_images", "build_function", "build_mapping", "build_tuple", "build_binary"]
)
def test_user_code_gives_logits(name, tmp_path, monkeypatch):
    (file := tmp_path / "user_functions.py").write_text(USER_CODE)
    monkeypatch.setattr(sys, "path", [*sys.path])
    classifier = load_classifier(f"{file}:{name}", samples=[Image.new("RGB", (8, 2))])
    images = torch.rand(5, 1, 2, 8)
    expected = sys.modules.pop("user_functions").classify_images(images)
    if name == "build_binary":
        expected = torch.stack([torch.zeros(5), expected[:, 0]], dim=1)
    assert classifier.image_shape == (1, 2, 8)
    torch.testing.assert_close(classifier.module(images), expected)


@pytest.mark.parametrize(("name", "shape"), [("classifier", (1, 28, 28)), ("calibrated_timm", (3, 160, 160))])
def test_export_states_its_input_shape(name, shape):
    classifier = load_classifier(FORMAT_V1 / "networks" / name)
    assert classifier.image_shape == shape
    assert classifier.module(torch.rand(2, *shape)).ndim == 2


def test_huggingface_model_keeps_its_preprocessing_and_names_and_ignores_remote_code(tmp_path):
    import transformers

    names = ["cat", "dog", "fox"]
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8], depths=[1], id2label=dict(enumerate(names))
    )
    network = transformers.ResNetForImageClassification(config).eval()
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.8)
    for component in (network, processor):
        component.save_pretrained(source := tmp_path / "source")
    (source / "remote.py").write_text("raise SystemExit('imported')")
    remote = {"auto_map": {"AutoModelForImageClassification": "remote.Model"}}
    (source / "config.json").write_text(json.dumps(json.loads((source / "config.json").read_text()) | remote))

    classifier = load_classifier(f"hf:{source}")
    expected = network(**processor(PHOTO, return_tensors="pt")).logits
    assert (classifier.image_shape, classifier.class_names) == ((3, 32, 32), names)
    torch.testing.assert_close(
        classifier.module(classifier.preprocess(PHOTO)[None]), expected, atol=1e-4, rtol=0
    )

    stored = store_and_load(classifier, tmp_path / "stored")
    preprocess = Preprocessor.from_settings(stored.preprocessing, (3, 32, 32))
    torch.testing.assert_close(stored.load()(preprocess(PHOTO)[None]), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(preprocess(PHOTO.resize((32, 32))), to_tensor(PHOTO.resize((32, 32))))
    assert "remote" not in json.dumps(stored.spec)

    network.resnet.save_pretrained(source)
    with pytest.raises(PixwardError, match="no trained classifier head"):
        load_classifier(f"hf:{source}")

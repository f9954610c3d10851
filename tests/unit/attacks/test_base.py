"""Setting validation, supported model types, and verification in full precision."""

import dataclasses
import math
from types import SimpleNamespace

import pytest
import torch
from support.attacked_models import WrappedModel
from torch import nn

import attacks
from attacks import APGD, FGSM, PGD, Adaptive, CarliniWagner, Ensemble, FastL2, Mixture, Square, WhiteBox
from attacks.base import GradientAttack, disable_tf32
from pixward import PixwardError

GRADIENT_ATTACKS = [FastL2(steps=8), CarliniWagner(0, 2, 20, 0.3, 10), PGD(0.4, 5), APGD(0.4, steps=5)]
VALID_ATTACKS = [*GRADIENT_ATTACKS, FGSM(0.1), Square(0.1), Ensemble(0.1), Adaptive(), WhiteBox(FastL2())]


def get_class_name(value):
    return type(value).__name__


@pytest.mark.parametrize("attack", VALID_ATTACKS, ids=get_class_name)
def test_every_setting_is_validated(attack):
    for field in dataclasses.fields(attack):
        if field.type is bool:
            continue
        invalid_values = ["l1"] if isinstance(getattr(attack, field.name), str) else [-1, math.nan, math.inf]
        for value in invalid_values + [2.5] * (field.type is int):
            with pytest.raises(PixwardError, match=f"{field.name} must be .*got '?{value}"):
                dataclasses.replace(attack, **{field.name: value})


def test_range_errors_name_the_value_and_the_limit():
    with pytest.raises(PixwardError, match="retries must be at least 0, got -1"):
        Adaptive(retries=-1)
    with pytest.raises(PixwardError, match=r"epsilon must be in \[0, 1\], got 8\. .* pass 8/255"):
        PGD(8)
    with pytest.raises(PixwardError, match="at least 1 attack"):
        Mixture([])
    with pytest.raises(PixwardError, match=r"attacks\[0\] must be an attack instance"):
        Mixture([FastL2])


@pytest.mark.parametrize("attack", GRADIENT_ATTACKS, ids=get_class_name)
@pytest.mark.parametrize(
    "wrap_model",
    [
        lambda model: WrappedModel(model, lambda logits: {"features": logits[:, :3], "logits": logits}),
        lambda model: WrappedModel(model, lambda logits: (logits, logits[:, :3])),
        lambda model: WrappedModel(model, lambda logits: SimpleNamespace(logits=logits)),
        lambda model: lambda images: model(images),
        lambda model: model.forward,
        lambda model: lambda images: model(images.mul_(2) / 2),
    ],
    ids=["dict", "tuple", "attribute", "function", "method", "in-place"],
)
def test_output_and_model_types_give_the_same_examples(attack, wrap_model, digit_classifier, batch):
    results = []
    for model in (digit_classifier, wrap_model(digit_classifier)):
        torch.manual_seed(0)
        results.append(attack(model, *batch[:2]))
    assert results[0].success.any()
    assert torch.equal(results[0].images, results[1].images)


@pytest.mark.parametrize("attack", [*GRADIENT_ATTACKS, Square(0.4), Ensemble(0.4)], ids=get_class_name)
@pytest.mark.parametrize("output_shape", [(-1,), (-1, 1)])
def test_single_logit_model_is_attacked_as_two_classes(attack, output_shape):
    def compute_logit(images):
        return 10 * (images.mean((1, 2, 3)) - 0.5).view(output_shape)

    images = torch.tensor([0.4, 0.6]).view(2, 1, 1, 1).repeat(1, 1, 4, 4)
    result = attack(compute_logit, images, torch.tensor([0, 1]))
    assert result.success.all()
    assert compute_logit(result.images).flatten().sign().tolist() == [1, -1]


@pytest.mark.parametrize("attack", GRADIENT_ATTACKS, ids=get_class_name)
@pytest.mark.parametrize(
    "wrap_model",
    [
        lambda model: torch.no_grad()(model.forward),
        lambda model: lambda images: model(images.detach()),
        lambda model: lambda images: model(torch.from_numpy(images.numpy())),
    ],
    ids=["no_grad", "detach", "numpy"],
)
def test_missing_input_gradient_names_a_remedy(attack, wrap_model, digit_classifier, batch):
    with pytest.raises(PixwardError, match=r"no gradient .* attacks\.Square"):
        attack(wrap_model(digit_classifier), *batch)


def test_unrelated_model_error_is_not_reported_as_missing_gradient(batch):
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        PGD(0.1)(nn.Linear(5, 2), *batch)


def test_logits_that_sum_to_nearly_one_are_not_taken_for_probabilities():
    def compute_logits(images):
        return torch.tensor([0.3, 0.202]) + images.flatten(1) / 2

    assert FGSM(0.2)(compute_logits, torch.full([1, 1, 1, 2], 0.5), torch.tensor([0])).success.all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_probabilities_are_rejected_in_any_precision(dtype):
    model = nn.Sequential(nn.Flatten(), nn.Linear(4, 1000), nn.Softmax(1)).to(dtype)
    with pytest.raises(PixwardError, match="softmax"):
        FGSM(0.1)(model, torch.rand(8, 1, 2, 2), torch.zeros(8))


def test_nan_logits_are_rejected(digit_classifier, batch):
    with pytest.raises(PixwardError, match="NaN logits"):
        PGD(0.1)(WrappedModel(digit_classifier, lambda logits: logits * math.nan), *batch)


@pytest.mark.parametrize("attack", [*GRADIENT_ATTACKS, Square(0.02, steps=20)], ids=get_class_name)
def test_success_holds_without_tf32(attack, digit_classifier, batch):
    images, labels, _ = batch

    def emulate_tf32_error(logits):
        return logits + 30 * torch.backends.cudnn.allow_tf32 * (torch.arange(10) == 9)

    result = attack(WrappedModel(digit_classifier, emulate_tf32_error), images, labels)
    assert torch.backends.cudnn.allow_tf32
    assert torch.equal(result.success, digit_classifier(result.images).argmax(1) != labels)


@pytest.mark.parametrize("matmul_precision", ["highest", "high", "medium"])
def test_disable_tf32_restores_the_callers_precision(matmul_precision):
    with disable_tf32():  # It also undoes this test's own setting.
        torch.set_float32_matmul_precision(matmul_precision)
        with disable_tf32():
            assert torch.get_float32_matmul_precision() == "highest"
            assert torch.backends.cudnn.conv.fp32_precision == "ieee"
        assert torch.get_float32_matmul_precision() == matmul_precision
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


def test_subclass_that_implements_only_perturb_is_rounded_and_verified(digit_classifier, batch):
    class Invert(GradientAttack):
        def perturb(self, model, images, objective):
            return 1.001 - images

    images, labels, _ = batch
    result = Invert()(digit_classifier, images, labels)
    torch.testing.assert_close(result.images, 1 - images)
    assert torch.equal(result.success, digit_classifier(result.images).argmax(1) != labels)


def test_mixture_returns_each_images_result_at_its_index(digit_classifier, digits):
    images, labels = (column[:16] for column in digits)
    mixture = Mixture([FGSM(0), attacks.APGD(0.2, steps=2), FGSM(0.4)])
    changes = (mixture(digit_classifier, images, labels).images - images).abs().amax((1, 2, 3))
    attack_indices = mixture.select_indices(images, is_targeted=False)
    assert attack_indices.unique().tolist() == [0, 1, 2]
    assert (changes <= 0.2 * attack_indices + 1e-5).all()
    assert (changes[attack_indices == 2] > 0.39).all()

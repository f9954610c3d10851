"""The contract of `GradientAttack`, including regressions known from other attack libraries."""

import copy
import io

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.attacked_models import WrappedModel
from torch import nn
from torch.nn import functional as F
from torchvision.transforms.v2.functional import pil_to_tensor, to_pil_image

from attacks import FGSM, PGD, CarliniWagner, FastL2
from pixward import PixwardError
from pixward.images.tensors import quantize, to_uint8

SHORT_CW = {"binary_search_steps": 3, "steps": 40, "learning_rate": 0.3, "initial_const": 3}
STRONG_ATTACKS = [FastL2(steps=20), CarliniWagner(**SHORT_CW), PGD(0.4)]
parametrize_all_attacks = pytest.mark.parametrize(
    "attack", [*STRONG_ATTACKS, FGSM(0.3)], ids=lambda attack: type(attack).__name__
)
parametrize_strong_attacks = pytest.mark.parametrize(
    "attack", STRONG_ATTACKS, ids=lambda attack: type(attack).__name__
)


def round_trip_png(images):
    files = [io.BytesIO() for _ in images]
    for file, pixels in zip(files, to_uint8(images), strict=True):
        to_pil_image(pixels).save(file, "PNG")
    return torch.stack([pil_to_tensor(Image.open(file)) for file in files]) / 255


@parametrize_strong_attacks
def test_examples_are_in_range_and_survive_png_round_trip(attack, digit_classifier, batch):
    images, labels, targets = batch
    result = attack(digit_classifier, images, labels, targets)
    assert result.success.all()
    assert 0 <= result.images.min() <= result.images.max() <= 1
    assert torch.equal(round_trip_png(result.images), result.images)
    assert torch.equal(digit_classifier(round_trip_png(result.images)).argmax(1), targets)
    assert torch.allclose(result.distance, (result.images - images).flatten(1).norm(dim=1))


@parametrize_strong_attacks
def test_succeeds_when_all_logits_are_negative(attack, digit_classifier, batch):
    images, labels, targets = batch
    assert attack(
        WrappedModel(digit_classifier, lambda logits: logits - 500), images, labels, targets
    ).success.all()
    assert attack(WrappedModel(digit_classifier, lambda logits: logits - 500), images, labels).success.all()


def test_targeted_attack_is_not_scored_as_untargeted(digit_classifier, batch):
    images, labels, targets = batch
    result = FGSM(0.5)(digit_classifier, images, labels, targets)
    predictions = digit_classifier(result.images).argmax(1)
    assert ((predictions != labels) & (predictions != targets)).any()
    assert torch.equal(result.success, predictions == targets)


@pytest.mark.parametrize("attack", [FastL2(5), CarliniWagner(5, 4, 80, 0.3, 3)])
def test_confidence_sets_the_logit_margin(attack, digit_classifier, batch):
    images, labels, targets = batch
    result = attack(digit_classifier, images, labels, targets)
    best, second = digit_classifier(result.images).topk(2).values.T
    assert result.success.all()
    assert ((best - second > 5) & (best - second < 7)).all()


@pytest.mark.parametrize("attack", [FGSM(0), PGD(0)])
def test_zero_epsilon_returns_originals(attack, digit_classifier, batch):
    result = attack(digit_classifier, *batch[:2])
    assert torch.equal(result.images, batch[0])
    assert not result.success.any()


@given(st.floats(0, 1), st.sampled_from([FGSM, PGD]), st.integers(1, 3))
def test_epsilon_holds_after_rounding(epsilon, attack_class, image_count):
    model, images = nn.Sequential(nn.Flatten(), nn.Linear(18, 3)), quantize(torch.rand(image_count, 3, 2, 3))
    labels = model(images).argmax(1)
    result = attack_class(epsilon)(model, images, labels)
    assert (result.images - images).abs().max() <= epsilon + 1e-5
    assert torch.equal(result.success, model(result.images).argmax(1) != labels)


@given(
    st.sampled_from([FastL2, lambda kappa: CarliniWagner(kappa, 2, 20, 0.3, 10, warm_start=True)]),
    st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(1, 6), st.integers(1, 6)),
    st.integers(2, 5),
    st.floats(0, 2),
    st.booleans(),
)
def test_l2_success_matches_the_returned_images(create_attack, shape, class_count, kappa, targeted):
    images, classes = torch.rand(shape), torch.randint(class_count, shape[:1])
    model = nn.Sequential(nn.Flatten(), nn.Linear(images[0].numel(), 8), nn.Tanh(), nn.Linear(8, class_count))
    nn.init.normal_(model[-1].weight, std=4)
    result = create_attack(kappa)(model, images, classes, classes if targeted else None)
    logits, class_mask = model(result.images), F.one_hot(classes, class_count).bool()
    margin = logits[class_mask] - logits.masked_fill(class_mask, -torch.inf).amax(1)
    assert torch.equal(round_trip_png(result.images.flatten(1, 2)[:, None]).view(shape), result.images)
    assert torch.equal(result.success, (margin if targeted else -margin) > kappa)
    assert torch.equal(result.images[~result.success], quantize(images)[~result.success])


def test_warm_start_needs_fewer_gradients_for_equal_distance(digit_classifier, batch):
    def run_attack(warm_start):
        passes = []
        model = WrappedModel(digit_classifier, lambda logits: passes.append(len(logits)) or logits)
        result = CarliniWagner(0, 5, 200, 0.1, 1, warm_start=warm_start)(model, *batch)
        assert result.success.all()
        return sum(passes), result.distance.mean()

    (warm_passes, warm_distance), (passes, distance) = run_attack(True), run_attack(False)
    assert warm_passes < 0.7 * passes
    assert warm_distance < 1.02 * distance


def test_random_start_depends_on_seed_but_not_on_batch(digit_classifier, batch):
    def sample_start(seed, indices):
        torch.manual_seed(seed)
        return PGD(0.3, 1, step_size=0)(digit_classifier, batch[0][indices], batch[1][indices]).images

    assert torch.equal(sample_start(1, [0, 1, 2])[2], sample_start(1, [2])[0])
    assert not torch.equal(sample_start(1, [2]), sample_start(2, [2]))
    first, second = sample_start(1, [0, 1])[:, 0, :3]  # the top rows, which are 0 in both originals
    assert not torch.equal(first, second)


def test_fgsm_matches_cross_entropy_gradient_sign(digit_classifier, batch):
    images, labels, _ = batch
    leaf = images.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(
        F.cross_entropy(copy.deepcopy(digit_classifier).double()(leaf.double()), labels), leaf
    )
    expected = quantize(images + 8 / 255 * gradient.sign())
    assert (FGSM(8 / 255)(digit_classifier, images, labels).images == expected).float().mean() > 0.999


@pytest.mark.parametrize("steps", [1, 2, 9])
def test_works_with_fewer_than_ten_steps(steps, digit_classifier, batch):
    images, labels, _ = batch
    for attack in [FastL2(steps=steps), PGD(0.5, steps), CarliniWagner(0, 2, steps + 1, 2.0, 100)]:
        result = attack(digit_classifier, images, labels)
        assert torch.equal(result.success, digit_classifier(result.images).argmax(1) != labels)
        assert result.success.any()


def test_distance_is_independent_of_batch_size(digit_classifier, batch):
    full_result = FastL2()(digit_classifier, *batch)
    chunk_results = [
        FastL2()(digit_classifier, *chunk)
        for chunk in zip(*(column.split(3) for column in batch), strict=True)
    ]
    assert torch.allclose(
        torch.cat([result.distance for result in chunk_results]), full_result.distance, rtol=0.05
    )


@parametrize_all_attacks
def test_model_is_attacked_in_eval_mode_and_its_state_is_preserved(attack, digit_classifier, batch):
    images, labels, _ = batch
    model = nn.Sequential(nn.BatchNorm2d(1), nn.Dropout(0.9), copy.deepcopy(digit_classifier)).train()
    model[2].eval()
    model[0].weight.grad = torch.ones(1)
    modes, state = [module.training for module in model.modules()], copy.deepcopy(model.state_dict())

    with torch.inference_mode():
        result = attack(model, images.clone(), labels.clone())

    assert [module.training for module in model.modules()] == modes
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert model[0].weight.grad == 1
    assert all(weight.grad is None and weight.requires_grad for weight in model[2].parameters())
    assert result.success.any()
    assert torch.equal(result.success, model.eval()(result.images).argmax(1) != labels)


@parametrize_all_attacks
def test_probability_outputs_are_rejected(attack, digit_classifier, batch):
    with pytest.raises(PixwardError, match="softmax"):
        attack(WrappedModel(digit_classifier, lambda logits: logits.softmax(1)), *batch)


@pytest.mark.parametrize(
    "attack", [FastL2(1000, steps=3), CarliniWagner(1000, binary_search_steps=2, steps=3)]
)
def test_failed_l2_attack_returns_originals(attack, digit_classifier, batch):
    result = attack(digit_classifier, *batch)
    assert not result.success.any()
    assert torch.equal(result.images, batch[0])
    assert (result.distance == 0).all()


@parametrize_all_attacks
def test_zero_gradient_produces_no_nan(attack, digit_classifier, batch):
    result = attack(
        WrappedModel(digit_classifier, lambda logits: 0 * logits + torch.arange(10) % 9),
        batch[0],
        torch.full([7], 8),
    )
    assert not result.success.any()
    assert result.images.isfinite().all()


@parametrize_strong_attacks
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_gradients_do_not_vanish_for_confident_half_precision_model(attack, dtype):
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 2, bias=False)).to(dtype)
    model[1].weight.data = torch.tensor([[10.0] * 16, [-10.0] * 16], dtype=dtype)
    model = WrappedModel(model, lambda logits: logits - torch.tensor([80, -80], dtype=dtype))
    images = torch.full((2, 1, 4, 4), 0.8)  # a margin of 96: cross-entropy's gradient is exactly 0
    assert attack(model, images, torch.zeros(2, dtype=torch.long)).success.all()


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (torch.full((2, 1, 28, 28), 255.0), [0, 1], r"\[0, 1\]"),
        (torch.full((2, 1, 28, 28), torch.nan), [0, 1], "nan"),
        (torch.zeros(2, 1, 28, 28, dtype=torch.uint8), [0, 1], "float"),
        (torch.zeros(1, 28, 28), [0], "N × C × H × W"),
        (torch.zeros(2, 1, 28, 28), [0, 10], r"\[0, 9\] for this model, got 10"),
        (torch.zeros(2, 1, 28, 28), [0], "each of the 2"),
        (torch.zeros(2, 1, 28, 28), [0.5, 1], "class indices, got 0.5"),
    ],
)
def test_invalid_input_is_rejected(images, labels, message, digit_classifier):
    with pytest.raises(PixwardError, match=message):
        FastL2()(digit_classifier, images, torch.tensor(labels))


@given(st.floats(0, 3), st.integers(1, 3))
def test_pgd_l2_budget_holds_after_rounding(epsilon, steps):
    model, images = nn.Sequential(nn.Flatten(), nn.Linear(48, 3)), quantize(torch.rand(2, 3, 4, 4))
    result = PGD(epsilon, steps, norm="l2")(model, images, model(images).argmax(1))
    assert torch.equal(result.images, quantize(result.images))
    assert (result.distance <= epsilon + 1e-5).all()
    assert (result.distance >= min(epsilon, 1) / 2 - 0.01).all()

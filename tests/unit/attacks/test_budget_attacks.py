"""APGD, Square and Ensemble."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.attacked_models import WrappedModel
from torch import nn

from attacks import APGD, COMPONENT_NAMES, PGD, Ensemble, Objective, Square, budget_search
from attacks.adaptive import EvasionObjective
from pixward import PixwardError
from pixward.images.tensors import quantize


def create_linear_problem(class_count, image_count=24, side=6):
    """Return a model, images far enough from 0 and 1 that the pixel bounds are inactive, and labels."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(side * side, class_count)).requires_grad_(False)
    nn.init.normal_(model[1].weight)
    model[1].bias.copy_(-0.5 * model[1].weight.sum(1))
    images = quantize(0.3 + 0.4 * torch.rand(image_count, 1, side, side))
    return model, images, model(images).argmax(1)


def compute_exact_radii(model, images, labels, norm):
    """Return each image's distance to the linear model's nearest decision boundary."""
    logits, weight = model(images), model[1].weight
    dual_norms = (weight[labels, None] - weight).norm(1 if norm == "linf" else 2, dim=2)
    return ((logits.gather(1, labels[:, None]) - logits) / dual_norms).nan_to_num(torch.inf).amin(1)


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize(
    ("class_count", "logit_scale"), [(2, 1), (10, 1), (1000, 1), (10, 1e-6), (10, 1e6)], ids=str
)
def test_ensemble_finds_the_exact_robust_set_of_a_linear_model(norm, class_count, logit_scale):
    model, images, labels = create_linear_problem(class_count)
    radii = compute_exact_radii(model, images, labels, norm)
    epsilon = radii.sort().values[11:13].mean().item()
    scaled_model = WrappedModel(model, lambda logits: logit_scale * logits)
    result = Ensemble(epsilon, norm, quantize=False)(scaled_model, images, labels)
    assert torch.equal(result.success, radii < epsilon)


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize(("attack_class", "steps", "tolerance"), [(APGD, 20, 1.01), (Square, 800, 1.5)])
def test_single_attack_approaches_the_exact_radius(attack_class, steps, tolerance, norm):
    model, images, labels = create_linear_problem(2)
    radii = compute_exact_radii(model, images, labels, norm)
    epsilon = radii.median().item()
    result = attack_class(epsilon, norm, quantize=False, steps=steps)(model, images, labels)
    assert result.success[tolerance * radii < epsilon].all()
    assert not result.success[radii > epsilon].any()


@given(
    st.sampled_from([APGD, Square]),
    st.sampled_from(["linf", "l2"]),
    st.floats(0, 1),
    st.booleans(),
    st.booleans(),
    st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 7), st.integers(1, 7)),
    st.integers(1, 12),
)
def test_examples_respect_budget_and_range(attack_class, norm, epsilon, quantized, targeted, shape, steps):
    images, classes = quantize(2 * torch.rand(shape) - 0.5), torch.randint(3, shape[:1])
    model = nn.Sequential(nn.Flatten(), nn.Linear(images[0].numel(), 3))
    attack = attack_class(epsilon, norm, quantized, steps=steps)
    result = attack(model, images, classes, classes if targeted else None)
    sizes = (result.images - images).flatten(1).norm(torch.inf if norm == "linf" else 2, dim=1)
    assert (sizes <= epsilon + 1e-5).all()
    assert 0 <= result.images.min() <= result.images.max() <= 1
    assert not quantized or torch.equal(result.images, quantize(result.images))
    assert torch.equal(result.success, (model(result.images).argmax(1) == classes) == targeted)


@pytest.mark.parametrize("pixel_value", [0.0, 1.0])
def test_square_moves_saturated_pixels(pixel_value):
    def compute_logit(images):
        return (images - pixel_value).abs().mean((1, 2, 3)) - 0.19  # Positive only if all pixels have moved.

    images = torch.full([1, 1, 4, 4], pixel_value)
    assert Square(0.2, steps=200)(compute_logit, images, torch.tensor([0])).success.all()


def test_l2_rounding_keeps_a_perturbation_below_half_a_level_per_pixel():
    model, images, labels = create_linear_problem(2, image_count=4, side=64)
    result = APGD(0.02, "l2", steps=3)(model, images, labels)  # 0.08 levels per pixel
    assert (result.distance[~result.success] > 0.018).all()
    assert not result.success.all()


def test_unrounded_images_with_no_8_bit_neighbor_are_rejected():
    model, images, labels = create_linear_problem(2)
    with pytest.raises(PixwardError, match="quantize=False"):
        Ensemble(0.1 / 255)(model, images + 0.4 / 255, labels)


@pytest.mark.parametrize(
    "preprocess",
    [lambda images: (255 * images).round() / 255, torch.Tensor.detach, lambda x: torch.from_numpy(x.numpy())],
    ids=["zero gradient", "detached", "numpy"],
)
def test_ensemble_breaks_models_without_useful_gradients(preprocess):
    model, images, labels = create_linear_problem(4, image_count=48)
    radii = compute_exact_radii(model, images, labels, "linf")
    result = Ensemble(6 / 255)(WrappedModel(model, preprocess=preprocess), images, labels)
    assert torch.equal(result.success, radii < 6 / 255)
    assert (result.component == COMPONENT_NAMES.index("square")).sum() > result.success.sum() / 2


def test_ensemble_is_at_least_as_strong_as_pgd_and_spends_few_passes(digit_classifier, digits):
    images, labels = (column[:32] for column in digits)
    model = WrappedModel(digit_classifier)
    result = Ensemble(0.08)(model, images, labels)
    assert (result.success >= PGD(0.08, 30)(digit_classifier, images, labels).success).all()
    assert 0 < result.success.sum() < 32
    assert sum(model.batch_sizes) < 1000 * (~result.success).sum()
    assert torch.equal(result.component == 0, digit_classifier(images).argmax(1) != labels)
    assert torch.equal(result.component == -1, ~result.success)


def test_solved_images_leave_and_batches_stay_full(monkeypatch):
    monkeypatch.setattr(budget_search, "get_chunk_size", lambda *_: 8)
    model, images, labels = create_linear_problem(2, image_count=64)
    epsilon = compute_exact_radii(model, images, labels, "linf").sort().values[47:49].mean().item()
    counted = WrappedModel(model)
    APGD(epsilon, quantize=False, steps=50)(counted, images, labels)
    batch_sizes = counted.batch_sizes[1 + budget_search._RANDOMNESS_PROBE_CALLS :]
    assert sum(batch_sizes) < 16 * 50 + 64 * 6
    assert min(batch_sizes) >= 6


def test_out_of_memory_halves_the_chunk():
    def limit_batch_size(images):
        if images.requires_grad and len(images) > 5:
            raise torch.OutOfMemoryError
        return images

    model, images, labels = create_linear_problem(2)
    assert APGD(0.3, steps=3)(WrappedModel(model, preprocess=limit_batch_size), images, labels).success.all()


def test_random_model_is_judged_by_majority_of_new_samples():
    """Noise alone flips a third of the predictions, so stopping at the first flip would break every image."""
    weight = torch.randn(36).sign()
    offsets = torch.tensor([0.02] * 6 + [0.13] * 6).view(-1, 1, 1, 1)
    images = 0.5 + offsets * weight.view(1, 1, 6, 6)

    def compute_noisy_logit(images):
        return (images.flatten(1) - 0.5) @ weight / 36 + 0.07 * torch.randn(len(images))

    result = Ensemble(0.08, quantize=False)(compute_noisy_logit, images, torch.ones(12))
    assert result.is_random_model
    assert result.success.tolist() == [True] * 6 + [False] * 6


@pytest.mark.parametrize("seed", range(5))
def test_randomness_is_detected_when_two_calls_often_agree(seed):
    model, images, labels = create_linear_problem(3, image_count=2)
    torch.manual_seed(seed)
    flipping_model = WrappedModel(model, preprocess=lambda x: x.flip(3) if torch.rand(()) < 0.5 else x)
    assert APGD(0.01, steps=1)(flipping_model, images, labels).is_random_model
    assert not APGD(0.01, steps=1)(model, images, labels).is_random_model


def test_custom_objective_must_also_evade_the_score():
    def compute_outputs(images):
        """Both pixels raise the wrong class, and the first one raises the score."""
        first, second = (images.flatten(1) - 0.5).T
        return torch.stack([torch.full_like(first, 0.12), first + second, first - 0.05], dim=1)

    images, labels = torch.full([1, 1, 1, 2], 0.5), torch.tensor([0])
    attack = APGD(0.1, quantize=False)
    result = attack.maximize_margin(compute_outputs, images, EvasionObjective(labels, targeted=False))
    label_logit, wrong_logit, score = compute_outputs(result.images)[0]
    assert result.success.all()
    assert wrong_logit > label_logit
    assert score < 0


def test_progress_is_monotonic_and_ends_with_the_robust_count():
    (model, images, labels), reports = create_linear_problem(3), []
    result = Ensemble(0.02).maximize_margin(
        model, images, Objective(labels, False), on_progress=reports.append
    )
    _, fractions, robust_counts = zip(*reports, strict=True)
    assert list(fractions) == sorted(fractions)
    assert list(robust_counts) == sorted(robust_counts, reverse=True)
    assert (fractions[-1], robust_counts[-1]) == (1, (~result.success).sum())


def test_ensemble_follows_the_seed_and_runs_in_inference_mode():
    model, images, labels = create_linear_problem(3, image_count=6)
    torch.manual_seed(1)
    expected = Ensemble(0.02)(model, images, labels)
    torch.manual_seed(1)
    with torch.inference_mode():
        assert torch.equal(Ensemble(0.02)(model, images.clone(), labels.clone()).images, expected.images)

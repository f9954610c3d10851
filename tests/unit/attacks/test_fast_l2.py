import torch
from support.attacked_models import WrappedModel
from torch import nn

from attacks import FastL2


def run_counted(attack, model, *arguments):
    """Return the result and the passes per image."""
    counted = WrappedModel(model)
    result = attack(counted, *arguments)
    assert result.success.all()
    return result, sum(counted.batch_sizes) / len(result.images)


def test_default_schedule_is_short_for_a_linear_model(sample_images):
    model, images = nn.Sequential(nn.Flatten(), nn.Linear(64, 4)), sample_images(8, 1, 8, 8)
    _, pass_count = run_counted(FastL2(confidence=0.2), model, images, model(images).argmax(1))
    assert pass_count < 23


def test_default_schedule_lengthens_for_high_confidence_and_lowers_distance(digit_classifier, batch):
    _, baseline_pass_count = run_counted(FastL2(), digit_classifier, *batch)
    adaptive, pass_count = run_counted(FastL2(confidence=12), digit_classifier, *batch)
    fixed, _ = run_counted(FastL2(confidence=12, steps=23), digit_classifier, *batch)
    assert baseline_pass_count < 26 < pass_count
    assert adaptive.distance.mean() < fixed.distance.mean()


def test_explicit_steps_run_on_the_full_batch(digit_classifier, batch):
    model = WrappedModel(digit_classifier)
    FastL2(steps=40)(model, *batch)
    assert torch.tensor(model.batch_sizes[:40]).eq(7).all()

import pytest
import torch

from pixward.images.tensors import to_uint8
from pixward_lab.guarding import calibration_fit
from pixward_lab.guarding.calibration_data import BENIGN_INDEX, TrainingSet

COUNT = 96


def create_training_set(benign, adversarial):
    attack_indices = torch.tensor([BENIGN_INDEX, 0]).repeat_interleave(COUNT)
    return TrainingSet(
        to_uint8(torch.cat([benign, adversarial])),
        torch.arange(COUNT).repeat(2),
        attack_indices,
        torch.ones(2 * COUNT),
    )


def classify_by_corners(images):
    return 20 * images[:, 0, ::15, ::15].flatten(1)


@pytest.fixture(autouse=True)
def _shorten_training(monkeypatch):
    monkeypatch.setattr(calibration_fit, "_STEP_COUNT", 30)


def test_cross_validation_reports_chance_for_indistinguishable_examples():
    benign, adversarial, held_out = torch.rand(3, COUNT, 1, 16, 16)
    data = create_training_set(benign, adversarial)
    fitted = calibration_fit.fit_detector(classify_by_corners, data, to_uint8(held_out), 0.1, 0, ["flips"])
    assert len(fitted.detected) == 2 * COUNT // 3  # the validation images are excluded
    assert fitted.detected.float().mean() < 0.25
    assert fitted.auroc == pytest.approx(0.5, abs=0.15)


def test_view_set_that_separates_the_classes_is_selected(monkeypatch):
    """Examples differ from benign images only in a region that the classifier sees after a flip."""
    view_sets = {
        "identity": calibration_fit.ViewSet([{}], 0),
        "flip": calibration_fit.ViewSet([{"flip": True}], 0),
    }
    monkeypatch.setattr(calibration_fit, "VIEW_SETS", view_sets)
    benign, adversarial, held_out = 0.3 * torch.rand(3, COUNT, 1, 16, 16)
    adversarial[..., :8, 8:] += 0.5

    def classify(images):
        return 20 * images[:, 0, ::15, 0]

    data = create_training_set(benign, adversarial)
    fitted = calibration_fit.fit_detector(classify, data, to_uint8(held_out), 0.1, 0, [*view_sets])
    assert fitted.view_set_name == "flip"
    assert fitted.detected.float().mean() > 0.9

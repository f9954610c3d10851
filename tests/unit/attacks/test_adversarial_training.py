import copy
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from lightning import Callback, Trainer
from torch.utils.data import DataLoader, TensorDataset

from attacks import APGD, FGSM, PGD, Result
from attacks.callbacks import AdversarialTraining
from datamodules import Digits
from lightning_modules import ClassifierModule
from pixward.networks import ResNet, StridedCNN


def create_trainer(*callbacks, **settings):
    disabled = ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
    return Trainer(callbacks=[*callbacks], accelerator="cpu", **dict.fromkeys(disabled, False), **settings)


def create_module(network=None):
    return ClassifierModule(
        network or StridedCNN(widths=(8, 16), hidden_width=64), partial(torch.optim.Adam, lr=0.01)
    )


def test_adversarial_training_is_more_robust_than_plain_training(digits):
    robust_accuracies = []
    for callbacks in [], [AdversarialTraining(PGD(0.25, 2, 0.2))]:
        module = create_module()
        create_trainer(*callbacks, max_epochs=3).fit(module, Digits(batch_size=50, val_limit=32))
        robust_accuracies.append(1 - APGD(0.2, steps=10)(module.network, *digits).success.float().mean())
    assert robust_accuracies[1] > robust_accuracies[0] + 0.3


def test_perturbation_grows_during_warmup_and_the_data_is_restored():
    images, labels, perturbations = torch.full([4, 1, 28, 28], 0.5), torch.arange(4), []
    module = create_module()
    module.register_forward_pre_hook(
        lambda _, inputs: perturbations.append((inputs[0] - 0.5).abs().max().item())
    )

    def brighten(model, images, labels):
        return Result(images + 0.2, labels < 0, labels.float())

    create_trainer(AdversarialTraining(brighten, warmup_fraction=0.5), max_epochs=1).fit(
        module, DataLoader([(images, labels)] * 8, batch_size=None)
    )
    assert perturbations == pytest.approx([0.05, 0.1, 0.15, *[0.2] * 5])
    assert (images == 0.5).all()


@pytest.mark.parametrize(
    ("accuracies", "epoch_count"), [([0.5, 0.75, 0.625, 0.625], 4), ([0.5, 0.75, 0.125, 1], 3)]
)
def test_best_weights_are_selected_and_a_collapse_stops_the_fit(accuracies, epoch_count):
    module, snapshots = create_module(), []
    loader = DataLoader(TensorDataset(torch.rand(8, 1, 28, 28), torch.zeros(8).long()), 8)
    module.network[-1].bias.data[0] = 100  # every clean image is classified correctly

    def attack_on_schedule(model, images, labels):
        snapshots.append(copy.deepcopy(model.state_dict()))
        model[0].bias.data += 1e-3  # the loss is 0, so training alone would not change the weights
        snapshots[-1]["0.bias"] += 1e-3
        return Result(images, torch.arange(8) >= 8 * accuracies[len(snapshots) - 1], labels.float())

    callback = AdversarialTraining(FGSM(0.1), attack_on_schedule, warmup_fraction=0)
    with pytest.warns(match="Catastrophic overfitting") if epoch_count == 3 else nullcontext():
        create_trainer(callback, max_epochs=4).fit(module, loader, loader)
    assert len(snapshots) == epoch_count
    torch.testing.assert_close(module.network.state_dict(), snapshots[1], rtol=0, atol=0)


class SaveFirstEpoch(Callback):
    def __init__(self, path):
        self.path = path

    def on_train_epoch_end(self, trainer, pl_module):
        if trainer.current_epoch == 0:
            trainer.save_checkpoint(self.path)


def test_resume_matches_uninterrupted_fit(tmp_path):
    def fit(*callbacks, ckpt_path=None):
        torch.manual_seed(0)
        module = create_module(ResNet(1, 28, widths=(4, 8)))
        data = Digits(batch_size=16, train_limit=48, val_limit=8, max_shift=2)
        callback = AdversarialTraining(PGD(0.1, 2), PGD(1.0, 2), warmup_fraction=0.5)
        create_trainer(callback, *callbacks, max_epochs=3).fit(module, data, ckpt_path=ckpt_path)
        return module.state_dict()

    expected = fit(SaveFirstEpoch(tmp_path / "first.ckpt"))
    torch.testing.assert_close(fit(ckpt_path=tmp_path / "first.ckpt"), expected, rtol=0, atol=0)


def test_training_step_runs_no_pass_beyond_the_attack_and_the_update():
    module, batch_sizes = create_module(), []
    module.network.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0])))
    trainer = create_trainer(AdversarialTraining(PGD(0.1, 3)), max_steps=1, limit_val_batches=0)
    trainer.fit(module, Digits(batch_size=16))
    assert batch_sizes == [16] * 4

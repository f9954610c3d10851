"""The other libraries' attacks. Each takes a `Case` and returns its images."""

import torch
from torch import Tensor
from workloads import Case
lazy import foolbox
lazy import torchattacks
lazy from adv_lib import attacks as adv_lib
lazy from art.attacks.evasion import CarliniL2Method
lazy from art.estimators.classification import PyTorchClassifier
lazy from pyautoattack import AutoAttack

import attacks


def run_ddn(case: Case) -> Tensor:
    return adv_lib.ddn(case.model, case.images, case.classes, case.targets is not None, steps=100)


def run_fmn(steps: int, case: Case) -> Tensor:
    return adv_lib.fmn(case.model, case.images, case.classes, 2, case.targets is not None, steps)


def run_alma(steps: int, case: Case) -> Tensor:
    # Its paper pairs 100 steps with α = 0.5 and 1,000 with 0.9. Digits need longer first steps than photos.
    initial_distance = 1.0 if case.images.shape[1] == 1 else 0.1
    options = {"num_steps": steps, "init_lr_distance": initial_distance, "α": 0.5, "levels": 256}
    return adv_lib.alma(case.model, case.images, case.classes, targeted=case.targets is not None, **options)


def run_superdeepfool(case: Case) -> Tensor:
    return adv_lib.sdf(case.model, case.images, case.labels)


def run_autoattack(epsilon: float, norm: str, case: Case) -> Tensor:
    """The standard version, on the whole case as one batch."""
    attack = AutoAttack(case.model, eps=epsilon, norm=norm.capitalize(), seed=0, device=case.images.device)
    return attack.run_standard_evaluation(case.images, case.labels, batch_size=len(case.images))[0]


def run_foolbox_attack(attack: foolbox.Attack, case: Case, **options: float) -> Tensor:
    model = foolbox.PyTorchModel(case.model, (0, 1), case.images.device)
    criterion = foolbox.Misclassification if case.targets is None else foolbox.TargetedMisclassification
    return attack.run(model, case.images, criterion(case.classes), **options)


def run_foolbox_cw(settings: attacks.CarliniWagner, case: Case) -> Tensor:
    attack = foolbox.attacks.L2CarliniWagnerAttack(
        settings.binary_search_steps,
        settings.steps,
        settings.learning_rate,
        settings.confidence,
        settings.initial_const,
        settings.abort_early,
    )
    return run_foolbox_attack(attack, case)


def run_adv_lib_cw(settings: attacks.CarliniWagner, case: Case) -> Tensor:
    return adv_lib.carlini_wagner_l2(
        case.model,
        case.images,
        case.classes,
        case.targets is not None,
        settings.confidence,
        settings.learning_rate,
        float(settings.initial_const),
        settings.binary_search_steps,
        settings.steps,
    )


def run_art_cw(settings: attacks.CarliniWagner, case: Case) -> Tensor:
    shape, device = case.images.shape[1:], "gpu" if case.images.is_cuda else "cpu"
    model = PyTorchClassifier(
        case.model, torch.nn.CrossEntropyLoss(), shape, 10, clip_values=(0, 1), device_type=device
    )
    arguments = settings.learning_rate, settings.binary_search_steps, settings.steps, settings.initial_const
    attack = CarliniL2Method(
        model, settings.confidence, True, *arguments, batch_size=len(case.images), verbose=False
    )
    examples = attack.generate(case.images.cpu().numpy(), case.classes.cpu().numpy())
    return torch.from_numpy(examples).to(case.images)


def run_torchattacks_pgd(epsilon: float, steps: int, case: Case) -> Tensor:
    if steps == 1:
        return torchattacks.FGSM(case.model, epsilon)(case.images, case.labels)
    return torchattacks.PGD(case.model, epsilon, 2.5 * epsilon / steps, steps)(case.images, case.labels)

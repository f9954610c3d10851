"""Our attacks beside the peers'. Every attack's examples are rounded to 8 bits before they are verified."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import product

import peers
import torch
import workloads
from timing import Row, TimingSamples, time_interleaved
from torch import Tensor
from torch.nn import functional as F
from workloads import BenchmarkOptions, Case

import attacks
from attacks.base import verify_success
from attacks.objective import Objective
from datamodules import Digits
from pixward.images.tensors import quantize
from pixward.metrics import compute_l2
from pixward_lab import runs

# The learning rate and initial c for 5 × 200 steps. Carlini's own values need far more steps.
_SHORT_CW = {"mnist": (0.1, 1.0), "cifar10": (0.01, 0.1), "resnet18": (0.003, 0.1), "resnet50": (0.003, 0.1)}


def run_attack(attack: attacks.Attack, case: Case) -> Tensor:
    return attack(case.model, case.images, case.labels, case.targets).images


def create_short_cw(model_name: str, confidence: float = 0) -> attacks.CarliniWagner:
    learning_rate, initial_const = _SHORT_CW[model_name]
    if confidence and model_name != "mnist":  # A margin needs a larger perturbation.
        learning_rate, initial_const = 3 * learning_rate, 1.0
    return attacks.CarliniWagner(confidence, 5, 200, learning_rate, initial_const)


def compute_distances(samples: TimingSamples, cases: list[Case], confidence: float = 0) -> Tensor:
    """Return each image's L2, or infinity where the rounded image is not adversarial."""
    distances = []
    for case, images in zip(cases, map(quantize, samples.results), strict=True):
        objective = Objective(case.classes, case.targets is not None, confidence)
        success_mask = verify_success(case.model, images, objective)
        distances.append(compute_l2(images, case.images).where(success_mask, torch.inf))
    return torch.cat(distances)


def create_rows(
    title: Row, samples_by_attack: Mapping[str, TimingSamples], cases: list[Case], confidence: float = 0
) -> Iterator[Row]:
    """The first attack is the baseline. L2 is compared on the images that both attacks solve."""
    baseline = next(iter(samples_by_attack.values()))
    baseline_distances = compute_distances(baseline, cases, confidence)
    for name, samples in samples_by_attack.items():
        distances = compute_distances(samples, cases, confidence)
        shared_mask = distances.isfinite() & baseline_distances.isfinite()
        shared, shared_baseline = distances[shared_mask], baseline_distances[shared_mask]
        yield title | {
            "Attack": name,
            "ms per image": f"{1000 * sum(samples.seconds) / len(distances):.1f}",
            "Time over the first's": "" if samples is baseline else samples.format_ratio(baseline),
            "Success": f"{int(distances.isfinite().sum())}/{len(distances)}",
            "Median L2": _format_distance(shared.median(), shared_baseline.median()),
            "Mean L2": _format_distance(shared.mean(), shared_baseline.mean()),
        }


def _format_distance(distance: Tensor, baseline: Tensor) -> str:
    difference = "" if distance == baseline else f" ({distance / baseline - 1:+.1%})"
    return "–" if distance.isnan() else f"{distance:.3f}{difference}"


def _warm_up(case: Case) -> None:
    run_attack(attacks.FastL2(steps=12, retries=0), case)


def measure_minimal_l2(options: BenchmarkOptions) -> Iterator[Row]:
    functions = {
        "FastL2": partial(run_attack, attacks.FastL2()),
        "DDN, 100": peers.run_ddn,
        "FMN, 100": partial(peers.run_fmn, 100),
        "ALMA, 100": partial(peers.run_alma, 100),
    }
    for name, targeted in product(options.models, (True, False)):
        cases = workloads.create_cases(name, options, targeted)
        _warm_up(cases[0])
        yield from create_rows(
            {"Model": name, "Targeted": targeted}, time_interleaved(functions, cases), cases
        )


def measure_superdeepfool(options: BenchmarkOptions) -> Iterator[Row]:
    """It is untargeted and does not round, so its own L2 is reported unrounded, which favors it."""
    for name in options.models:
        case = workloads.create_cases(name, options, targeted=False)[0]
        with torch.enable_grad():
            examples, gradient_count = _count_gradients(peers.run_superdeepfool, case)
        objective = Objective(case.labels, targeted=False)
        row: Row = {
            "Model": name,
            "Images": len(examples),
            "SuperDeepFool: gradients": f"{gradient_count:.1f}",
            "median L2": f"{compute_l2(examples, case.images).median():.3f}",
            "success at 8 bits": int(verify_success(case.model, quantize(examples), objective).sum()),
        }
        for label, steps in {"equal steps": round(gradient_count), "default": None}.items():
            examples, gradient_count = _count_gradients(
                partial(run_attack, attacks.FastL2(steps=steps)), case
            )
            success_count = int(verify_success(case.model, examples, objective).sum())
            median = compute_l2(examples, case.images).median()
            row[f"FastL2, {label}: gradients, L2, success"] = (
                f"{gradient_count:.1f}, {median:.3f}, {success_count}"
            )
        yield row


def _count_gradients(run_case: Callable[[Case], Tensor], case: Case) -> tuple[Tensor, float]:
    """Return the examples, and the backward passes per image."""
    batch_sizes = []

    def compute_logits(images: Tensor) -> Tensor:
        logits = case.model(images)
        if logits.requires_grad:
            logits.register_hook(lambda gradient: batch_sizes.append(len(gradient)))
        return logits

    return run_case(replace(case, model=compute_logits)).detach(), sum(batch_sizes) / len(case.images)


def measure_carlini_wagner(options: BenchmarkOptions) -> Iterator[Row]:
    for name, confidence in product(options.models, (0, 20, 40)):
        cases, short_cw = (
            workloads.create_cases(name, options, fraction=0.25),
            create_short_cw(name, confidence),
        )
        own_attacks = {"FastL2": attacks.FastL2(confidence, retries=0)}
        if not confidence:
            own_attacks["CarliniWagner, warm_start"] = replace(short_cw, warm_start=True)
            own_attacks["CarliniWagner"] = short_cw
        functions = {label: partial(run_attack, attack) for label, attack in own_attacks.items()}
        functions["Foolbox"] = partial(peers.run_foolbox_cw, short_cw)
        functions["adv-lib"] = partial(peers.run_adv_lib_cw, short_cw)
        _warm_up(cases[0])
        samples = time_interleaved(functions, cases)
        for baseline in own_attacks:
            compared = {label: samples[label] for label in (baseline, "Foolbox", "adv-lib")}
            yield from create_rows({"Model": name, "κ": confidence}, compared, cases, confidence)


def measure_art(options: BenchmarkOptions) -> Iterator[Row]:
    """ART's CW adds a line search to every step, and is too slow for more images."""
    cases, short_cw = workloads.create_cases("mnist", options, fraction=1 / 16), create_short_cw("mnist")
    functions = {
        "adv-lib": partial(peers.run_adv_lib_cw, short_cw),
        "ART": partial(peers.run_art_cw, short_cw),
    }
    return create_rows({"Model": "mnist"}, time_interleaved(functions, cases), cases)


def _compute_gradients(steps: int, case: Case) -> None:
    images = case.images.clone().requires_grad_()
    for _ in range(steps):
        torch.autograd.grad(F.cross_entropy(case.model(images), case.labels), images)


def _run_with_verification(run_case: Callable[[Case], object], case: Case) -> None:
    """Add the forward pass with which our attacks verify their examples."""
    run_case(case)
    with torch.no_grad():
        case.model(case.images)


def measure_gradient_sign(options: BenchmarkOptions) -> Iterator[Row]:
    for name, steps in product(options.models, (20, 1)):
        cases = workloads.create_cases(name, options, targeted=False) * (2 if steps > 1 else 10)
        epsilon = (26 if name == "mnist" else 8) / 255
        attack = attacks.PGD(epsilon, steps) if steps > 1 else attacks.FGSM(epsilon)
        baselines = {
            "torchattacks": partial(peers.run_torchattacks_pgd, epsilon, steps),
            "Gradients": partial(_compute_gradients, steps),
        }
        baselines |= {
            f"{label}, verified": partial(_run_with_verification, run) for label, run in baselines.items()
        }
        _warm_up(cases[0])
        samples = time_interleaved({"ours": partial(run_attack, attack)} | baselines, cases)
        success_rates = (
            compute_distances(samples[label], cases).isfinite().float().mean()
            for label in ("ours", "torchattacks")
        )
        yield {
            "Model": name,
            "Attack": type(attack).__name__,
            "Success: ours, theirs": "{:.1%}, {:.1%}".format(*success_rates),
        } | {f"Ours over: {label}": samples["ours"].format_ratio(samples[label]) for label in baselines}


def measure_white_box(options: BenchmarkOptions) -> Iterator[Row]:
    detector = runs.network(workloads.fit_digits_detector()).requires_grad_(False).to(options.device)
    batch_size = 32 if options.on_gpu else 3
    images, _ = next(iter(Digits(eval_batch_size=batch_size * options.rounds).test_dataloader()))
    cases = workloads.split_into_cases(detector.classifier, images.to(options.device), options.rounds)
    cases, short_cw = (
        [replace(case, model=attacks.Combined(detector)) for case in cases],
        create_short_cw("mnist"),
    )
    functions = {
        "FastL2": partial(run_attack, attacks.FastL2(retries=0)),
        "Foolbox": partial(peers.run_foolbox_cw, short_cw),
        "Foolbox, no early stop": partial(peers.run_foolbox_cw, replace(short_cw, abort_early=False)),
    }
    _warm_up(cases[0])
    return create_rows({"Model": "digits, 45 views"}, time_interleaved(functions, cases), cases)

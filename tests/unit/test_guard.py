import copy
import json
import shutil
from pathlib import Path

import pytest
import torch

import pixward
from attacks import FastL2
from pixward import Guard, PixwardError
from pixward.classifiers.outputs import to_logits
from pixward.detection import Agreement, NoiseLevels, ViewDetector, Warps
from pixward.detection.keys import KEY_FILE, write_key
from pixward.images.tensors import quantize

KEY = b"0123456789abcdef"


@pytest.fixture(scope="module")
def guard():
    return Guard.load("mnist")


@pytest.fixture
def directory(tmp_path):
    return Path(shutil.copytree(Path(pixward.__file__).parent / "weights/guards/mnist", tmp_path / "guard"))


def edit_settings(directory, change):
    settings = json.loads((directory / "network.json").read_text())
    change(settings)
    (directory / "network.json").write_text(json.dumps(settings))


def test_benign_digits_pass_with_the_classifiers_logits(guard, digits):
    images, labels = digits
    verdict = guard(images, seed=0)
    torch.testing.assert_close(verdict.logits, guard.classifier(images))
    assert (verdict.labels == labels).sum() >= 62
    assert verdict.flagged.sum() <= 8


@pytest.mark.parametrize("name", ["mnist", "cifar10", "mnist-robust", "cifar10-robust"])
def test_shipped_guards_cost_five_passes(name):
    guard, batch_sizes = Guard.load(name), []
    guard.classifier.register_forward_hook(lambda _, inputs, __: batch_sizes.append(len(inputs[0])))
    assert guard(torch.rand(3, *guard.detector.image_shape)).scores.shape == (3,)
    assert sum(batch_sizes) == 15


def test_verdicts_repeat_whatever_the_batch(guard, digits):
    scores = guard(digits[0]).scores
    assert torch.equal(guard(digits[0]).scores, scores)
    torch.testing.assert_close(guard.train()(digits[0][3:8]).scores, scores[3:8], atol=1e-3, rtol=0)


def test_views_depend_on_the_key_or_seed_and_not_on_the_global_seed(directory, digits):
    def compute_scores(seed=None, **options):
        torch.manual_seed(0)
        return Guard.load(directory, **options)(digits[0][:4], seed).scores

    assert not torch.equal(compute_scores(), compute_scores())
    assert torch.equal(compute_scores(seed=3), compute_scores(seed=3))
    write_key(directory, KEY)
    assert torch.equal(compute_scores(), compute_scores(key=KEY))
    assert not torch.equal(compute_scores(), compute_scores(key=KEY[::-1]))
    assert (directory / KEY_FILE).stat().st_mode & 0o077 == 0
    with pytest.raises(PixwardError, match="at least 16 secret bytes, got 3"):
        compute_scores(key=b"abc")


def test_memory_removes_the_gain_from_resubmission(digits):
    guards = [Guard.load("mnist", key=KEY, memory_size=size) for size in (0, 100)]
    images = digits[0][:32]
    for guard in guards:
        guard.detector.threshold.copy_(guard.detector(images, range(32))[1].median())
    copies = [quantize(images + (torch.rand_like(images) < 0.01) / 255) for _ in range(10)]
    without_memory, with_memory = (~torch.stack([guard(copy).flagged for copy in copies]) for guard in guards)
    assert without_memory.any(0).sum() >= without_memory[0].sum() + 5
    assert torch.equal(with_memory.any(0), without_memory[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_give_nearly_the_same_verdict(dtype, guard, digits):
    images = digits[0][:8]
    verdict, expected = Guard.load("mnist").to(dtype)(images, seed=0), guard(images, seed=0)
    assert torch.equal(verdict.labels, expected.labels)
    torch.testing.assert_close(verdict.scores.float(), expected.scores, atol=0.5, rtol=0.05)


@pytest.mark.parametrize(
    "wrap", [lambda logits: {"logits": logits}, lambda logits: (logits, None), lambda logits: logits[:, :1]]
)
def test_classifier_may_be_a_function_with_any_ordinary_output(wrap, digit_classifier, digits):
    detector = ViewDetector(lambda images: wrap(digit_classifier(images)), (1, 28, 28), Warps([{"angle": 9}]))
    expected = to_logits(wrap(digit_classifier(digits[0])))
    torch.testing.assert_close(Guard(detector)(digits[0]).logits, expected, atol=1e-4, rtol=0)


def test_exported_guard_has_the_same_rates(guard, digits):
    images, labels = digits
    batch = {0: torch.export.Dim.DYNAMIC}
    exported = torch.export.export(guard.to_exportable(), (images[:2],), dynamic_shapes=[batch]).module()
    logits, scores, flagged = exported(images)
    torch.testing.assert_close(logits, guard(images).logits, atol=1e-4, rtol=0)
    assert scores.mean().item() == pytest.approx(guard(images, seed=0).scores.mean().item(), abs=1)
    assert flagged.sum() <= 8
    assert exported(FastL2(steps=12)(guard.classifier, images[:8], labels[:8]).images)[2].all()


def test_calibrated_architecture_compiles_as_one_graph_and_stays_on_its_device(digit_classifier, digits):
    views = Warps([{"flip": True, "blur": 1}, {"noise": 0.1}], jitter=3)
    classifier, images = copy.deepcopy(digit_classifier), digits[0][:3]
    detector = ViewDetector(classifier, (1, 28, 28), views, Agreement(), image_features=NoiseLevels())
    compiled = torch.compile(Guard(detector).to_exportable(), fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(images)[0], classifier(images))
    # A meta tensor has no values, so any host synchronization raises.
    assert detector.to("meta").compute_scores(detector.observe_traceable(images.to("meta")))[1].is_meta


@pytest.mark.parametrize(
    "images",
    [torch.full((1, 1, 28, 28), torch.nan), torch.full((1, 1, 28, 28), 2.0), torch.zeros(1, 3, 28, 28)],
)
def test_invalid_images_raise(images, guard):
    with pytest.raises(PixwardError):
        guard(images)


def test_load_imports_no_code_and_requires_the_calibrated_weights(directory, digits, tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    edit_settings(
        directory,
        lambda settings: settings["network"]["init_args"].update(classifier={"class_path": "trap.Net"}),
    )
    with pytest.raises(PixwardError, match=r"trap\.Net"):
        Guard.load(directory)

    classifier = Guard.load("mnist").classifier
    assert Guard.load(directory, classifier=classifier).classifier is classifier
    classifier[0].bias += 1
    with pytest.raises(PixwardError, match="other weights"):
        Guard.load(directory, classifier=classifier)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda directory: (directory / "network.safetensors").write_bytes(b"\0" * 99), "corrupt"),
        (lambda directory: (directory / "network.json").write_text("{"), "corrupt"),
        (lambda directory: edit_settings(directory, lambda settings: settings.update(format=99)), "Upgrade"),
        (shutil.rmtree, "cifar10, cifar10-robust, mnist"),
    ],
)
def test_corrupt_directory_is_rejected(corrupt, cause, directory):
    corrupt(directory)
    with pytest.raises(PixwardError, match=cause):
        Guard.load(directory)

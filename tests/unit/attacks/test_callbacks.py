import copy
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
from lightning import LightningModule, Trainer
from support.attacked_models import WrappedModel
from torch import distributed, multiprocessing
from torch.utils.data import DataLoader, TensorDataset

from attacks import APGD, PGD, Ensemble, Informed, Square
from attacks.budget_search import BudgetSearch
from attacks.callbacks import EvaluateAttack, WriteExamples
from attacks.callbacks.base import EvaluationCallback
from pixward import PixwardError
from pixward.detection import ExtraClassDetector
from pixward.runtime.cache import Cache
from pixward.runtime.distributed import ResultAccumulator
from pixward.serialization.example_sets import ExampleSet
from pixward.serialization.tensors import read_tensors


class NetworkModule(LightningModule):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def test_step(self, batch):
        pass

    predict_step = test_step


@pytest.fixture
def run_callback(digit_classifier, digits, tmp_path):
    """Runs a callback on 16 digits and returns its metrics."""

    def run_trainer(callback, network=digit_classifier):
        trainer = Trainer(
            accelerator="cpu",
            callbacks=[callback],
            logger=False,
            enable_progress_bar=False,
            default_root_dir=tmp_path,
        )
        loader = DataLoader(TensorDataset(digits[0][:16], digits[1][:16]), batch_size=8)
        run_stage = trainer.predict if isinstance(callback, WriteExamples) else trainer.test
        run_stage(NetworkModule(network), loader)
        return {
            name.removeprefix("attack/"): value.item() for name, value in trainer.callback_metrics.items()
        }

    return run_trainer


def test_default_is_untargeted_and_the_mode_is_reported(
    run_callback, digit_classifier, digits, tmp_path, capsys
):
    metrics = run_callback(EvaluateAttack(PGD(0.1, 5)))
    examples = read_tensors(tmp_path / "attack.safetensors", "results")["images"] / 255
    accuracy = (digit_classifier(examples).argmax(1) == digits[1][:16]).float().mean()
    assert (metrics["targeted"], metrics["robust_accuracy"]) == (0, accuracy)
    assert "PGD, untargeted, succeeded on" in capsys.readouterr().err

    targeted_metrics = run_callback(EvaluateAttack(PGD(0.1, 5), targeted=True))
    assert targeted_metrics["success"] < metrics["success"]
    assert targeted_metrics["targeted"] == 1
    assert "robust_accuracy" not in targeted_metrics
    assert "PGD, targeted at random wrong classes" in capsys.readouterr().err


def test_write_examples_is_untargeted_by_default_and_accepts_dict_outputs(
    run_callback, digit_classifier, tmp_path
):
    run_callback(
        WriteExamples(PGD(0.3, 5)), WrappedModel(digit_classifier, lambda logits: {"logits": logits})
    )
    example_set = ExampleSet.load(tmp_path / "attack.safetensors")
    assert (example_set.targets == -1).all()
    assert example_set.success.all()


@pytest.mark.parametrize("attack", [APGD(0.3, steps=10), Square(0.5, steps=100), Ensemble(0.3)], ids=repr)
def test_budget_attacks_run_as_callbacks_and_resume_from_the_cache(attack, run_callback, monkeypatch):
    metrics = run_callback(EvaluateAttack(attack))
    assert metrics["success"] > 0.8
    monkeypatch.setattr(BudgetSearch, "__init__", lambda *_: pytest.fail("The attack ran again."))
    assert run_callback(EvaluateAttack(attack)) == metrics


def test_detector_attack_logs_no_robust_accuracy(digit_classifier, digits, tmp_path):
    """Its failures include flagged examples, against which the classifier is not robust."""
    callback = EvaluateAttack(Informed(0.3, steps=1, full_suite=False))
    detector = ExtraClassDetector(copy.deepcopy(digit_classifier), (1, 28, 28)).eval()
    results = callback.attack_batch(detector, digits[0][:2], digits[1][:2], Cache(tmp_path))
    trainer = SimpleNamespace(callback_metrics={}, loggers=[], is_global_zero=False)
    callback.report_results(trainer, results)
    assert "attack/success" in trainer.callback_metrics
    assert "attack/robust_accuracy" not in trainer.callback_metrics


def test_unquantized_examples_are_stored_within_the_budget(run_callback, tmp_path):
    run_callback(EvaluateAttack(APGD(0.3, quantize=False, steps=2)))  # Rounding would give 77/255 = 0.302.
    results = read_tensors(tmp_path / "attack.safetensors", "results")
    assert (results["images"] - results["originals"] / 255).abs().max() == pytest.approx(0.3)
    with pytest.raises(PixwardError, match="quantize=True"):
        run_callback(WriteExamples(APGD(0.3, quantize=False)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"limit": 0}, "limit must be at least 1, got 0"),
        ({"name": "a/b"}, "got 'a/b'"),
        ({"attack": PGD}, "instance"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(PixwardError, match=message):
        EvaluateAttack(**{"attack": PGD(0.1)} | settings)


def _run_rank(rank, store_path):
    distributed.init_process_group("gloo", f"file://{store_path}", world_size=2, rank=rank)
    distributed.barrier()
    distributed.group.WORLD.set_timeout(timedelta(seconds=1))  # It stands for the default of 30 minutes.
    trainer, results = SimpleNamespace(is_global_zero=False), ResultAccumulator()
    for indices in EvaluationCallback("attack", None).iterate_rank_batches(trainer, 2, (1, 1)):
        time.sleep(3 * rank)
        results.add(indices=indices, values=indices)
    assert results.gather_and_reset()["values"].tolist() == [0, 1]


def test_ranks_may_finish_further_apart_than_the_process_group_timeout(tmp_path):
    multiprocessing.start_processes(_run_rank, (tmp_path / "store",), nprocs=2, start_method="fork")

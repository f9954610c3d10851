"""Every kind of stage on a CUDA device. Examples made there must hold on a CPU."""

import pytest
import torch

from pixward_lab import runs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="This needs a CUDA device.")

STAGES = [
    ("fit", "classifier"),
    ("predict", "classifier"),
    ("fit", "guard"),
    ("test", "guard"),
    *(("fit", kind) for kind in ("robust", "ddh", "udh", "suds")),
    ("test", "suds"),
]
MODES = ["precision 32-true", "precision bf16-mixed", "deterministic true", "strategy ddp"]


@pytest.mark.parametrize(("seed", "mode"), list(enumerate(MODES)))
def test_stages_finish_and_examples_hold_on_cpu(seed, mode, run_cli):
    options = f"--budget quick --seed {seed} --trainer.accelerator gpu --trainer.{mode}"
    run_ids = {
        (subcommand, kind): run_cli(f"{subcommand} --config {kind}/mnist {options}").run.info.run_id
        for subcommand, kind in STAGES
    }
    examples = runs.examples(run_ids["predict", "classifier"], "kappa_0")
    predictions = runs.network(run_ids["fit", "classifier"])(examples.images / 255).argmax(1)
    assert examples.success.any()
    assert torch.equal(predictions[examples.success], examples.targets[examples.success])

"""RQ4 (Figure 5): does the latent distinguish a container from a cover?"""

from dataclasses import dataclass

import numpy as np
import torch
from lightning import LightningModule, Trainer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from attacks.callbacks.base import EvaluationCallback
from pixward.errors import require_type
from pixward.hiding import Hider, select_other_class_indices
from pixward.images.tensors import from_uint8, quantize
from pixward.metrics import compute_auroc
from pixward.networks import VAE
from pixward.runtime.distributed import ResultAccumulator
from pixward.serialization.tensors import Tensors, write_tensors
from pixward_lab.studies.report import Report
from pixward_lab.studies.sanitization import stages
from pixward_lab.studies.sanitization.latent_size import fit_dense_vae
from pixward_lab.studies.study import Study

_LATENT_SIZE = 8
_BOOTSTRAP_SAMPLE_COUNT = 200


class EncodeContainers(EvaluationCallback):
    """On `test` of a VAE, writes the `means`, `log_variances` and `labels` of one container per image."""

    def __init__(self, hider: nn.Module, name: str) -> None:
        super().__init__(name, limit=None)
        self.hider = require_type(hider, Hider, "hider")

    on_test_batch_end = EvaluationCallback.collect_batch

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        vae, device = require_type(pl_module.network, VAE, "network"), pl_module.device
        hider, accumulator = self.hider.to(device).eval(), ResultAccumulator()
        images, labels = self.gather_inputs()
        secret_indices = select_other_class_indices(labels, torch.arange(len(images)).roll(-1))
        for indices in self.iterate_rank_batches(trainer, len(images)):
            covers, secrets = (
                from_uint8(images[selection].to(device)) for selection in (indices, secret_indices[indices])
            )
            means, log_variances = vae.encode(quantize(hider.hide(covers, secrets)))
            accumulator.add(indices=indices, means=means, log_variances=log_variances, labels=labels[indices])
        columns = accumulator.gather_and_reset()
        if trainer.is_global_zero:
            write_tensors(self.get_output_path("safetensors"), "results", columns)


@dataclass(frozen=True)
class Results:
    """The columns of `EncodeContainers`, for "cover" and for each hider."""

    validation: dict[str, Tensors]
    test: dict[str, Tensors]


def run_stages(study: Study) -> Results:
    fit = fit_dense_vae(study, _LATENT_SIZE)
    hiders = {"cover": stages.NO_HIDER} | stages.fit_paper_hiders(study)
    class_path = f"{__name__}.{EncodeContainers.__name__}"
    callbacks = [{"class_path": class_path, "name": name, "hider": hider} for name, hider in hiders.items()]

    def encode_split(split: str) -> dict[str, Tensors]:
        data = {"test_split": split, "test_limit": study.select_by_budget(128, None, None)}
        test = study.test("suds", fit, callbacks, {"data": data})
        return {name: test.read_results(name) for name in hiders}

    return Results(encode_split("val"), encode_split("test"))


def write_report(report: Report, results: Results) -> None:
    covers, rows = results.test["cover"], []
    for name in list(results.test)[1:]:
        shifts = (results.test[name]["means"] - covers["means"]).mean(0).abs() / covers["means"].std(0)
        aurocs = (
            _format_probe_auroc(results, name, keys) for keys in (["means"], ["means", "log_variances"])
        )
        rows.append([name, f"{shifts.max():.3f}", *aurocs])
    report.add_table(
        "Covers against containers",
        [
            "Hider",
            "Largest shift of a mean, in standard deviations",
            "AUROC from means",
            "With variances too",
        ],
        rows,
        f"A logistic probe, fitted on validation images and scored on {len(covers['labels'])} test images of "
        "each kind, with 95% bootstrap intervals; 0.5 is chance. The paper: the latent does not distinguish "
        "them.",
    )
    titles = [f"digit {digit}" for digit in range(10)]
    with report.add_figure("latents", titles, "latent variable", "mean and standard deviation", 5) as panels:
        for digit, panel in enumerate(panels):
            for index, (name, columns) in enumerate(results.test.items()):
                means = columns["means"][columns["labels"] == digit]
                positions = np.arange(means.shape[1]) + 0.15 * index
                panel.errorbar(positions, means.mean(0), means.std(0), fmt=".", label=name)


def _format_probe_auroc(results: Results, hider_name: str, feature_keys: list[str]) -> str:
    def stack_features(split: dict[str, Tensors]) -> Tensor:
        """The covers' rows, followed by equally many containers' rows."""
        return torch.cat(
            [torch.cat([split[name][key] for key in feature_keys], 1) for name in ("cover", hider_name)]
        )

    features = stack_features(results.validation).numpy()
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    probe.fit(features, np.arange(len(features)) >= len(features) // 2)
    covers, containers = torch.from_numpy(
        probe.decision_function(stack_features(results.test).numpy())
    ).chunk(2)
    generator = torch.Generator().manual_seed(0)
    resamples = torch.randint(len(covers), (_BOOTSTRAP_SAMPLE_COUNT, len(covers)), generator=generator)
    aurocs = [compute_auroc(covers[indices], containers[indices]).item() for indices in resamples]
    low, high = np.quantile(aurocs, [0.025, 0.975])
    return f"{compute_auroc(covers, containers):.3f} [{low:.3f}, {high:.3f}]"

"""A parent run whose stages use a network and images that the command already holds in memory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from datamodules.stored_images import IMAGE_SET_KIND
from pixward.runtime.hashing import compute_digest
from pixward.serialization.registry import Spec
from pixward.serialization.tensors import write_tensors
from pixward_lab.stages.config_files import Config
from pixward_lab.stages.inputs import PROVIDED_FACTORY
from pixward_lab.stages.launcher import require_single_process
from pixward_lab.stages.request import Request
from pixward_lab.stages.runner import Stage, StageRunner
from pixward_lab.tracking.lifecycle import start_run
from pixward_lab.tracking.logger import RunLogger
from pixward_lab.tracking.store import RunStore


@dataclass(frozen=True)
class Job:
    logger: RunLogger
    runner: StageRunner
    network_spec: Spec  # stands for the network in a stage's config
    images_file: Path  # for `datamodules.StoredImages`
    seed: int

    def run_stage(
        self, subcommand: str, config_name: str, overlay: Config, flags: Sequence[str] = ()
    ) -> Stage:
        """`config_name` is the stem of a YAML file in this package."""
        config_file = str(Path(__file__).with_name(f"{config_name}.yaml"))
        overlay = overlay | {"trainer.default_root_dir": str(self.images_file.parent)}
        return self.runner.run(
            Request(subcommand, [config_file], seed=self.seed, overlay=overlay, flags=flags)
        )


@contextmanager
def start_job(
    store: RunStore,
    run_name: str,
    tags: Mapping[str, str],
    network: nn.Module,
    images: Tensor,
    logits: Tensor,
    seed: int,
    labels: Tensor | None = None,
) -> Iterator[Job]:
    """`images` are uint8, and `labels` default to the predictions.

    The logits are part of the key, because code that a network calls can change while its weights do not.
    """
    require_single_process(tags["verb"])
    labels = logits.argmax(1) if labels is None else labels
    network_key = compute_digest(network)
    key = compute_digest(network_key, images, labels, logits.mul(100).round())
    with start_run(store, run_name, {"seed": str(seed), "key": key, **tags}) as logger:
        images_file = store.directory / "cache" / key / "images.safetensors"
        write_tensors(images_file, IMAGE_SET_KIND, {"images": images, "labels": labels})
        spec = {"class_path": PROVIDED_FACTORY, "init_args": {"key": network_key}}
        yield Job(logger, StageRunner(store, logger.run_id, {network_key: network}), spec, images_file, seed)

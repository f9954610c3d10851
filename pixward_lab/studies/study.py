"""What a study's `run_stages` receives: its settings, and the means to run stages."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pixward_lab.stages.config_files import Config
from pixward_lab.stages.request import Request
from pixward_lab.stages.runner import Stage, StageRunner


@dataclass(frozen=True)
class StudySettings:
    dataset: str
    budget: str
    seed: int = 0
    trainer_flags: Sequence[str] = ()

    def select_by_budget[T](self, quick: T, cpu: T, paper: T) -> T:
        return {"quick": quick, "cpu": cpu, "paper": paper}[self.budget]

    def select_by_dataset[T](self, mnist: T, cifar10: T) -> T:
        return {"mnist": mnist, "cifar10": cifar10}[self.dataset]

    def truncate_if_quick[T](self, sweep: Sequence[T]) -> Sequence[T]:
        return sweep[:1] if self.budget == "quick" else sweep


@dataclass(frozen=True, kw_only=True)
class Study(StudySettings):
    """Runs stages of the shipped config `config_group/dataset`, such as detector/mnist.

    `test` and `predict` use the network of `fit` or, if that is None, the network that `overlay` names.
    """

    runner: StageRunner
    stage_titles: dict[str, str] = field(default_factory=dict)  # by run id

    def fit(self, config_group: str, overlay: Config | None = None, seed_offset: int = 0) -> Stage:
        return self._run_stage("fit", config_group, None, overlay or {}, seed_offset)

    def test(
        self, config_group: str, fit: Stage | None, callbacks: list[Config], overlay: Config | None = None
    ) -> Stage:
        return self._run_stage("test", config_group, fit, {"trainer.callbacks": callbacks} | (overlay or {}))

    def predict(self, config_group: str, fit: Stage | None, overlay: Config | None = None) -> Stage:
        return self._run_stage("predict", config_group, fit, overlay or {})

    def _run_stage(
        self, subcommand: str, config_group: str, fit: Stage | None, overlay: Config, seed_offset: int = 0
    ) -> Stage:
        name, seed = f"{config_group}/{self.dataset}", self.seed + seed_offset
        source = fit.run_id if fit else None
        request = Request(
            subcommand, [name], self.budget, seed, source, overlay=overlay, flags=self.trainer_flags
        )
        stage = self.runner.run(request)
        self.stage_titles[stage.run_id] = f"{subcommand} {name}"
        return stage

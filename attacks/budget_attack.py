"""The settings and calling convention of the attacks that maximize the margin within a fixed budget."""

from dataclasses import dataclass

from torch import Tensor

from attacks.base import Classifier, create_objective, enable_attack_mode, validate_budget
from attacks.budget_search import BudgetResult, BudgetSearch, ProgressHook
from attacks.norm_ball import Norm
from attacks.objective import Objective


@dataclass(frozen=True)
class BudgetAttack:
    """The base class of `APGD`, `Square` and `Ensemble`. A subclass implements `run_search`."""

    epsilon: float
    norm: Norm = "linf"
    quantize: bool = True

    def __post_init__(self) -> None:
        validate_budget(self.epsilon, self.norm)

    def run_search(self, search: BudgetSearch) -> None:
        raise NotImplementedError

    def __call__(
        self,
        model: Classifier,
        images: Tensor,
        labels: Tensor,
        targets: Tensor | None = None,
        *,
        on_progress: ProgressHook | None = None,
    ) -> BudgetResult:
        """The arguments are those of `GradientAttack`. `on_progress` is called after each group of steps."""
        with enable_attack_mode(model, images):
            objective = create_objective(images, labels, targets)
        return self.maximize_margin(model, images, objective, on_progress=on_progress)

    def maximize_margin(
        self,
        model: Classifier,
        images: Tensor,
        objective: Objective,
        *,
        on_progress: ProgressHook | None = None,
    ) -> BudgetResult:
        """Run the attack on any `Objective`, such as one that also has to evade a detector."""
        with enable_attack_mode(model, images):
            search = BudgetSearch(
                model, images, objective, self.epsilon, self.norm, self.quantize, on_progress
            )
            self.run_search(search)
            return search.get_result()

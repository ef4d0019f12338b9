"""The recipes that need at least as much GPU memory as one that did not fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from orchestrator.jobs.gpu_memory import demand_of
from orchestrator.store.failure import Failure
from trainers.recipe import Recipe


@dataclass(frozen=True)
class TooBig:
    """The standing failures that name a `demand`, by their trials' ids."""

    failures: Mapping[str, Failure] = field(default_factory=dict)

    def failure(self, recipe: Recipe) -> Failure | None:
        """Why the recipe is not worth starting, if it is not."""
        demand = demand_of(recipe) if self.failures else None
        for trial, met in sorted(self.failures.items()):
            if met.demand == demand and met.batch_size <= recipe.settings["batch_size"]:
                text = f"not started, as batch_size {met.batch_size} did not fit in GPU memory"
                return replace(met, message=text, met_by=trial)
        return None

    def allows(self, recipe: Recipe) -> bool:
        return not any(self.failure(each) for each in (recipe, recipe.stage) if each)

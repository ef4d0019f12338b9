"""Explains, for `fairsweep plan`, why settings that were trained already must train again."""

from collections.abc import Iterator
from typing import Any

from orchestrator.planning.plan import CellPlan, Plan
from orchestrator.store.records import Records
from trainers.identifiers import digest
from trainers.recipe import Recipe, hashed_settings
from trainers.registry import is_plug_in

_INPUTS = {
    "train": "the training data, their decoding or their split changed",
    "labels": "the labels of its variations have changed",
    "meta": "the meta set or the labels of its variations changed",
    "weights": "the starting weights changed",
    "pretrain": "the pre-training changed",
}
_STEPS = {"loop": "the training loop", "embedding": "the embeddings that the head starts from"}


class Reasons:
    """Compares each untrained recipe with the stored one that has the same settings and seed."""

    def __init__(self, plan: Plan, records: Records) -> None:
        self._plan, self._records = plan, records
        stored = (
            records.folder(trial).recipe() for trial, state in records.items() if state.epochs
        )
        # The latest wins, since that is what the user last ran.
        self._stored: dict[str, dict[str, Any]] = {
            digest(hashed_settings(recipe["settings"]), recipe["seed"]): recipe
            for recipe in sorted(filter(None, stored), key=lambda recipe: recipe["time"])
        }

    def of(self, entry: CellPlan) -> list[str]:
        recipes = [trial.recipe for trial in (*entry.stages, *entry.trials) if trial.job]
        if entry.unproposed:
            fitting = (entry.cell.fit(proposal.values) for proposal in self._records.proposals)
            seed = self._plan.study.search.seed
            recipes += [entry.cell.recipe(values, seed) for values in fitting if values is not None]
        untrained = (recipe for recipe in recipes if not self._records[recipe.id].epochs)
        return list(
            dict.fromkeys(reason for recipe in untrained for reason in self._changes(recipe))
        )

    def _changes(self, recipe: Recipe) -> Iterator[str]:
        if not (old := self._stored.get(digest(hashed_settings(recipe.settings), recipe.seed))):
            return
        for key, fingerprint in recipe.inputs.items():
            if old["inputs"].get(key) != fingerprint:
                yield _INPUTS[key]
        for prefix, revision in recipe.revisions.items():
            name = _STEPS.get(prefix) or recipe.settings.get(prefix) or prefix.partition(".")[2]
            if old["revisions"].get(prefix) == revision:
                continue
            if is_plug_in(name):
                yield f"the plug-in {name} was edited"
            else:
                yield f"this version of fairsweep corrects the results of {name}"

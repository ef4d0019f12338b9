"""Explains, for `fairsweep plan`, why settings that were trained already must train again."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

from orchestrator.planning.plan import CellPlan, Plan
from orchestrator.store.records import Records
from search_spaces.cells.cell import Cell
from trainers.code_ids import IMPORTS
from trainers.identifiers import digest
from trainers.meta.form import PER_VARIATION, POOL_MULTIPLES
from trainers.recipe import INITIAL_CENTRES, UNIT_MEANS, Recipe, hashed_settings
from trainers.registry import find, is_plug_in

_INPUTS = {
    "train": "the training data, their decoding or their split changed",
    "labels": "the labels of its variations have changed",
    "meta": "the meta set or the labels of its variations changed",
    "meta_people": "the identities or groups of the meta set changed",
    "group_names": "it goes by the groups' names, and they now belong to other people",
    "weights": "the starting weights changed",
    "pretrain": "the pre-training changed",
}
# For a stored run whose id does not have this input.
_UNRECORDED = {
    "labels": "the stored runs do not record the labels of its variations",
    "meta_people": "the stored runs do not record the meta set's identities and groups",
    "group_names": "it goes by the groups' names, which the stored runs do not record",
}
_STEPS = {
    "loop": "the training loop",
    "embedding": "the embeddings that the head starts from",
    "look_ahead": "the look-ahead through a plug-in",
}
_FORMS = ("meta.form", "pretrain.meta.form")
# The settings whose default has changed, with what the default now is.
_NEW_DEFAULTS = {
    INITIAL_CENTRES: "a fine-tuned head now starts its centres at a fresh head's norm",
    "pretrain.head.scale": "a stage now takes the trial's scale",
    **dict.fromkeys(_FORMS, "MvCoM now serves all variations with one meta batch"),
}


class Reasons:
    """Compares each untrained recipe with the stored one that has the same settings and seed.

    If there is none, it looks for one that differs only in defaults that have changed since.
    """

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
        reasons = (reason for recipe in untrained for reason in self._changes(recipe, entry.cell))
        return list(dict.fromkeys(reasons))

    def _predecessor(self, recipe: Recipe, cell: Cell) -> tuple[dict[str, Any], dict[str, Any]]:
        """The stored recipe, empty if there is none, and the former defaults that it has."""
        former = _former_defaults(recipe.settings, cell)
        for count in range(len(former) + 1):
            for kept in map(dict, combinations(former.items(), count)):
                settings = hashed_settings(
                    {**recipe.settings, **kept, **_of_exact_form(kept, cell)}
                )
                if old := self._stored.get(digest(settings, recipe.seed)):
                    return old, kept
        return {}, {}

    def _changes(self, recipe: Recipe, cell: Cell) -> Iterator[str]:
        old, former = self._predecessor(recipe, cell)
        if not old:
            return
        for key, value in former.items():
            yield f"{_NEW_DEFAULTS[key]} (`{key}: {value}` keeps the stored runs)"
        explained = {key.partition(".")[0] for key in former}
        for key, fingerprint in recipe.inputs.items():
            if old["inputs"].get(key) != fingerprint and key not in explained:
                yield _INPUTS[key] if key in old["inputs"] else _UNRECORDED.get(key, _INPUTS[key])
        yield from _code_changes(recipe, old["revisions"])


def _code_changes(recipe: Recipe, old: Mapping[str, str]) -> Iterator[str]:
    changed = [key for key, revision in recipe.revisions.items() if old.get(key) != revision]
    for prefix in (key for key in changed if IMPORTS not in key):
        name = _STEPS.get(prefix) or recipe.settings.get(prefix) or prefix.partition(".")[2]
        helpers = [key for key in changed if key.startswith(prefix + IMPORTS)]
        for key in helpers:
            state = "was edited" if key in old else "the stored runs do not record"
            yield f"the plug-in {name} imports {key.partition(IMPORTS)[2]}, which {state}"
        if not is_plug_in(name):
            yield f"this version of fairsweep corrects the results of {name}"
        elif not helpers:
            yield f"the plug-in {name} was edited"


def _former_defaults(settings: Mapping[str, Any], cell: Cell) -> dict[str, Any]:
    """The values that version 0.1.0 gave to keys that the study leaves out, where they differ."""
    former: dict[str, Any] = {INITIAL_CENTRES: UNIT_MEANS, **dict.fromkeys(_FORMS, PER_VARIATION)}
    if stage_head := settings.get("pretrain.head"):
        fields = find("head", stage_head).Settings.model_fields
        former |= {f"pretrain.head.{name}": field.default for name, field in fields.items()}
    unset = (key for key in _NEW_DEFAULTS if _is_unset(key, cell))
    return {key: former[key] for key in unset if key in settings and settings[key] != former[key]}


def _of_exact_form(former: Mapping[str, Any], cell: Cell) -> dict[str, Any]:
    """What else changes where MvCoM's former form is among these: no momentum, and its own pool."""
    found: dict[str, Any] = {}
    for prefix in (key.removesuffix("form") for key in _FORMS if key in former):
        found[f"{prefix}momentum"] = None
        if _is_unset(f"{prefix}pool", cell):
            found[f"{prefix}pool"] = POOL_MULTIPLES[PER_VARIATION]
    return found


def _is_unset(key: str, cell: Cell) -> bool:
    return key not in cell.layer and key not in cell.space

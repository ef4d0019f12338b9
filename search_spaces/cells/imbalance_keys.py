"""Checks a trial's `imbalance` against the training set."""

from typing import Any

from analysis.errors import InputError, name_some, suggest
from search_spaces.cells.layers import Layer
from search_spaces.file.schema import ImbalanceSettings
from search_spaces.file.validate import validate
from trainers.data.imbalance import Imbalance, identities_per_group
from trainers.data.study_data import StudyData
from trainers.recipe import section


def resolve_imbalance(layer: Layer, data: StudyData) -> dict[str, Any]:
    """The checked `imbalance.*` settings. One without effect is None, and so changes no id."""
    given = section(layer, "imbalance")
    if not given:
        return {}
    values = {key: entry.value for key, entry in given.items()}
    checked = validate(ImbalanceSettings, values, ["imbalance"], lambda path: given[path[0]].place)
    labels = data.train.labels
    try:
        mix = {} if checked.mix is None else _shares(checked.mix, labels.group_names)
        identities_per_group(labels, Imbalance(tuple(mix.items()), checked.identities))
    except InputError as error:
        raise InputError(f"{(given.get('mix') or given['identities']).place}: {error}") from None
    tail = None if checked.tail == 1 else checked.tail
    seed = (checked.seed or None) if mix or tail or checked.identities else None
    shares = {f"mix.{name}": share for name, share in mix.items()}
    settings: dict[str, Any] = shares or {"mix": None}
    settings |= {"identities": checked.identities, "tail": tail, "seed": seed}
    return {f"imbalance.{key}": value for key, value in settings.items()}


def _shares(mix: dict[str, float], groups: tuple[str, ...]) -> dict[str, float]:
    """The mix under the data's own group names, scaled so that 3:1 and 75:25 are one recipe."""
    by_case = {name.casefold(): name for name in groups}
    named = {}
    for name, share in mix.items():
        if name.casefold() not in by_case:
            raise InputError(f"imbalance.mix: train has no group '{name}'. {suggest(name, groups)}")
        named[name if name in groups else by_case[name.casefold()]] = share
    if lacking := [name for name in groups if name not in named]:
        raise InputError(
            f"imbalance.mix gives no share to {name_some(lacking)}. Use 0 to leave a group out."
        )
    if not (total := sum(named.values())):
        raise InputError("imbalance.mix needs a share above 0")
    return {name: round(named[name] / total, 12) for name in groups}

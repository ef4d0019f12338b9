"""Applies `--set KEY=VALUE` to a study file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from analysis.errors import InputError, suggest
from search_spaces.document import Section, is_off, read_value
from search_spaces.layers import DEFAULTS, Given, entries


@dataclass
class TrialOverrides:
    """Trial keys are layers of their own, so that `--set head=cosface` resets the margin."""

    trial: dict[str, Given] = field(default_factory=dict)
    variants: dict[str, dict[str, Given]] = field(default_factory=dict)


def apply_overrides(document: Section, assignments: Sequence[str]) -> TrialOverrides:
    """Edit the document in place, and return the assignments to trial keys."""
    overrides = TrialOverrides()
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        key = key.strip()
        place = f"--set {key}"
        if not equals or not all(key.split(".")):
            raise InputError(f"--set needs KEY=VALUE, such as trial.epochs=2, not '{assignment}'")
        value = read_value(text, place)
        first, _, rest = key.partition(".")
        if first in DEFAULTS or (first == "trial" and rest):
            overrides.trial.update(entries(key, value, place))
        elif first == "variants" and rest:
            _set_in_variant(document, rest, value, place, overrides)
        else:
            _assign(document, _path(key), value, place)
    return overrides


def _set_in_variant(
    document: Section, key: str, value: Any, place: str, overrides: TrialOverrides
) -> None:
    # A variant's name may itself hold dots.
    names = list(document["variants"]) if isinstance(document.get("variants"), Section) else []
    name = max((name for name in names if f"{key}.".startswith(f"{name}.")), key=len, default=None)
    if name is None and not (isinstance(value, Section) and "." not in key):
        missing = key.partition(".")[0]
        raise InputError(f"{place}: there is no variant '{missing}'. {suggest(missing, names)}")
    if name is None or name == key:
        _assign(document, ["variants", key], value, place)
        return
    rest = key[len(name) + 1 :]
    if rest.partition(".")[0] in ("search", "baseline"):
        _assign(document, ["variants", name, *_path(rest)], value, place)
    else:
        overrides.variants.setdefault(name, {}).update(entries(rest, value, place))


def _path(key: str) -> list[str]:
    """Within `ablate`, `baseline` and `search.space`, a dotted trial key is a single key."""
    for block in ("ablate.", "baseline.", "search.space."):
        if key.startswith(block):
            dotted = key.removeprefix(block)
            stem, _, last = dotted.rpartition(".")
            inner = [stem, last] if last in ("low", "high", "log", "step") else [dotted]
            return [*block.split(".")[:-1], *inner]
    return key.split(".")


def _assign(section: Section, path: Sequence[str], value: Any, place: str) -> None:
    for depth, key in enumerate(path[:-1]):
        child = section.get(key)
        if not isinstance(child, Section):
            long_form = Section()
            if path[0] == "data" and depth and not is_off(child):
                # `train: PATH` is short for `train: {path: PATH}`.
                long_form.put("path", child, section.places[key])
            section.put(key, long_form, place)
        section = section[key]
    section.put(path[-1], value, place)

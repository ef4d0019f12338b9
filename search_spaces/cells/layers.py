"""Flattens blocks of trial settings into layers, and stacks one layer on another.

A layer maps dotted keys, such as `head.margin`, to values. A cell's settings come from stacking the
defaults, `trial`, its variant, its ablated values and its searched values.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from analysis.errors import InputError, suggest
from search_spaces.file.document import Section, as_list, is_off
from search_spaces.file.schema import ImbalanceSettings
from search_spaces.file.trial_keys import AUTO, DEFAULTS
from trainers import registry
from trainers.recipe import INHERITED, INITIAL_CENTRES

STAGE = "pretrain."
_STAGE_KEYS = [
    key
    for key in DEFAULTS
    if key not in ("backbone", "image_size", "imbalance", "pretrain", "weights")
]
_IMBALANCE_KEYS = tuple(ImbalanceSettings.model_fields)
VARIANT_KEYS = ("search", "baseline")
"""The keys that a variant may have besides trial keys."""
SLOTS = tuple(kind for kind in registry.KINDS if kind != "augment")
"""The trial keys whose value names one component, such as `head`."""
_ALL_SLOTS = (*SLOTS, *(STAGE + slot for slot in SLOTS))
# A change of head keeps the scale, which depends on the data and not on the margin's form,
# and the centres' start, which heads must share to be compared.
_KEPT_ON_CHANGE = ("head.scale", "pretrain.head.scale", INITIAL_CENTRES)


@dataclass(frozen=True)
class Given:
    """A value in a layer, with the place where the user wrote it."""

    value: Any
    place: str


Layer = Mapping[str, Given]


class _Stack(dict[str, Given]):
    """Stacked layers, with the stack as it stood before each one was laid on it."""

    earlier: tuple[Layer, ...] = ()


# In a cell's stack, `trial` is complete after the defaults, the file's block and `--set`.
_TRIAL_DEPTH = 2
DEFAULT_LAYER: Layer = {
    **{key: Given(value, "the defaults") for key, value in DEFAULTS.items()},
    **{
        STAGE + key: Given(DEFAULTS[key], "the defaults")
        for key in _STAGE_KEYS
        if key not in INHERITED
    },
}


def canonical_key(key: str, place: str) -> str:
    """Check a trial key and give its one spelling: `trial.head` and `head.name` are `head`."""
    key = key.removeprefix("trial.")
    first, _, rest = key.partition(".")
    if first not in DEFAULTS:
        raise InputError(f"{place}: unknown trial key '{key}'. {suggest(first, DEFAULTS)}")
    if key.startswith(STAGE):
        if (inner := rest.partition(".")[0]) not in _STAGE_KEYS:
            hint = "It is the trial's." if inner in INHERITED else suggest(inner, _STAGE_KEYS)
            raise InputError(f"{place}: pretrain has no key '{inner}'. {hint}")
        return STAGE + canonical_key(rest, place)
    return first if first in SLOTS and rest == "name" else key


def flatten(section: Section, skip: Collection[str] = ()) -> Layer:
    """Turn a block of nested trial keys into a layer, refusing a key that is set twice."""
    layer: dict[str, Given] = {}
    for key in section:
        if key in skip:
            continue
        for dotted, given in entries(key, section[key], section.places[key]):
            if dotted in layer:
                raise InputError(f"{given.place}: '{dotted}' is repeated ({layer[dotted].place})")
            layer[dotted] = given
    return with_stage(layer)


def with_stage(layer: Layer) -> Layer:
    """Switch the `pretrain` stage on if the layer sets any of its keys."""
    asking = next((given for key, given in layer.items() if key.startswith(STAGE)), None)
    return layer if asking is None else {"pretrain": Given(True, asking.place), **layer}


def has_key(keys: Collection[str], key: str) -> bool:
    """Whether the key is among `keys`, itself or as a prefix, as in `meta.weights.blur`."""
    return key in keys or any(other.startswith(f"{key}.") for other in keys)


def entries(key: str, value: Any, place: str) -> Iterator[tuple[str, Given]]:
    """The dotted keys that one assignment sets."""
    key = canonical_key(key, place)
    if key.startswith(STAGE):
        inner = entries(key.removeprefix(STAGE), value, place)
        yield from ((STAGE + dotted, given) for dotted, given in inner)
    elif key == "augment" and not (isinstance(value, Section) and "name" not in value):
        yield from _augmentations(as_list(value), place)
    elif key.partition(".")[0] == "imbalance":
        yield from _imbalance(key, value, place)
    elif isinstance(value, Section):
        if key == "pretrain":
            yield key, Given(True, place)
        for child in value:
            yield from entries(f"{key}.{child}", value[child], value.places[child])
    elif key in SLOTS:
        yield key, Given(_component_name(key, value, place), place)
    elif key in ("pretrain", "weights") and is_off(value):
        yield key, Given(None, place)
    elif key == "pretrain" and value is not True:
        raise InputError(
            f"{place}: write pretrain as {{epochs: 30, ...}}. A file goes in `weights`."
        )
    elif key == "weights" and not isinstance(value, str):
        raise InputError(f"{place}: weights should be the path of a .pt file, not {value!r}")
    else:
        yield key, Given(value, place)


def stack(below: Layer, above: Layer, keep: Collection[str] = ()) -> Layer:
    """Lay `above` over `below`. Replacing a component drops its settings, but for `keep`."""
    replaced = tuple(
        f"{slot}."
        for slot in _ALL_SLOTS
        if slot in above
        and slot in below
        # Settings that were given before any component was named pass to the first one named.
        and below[slot].value not in (None, AUTO, above[slot].value)
    )
    kept = {
        key: given
        for key, given in below.items()
        if not key.startswith(replaced) or key in keep or key in _KEPT_ON_CHANGE
    }
    stacked = _Stack({**kept, **above})
    stacked.earlier = (*getattr(below, "earlier", ()), below)
    return stacked


def lent_to_stage(layer: Layer) -> Layer:
    """The head's scale that a cell's stage takes unless it sets its own.

    It comes from the lowest layer that sets one, so that cells which vary it still share a stage.
    For a variant with a stage of its own, the layers start at that variant.
    """
    views = (*getattr(layer, "earlier", ())[_TRIAL_DEPTH:], layer)
    if len(views) > 1 and views[1]["pretrain"] is not views[0]["pretrain"]:
        views = views[1:]
    scales = [view["head.scale"] for view in views if "head.scale" in view]
    return {STAGE + "head.scale": scales[0]} if scales else {}


def _component_name(kind: str, value: Any, place: str) -> str | None:
    if is_off(value) and kind != "augment" and DEFAULTS[kind] is None:
        return None
    if isinstance(value, list):
        raise InputError(f"{place}: {kind} takes one name. To compare several, use `ablate`.")
    name = registry.canonical_name("none" if is_off(value) else str(value))
    if (kind, name) != ("sampler", AUTO):
        try:
            registry.find(kind, name)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    return name


def _imbalance(key: str, value: Any, place: str) -> Iterator[tuple[str, Given]]:
    """The entries of `imbalance`. A mix stays one value, since its shares only count together."""
    setting = key.partition(".")[2]
    if setting in _IMBALANCE_KEYS:
        yield key, Given(None if is_off(value) else value, place)
    elif setting.startswith("mix."):
        raise InputError(
            f"{place}: give all the shares at once, as `imbalance.mix: {{A: 3, B: 1}}`"
        )
    elif setting:
        raise InputError(f"{place}: unknown key '{key}'. {suggest(setting, _IMBALANCE_KEYS)}")
    elif isinstance(value, Section):
        for child in value:
            yield from _imbalance(f"{key}.{child}", value[child], value.places[child])
    elif is_off(value):
        yield from ((f"{key}.{child}", Given(None, place)) for child in _IMBALANCE_KEYS)
    else:
        raise InputError(f"{place}: write imbalance as {{mix: {{A: 3, B: 1}}, tail: 10}}, or none")


def _augmentations(items: list[Any], place: str) -> Iterator[tuple[str, Given]]:
    names = []
    for item in items:
        settings = item if isinstance(item, Section) else Section()
        if item is settings and "name" not in item:
            raise InputError(f"{place}: write an augmentation as {{name: blur, probability: 0.5}}")
        name = _component_name("augment", settings.get("name", item), place)
        if name in names:
            raise InputError(f"{place}: the augmentation '{name}' is listed twice")
        names.append(name)
        for key in settings.keys() - {"name"}:
            yield f"augment.{name}.{key}", Given(settings[key], settings.places[key])
    yield "augment", Given(names, place)

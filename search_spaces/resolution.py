"""Resolves a stack of layers to a recipe's settings: checked, complete, and no more than apply."""

from typing import Any, get_args

from pydantic import BaseModel, Field

from analysis.errors import InputError, suggest
from search_spaces.document import is_off
from search_spaces.layers import AUTO, SLOTS, Layer
from search_spaces.validation import validate
from trainers import registry
from trainers.assembly import named_components
from trainers.component import ComponentSettings, OnlyWith


class _Sizes(ComponentSettings):
    image_size: int = Field(ge=8, le=1024)
    epochs: int = Field(ge=1)
    batch_size: int = Field(ge=1)


def resolve(layer: Layer) -> dict[str, Any]:
    """Keys of the layer that no chosen component has are left out."""
    settings = {key: layer[key].value for key in (*SLOTS, "augment")}
    if settings["sampler"] == AUTO:
        others = named_components(settings | {"sampler": None}).values()
        mated = any("mated_pairs" in registry.find(*name).needs for name in others)
        settings["sampler"] = "mated" if mated else "random"
    settings |= _resolve_fields(_Sizes, "", layer)
    for prefix, name in named_components(settings).items():
        settings |= _resolve_fields(registry.find(*name).Settings, f"{prefix}.", layer)
    return dict(sorted(settings.items()))


def explain_absence(key: str, settings_seen: list[dict[str, Any]]) -> str:
    """Why none of these resolved settings has the key."""
    prefix, _, name = key.rpartition(".")
    components = {
        found[prefix] for found in map(named_components, settings_seen) if prefix in found
    }
    if not components and name in ("low", "high"):
        return "ranges go in `search.space`."
    if not components:
        return f"no cell has a `{prefix}` with settings."
    fields = {
        field_name: field
        for component in components
        for field_name, field in registry.find(*component).Settings.model_fields.items()
    }
    for rule in fields[name].metadata if name in fields else ():
        if isinstance(rule, OnlyWith):
            values = " or ".join(map(str, rule.values))
            return f"it exists only where {prefix}.{rule.key} is {values}."
    return f"it is not a setting of {', '.join(sorted(n for _, n in components))}. " + suggest(
        name, fields
    )


def _resolve_fields(model: type[BaseModel], prefix: str, layer: Layer) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        if (given := layer.get(prefix + name)) is None:
            continue
        if type(None) in get_args(field.annotation) and is_off(given.value):
            values[name] = None
        elif isinstance(given.value, bool) and field.annotation in (int, float):
            raise InputError(f"{given.place}: {prefix}{name} should be a number, not true or false")
        else:
            values[name] = given.value

    def place_of(path: Any) -> str:
        given = layer.get(prefix + path[0]) if path else None
        return (given or layer.get(prefix.rstrip(".")) or layer["augment"]).place

    checked = validate(model, values, prefix.split(".")[:-1], place_of).model_dump(mode="json")
    return {
        prefix + name: value
        for name, value in checked.items()
        if all(
            checked[rule.key] in rule.values
            for rule in model.model_fields[name].metadata
            if isinstance(rule, OnlyWith)
        )
    }

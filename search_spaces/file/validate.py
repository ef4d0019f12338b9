"""Checks settings with pydantic, and says what is wrong in one line that names the place."""

from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from analysis.errors import InputError, suggest
from search_spaces.file.trial_keys import DEFAULTS

Model = TypeVar("Model", bound=BaseModel)


def validate(
    model: type[Model],
    values: Mapping[str, Any],
    prefix: Sequence[str],
    place_of: Callable[[Sequence[Any]], str],
) -> Model:
    """Build the model from `values`, or raise an InputError that names the line at fault.

    `prefix` holds the keys that lead to `values` in the file. `place_of` maps a path of keys within
    `values` to the place where it was written.
    """
    try:
        return model.model_validate(dict(values))
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the more useful report.
        problem = min(error.errors(), key=lambda entry: entry["type"] != "extra_forbidden")
        path, given = problem["loc"], problem["input"]
        key = ".".join([*prefix, *(part for part in path if isinstance(part, str))])
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
        if problem["type"] == "extra_forbidden":
            message = f"unknown key '{key}'. {_advice(str(path[-1]), _keys_at(model, path[:-1]))}"
        elif problem["type"] == "missing":
            message = f"'{key}' is required"
        elif problem["type"] in ("model_type", "dict_type"):
            message = f"{key} should hold `key: value` lines, not {given!r}"
        elif problem["type"] == "value_error":
            message = f"{key}: {message}" if key else message
        else:
            message = f"{key} {message[0].lower()}{message[1:]}, not {given!r}"
        raise InputError(f"{place_of(path)}: {message}") from None


def _advice(key: str, valid: list[str]) -> str:
    """Suggest the nearest valid key, or say where a misplaced trial key belongs."""
    homes = [home for home in ("trial", "space") if home in valid]
    if homes and key.partition(".")[0] in DEFAULTS:
        return f"It belongs under `{homes[0]}`."
    if "trial" in valid and get_close_matches(key, DEFAULTS, cutoff=0.8):
        return suggest(f"trial.{key}", [f"trial.{name}" for name in DEFAULTS])
    return suggest(key, valid)


def _keys_at(model: type[BaseModel], path: Sequence[Any]) -> list[str]:
    for part in (part for part in path if isinstance(part, str)):
        annotation = model.model_fields[part].annotation
        model = next(
            option
            for option in (annotation, *get_args(annotation))
            if isinstance(option, type) and issubclass(option, BaseModel)
        )
    return list(model.model_fields)

"""Checks settings with pydantic, and says what is wrong in one line that names the place."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from analysis.errors import InputError, suggest

Model = TypeVar("Model", bound=BaseModel)


def validate(
    model: type[Model],
    values: Mapping[str, Any],
    prefix: Sequence[str],
    place_of: Callable[[Sequence[Any]], str],
) -> Model:
    """`prefix` is the path of `values` in the file, and `place_of` locates a path within them."""
    try:
        return model.model_validate(dict(values))
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the more useful report.
        problem = min(error.errors(), key=lambda entry: entry["type"] != "extra_forbidden")
        path, given = problem["loc"], problem["input"]
        key = ".".join([*prefix, *(part for part in path if isinstance(part, str))])
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
        if problem["type"] == "extra_forbidden":
            message = f"unknown key '{key}'. {suggest(str(path[-1]), _keys_at(model, path[:-1]))}"
        elif problem["type"] == "missing":
            message = f"'{key}' is required"
        elif problem["type"] in ("model_type", "dict_type"):
            message = f"{key} should hold `key: value` lines, not {given!r}"
        elif problem["type"] == "value_error":
            message = f"{key}: {message}" if key else message
        else:
            message = f"{key} {message[0].lower()}{message[1:]}, not {given!r}"
        raise InputError(f"{place_of(path)}: {message}") from None


def _keys_at(model: type[BaseModel], path: Sequence[Any]) -> list[str]:
    for part in path:
        annotation = model.model_fields[part].annotation
        model = next(
            option
            for option in (annotation, *get_args(annotation))
            if isinstance(option, type) and issubclass(option, BaseModel)
        )
    return list(model.model_fields)

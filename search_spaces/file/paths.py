"""Paths and addresses in a study file."""

import os
import re
from pathlib import Path

from analysis.errors import InputError


def expand(text: str, place: str) -> str:
    """Replace each `${VAR}` by its value."""

    def value_of(match: re.Match[str]) -> str:
        if value := os.environ.get(match[1]):
            return value
        message = f"{place}: the environment variable {match[1]} is not set."
        if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
            message += " A Ray job does not see your shell's: pass it with --runtime-env-json."
        raise InputError(message)

    return re.sub(r"\$\{(\w+)\}", value_of, text)


def local_path(text: str, folder: Path, place: str) -> Path:
    """Make a path absolute, after expanding `~` and `${VAR}`. A relative one starts at `folder`."""
    if "\0" in text:
        raise InputError(f"{place}: {text!r} is not a path")
    return Path(os.path.normpath(folder / os.path.expanduser(expand(text, place))))  # noqa: PTH111


def location(text: str, folder: Path, place: str) -> str:
    """Like `local_path`, but leave a URI as it is."""
    expanded = expand(text, place)
    return expanded if "://" in expanded else str(local_path(text, folder, place))

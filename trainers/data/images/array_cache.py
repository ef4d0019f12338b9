"""A disk cache of arrays. A missing, damaged or unwritable cache only costs time."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from analysis.io.atomic import draft_of


def cache_file(name: str) -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "fairsweep" / f"{name}.npz"


def load_arrays(file: Path) -> dict[str, NDArray[Any]] | None:
    try:
        with file.open("rb") as stream, np.load(stream) as arrays:
            return dict(arrays)
    except (OSError, ValueError, EOFError, BadZipFile):
        return None


def save_arrays(file: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    with suppress(OSError), draft_of(file) as draft, draft.open("wb") as stream:
        np.savez(stream, **arrays)  # type: ignore[arg-type]

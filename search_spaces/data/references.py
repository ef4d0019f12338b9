"""Reads a study's `references`: models that were trained elsewhere."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from pydantic import Field

from analysis.errors import InputError
from analysis.results.columns import VALIDATION
from search_spaces.file.document import Section, is_off
from search_spaces.file.file_model import FileModel
from search_spaces.file.paths import local_path
from search_spaces.file.validate import validate
from trainers.data.study_data import StudyData
from trainers.saved.models import SavedModel, describe_model


class ReferenceKeys(FileModel):
    """One entry under `references`, in its long form."""

    model: str = Field(min_length=1)
    """The folder of a run that fairsweep trained, or a file of weights such as arcface_torch's."""
    image_size: int | None = Field(None, ge=8)
    """The side of the model's input in pixels, for weights that do not determine it.

    Default: read from the model
    """


def read_references(
    section: Section, cells: Collection[str], data: StudyData, folder: Path
) -> dict[str, SavedModel]:
    models = {}
    for name, value in section.items():
        if value is not None and is_off(value):
            continue
        place = section.places[name]
        keys = value if isinstance(value, dict) else {"model": value}
        given = validate(ReferenceKeys, keys, ["references", name], partial(_place, section, name))
        if name in cells:
            raise InputError(f"{place}: '{name}' names both a reference and a cell. Rename one.")
        if set(data.evaluation) == {VALIDATION}:
            raise InputError(
                f"{place}: references are scored on test sets, and `data.test` has none"
            )
        path = local_path(given.model, folder, place)
        try:
            models[name] = describe_model(path, image_size=given.image_size, plugins=folder)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    return models


def _place(section: Section, name: str, rest: Sequence[object]) -> str:
    return section.place_of([name, *rest], "")

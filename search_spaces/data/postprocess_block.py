"""Reads a study's `postprocess` list, and finds the data sets that each method can serve."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from analysis.errors import InputError, suggest
from analysis.postprocess.base import PostProcessor
from analysis.postprocess.by_name import POSTPROCESSORS
from analysis.results.columns import VALIDATION
from search_spaces.file.document import is_off
from search_spaces.file.validate import validate
from trainers.data.study_data import StudyData


def with_postprocess(
    data: StudyData, entries: Sequence[Any], place: str
) -> tuple[StudyData, list[str]]:
    """Attach each method to the sets that it can process, and warn about the other sets.

    A method that cannot process the set that chooses the front is refused. Raw scores are always
    reported, so an entry `none` adds nothing.
    """
    wanted = (entry for entry in entries if not is_off(entry) and not _is_named_off(entry))
    methods = [_read(entry, place) for entry in wanted]
    served: dict[str, dict[str, PostProcessor]] = {name: {} for name in data.evaluation}
    warnings = []
    for method in methods:
        if methods.count(method) > 1:
            raise InputError(f"{place}: {method.label} is listed twice")
        if (cohort := data.fitting_set) is None:
            raise InputError(
                f"{place}: {method.label} is fitted on validation or on `data.cohort`, never "
                "on a test set, and this study has neither"
            )
        for index, (name, scored) in enumerate(data.evaluation.items()):
            cross_fitted = name == VALIDATION and data.cohort is None
            problem = next(method.problems(cohort.labels, scored.images.labels, cross_fitted), None)
            if problem is None:
                served[name][method.label] = method
            elif index == 0:
                raise InputError(f"{place}: on {name}, {problem}")
            else:
                warnings.append(f"{name} is scored without {method.label}: {problem}")
    return replace(data, postprocess=served), warnings


def _is_named_off(entry: Any) -> bool:
    return isinstance(entry, dict) and "name" in entry and is_off(entry["name"])


def _read(entry: Any, place: str) -> PostProcessor:
    settings = dict(entry) if isinstance(entry, dict) else {"name": entry}
    name = str(settings.pop("name", ""))
    if name.lower() not in POSTPROCESSORS:
        problem = f"there is no post-processing '{name}'" if name else "an entry needs a `name`"
        raise InputError(f"{place}: {problem}. {suggest(name, ['none', *POSTPROCESSORS])}")
    return validate(POSTPROCESSORS[name.lower()], settings, ["postprocess"], lambda _: place)

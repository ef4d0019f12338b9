"""A study: the file, checked against its data and expanded into cells."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from analysis.errors import InputError
from analysis.metrics import METRICS, format_rate
from analysis.protocols.pair_list import PairList
from analysis.results import VALIDATION
from search_spaces.baselines import assign_baselines
from search_spaces.cell import Cell
from search_spaces.data_block import open_data
from search_spaces.data_checks import check_data
from search_spaces.document import Section, read_document
from search_spaces.grid import Grid
from search_spaces.layers import DEFAULT_LAYER
from search_spaces.overrides import apply_overrides
from search_spaces.paths import expand, location
from search_spaces.schema import Resources, Search, StudyFile
from search_spaces.validation import validate
from trainers import registry
from trainers.assembly import Assembly
from trainers.data.study_data import StudyData


@dataclass(frozen=True, eq=False)
class Study:
    name: str
    file: Path
    # An absolute path or a URI. No tracking URI means a database in the output folder.
    output: str
    tracking: str | None
    data: StudyData
    cells: Sequence[Cell]
    objectives: Sequence[str]
    tmr_floor: float
    select: str
    seeds: Sequence[int]
    search: Search
    max_hours: float | None
    disk_limit: int | None
    resources: Resources
    warnings: Sequence[str]

    def cell(self, name: str) -> Cell:
        return next(cell for cell in self.cells if cell.name == name)


def load_study(path: Path, overrides: Sequence[str] = (), output: str | None = None) -> Study:
    """Read a study and check all that can be checked without training."""
    document = read_document(path)
    folder = path.absolute().parent
    registry.allow_plugins_from(folder)
    trial_overrides = apply_overrides(document, overrides)
    file = validate(StudyFile, document, [], lambda keys: document.place_of(keys, str(path)))
    name = file.name or path.stem
    grid = Grid(document, file.search, trial_overrides)
    if output is not None:
        output = location(output, Path.cwd(), "--output")
    else:
        default = "runs/" + re.sub(r"[^\w.+-]+|^\.+", "-", name)
        output = location(file.output or default, folder, document.places.get("output", ""))

    data = open_data(file.data, document["data"], folder, file.fmr)
    try:
        warnings = check_data(data, refuse_shared=file.data.shared_identities == "refuse")
    except InputError as error:
        raise InputError(f"{document.places['data']}: {error}") from None
    cells = assign_baselines(grid.cells(data, folder, name), document)
    warnings += _check_cells(cells, file.resources.workers, str(path))
    warnings += [
        f"{given.place} sets a key that `ablate` or `search` sets again, so its value may not run."
        for key, given in trial_overrides.trial.items()
        if any(key in cell.factors or key in cell.space for cell in cells)
    ]
    objectives, select = _measurable_objectives(file, data, document)
    if any(cell.space for cell in cells):
        _check_search(file, data, [*objectives, select], document, str(path))
    return Study(
        name=name,
        file=path.absolute(),
        output=output,
        tracking=_tracking(file, folder, document),
        data=data,
        cells=cells,
        objectives=objectives,
        tmr_floor=file.tmr_floor,
        select=select,
        seeds=file.seeds,
        search=file.search,
        max_hours=file.max_hours,
        disk_limit=file.disk_limit,
        resources=file.resources,
        warnings=warnings,
    )


def _tracking(file: StudyFile, folder: Path, document: Section) -> str | None:
    if file.tracking is None:
        uri, folder = os.environ.get("MLFLOW_TRACKING_URI"), Path.cwd()
    else:
        uri = expand(file.tracking, document.places["tracking"])
    if not uri:
        return None
    place = document.places.get("tracking", "MLFLOW_TRACKING_URI")
    target = location(uri.removeprefix("sqlite:///"), folder, place)
    if "://" in target or uri == "databricks":
        return target if "://" in target else uri
    if not uri.startswith("sqlite:///") and not uri.endswith(".db"):
        raise InputError(f"{place}: expected a server such as http://host:5000, or a .db file")
    return f"sqlite:///{target}"


def _check_cells(cells: Sequence[Cell], workers: int, path: str) -> list[str]:
    warnings: dict[str, None] = {}
    for cell in cells:
        for corner in cell.corners():
            settings = cell.settings(corner)
            for problem in Assembly(settings, cell.data, workers).problems():
                place = _place_of_problem(problem, cell) or path
                raise InputError(f"{place}: cell '{cell.name}': {problem}")
            if settings.get("sampler.quotas") == "uniform" and settings["weighting"] == "group":
                message = "uniform quotas with group weighting correct for imbalance twice."
                warnings[f"Cell '{cell.name}': {message}"] = None
            chunk, sizes = (
                settings.get("sampler.images_per_identity", 0),
                cell.data.train.labels.identity_sizes,
            )
            if short := int(((sizes > 1) & (sizes < chunk)).sum()):
                message = f"fewer than {chunk} images, so mated batches repeat some of theirs."
                warnings[f"{short:,} training identities have {message}"] = None
    return list(warnings)


def _place_of_problem(problem: str, cell: Cell) -> str | None:
    """Where the first key that the problem names was written."""
    for word in re.findall(r"\w+(?:\.\w+)*", problem):
        source = cell.space.get(word) or cell.layer.get(word)
        if source is not None and source is not DEFAULT_LAYER.get(word):
            return source.place
    return None


def _measurable_objectives(
    file: StudyFile, data: StudyData, document: Section
) -> tuple[list[str], str]:
    """The objectives and `select`, which the set that chooses the front must be able to measure."""
    objectives = file.objectives
    if not data.evaluation:
        raise InputError(
            f"{document.places['data']}: with `validation: none`, a test set is needed"
        )
    name, deciding = next(iter(data.evaluation.items()))
    has_groups = len(deciding.images.labels.group_names) > 1
    if "objectives" not in document and not has_groups:
        objectives = ["tmr"]
    fairness = [objective for objective in objectives if METRICS[objective].needs_groups]
    select = file.select or (fairness or objectives)[0]
    for key, metric in [*(("objectives", metric) for metric in objectives), ("select", select)]:
        if METRICS[metric].needs_groups and not has_groups:
            raise InputError(f"{document.places[key]}: {metric} needs groups, and {name} has none")
        if metric == "accuracy" and not isinstance(deciding.protocol, PairList):
            raise InputError(
                f"{document.places[key]}: accuracy needs a pair list, and {name} has none. Use tmr."
            )
    return objectives, select


def _check_search(
    file: StudyFile, data: StudyData, metrics: Sequence[str], document: Section, path: str
) -> None:
    if VALIDATION not in data.evaluation:
        raise InputError(
            f"{document['data'].places[VALIDATION]}: a search needs validation identities, "
            "because test sets must steer nothing"
        )
    if file.search.seed in file.seeds:
        raise InputError(
            f"{document.place_of(['seeds'], path)}: {file.search.seed} is the search's own seed, "
            "which final runs must not share. Change `seeds` or `search.seed`."
        )
    validation = data.evaluation[VALIDATION]
    budget = validation.protocol.false_match_budget(validation.images.labels, validation.fmr)
    if "fpd" in metrics and not budget:
        raise InputError(
            f"{document.place_of(['fmr'], path)}: validation yields no false match at FMR "
            f"{format_rate(validation.fmr)}, so FPD cannot be searched. Raise `fmr` or "
            "`data.validation`."
        )

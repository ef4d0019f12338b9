"""Pareto fronts over configurations, with their seeds averaged."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import moocore
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.errors import InputError, suggest
from analysis.fronts.caveats import exclusion_notes, noise_notes, seed_notes, transfer_notes
from analysis.fronts.point_names import name_points
from analysis.fronts.seed_shifts import Shifts, seed_shifts, shifts_of
from analysis.io.tables import column_key, find_column
from analysis.measures.metrics import DEPLOYED_MEASURES, METRICS, UNCERTAINTY_MEASURES
from analysis.results.columns import (
    CONFIGURATION,
    GROUPS_BELOW_FLOOR,
    RAW,
    REFERENCE,
    SEED_STD,
    VALIDATION,
    is_measure,
    setting_columns,
)

SYNTHETIC_NOTE = "These results are synthetic: they say nothing about real faces."

_HIGHER_IS_BETTER = (
    dict.fromkeys(["acc", "auc", "tar", "tpr", "deployed_tmr"], True)
    | dict.fromkeys(["far", "fmr", "fnmr", "fnr", "fpr", "frr"], False)
    | dict.fromkeys(["false_matches", "false_non_matches", "std"], False)
    | dict.fromkeys(set(DEPLOYED_MEASURES) - {"deployed_tmr"}, False)
    | {name: metric.higher_is_better for name, metric in METRICS.items()}
)


@dataclass(frozen=True)
class Front:
    """A study's configurations on one data set, with those on the Pareto front marked."""

    points: pd.DataFrame  # a row per cell x configuration x post-processing scored on `dataset`
    objectives: dict[str, bool]  # column -> whether higher is better
    dataset: str  # the one shown; empty for a table that names none
    chosen_on: str
    settings: list[str]
    target_fmr: float | None
    notes: list[str]
    # On `dataset`, for the points whose seeds are not their baseline's. `points` keep plain means.
    shifts: Shifts
    # A study's analysis adds the rest. To `points` it adds `front_chance`, and for final runs
    # the 95% interval of each objective, as `<objective>_low` and `<objective>_high`.
    # Each baseline with ever more noise in its scores: baseline, noise, and the objectives.
    noise: pd.DataFrame = field(default_factory=pd.DataFrame)
    # The share of the objectives' unit box that the members dominate on `dataset`.
    hypervolume: float | None = None

    @property
    def distinct(self) -> pd.DataFrame:
        """`points` with one row for a configuration that several cells share."""
        ranked = self.points.sort_values("on_front", ascending=False, kind="stable")
        kept = ranked.drop_duplicates(CONFIGURATION).sort_index()
        named = self.points[self.points["role"] != "search"]
        names = named.groupby(CONFIGURATION)["label"].agg(" = ".join).to_dict()
        keys = zip(kept["config"], kept["postprocess"], strict=True)
        kept["label"] = [names.get(key, own) for key, own in zip(keys, kept["label"], strict=True)]
        return kept

    def shifts_of(self, points: pd.DataFrame) -> pd.DataFrame:
        """What to add to these points' objectives before they are set against each other."""
        return shifts_of(points, self.shifts, list(self.objectives))

    def under(self, postprocess: str) -> Self:
        return replace(self, points=self.points[self.points["postprocess"] == postprocess])

    @property
    def members(self) -> pd.DataFrame:
        """The configurations on the front, best first by the first objective."""
        first, higher = next(iter(self.objectives.items()))
        distinct = self.distinct
        return distinct[distinct["on_front"]].sort_values(
            first, ascending=not higher, kind="stable"
        )


def non_dominated(
    values: NDArray[np.floating], higher_is_better: Sequence[bool]
) -> NDArray[np.bool_]:
    """Which rows no other row beats. Ties are all kept, and a row with a NaN never is."""
    costs = np.asarray(values, np.float64) * np.where(higher_is_better, -1, 1)
    defined = ~np.isnan(costs).any(axis=1)
    kept = np.zeros(len(costs), bool)
    if defined.any():
        # Ranks, because moocore uses infinities as sentinels; and it wants two columns or more.
        ranks = [_ranks(column) for column in costs[defined].T]
        padded = np.column_stack([*ranks, np.zeros(defined.sum())])
        kept[defined] = moocore.is_nondominated(padded, keep_weakly=True)
    return kept


def on_own_front(
    values: NDArray[np.floating], higher_is_better: Sequence[bool], postprocess: NDArray[np.str_]
) -> NDArray[np.bool_]:
    """Like with like: the raw scores have a front, and so has each post-processing."""
    kept = np.zeros(len(values), bool)
    for name in set(postprocess):
        kept[postprocess == name] = non_dominated(values[postprocess == name], higher_is_better)
    return kept


def _ranks(values: NDArray[np.float64]) -> NDArray[np.intp]:
    """Values that differ only by rounding, as two means of the same numbers can, share a rank."""
    distinct, position = np.unique(values, return_inverse=True)
    steps = ~np.isclose(distinct[1:], distinct[:-1], rtol=1e-12, atol=0)
    return np.concatenate([[0], steps.cumsum()])[position]


def known_direction(column: str) -> bool | None:
    """Whether higher is better, for names such as `tmr`, `fmr/African` and `TAR@FAR=1e-4`."""
    return _HIGHER_IS_BETTER.get(column_key(column.partition("/")[0].partition("@")[0]))


def study_front(
    results: pd.DataFrame,
    objectives: Sequence[str],
    dataset: str | None = None,
    *,
    directions: Mapping[str, bool] | None = None,
    tmr_floor: float | None = None,
    settings: Sequence[str] | None = None,
    of_search: bool = False,
) -> Front:
    """The front of a results table: chosen on validation, and shown on `dataset`.

    It holds the configurations that were confirmed on the final seeds, and the references. A search
    trial has one seed and was one of many, so the best of them look better than they are.
    `of_search` gives the front of those alone.

    `directions` says whether higher is better, where a name does not. `tmr_floor`, a share of the
    best TMR, replaces the table's own floors. `settings` are the columns that are not averaged.
    """
    optional = ("postprocess", "min_tmr", "target_fmr", "synthetic", "needs_group_labels")
    absent = [
        column for column in (*optional, "baseline", GROUPS_BELOW_FLOOR) if column not in results
    ]
    results = results.reindex(columns=[*results.columns, *absent]).reset_index(drop=True)
    goals = _goals(results, objectives, directions or {})
    settings = setting_columns(results.columns) if settings is None else list(settings)
    measures = [
        column
        for column in results
        if column in goals or is_measure(column) or column in setting_columns([column])
        if column in goals or column not in settings
    ]
    results = _with_numbers(results, [*measures, "min_tmr"])
    rows = _counted_rows(results[(results["role"] == "search") == of_search])
    shown_on = _shown_dataset(results, rows, dataset)
    chosen_on = VALIDATION if (rows["dataset"] == VALIDATION).any() else shown_on

    def averaged(name: str) -> pd.DataFrame:
        return _average_seeds(rows[rows["dataset"] == name], measures, list(goals))

    # Without validation, each data set has a floor of its own.
    floors, is_deciding = ["min_tmr", GROUPS_BELOW_FLOOR], rows["dataset"] == chosen_on
    rows = rows.assign(**{name: rows[name].where(is_deciding) for name in floors})
    rows[floors] = rows.groupby(["cell", *CONFIGURATION])[floors].transform("first")
    cells = _cell_configurations(rows, [name for name in settings if name not in measures])
    deciding = cells.merge(averaged(chosen_on), on=CONFIGURATION, how="left")
    scored, is_reference = deciding["seeds"].notna(), cells["role"] == REFERENCE
    if tmr_floor is not None:
        sets_floor = ~is_reference | is_reference.all() | cells["cell"].isin(cells["baseline"])
        cells["min_tmr"] = tmr_floor * deciding.loc[sets_floor, find_column(deciding, "tmr")].max()
    cells["needs_group_labels"] = cells["needs_group_labels"].isin([True])
    cells["below_floor"] = deciding.get("tmr", np.nan) < cells["min_tmr"]
    if tmr_floor != 0:
        cells["below_floor"] |= cells[GROUPS_BELOW_FLOOR].notna()
    shifts = {
        name: seed_shifts(rows[rows["dataset"] == name], list(goals))
        for name in {chosen_on, shown_on}
    }
    places = deciding[list(goals)] + shifts_of(deciding, shifts[chosen_on], list(goals))
    values = places.where(scored & ~cells["below_floor"]).to_numpy(float)
    cells["on_front"] = on_own_front(values, list(goals.values()), cells["postprocess"].to_numpy())

    used = rows[rows["dataset"].isin([shown_on, chosen_on])]
    cells["synthetic"] = synthetic = bool(used["synthetic"].isin([True]).any())
    points = cells.merge(averaged(shown_on), on=CONFIGURATION)
    leading = ["label", "cell", "config", "postprocess", "role", "seeds", "on_front", "below_floor"]
    leading += [column for name in goals for column in (name, name + SEED_STD)]
    points = points[list(dict.fromkeys([*leading, *points.columns]))]

    notes = [SYNTHETIC_NOTE] if synthetic else []
    if points.empty:
        kind = "search trial" if of_search else "final run"
        notes.append(f"No {kind} has finished{f' on {shown_on}' if shown_on else ''}.")
    elif shown_on != chosen_on:
        notes += transfer_notes(cells, points, goals, shown_on)
    elif shown_on != VALIDATION and is_reference.all():
        notes.append(f"Without validation, the front only describes these systems on {shown_on}.")
    elif shown_on not in (VALIDATION, ""):
        notes.append(
            f"There are no validation results, so the front was chosen on {shown_on} itself, "
            "which flatters it."
        )
    notes += exclusion_notes(cells, deciding[scored], list(goals), chosen_on)
    notes += seed_notes(points, shifts[shown_on])
    notes += noise_notes(points) if "fpd" in goals else []
    targets = rows.loc[rows["dataset"] == shown_on, "target_fmr"].dropna().unique()
    target = float(targets[0]) if len(targets) == 1 else None
    return Front(points, goals, shown_on, chosen_on, settings, target, notes, shifts[shown_on])


def study_fronts(
    results: pd.DataFrame,
    objectives: Sequence[str],
    datasets: Iterable[str],
    of_search: bool = False,
) -> list[Front]:
    """A front for each of a study's data sets, even one that nothing is scored on yet."""
    names = list(datasets)
    waiting = pd.DataFrame({"dataset": names, "status": "pending"})
    padded = pd.concat([results, waiting[~waiting["dataset"].isin(results["dataset"])]])
    return [study_front(padded, objectives, name, of_search=of_search) for name in names]


def _goals(
    results: pd.DataFrame, objectives: Sequence[str], directions: Mapping[str, bool]
) -> dict[str, bool]:
    """The objectives' columns and directions. Adds the column of a metric that nothing reported."""
    given = {find_column(results, name): higher for name, higher in directions.items()}
    goals = {}
    for name in objectives:
        if name in METRICS and name not in results:
            results[name] = np.nan
        column = find_column(results, name)
        higher = given.get(column, known_direction(column))
        if higher is None:
            raise InputError(
                f"Is a higher '{column}' better? Add --maximize '{column}' if so, "
                f"or --minimize '{column}'."
            )
        goals[column] = higher
    return goals


def _with_numbers(results: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """These columns as finite floats, in one block, which pandas then works on at once."""
    values = np.column_stack(
        [pd.to_numeric(results[column], errors="coerce").astype(float) for column in columns]
    )
    numbers = pd.DataFrame(np.where(np.isfinite(values), values, np.nan), columns=columns)
    return pd.concat([results.drop(columns=columns), numbers], axis=1)


def _counted_rows(results: pd.DataFrame) -> pd.DataFrame:
    rows = results[results["status"] == "finished"].astype({"postprocess": object})
    rows = rows.fillna({"postprocess": RAW})
    return rows.assign(config=rows["config"].astype(object).fillna(rows["cell"]))


def _shown_dataset(results: pd.DataFrame, rows: pd.DataFrame, wanted: str | None) -> str:
    if wanted is None:
        finished = list(rows["dataset"].unique())
        return VALIDATION if VALIDATION in finished or not finished else finished[0]
    names = [name for name in results["dataset"].dropna().unique() if name]
    if wanted in names or rows.empty:
        return wanted
    for name in names:
        if name.casefold() == wanted.casefold():
            return name
    hint = suggest(wanted, names) if names else "The table has no 'dataset' column."
    raise InputError(f"There is no data set '{wanted}'. {hint}")


def _average_seeds(rows: pd.DataFrame, measures: list[str], goals: list[str]) -> pd.DataFrame:
    """A row per configuration. A measure that one seed lacks is undefined for them all."""
    trials = rows.drop_duplicates([*CONFIGURATION, "trial"]).groupby(CONFIGURATION, sort=False)
    seeds = trials.size()
    is_complete = trials[measures].count().to_numpy() == seeds.to_numpy()[:, None]
    means = trials[measures].mean().where(is_complete)
    spread = trials[goals].std().where(means[goals].notna()).add_suffix(SEED_STD)
    # The mean of several runs' intervals is no interval for their mean.
    ends = [name for name in UNCERTAINTY_MEASURES if not name.endswith("_fair")]
    ends += [f"{name}_{end}" for name in goals for end in ("low", "high")]
    means.loc[seeds > 1, means.columns.intersection(ends)] = np.nan
    # A table that was averaged already may bring its own spread.
    spread = spread.drop(columns=measures, errors="ignore")
    return pd.concat([means, spread, seeds.rename("seeds")], axis=1).copy()


def _cell_configurations(rows: pd.DataFrame, settings: list[str]) -> pd.DataFrame:
    keys = ["cell", *CONFIGURATION]
    cells = rows.drop_duplicates(keys)[
        [*keys, "role", "baseline", "min_tmr", GROUPS_BELOW_FLOOR, "needs_group_labels", *settings]
    ]
    cells = cells.reset_index(drop=True)
    return cells.assign(label=name_points(cells, settings))

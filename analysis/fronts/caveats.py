"""What a reader of a front must be told: who is missing from it, and how much is chance."""

import pandas as pd

from analysis.errors import name_some
from analysis.fronts.seed_shifts import Shifts
from analysis.results.columns import CONFIGURATION, GROUPS_BELOW_FLOOR, RAW
from analysis.uncertainty.cautions import ENOUGH_ERRORS


def transfer_notes(
    cells: pd.DataFrame, points: pd.DataFrame, goals: dict[str, bool], dataset: str
) -> list[str]:
    """What became of the validation front on a test set."""
    notes = [f"The front was chosen on validation, so other points may beat it on {dataset}."]
    chosen, shown = (len(t[t["on_front"]].groupby(CONFIGURATION)) for t in (cells, points))
    if shown < chosen:
        notes.append(f"Not scored on {dataset}: {chosen - shown} of the front's {chosen} members.")
    for name in goals:
        if undefined := list(points.loc[points[name].isna(), "label"]):
            notes.append(f"'{name}' is undefined on {dataset} for: {name_some(undefined, 3)}.")
    return notes


def exclusion_notes(
    cells: pd.DataFrame, deciding: pd.DataFrame, goals: list[str], chosen_on: str
) -> list[str]:
    where = f" on {chosen_on}" if chosen_on else ""
    notes = []
    poor = cells[cells["below_floor"]].drop_duplicates(CONFIGURATION)
    if below := len(poor):
        noun = "configuration is" if below == 1 else "configurations are"
        processed = (poor["postprocess"] != RAW).sum()
        which = f" ({processed} with post-processing)" if processed else ""
        notes.append(f"{below} {noun} below the TMR floor{where}{which}, and so on no front.")
    for row in cells[cells["below_floor"] & cells[GROUPS_BELOW_FLOOR].notna()].head(3).itertuples():
        notes.append(f"{row.label} is below the floor for {row.groups_below_floor}.")
    for name in goals:
        if undefined := list(deciding.loc[deciding[name].isna(), "label"]):
            notes.append(
                f"Off the front because '{name}' is undefined{where} in at least one run: "
                f"{name_some(undefined, 3)}."
            )
    return notes


def seed_notes(points: pd.DataFrame, shifts: Shifts) -> list[str]:
    raw = points[points["postprocess"] == RAW].itertuples()
    if not (names := [row.label for row in raw if (str(row.config), RAW) in shifts]):
        return []
    return [
        f"Seeds are unequal, so the front places {name_some(names, 3)} by the difference from the "
        "baseline, on the seeds that both have."
    ]


def noise_notes(points: pd.DataFrame) -> list[str]:
    if "false_matches" not in points or not points["false_matches"].min() < ENOUGH_ERRORS:
        return []
    fewest, most = points["false_matches"].agg(["min", "max"]).round()
    count = f"{fewest:.0f}" if fewest == most else f"as few as {fewest:.0f}"
    return [
        f"FPD rests on {count} false {'match' if fewest == 1 else 'matches'} per model. "
        f"Below {ENOUGH_ERRORS}, chance moves it more than most methods do."
    ]

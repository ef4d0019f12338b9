"""Holds a study's confirmed configurations to their floors, pooled and for each group."""

import pandas as pd

from analysis.fronts.floors import floor_share, with_floors
from analysis.results.columns import CONFIGURATION, VALIDATION
from analysis.results.study_summary import StudySummary
from analysis.verdicts.final_runs import Finals
from analysis.verdicts.harm import groups_below_floor

_BELOW_FLOOR = "It is below the TMR floor, and any poor model spreads its errors evenly."
_GROUP_BELOW_FLOOR = "It is below the TMR floor for {}."
# By data set and label, a sentence on the floor that a configuration misses.
MissedFloors = dict[tuple[str, str], list[str]]


def check_floors(
    study: StudySummary, results: pd.DataFrame, finals: Finals
) -> tuple[pd.DataFrame, MissedFloors]:
    """The results table with its floors, and who misses one.

    Floors are judged where the front is chosen. A group's floor also holds on each test set.
    """
    groups = groups_below_floor(finals, study.baselines, floor_share(results))
    results = with_floors(results, groups)
    keys = ["dataset", "cell", *CONFIGURATION]
    floors = results[results["role"] != "search"].set_index(keys)["min_tmr"].to_dict()
    missed: MissedFloors = {}
    for runs in finals.values():
        deciding = finals.get((VALIDATION, *runs.key[1:]), runs)
        here, there = ((r.dataset, r.cell, r.config, r.postprocess) for r in (runs, deciding))
        if names := groups.get(here) or groups.get(there):
            missed[runs.dataset, runs.label] = [_GROUP_BELOW_FLOOR.format(", ".join(names))]
        elif deciding.values("tmr").mean() < floors[there]:
            missed[runs.dataset, runs.label] = [_BELOW_FLOOR]
    return results, missed

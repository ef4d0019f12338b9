"""Where each run stands: on the front, picked by its search, or below the accuracy floor.

The fronts come from the functions that the report uses, so the two always agree.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import pandas as pd

from analysis.fronts.front import Front, study_fronts
from analysis.fronts.search_front import search_fronts
from analysis.results.columns import RAW
from analysis.results.mlflow_runs import key_part
from orchestrator.planning.plan import Plan, Trial
from orchestrator.planning.results_table import build_results

ON_FRONT, SELECTED, BELOW_FLOOR = "on_front", "selected", "below_floor"
ON_SEARCH_FRONT = "on_search_front"
NO_STANDING = dict.fromkeys((ON_FRONT, SELECTED, BELOW_FLOOR), "false")
# Starts the name of a mean that is on the front, since a chart shows no tags.
STAR = "★ "

# By cell and configuration, and then by post-processing: `on_front` and `below_floor`.
_Places = dict[tuple[str, str], dict[str, tuple[bool, bool]]]


def is_standing(tag: str) -> bool:
    return tag.partition(".")[0] in (*NO_STANDING, ON_SEARCH_FRONT)


def as_tag(flag: bool) -> str:
    return "true" if flag else "false"


class Standings:
    """The fronts of one plan.

    Create it on the planner's thread, since the results table reads the planner's evidence. The
    fronts are computed on first use, which any thread may do.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._results = build_results(plan, {})

    @cached_property
    def fronts(self) -> list[Front]:
        """One for each data set. The first is validation's, if there is one, and sets the tags."""
        study = self.plan.study
        return study_fronts(self._results, study.objectives, study.data.evaluation)

    def of_point(self, cell: str, config: str, postprocess: str) -> dict[str, str]:
        """The tags of a confirmed configuration under one post-processing."""
        places = self._confirmed.get((cell, config), {})
        on_front, below_floor = places.get(postprocess, (False, False))
        flags = {ON_FRONT: on_front, SELECTED: self._is_pick(cell, config)}
        return {tag: as_tag(flag) for tag, flag in (flags | {BELOW_FLOOR: below_floor}).items()}

    def of_run(self, trials: Sequence[Trial]) -> dict[str, str]:
        """The tags of a run, from its place in each cell that shares it.

        As with its metrics, the plain tags describe raw scores, and `on_front.score_norm` and the
        like describe a post-processing.
        """
        flags: dict[str, list[bool]] = defaultdict(list)
        for trial in trials:
            key = trial.cell, trial.recipe.config
            flags[SELECTED].append(self._is_pick(*key))
            is_search = trial.role == "search"
            places = (self._searched if is_search else self._confirmed).get(key, {})
            # A run that failed is in no mean, so its configuration's place is not its own.
            for postprocess, (on_front, below_floor) in places.items() if trial.measures else ():
                suffix = "" if postprocess == RAW else f".{key_part(postprocess)}"
                flags[ON_SEARCH_FRONT if is_search else ON_FRONT + suffix].append(on_front)
                flags[BELOW_FLOOR + suffix].append(below_floor)
        return NO_STANDING | {
            tag: as_tag(all(own) if tag.startswith(BELOW_FLOOR) else any(own))
            for tag, own in flags.items()
        }

    def _is_pick(self, cell: str, config: str) -> bool:
        finals = self.plan.cells[cell].finals if cell in self.plan.cells else []
        return bool(finals) and finals[0].recipe.config == config

    @cached_property
    def _confirmed(self) -> _Places:
        return _places(self.fronts[0].points)

    @cached_property
    def _searched(self) -> _Places:
        objectives, dataset = self.plan.study.objectives, self.fronts[0].dataset
        return _places(search_fronts(self._results, objectives, [dataset])[0].points)


def _places(points: pd.DataFrame) -> _Places:
    places: _Places = defaultdict(dict)
    for row in points[["cell", "config", "postprocess", "on_front", "below_floor"]].itertuples():
        places[row.cell, row.config][row.postprocess] = bool(row.on_front), bool(row.below_floor)
    return places
